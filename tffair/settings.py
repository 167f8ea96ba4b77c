"""Settings as frozen, validated dataclasses whose fields double as flags."""

import dataclasses
import difflib
import math
import numbers
import os
import types
import typing
from collections.abc import Collection, Iterable, Mapping
from typing import Any, ClassVar, TypeVar

from tffair.errors import InputError

S = TypeVar("S", bound="Settings")

_KINDS = {bool: bool, int: numbers.Integral, float: numbers.Real, str: (str, os.PathLike)}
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
) -> Any:
    """Declares a field with its help text and its valid range. In a tuple, the range holds for each item."""
    rules = {"doc": doc, "choices": choices, "at_least": at_least, "above": above, "below": below}
    return dataclasses.field(default=default, metadata={**rules, "flag": flag})


@dataclasses.dataclass(frozen=True)
class Option:
    """One field of a `Settings` class, seen as a flag."""

    flag: str
    field: dataclasses.Field
    kind: type
    many: bool

    def clean(self, value: Any) -> Any:
        """Returns `value` in the field's type, or raises an error that names the flag."""
        if value is None and self.field.default is None:
            return None
        if not self.many:
            return self._clean_item(value)
        if isinstance(value, str):
            value = [item.strip() for item in value.split(",") if item.strip()]
        return tuple(map(self._clean_item, value if isinstance(value, Iterable) else [value]))

    def _clean_item(self, value: Any) -> Any:
        problem = f"--{self.flag} must be {{}}, not {value!r}."
        try:
            if not isinstance(value, _KINDS[self.kind]) and not (self.many and isinstance(value, str)):  # type: ignore[arg-type]
                raise ValueError(value)
            value = self.kind(value)
            if self.kind is float and not math.isfinite(value):
                raise ValueError(value)
        except ValueError:
            raise InputError(problem.replace("{}", _KIND_NAMES[self.kind], 1)) from None
        rules = self.field.metadata
        if rules["choices"] is not None and value not in rules["choices"]:
            wanted = "one of " + ", ".join(rules["choices"])
        elif rules["at_least"] is not None and value < rules["at_least"]:
            wanted = f"at least {rules['at_least']}"
        elif rules["above"] is not None and value <= rules["above"]:
            wanted = f"above {rules['above']}"
        elif rules["below"] is not None and value >= rules["below"]:
            wanted = f"below {rules['below']}"
        else:
            return value
        raise InputError(problem.replace("{}", wanted, 1))


@dataclasses.dataclass(frozen=True)
class Settings:
    """Base of every group of settings. A field's flag is `PREFIX` followed by its name, unless set."""

    PREFIX: ClassVar[str] = ""

    def __post_init__(self) -> None:
        for option in self.options():
            object.__setattr__(self, option.field.name, option.clean(getattr(self, option.field.name)))

    @classmethod
    def options(cls) -> list[Option]:
        options = []
        for field in dataclasses.fields(cls):
            kind: Any = field.type
            if isinstance(kind, types.UnionType):
                kind = typing.get_args(kind)[0]
            many = typing.get_origin(kind) is tuple
            item = typing.get_args(kind)[0] if many else kind
            options.append(Option(field.metadata["flag"] or cls.PREFIX + field.name, field, item, many))
        return options

    @classmethod
    def from_flags(cls: type[S], flags: Mapping[str, Any]) -> S:
        """Builds the settings from those entries of `flags` that belong to this class."""
        return cls(**{o.field.name: flags[o.flag] for o in cls.options() if o.flag in flags})

    def as_flags(self) -> dict[str, Any]:
        """Returns every field under its flag's name, in JSON's types."""
        values = {option.flag: getattr(self, option.field.name) for option in self.options()}
        return {flag: list(value) if isinstance(value, tuple) else value for flag, value in values.items()}


def clean_flags(flags: Mapping[str, Any], groups: Iterable[type[Settings]]) -> dict[str, Any]:
    """Validates each of `flags` against `groups`. A value of None counts as not given."""
    options = {option.flag: option for group in groups for option in group.options()}
    for flag in flags.keys() - options.keys():
        close = difflib.get_close_matches(flag, options, n=1)
        raise InputError(f"There is no setting --{flag}." + (f" Did you mean --{close[0]}?" if close else ""))
    return {flag: options[flag].clean(value) for flag, value in flags.items() if value is not None}
