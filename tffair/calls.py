"""What every function and method that users call has in common."""

import contextlib
import functools
import re
from collections.abc import Callable, Iterator
from typing import ParamSpec, TypeVar

from tffair import console
from tffair.errors import TffairError, redacting
from tffair.settings import Settings

P = ParamSpec("P")
R = TypeVar("R")

# A value ends before the punctuation that ends its sentence.
_FLAG = re.compile(r"""(?<![^\s(])--([a-z][a-z_]*)(?:(=)(\S*?)(?=[.,;:)]*(?:\s|$))|(?![\w/-]))""")
_NUMBER = re.compile(r"[-+]?[\d.]+(e-?\d+)?")
_OTHER_PROGRAM = "python -m "


def public(function: Callable[P, R]) -> Callable[P, R]:
    """It prints only with its keyword `verbose`, and its errors name keywords, unless a command called it."""
    guarded = redacting(function)

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        try:
            with console.printing() if kwargs.get("verbose") else contextlib.nullcontext():
                return guarded(*args, **kwargs)
        except TffairError as error:
            if not console.is_command_line():
                error.args = tuple(
                    with_keywords(each) if isinstance(each, str) else each for each in error.args
                )
            raise

    return call


def with_keywords(message: str) -> str:
    """Such as metric="cosine" for --metric=cosine, and aligned=True for --aligned."""
    switches = {
        option.flag for group in _subclasses(Settings) for option in group.options() if option.kind is bool
    }

    def keyword(found: re.Match[str]) -> str:
        name, has_value, value = found.groups()
        if has_value:
            return f"{name}={value}" if _NUMBER.fullmatch(value) else f'{name}="{value}"'
        if name in switches:
            return f"{name}=True"
        if name.removeprefix("no") in switches:
            return f"{name.removeprefix('no')}=False"
        return f"`{name}`"

    ours, mark, theirs = message.partition(_OTHER_PROGRAM)
    return _FLAG.sub(keyword, ours) + mark + theirs


def _subclasses(group: type[Settings]) -> Iterator[type[Settings]]:
    """tffair's own, since a plug-in's may be faulty."""
    for subclass in group.__subclasses__():
        if subclass.__module__.startswith("tffair."):
            yield subclass
            yield from _subclasses(subclass)
