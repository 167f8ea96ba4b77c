"""Settings as frozen, validated dataclasses whose fields double as flags."""

import dataclasses
import difflib
import functools
import math
import numbers
import os
import types
import typing
from collections.abc import Collection, Iterable, Mapping
from typing import Any, ClassVar, Literal, TypeVar

from tffair.errors import InputError

S = TypeVar("S", bound="Settings")

NOT_A_FLAG = {"flag": False}  # The metadata of a field that the program fills in.
_KINDS: dict[type, Any] = {bool: bool, int: numbers.Integral, float: numbers.Real, str: (str, os.PathLike)}
_KIND_NAMES = {bool: "true or false", int: "a whole number", float: "a finite number", str: "text"}


def setting(
    default: Any,
    doc: str,
    *,
    choices: Collection[str] | None = None,
    at_least: float | None = None,
    above: float | None = None,
    below: float | None = None,
    flag: str | None = None,
    names: Literal["file", "run"] | None = None,
) -> Any:
    """Declares a field with its help text and its valid range. In a tuple, the range holds for each item.

    `flag` replaces the flag's usual name. A setting that `names` a file or a run may change when a run
    resumes, since files move. In a sweep, one that names a run may refer to an earlier setting as "@NAME".
    """
    rules = {"doc": doc, "choices": choices, "at_least": at_least, "above": above, "below": below}
    return dataclasses.field(default=default, metadata={**rules, "flag": flag, "names": names})


@dataclasses.dataclass(frozen=True)
class Option:
    """The field `name` of a `Settings` class, seen as a flag. `owner` is the class that first declared it."""

    name: str
    owner: type
    flag: str
    default: Any
    kind: type
    many: bool
    doc: str = ""
    choices: Collection[str] | None = None
    at_least: float | None = None
    above: float | None = None
    below: float | None = None
    names: str | None = None

    def clean(self, value: Any) -> Any:
        """Returns `value` in the field's type, or raises an error that names the flag."""
        if value is None and self.default is None:
            return None
        if not self.many:
            return self._clean_item(value)
        if isinstance(value, str):
            value = [item.strip() for item in value.split(",") if item.strip()]
        return tuple(map(self._clean_item, value if isinstance(value, Iterable) else [value]))

    def _clean_item(self, given: Any) -> Any:
        def refuse(wanted: str) -> InputError:
            return InputError(f"--{self.flag} must be {wanted}, not {given!r}.")

        try:
            if not isinstance(given, _KINDS[self.kind]) and not (self.many and isinstance(given, str)):
                raise ValueError(given)
            value = self.kind(given)
            if self.kind is float and not math.isfinite(value):
                raise ValueError(given)
        except ValueError:
            raise refuse(_KIND_NAMES[self.kind]) from None
        if self.choices is not None and value not in self.choices:
            raise refuse("one of " + ", ".join(self.choices))
        if self.at_least is not None and value < self.at_least:
            raise refuse(f"at least {self.at_least}")
        if self.above is not None and value <= self.above:
            raise refuse(f"above {self.above}")
        if self.below is not None and value >= self.below:
            raise refuse(f"below {self.below}")
        return value


@dataclasses.dataclass(frozen=True)
class Settings:
    """Base of every group of settings. Subclasses are frozen dataclasses too.

    A field's flag is its name after the `PREFIX` of the class that first declares it. So a subclass shares
    the flags that it inherits, and may give them other defaults.
    """

    PREFIX: ClassVar[str] = ""

    def __post_init__(self) -> None:
        for option in self.options():
            object.__setattr__(self, option.name, option.clean(getattr(self, option.name)))

    @classmethod
    def options(cls) -> tuple[Option, ...]:
        return _options(cls)  # type: ignore[arg-type]  # mypy takes a dataclass's class for unhashable.

    @classmethod
    def from_flags(cls: type[S], flags: Mapping[str, Any]) -> S:
        """Builds the settings from those entries of `flags` that belong to this class."""
        return cls(**{option.name: flags[option.flag] for option in cls.options() if option.flag in flags})

    def changed(self) -> dict[str, Any]:
        """The flags that differ from their defaults."""
        changed = [option for option in self.options() if getattr(self, option.name) != option.default]
        return {option.flag: getattr(self, option.name) for option in changed}

    def as_flags(self) -> dict[str, Any]:
        """Returns every field under its flag's name, in JSON's types."""
        return in_json_types({option.flag: getattr(self, option.name) for option in self.options()})


