"""A sweep's figures over seeds, and their paired differences from the baseline."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from tffair.training.sweeps.figures import kind_of
from tffair.training.sweeps.spec import SweepRun

KEPT_START = "kept_start"  # A column, and no figure.
_DECIMALS = 14  # Beyond these lies only rounding, which would be shown as a difference.
_TIE = 1e-9  # Seeds whose relative standard deviation is below this differ only by rounding.
_COLUMNS = ["setting", "figure", "seeds", "mean", "sd", "low", "high", "baseline", "paired_seeds"]
_COLUMNS += ["difference", "difference_sd", "difference_low", "difference_high", "verdict"]


class Finished(NamedTuple):
    """The `report` has the further `audits` too. `kept_start` says that the run kept its initial weights."""

    run: SweepRun
    report: Mapping[str, Any]
    kept_start: bool = False


def kept_starts(count: int, seeds: int) -> str:
    """In words, or nothing if none did."""
    if not count:
        return ""
    return "Initial weights kept" + ("" if seeds == 1 else f" in {count} of {seeds} runs")


def _estimate(values: pd.Series) -> list[float]:
    """The mean, the standard deviation, and Student's 95% interval.

    Equal values show only that the figure is coarse, and not that it is certain. So they give no interval.
    """
    mean = round(values.mean(), _DECIMALS)
    count = len(values)
    half = stats.t.ppf(0.975, count - 1) * values.sem() if values.std() > _TIE * max(abs(mean), 1) else np.nan
    return [mean, values.std(), mean - half, mean + half]


def _verdict(figure: str, deviation: float, low: float, high: float) -> str:
    if np.isnan(low):
        return "too few seeds" if np.isnan(deviation) else "no variance across seeds"
    if low <= 0 <= high:
        return "not significant"
    direction = kind_of(figure).direction
    if not direction:
        return "higher" if low > 0 else "lower"
    return "better" if direction * low > 0 else "worse"


def summarise(results: Sequence[tuple[SweepRun, Mapping[str, float]]]) -> pd.DataFrame:
    """A row for each setting and figure. A difference uses the seeds that both settings finished."""
    values: dict[str, dict[int, Mapping[str, float]]] = {}
    for run, figures in results:
        values.setdefault(run.label, {})[run.seed] = figures
    tables = {label: pd.DataFrame.from_dict(seeds, orient="index") for label, seeds in values.items()}
    rows = []
    for label, baseline in {run.label: run.baseline for run, _ in results}.items():
        for figure, column in tables[label].items():
            mean, deviation, *ends = _estimate(column.dropna())
            row = [label, figure, column.count(), mean, deviation, *np.clip(ends, *kind_of(figure).bounds)]
            if baseline != label and figure in tables.get(baseline, ()):
                differences = (column - tables[baseline][figure]).dropna()
                estimate = _estimate(differences)
                row += [baseline, len(differences), *estimate, _verdict(figure, *estimate[1:])]
            rows.append(dict(zip(_COLUMNS, row, strict=False)))
    return pd.DataFrame(rows, columns=_COLUMNS).astype({"paired_seeds": "Int64"})
