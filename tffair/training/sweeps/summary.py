"""A sweep's figures over seeds, and their paired differences from the baseline."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from tffair.training.sweeps.spec import SweepRun

ACCURACY = "accuracy"
SPREAD = "spread"
SER = "SER"
FNMR = "FNMR"
FNMR_GAP = "FNMR gap"
MINUTES = "minutes"
FMR_GAP = "FMR gap"
FMR_RATIO = "FMR ratio"
KEPT_START = "kept_start"  # A column, and no figure.
# 1 where more is better. The figures of groups follow their kind's.
_DIRECTIONS = {
    ACCURACY: 1,
    SPREAD: -1,
    SER: -1,
    FNMR: -1,
    FNMR_GAP: -1,
    "FMR": -1,
    FMR_GAP: -1,
    FMR_RATIO: -1,
    "rank-1": 1,
    "cross-age rank-1": 1,
}
_DECIMALS = 14  # Beyond these lies only rounding, which would be shown as a difference.
_TIE = 1e-9
_COLUMNS = ["setting", "figure", "seeds", "mean", "sd", "low", "high", "baseline", "paired_seeds"]
_COLUMNS += ["difference", "difference_sd", "difference_low", "difference_high", "verdict"]


class Finished(NamedTuple):
    """The `report` has the further `audits` too. A run `kept_start` if no epoch of it did as well."""

    run: SweepRun
    report: Mapping[str, Any]
    kept_start: bool = False


def of_group(name: str) -> str:
    """The figure that is this group's pair accuracy."""
    return f"{ACCURACY}: {name}"


def kept_starts(count: int, seeds: int) -> str:
    """In words, or nothing if none did."""
    if not count:
        return ""
    return "The run kept its start" if seeds == 1 else f"{count} of {seeds} runs kept their start"


def direction(figure: str) -> int:
    return _DIRECTIONS.get(figure.partition(": ")[0], 0)


def is_rate(figure: str) -> bool:
    return direction(figure) != 0 and figure not in (SER, FMR_RATIO)


def _range(figure: str) -> tuple[float, float]:
    if is_rate(figure):
        return 0, 1
    return {SER: 1, FMR_RATIO: 1, MINUTES: 0}.get(figure, -np.inf), np.inf


def _numbers(part: Any, key: str = "") -> Iterator[tuple[str, float]]:
    if isinstance(part, dict | list):
        for name, inner in part.items() if isinstance(part, dict) else enumerate(part):
            yield from _numbers(inner, f"{key}.{name}" if key else str(name))
    elif isinstance(part, int | float):
        yield key, part


def numbers_of(report: Mapping[str, Any]) -> dict[str, float]:
    """By their keys, such as pairs.groups.A.accuracy."""
    return dict(_numbers(report))


def figures_of(report: Mapping[str, Any], extra: Sequence[str]) -> dict[str, float]:
    """Error rates are at the first target over all pairs, as in papers. What is lacking is left out."""
    numbers = numbers_of(report)
    points = "all_pairs_points" if "all_pairs_points" in report else "operating_points"
    point = f"{points}.0"
    groups = (report.get(points) or [{}])[0].get("groups", {})
    rates, fmrs = ([group[key] for group in groups.values() if key in group] for key in ("fnmr", "fmr"))
    found = {
        ACCURACY: numbers.get("pairs.average", numbers.get("pairs.accuracy")),
        SPREAD: numbers.get("pairs.std"),
        SER: numbers.get("pairs.ser"),
        **{
            of_group(name): group.get("accuracy")
            for name, group in report.get("pairs", {}).get("groups", {}).items()
        },
        FNMR: numbers.get(f"{point}.fnmr"),
        FNMR_GAP: max(rates) - min(rates) if len(rates) > 1 else None,
        "FMR": numbers.get(f"{point}.fmr"),
        FMR_GAP: max(fmrs) - min(fmrs) if len(fmrs) > 1 else None,
        FMR_RATIO: max(fmrs) / min(fmrs) if len(fmrs) > 1 and min(fmrs) else None,
        "rank-1": numbers.get("identification.rank1"),
        "cross-age rank-1": numbers.get("identification.cross_age_rank1"),
        **{key: numbers.get(key) for key in extra},
    }
    return {name: value for name, value in found.items() if value is not None}


def _estimate(values: pd.Series) -> list[float]:
    """The mean, the standard deviation, and Student's 95% interval.

    Seeds that tie do not show that there is no noise, only that the figure is coarse. So they give no
    interval.
    """
    mean = round(values.mean(), _DECIMALS)
    count = len(values)
    half = stats.t.ppf(0.975, count - 1) * values.sem() if values.std() > _TIE * max(abs(mean), 1) else np.nan
    return [mean, values.std(), mean - half, mean + half]


def _verdict(figure: str, deviation: float, low: float, high: float) -> str:
    if np.isnan(low):
        return "too few seeds" if np.isnan(deviation) else "seeds tie"
    if low <= 0 <= high:
        return "within noise"
    rise = 1 if low > 0 else -1
    return {1: "better", -1: "worse", 0: "higher" if rise > 0 else "lower"}[rise * direction(figure)]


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
            row = [label, figure, column.count(), mean, deviation, *np.clip(ends, *_range(figure))]
            if baseline != label and figure in tables.get(baseline, ()):
                differences = (column - tables[baseline][figure]).dropna()
                estimate = _estimate(differences)
                row += [baseline, len(differences), *estimate, _verdict(figure, *estimate[1:])]
            rows.append(dict(zip(_COLUMNS, row, strict=False)))
    return pd.DataFrame(rows, columns=_COLUMNS).astype({"paired_seeds": "Int64"})