@functools.cache
def _options(group: Any) -> tuple[Option, ...]:
    if "__dataclass_fields__" not in vars(group) and vars(group).get("__annotations__"):
        raise InputError(f"{group.__name__} needs the decorator @dataclasses.dataclass(frozen=True).")
    annotations = typing.get_type_hints(group)
    options = []
    for field in (each for each in dataclasses.fields(group) if each.metadata != NOT_A_FLAG):
        kind = annotations[field.name]
        if typing.get_origin(kind) in (typing.Union, types.UnionType):
            kind, *_ = (each for each in typing.get_args(kind) if each is not types.NoneType)
        many = typing.get_origin(kind) is tuple
        kind = typing.get_args(kind)[0] if many else kind
        if kind not in _KINDS or field.default is dataclasses.MISSING:
            raise InputError(
                f"{group.__name__}.{field.name} needs a default, and one of the types bool, int, float and "
                "str, or a tuple of one of them."
            )
        lineage = [each for each in group.__mro__ if field.name in getattr(each, "__dataclass_fields__", ())]
        declarations = [each.__dataclass_fields__[field.name].metadata for each in lineage]
        flag = declarations[-1].get("flag") or lineage[-1].PREFIX + field.name
        rules = {**next(filter(None, declarations), {}), "flag": flag}
        options.append(Option(field.name, lineage[-1], default=field.default, kind=kind, many=many, **rules))
    return tuple(options)


def options_of(groups: Iterable[type[Settings]]) -> dict[str, Option]:
    """Each flag once. Where subclasses declare other rules for it, each applies its own when it is built."""
    options: dict[str, Option] = {}
    for option in (option for group in groups for option in group.options()):
        first = options.setdefault(option.flag, option)
        if (first.owner, first.kind, first.many) != (option.owner, option.kind, option.many):
            raise InputError(
                f"The flag --{option.flag} is declared twice, by {first.owner.__name__} and by "
                f"{option.owner.__name__}. Give the plug-in's settings a PREFIX, or rename the field."
            )
        rules = ("choices", "at_least", "above", "below")
        disputed: dict[str, Any] = {key: None for key in rules if getattr(first, key) != getattr(option, key)}
        options[option.flag] = dataclasses.replace(first, **disputed) if disputed else first
    return options


def clean_flags(flags: Mapping[str, Any], groups: Iterable[type[Settings]]) -> dict[str, Any]:
    """Validates each of `flags` against `groups`. A value of None counts as not given."""
    options = options_of(groups)
    if unknown := flags.keys() - options.keys():
        flag = min(unknown)
        close = difflib.get_close_matches(flag, options, n=1)
        raise InputError(f"There is no setting --{flag}." + (f" Did you mean --{close[0]}?" if close else ""))
    return {flag: options[flag].clean(value) for flag, value in flags.items() if value is not None}


def flags_among(groups: Iterable[type[Settings]], flags: Mapping[str, Any]) -> dict[str, Any]:
    return {flag: flags[flag] for flag in flags.keys() & options_of(groups)}


def refuse_flags(given: Mapping[str, Any], flags: Iterable[str], where: str) -> None:
    """A flag is obeyed or refused, and never dropped."""
    if refused := given.keys() & set(flags):
        raise InputError(f"--{min(refused)} does not apply {where}. Leave it out.")


def in_json_types(flags: Mapping[str, Any]) -> dict[str, Any]:
    return {flag: list(value) if isinstance(value, tuple) else value for flag, value in flags.items()}
