"""How figures and lists are written in a sentence."""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any


def _digits(number: float, sign: str = "") -> str:
    """Two decimals, or as many as show two digits of a small number."""
    magnitude = math.floor(math.log10(abs(number) or 1))
    return f"{number:{sign}.{max(2, 1 - magnitude)}f}"


def percent(rate: float) -> str:
    return _digits(100 * rate) + "%"


def points(difference: float) -> str:
    return _digits(100 * difference, "+")


def plain(value: float | None) -> str:
    return "unbounded" if value is None else _digits(value)


def span(interval: Sequence[Any], show: Callable[[Any], str] = percent) -> str:
    return " to ".join(map(show, interval))


def capitalised(text: str) -> str:
    return text[0].upper() + text[1:]


def joined(parts: Sequence[str]) -> str:
    *others, last = parts
    return f"{', '.join(others)} and {last}" if others else last


@dataclasses.dataclass(frozen=True)
class Wording:
    """How fully a verdict is worded, which depends on the space for it.

    `labels` are shorter forms of names. A terse verdict keeps its findings and drops explanations.
    """

    most_names: int = 4
    is_terse: bool = False
    labels: Mapping[str, str] = dataclasses.field(default_factory=dict)

    def name(self, name: str) -> str:
        return self.labels.get(name, name)

    def names(self, names: Sequence[str]) -> str:
        shown = [self.name(name) for name in names[: self.most_names]]
        if len(names) > len(shown):
            shown.append(f"{len(names) - len(shown)} more")
        return joined(shown)

    def explanation(self, sentence: str) -> list[str]:
        return [] if self.is_terse else [sentence]


IN_FULL = Wording()
