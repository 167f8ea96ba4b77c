"""How unequal the groups' error rates are. A summary maps rates [..., kinds, groups] to values [...]."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from tffair.audit.statistics import intervals
from tffair.audit.statistics.counting import ErrorCount, pool, quotient
from tffair.data.report_schema import AttributeRates, ErrorKind, Extremes, Gap, Inequality, Spread

K = TypeVar("K")
Summary = Callable[[np.ndarray], np.ndarray]


def _range(rates: np.ndarray) -> np.ndarray:
    return np.ptp(rates, axis=-1).mean(axis=-1)


def gini(rates: np.ndarray) -> np.ndarray:
    """The mean Gini coefficient, with the correction n / (n - 1)."""
    n = rates.shape[-1]
    gaps = np.sum(np.sort(rates) * (2 * np.arange(n) - n + 1), axis=-1)
    return np.mean(quotient(gaps, (n - 1) * rates.sum(axis=-1)), axis=-1)


def _max_over_min(rates: np.ndarray) -> np.ndarray:
    return np.prod(quotient(rates.max(axis=-1), rates.min(axis=-1)), axis=-1) ** (1 / rates.shape[-2])


def _max_over_geomean(rates: np.ndarray) -> np.ndarray:
    return np.exp(np.mean(np.log(quotient(rates.max(axis=-1, keepdims=True), rates)), axis=(-2, -1)))


def _entry(name: str, summary: Summary, *counts: Sequence[ErrorCount]) -> Any:
    """The value and its interval, or nothing if a zero rate leaves it undefined."""
    value = float(summary(np.array([[count.rate for count in row] for row in counts])))
    if not np.isfinite(value):
        return {}
    return {name: value, f"{name}_interval": intervals.of_summary(summary, counts)}


def at_threshold(fmr: Sequence[ErrorCount], fnmr: Sequence[ErrorCount]) -> Inequality:
    """The summaries of both rates weigh them equally."""
    gap, (low, high) = _entry("gap", _range, fmr, fnmr).values()
    return {
        **_entry("inequity_rate", _max_over_min, fmr, fnmr),
        **_entry("garbe", gini, fmr, fnmr),
        **_entry("fmr_max_over_geomean", _max_over_geomean, fmr),
        **_entry("fnmr_max_over_geomean", _max_over_geomean, fnmr),
        "fdr": 1 - gap,
        "fdr_interval": [1 - high, 1 - low],
    }


def of_accuracies(errors: Sequence[ErrorCount], ddof: int) -> Spread:
    """The mean, the standard deviation and the skewed error ratio, which is 1 when no group errs."""

    def deviation(rates: np.ndarray) -> np.ndarray:
        return np.std(rates[..., 0, :], axis=-1, ddof=ddof)

    return {
        "average": 1 - float(np.mean([count.rate for count in errors])),
        **_entry("std", deviation, errors),
        "std_ddof": ddof,
        **(_entry("ser", _max_over_min, errors) if any(count.errors for count in errors) else {"ser": 1.0}),
    }


def ratios_to_others(
    rates: Sequence[float] | np.ndarray, weights: Sequence[float] | np.ndarray
) -> np.ndarray:
    """Each group's rate over that of the other groups together. It is 0 for a group that never errs."""
    rates = np.asarray(rates)
    weights = np.asarray(weights)
    ratios = np.zeros(len(rates))
    for group in np.flatnonzero(rates):
        others = np.average(np.delete(rates, group), weights=np.delete(weights, group))
        ratios[group] = rates[group] / others if others else math.inf
    return ratios


def worst_ratio(rates: Sequence[float] | np.ndarray, weights: Sequence[float] | np.ndarray) -> float:
    """The highest of those. It is 1 when no group errs."""
    return float(ratios_to_others(rates, weights).max(initial=1))


def with_ratio_above(point: AttributeRates, kind: ErrorKind, limit: float) -> set[str]:
    """The groups whose rate is significantly more than `limit` times the other groups'."""
    found = {name: own[kind.gap] for name, own in point.get("groups", {}).items() if kind.gap in own}
    return {name for name, gap in found.items() if (gap["ratio_bounds"][0] or 0) > limit}


def as_printed(ratio: float | None) -> float:
    """A verdict goes by the two decimals that stand beside it. None is a ratio without a bound."""
    return math.inf if ratio is None else round(ratio, 2)


def bounded(ratio: float) -> float | None:
    """JSON has no infinity."""
    return None if ratio == math.inf else ratio


def worst_against_best(counts: Mapping[str, ErrorCount]) -> Extremes:
    best, *_, worst = sorted(counts, key=lambda name: counts[name].rate)
    high, low = counts[worst], counts[best]
    group_pairs = math.comb(len(counts), 2)
    return Extremes(
        worst=worst,
        best=best,
        ratio=high.rate / low.rate if low.errors else None,
        ratio_interval=intervals.ratio(high, low, group_pairs),
        beyond_noise=intervals.excludes_zero(intervals.difference(high, low, 2 * group_pairs)),
    )


def _all_but_each(counts: Sequence[ErrorCount]) -> Iterator[ErrorCount]:
    """For each count, the pool of the others. Running pools keep that quick for many groups."""

    def running_pools(ordered: Sequence[ErrorCount]) -> list[ErrorCount]:
        return list(itertools.accumulate(ordered, lambda pooled, count: pool([pooled, count])))

    up_to = running_pools(counts)
    onwards = running_pools(counts[::-1])[::-1]
    for place in range(len(counts)):
        before = [up_to[place - 1]] if place else []
        after = onwards[place + 1 : place + 2]
        yield pool([*before, *after])


def gaps(counts: Mapping[K, ErrorCount], comparisons: int) -> dict[K, Gap]:
    """Each group's rate against the other groups' together. `comparisons` is the number of such gaps."""
    if len(counts) < 2:
        return {}
    found: dict[K, Gap] = {}
    for (name, own), rest in zip(counts.items(), _all_but_each(list(counts.values())), strict=True):
        found[name] = {
            "difference": own.rate - rest.rate,
            "difference_interval": intervals.difference(own, rest),
            "beyond_noise": intervals.excludes_zero(intervals.difference(own, rest, comparisons)),
            "share": own.weight / (own.weight + rest.weight),
            "ratio_bounds": [intervals.ratio(own, rest, comparisons)[0], intervals.ratio(own, rest)[1]],
        }
        if rest.errors:
            found[name].update({"ratio": own.rate / rest.rate, "ratio_interval": intervals.ratio(own, rest)})
    return found
