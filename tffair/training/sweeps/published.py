"""A spec's section [paper]: the table that a paper printed."""

import dataclasses
import math
from collections.abc import Collection, Mapping
from typing import Any

from tffair.errors import InputError

SUMMARIES = ("mean", "std", "ser")


@dataclasses.dataclass(frozen=True)
class Paper:
    """Without a `source`, the spec follows no paper.

    Attributes:
        columns: For each further column's heading, a key of `report.json`.
        results: For each setting, its figures by group, summary or heading. Rates are in percent.
    """

    source: str = ""
    columns: Mapping[str, str] = dataclasses.field(default_factory=dict)
    results: Mapping[str, Mapping[str, float]] = dataclasses.field(default_factory=dict)

    def accuracies(self, setting: str) -> dict[str, float]:
        """By group, in percent."""
        figures = self.results.get(setting, {})
        return {name: value for name, value in figures.items() if name not in (*SUMMARIES, *self.columns)}

    @property
    def groups(self) -> list[str]:
        return list(dict.fromkeys(group for setting in self.results for group in self.accuracies(setting)))


def read_paper(section: Mapping[str, Any], settings: Collection[str]) -> Paper:
    if unknown := sorted(section.keys() - {"source", "columns", "results"}):
        raise InputError(f"[paper] has no entry {unknown[0]!r}. It takes source, columns and results.")
    paper = Paper(**section)
    if section and not (isinstance(paper.source, str) and paper.source.strip()):
        raise InputError('[paper] must name its source, such as source = "Wang and Deng 2020, Table 3".')
    if not isinstance(paper.columns, dict) or not all(isinstance(key, str) for key in paper.columns.values()):
        raise InputError(
            '[paper.columns] gives each heading a key of report.json, as in LFW = "pairs.accuracy".'
        )
    if not isinstance(paper.results, dict):
        raise InputError("Write the paper's results as a section, [paper.results].")
    for setting, figures in paper.results.items():
        if setting not in settings:
            raise InputError(
                f"[paper.results] names {setting!r}, but the settings are: {'; '.join(settings)}."
            )
        if not isinstance(figures, dict) or not all(map(_is_number, figures.values())):
            raise InputError(f"Write the paper's results for {setting} as {{ NAME = NUMBER, ... }}.")
    for setting in paper.results:
        accuracies = paper.accuracies(setting)
        if lacking := [group for group in paper.groups if group not in accuracies]:
            raise InputError(
                f"The paper's results for {setting} lack the group {lacking[0]!r}, which others have."
            )
        if wrong := [group for group, accuracy in accuracies.items() if not 1 < accuracy <= 100]:
            raise InputError(
                f"In the paper's results for {setting}, {wrong[0]!r} is read as a group, so it needs an "
                f"accuracy in percent. The other names are {', '.join([*SUMMARIES, *paper.columns])}."
            )
    return paper


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and math.isfinite(value)
