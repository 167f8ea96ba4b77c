"""95% intervals and tests of significance: for a rate, a gap between rates, a change, and a summary."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from scipy import special

from tffair.audit.statistics.counting import ErrorCount
from tffair.data.report_schema import Change

TAIL = 0.025  # Each side of a 95% interval.
_DRAWS = 2000  # 50 of them lie in a tail.
_HALVINGS = 12  # They find the factor on the gaps to within 1 in 4,096.


def critical_value(comparisons: float = 1, degrees: float = math.inf) -> float:
    """Student's, or without `degrees` the normal's, with Bonferroni's correction for the `comparisons`."""
    return float(special.stdtrit(degrees, 1 - TAIL / comparisons))


def wilson(count: ErrorCount, comparisons: float = 1) -> list[float]:
    """Wilson's score interval, on the count's effective size."""
    p = count.rate
    z2_over_n = critical_value(comparisons, count.degrees_of_freedom) ** 2 / count.effective_size
    half = math.sqrt(z2_over_n * p * (1 - p) + z2_over_n**2 / 4)
    low, high = ((p + z2_over_n / 2 + sign * half) / (1 + z2_over_n) for sign in (-1, 1))
    return [low if p > 0 else 0.0, high if p < 1 else 1.0]


def complement(count: ErrorCount) -> list[float]:
    """The interval of the share that is right."""
    return [1 - end for end in reversed(wilson(count))]


def difference(one: ErrorCount, other: ErrorCount, comparisons: float = 1) -> list[float]:
    """Newcombe's interval for one rate less another, on different people."""
    low, high = wilson(one, comparisons)
    other_low, other_high = wilson(other, comparisons)
    gap = one.rate - other.rate
    return [
        gap - math.hypot(one.rate - low, other_high - other.rate),
        gap + math.hypot(high - one.rate, other.rate - other_low),
    ]


def ratio(one: ErrorCount, other: ErrorCount, comparisons: float = 1) -> list[float | None]:
    """The factors k for which Newcombe's interval for `one` less k times `other` holds zero."""

    def lowest(top: ErrorCount, bottom: ErrorCount) -> float:
        low = wilson(top, comparisons)[0]
        high = wilson(bottom, comparisons)[1]
        product = top.rate * bottom.rate
        a = high * (2 * bottom.rate - high)
        c = low * (2 * top.rate - low)
        return c / (product + math.sqrt(max(product**2 - a * c, 0))) if c else 0.0

    inverse = lowest(other, one)
    return [lowest(one, other), 1 / inverse if inverse else None]


def paired(change: ErrorCount, comparisons: float = 1) -> list[float]:
    """For a count of differences on the same pairs. One more difference, of either sign, is allowed for."""
    variance = max(change.variance, change.uneven_variance) + change.squared_weight / change.weight
    half = critical_value(comparisons, max(change.people - 1, 1)) * math.sqrt(variance) / change.weight
    return [max(change.rate - half, -1.0), min(change.rate + half, 1.0)]


def excludes_zero(interval: Sequence[float]) -> bool:
    return interval[0] > 0 or interval[1] < 0


def change_of(count: ErrorCount, comparisons: int = 1) -> Change:
    """For a count of paired differences. Only the significance is corrected for the `comparisons`."""
    is_significant = excludes_zero(paired(count, comparisons))
    return Change(difference=count.rate, interval=paired(count), beyond_noise=is_significant)


def change_with(difference: float, error: float, comparisons: int = 1, degrees: float = math.inf) -> Change:
    """The same for a `difference` with this standard `error`."""
    half = critical_value(1, degrees) * error
    interval = [difference - half, difference + half]
    is_significant = abs(difference) > critical_value(comparisons, degrees) * error
    return Change(difference=difference, interval=interval, beyond_noise=is_significant)


def mean_change(of_people: np.ndarray, comparisons: int) -> Change:
    """Student's paired test, on each person's own change."""
    error = float(of_people.std(ddof=1) / np.sqrt(len(of_people)))
    return change_with(float(of_people.mean()), error, comparisons, len(of_people) - 1)


def is_higher(change: Mapping[str, Any] | None) -> bool:
    """Whether a gap or a change is there, and is significantly above zero."""
    return change is not None and change["beyond_noise"] and change["difference"] > 0


def is_lower(change: Mapping[str, Any] | None) -> bool:
    return change is not None and change["beyond_noise"] and change["difference"] < 0


def of_summary(
    summary: Callable[[np.ndarray], np.ndarray], counts: Sequence[Sequence[ErrorCount]]
) -> list[float]:
    """For a measure of inequality, which maps rates [..., kinds, groups] to a value that grows with the gaps.

    The upper end is a quantile over the rates' posteriors. Sampling noise makes equal groups look unequal, so
    the lower end is the smallest true gap that would produce the observed one at least 2.5% of the time.
    """
    rates, sizes, degrees = (
        np.array([[getattr(count, key) for count in row] for row in counts])
        for key in ("rate", "effective_size", "degrees_of_freedom")
    )
    observed = float(summary(rates))
    rng = np.random.default_rng(0)
    shape = (_DRAWS, *rates.shape)
    plausible = rng.beta(rates * sizes + 0.5, (1 - rates) * sizes + 0.5, shape)
    high = float(np.quantile(summary(plausible), 1 - TAIL))

    centre = np.average(rates, axis=1, weights=sizes, keepdims=True)
    # On the arcsine scale, a rate's noise depends on nothing but its size.
    noise = rng.standard_t(np.clip(degrees, 1, 1e6), shape) / (2 * np.sqrt(sizes))
    low = 0.0
    enough = 1.0
    for _ in range(_HALVINGS):
        middle = (low + enough) / 2
        angles = np.arcsin(np.sqrt(centre + middle * (rates - centre))) + noise
        simulated = summary(np.sin(np.clip(angles, 0, np.pi / 2)) ** 2)
        if np.mean(~(simulated < observed)) >= TAIL:  # An undefined summary counts as a large one.
            enough = middle
        else:
            low = middle
    return [min(float(summary(centre + low * (rates - centre))), observed), max(high, observed)]
