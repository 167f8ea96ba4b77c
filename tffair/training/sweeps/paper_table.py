"""A sweep's results as papers print them: each group's pair accuracy, their mean, STD and SER."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tffair.training.sweeps.figures import GROUP_ACCURACY, is_rate, numbers_at
from tffair.training.sweeps.spec import SUMMARIES, Paper
from tffair.training.sweeps.summary import Finished, kept_starts

OURS = "ours"
TOLD = "ours, told the groups"
THEIRS = "the paper's"
_HEADINGS = {"accuracy": "Mean", "spread": "STD", "SER": "SER"}
_ROUNDING = 0.015  # How far a printed figure may lie from one that is computed from rounded accuracies.


class PaperRow(NamedTuple):
    """`figures` have the names and units of `summary.csv`."""

    setting: str
    whose: str
    seeds: int | None
    figures: Mapping[str, float]
    remark: str = ""


@dataclasses.dataclass(frozen=True)
class PaperTable:
    """It has no rows unless the pair list has groups, or the spec a paper."""

    rows: Sequence[PaperRow]
    paper: Paper
    ddof: int

    @classmethod
    def of(cls, finished: Sequence[Finished], paper: Paper) -> "PaperTable":
        forms = [each.report.get("pairs", {}).get("std_ddof") for each in finished]
        ddof = next((form for form in forms if form is not None), 1)
        rows: list[PaperRow] = []
        for setting in dict.fromkeys(each.run.label for each in finished):
            rows += _our_rows([each for each in finished if each.run.label == setting], paper, ddof)
            if setting in paper.results:
                rows.append(_their_row(setting, paper, ddof))
        return cls(rows, paper, ddof)

    def headings(self) -> dict[str, str]:
        """Of the figures that some row has."""
        present = dict.fromkeys(figure for row in self.rows for figure in row.figures)
        others = {**_HEADINGS, **{key: heading for heading, key in self.paper.columns.items()}}
        taken = {*others.values(), "Setting", "Whose", "Remark"}
        headings = {}
        for figure in dict.fromkeys([*(GROUP_ACCURACY + group for group in self.paper.groups), *present]):
            if figure not in others:
                group = figure.removeprefix(GROUP_ACCURACY)
                headings[figure] = figure if group in taken else group
        return {figure: heading for figure, heading in (headings | others).items() if figure in present}

    def as_numbers(self) -> pd.DataFrame:
        names = ["setting", "whose", "seeds", *self.headings(), "remark"]
        records = [{**row._asdict(), **row.figures} for row in self.rows]
        return pd.DataFrame(records, columns=names).astype({"seeds": "Int64"})

    def as_text(self) -> pd.DataFrame:
        """Without the columns of words that would say nothing."""
        columns = {"Setting": [row.setting for row in self.rows]}
        if any(row.whose != OURS for row in self.rows):
            columns["Whose"] = [row.whose for row in self.rows]
        for figure, heading in self.headings().items():
            values = [row.figures.get(figure) for row in self.rows]
            columns[heading] = ["" if value is None else f"{_scale(figure) * value:.2f}" for value in values]
        if any(row.remark for row in self.rows):
            columns["Remark"] = [row.remark for row in self.rows]
        return pd.DataFrame(columns)

    def lines(self) -> list[str]:
        """For the terminal."""
        if not self.rows:
            return []
        columns = []
        for heading, cells in self.as_text().items():
            width = max(map(len, [heading, *cells]))
            aligned = str.rjust if heading in self.headings().values() else str.ljust
            columns.append([aligned(cell, width) for cell in (heading, *cells)])
        return ["", *("  ".join(row).rstrip() for row in zip(*columns, strict=True)), *self.caption()]

    def caption(self) -> list[str]:
        seeds = sorted({row.seeds for row in self.rows if row.seeds})
        if seeds == [1]:
            sentences = ["Rates are in percent. Ours are from one seed."]
        else:
            counts = " or ".join(map(str, seeds))
            sentences = [f"Rates are in percent. Each of ours, the STD too, is a mean over {counts} seeds."]
        has_groups = "spread" in self.headings()
        if has_groups:
            form = "sample" if self.ddof else "population"
            sentences.append(
                f"A group's figure is its pair accuracy. STD is their {form} standard deviation, and SER is "
                "the highest error rate over the lowest."
            )
        if any(row.whose == THEIRS for row in self.rows):
            sentences.append(f"The paper's figures are quoted from {self.paper.source}, and are not ours.")
            if has_groups:
                sentences.append("Its mean, STD and SER are recomputed from its accuracies.")
        return sentences


def _scale(figure: str) -> int:
    return 100 if is_rate(figure) else 1


def _of_accuracies(accuracies: Mapping[str, float], ddof: int) -> dict[str, float]:
    """The SER is left out if only some groups have errors."""
    if len(accuracies) < 2:
        return {}
    errors = 1 - np.array(list(accuracies.values()))
    figures = {GROUP_ACCURACY + group: accuracy for group, accuracy in accuracies.items()}
    figures["accuracy"] = 1 - errors.mean()
    figures["spread"] = errors.std(ddof=ddof)
    if errors.all():
        figures["SER"] = errors.max() / errors.min()
    elif not errors.any():
        figures["SER"] = 1
    return figures


def _of_report(report: Mapping[str, Any], paper: Paper, ddof: int) -> dict[str, float]:
    groups = report.get("pairs", {}).get("groups", {})
    further = numbers_at(report, paper.columns.values())
    return _of_accuracies({name: group["accuracy"] for name, group in groups.items()}, ddof) | further


def _our_rows(seeds: Sequence[Finished], paper: Paper, ddof: int) -> Iterator[PaperRow]:
    """A figure that some seed lacks is left out, since the other seeds' mean would be biased."""
    for whose, reports in (
        (OURS, [each.report for each in seeds]),
        (TOLD, [each.report.get("known_groups", {}) for each in seeds]),
    ):
        table = pd.DataFrame([_of_report(report, paper, ddof) for report in reports])
        if figures := table.dropna(axis=1).mean().to_dict():
            remark = kept_starts(sum(each.kept_start for each in seeds), len(seeds))
            yield PaperRow(seeds[0].run.label, whose, len(seeds), figures, remark)


def _their_row(setting: str, paper: Paper, ddof: int) -> PaperRow:
    """Papers differ in their form of the STD, and have misprints. So what they print is only a remark."""
    printed = paper.results[setting]
    accuracies = {group: percent / 100 for group, percent in paper.accuracies(setting).items()}
    figures = _of_accuracies(accuracies, ddof)
    differing = [
        f"{_HEADINGS[figure]} {printed[name]:.2f}"
        for name, figure in zip(SUMMARIES, _HEADINGS, strict=True)
        if name in printed and abs(printed[name] - _scale(figure) * figures.get(figure, np.inf)) > _ROUNDING
    ]
    figures |= {key: printed[name] / _scale(key) for name, key in paper.columns.items() if name in printed}
    return PaperRow(
        setting, THEIRS, None, figures, f"The paper prints {', '.join(differing)}" if differing else ""
    )
