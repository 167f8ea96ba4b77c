"""How fully a verdict is worded, which depends on the room for it."""

import dataclasses
from collections.abc import Mapping, Sequence


@dataclasses.dataclass(frozen=True)
class Wording:
    """`labels` are shorter forms of names. A terse verdict keeps its findings and drops explanations."""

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


def capitalised(text: str) -> str:
    return text[0].upper() + text[1:]


def joined(parts: Sequence[str]) -> str:
    *others, last = parts
    return f"{', '.join(others)} and {last}" if others else last
