"""How often the 95% intervals hold the truth, when some people are harder than others.

A score is its group's mean plus unit normal noise, so the true rates are known. Part of that noise belongs to
each person of the pair, and part to the identity pair. Naive intervals take the pairs as independent.
"""

from collections.abc import Iterator
from typing import NamedTuple, cast

import numpy as np
import pandas as pd
from scipy import special

from benchmarks.command import Trials
from tffair.audit.measures import differences, rates
from tffair.audit.scoring.pairs import ListedPairs, ScoredPairs
from tffair.audit.statistics import intervals
from tffair.audit.statistics.counting import ErrorCount, pool
from tffair.data import report_schema

FMR = np.array([0.01, 0.015, 0.02, 0.03])
FNMR = np.array([0.05, 0.06, 0.08, 0.12])
# Shares of the variance.
_OF_PERSON = {"genuine": 0.4, "impostor": 0.1}
_OF_IDENTITY_PAIR = 0.2
# The second system's correlation with the first, and its higher genuine mean.
_CORRELATION = 0.7
_GAIN = 0.1


class Design(NamedTuple):
    """For each group. A list keeps `listed` pairs of each kind; without one, all pairs are scored."""

    people: int
    fewest_images: int
    most_images: int
    listed: int | None = None


DESIGNS = {
    "all pairs": Design(100, 3, 3),
    "uneven": Design(100, 1, 7),
    "sparse list": Design(600, 4, 4, listed=3000),
    "30 people": Design(30, 5, 5),
}


def _layout(design: Design, rng: np.random.Generator) -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
    sizes = rng.integers(design.fewest_images, design.most_images + 1, design.people)
    people = np.repeat(np.arange(design.people), sizes)
    pairs = np.array(np.triu_indices(len(people), 1))
    if design.listed:
        same = people[pairs[0]] == people[pairs[1]]
        chosen = [rng.choice(np.flatnonzero(kind), design.listed, replace=False) for kind in (same, ~same)]
        pairs = pairs[:, np.concatenate(chosen)]
    groups = np.repeat(np.arange(len(FMR)), len(people))
    images = pd.DataFrame(
        {
            "identity": np.tile(people, len(FMR)) + design.people * groups,
            "group": groups.astype(str),
            "age": np.nan,
        }
    )
    first, second = np.hstack([pairs + group * len(people) for group in range(len(FMR))])
    return images, first, second


def _truth() -> dict[str, float]:
    """Written out, apart from the code under test."""
    gini = [np.abs(each[:, None] - each).sum() / (2 * 4 * 3 * each.mean()) for each in (FMR, FNMR)]
    return {
        "inequity_rate": np.sqrt(FMR.max() / FMR.min() * FNMR.max() / FNMR.min()),
        "garbe": np.mean(gini),
        "fdr": 1 - (np.ptp(FMR) + np.ptp(FNMR)) / 2,
        "fmr_max_over_geomean": FMR.max() / FMR.prod() ** (1 / 4),
        "fnmr_max_over_geomean": FNMR.max() / FNMR.prod() ** (1 / 4),
    }


def _claims(one: ListedPairs, other: ListedPairs) -> Iterator[tuple[str, str, list, float]]:
    """Each interval's name, whose it is, its ends, and the true value. The threshold is 0."""
    (point,) = rates.operating_points(one, [0])
    change = differences.of_rates(one, 0, other, 0)
    for keys, true in ((report_schema.FNMR, FNMR), (report_schema.FMR, FMR)):
        kind = keys.rate
        naive = [
            ErrorCount.independent(each[keys.errors], each[keys.pairs]) for each in point["groups"].values()
        ]
        for n, group in enumerate(point["groups"].values()):
            rest = np.delete(true, n).mean()
            gap = group[keys.gap]
            others = pool(naive[:n] + naive[n + 1 :])
            yield kind, "ours", group[keys.interval], true[n]
            yield kind, "naive", intervals.wilson(naive[n]), true[n]
            yield f"{kind} gap", "ours", gap["difference_interval"], true[n] - rest
            yield f"{kind} gap", "naive", intervals.difference(naive[n], others), true[n] - rest
            yield f"{kind} ratio", "ours", gap["ratio_interval"], true[n] / rest
            yield f"{kind} ratio", "naive", intervals.ratio(naive[n], others), true[n] / rest
    gain = np.mean(special.ndtr(special.ndtri(FNMR) - _GAIN) - FNMR)
    changes: dict[report_schema.Measure, float] = {"fnmr": gain, "fmr": 0, "fnmr_at_equal_fmr": gain}
    for measure, value in changes.items():
        yield f"paired {measure}", "ours", change[measure]["interval"], value
    for name, value in _truth().items():
        if name in point:
            yield name, "ours", cast(dict, point)[f"{name}_interval"], value


def coverage(design: Design, trials: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    images, first, second = _layout(design, rng)
    a, b = (images["identity"].to_numpy()[rows] for rows in (first, second))
    same = a == b
    group = a // design.people
    identity_pair = pd.factorize(a * len(images) + b)[0]
    mean = np.where(same, -special.ndtri(FNMR)[group], special.ndtri(FMR)[group])

    def noise() -> np.ndarray:
        own, likeness = rng.standard_normal((2, len(FMR) * design.people))
        rest = rng.standard_normal(len(a))
        share = _OF_PERSON["impostor"]
        genuine = np.sqrt(_OF_PERSON["genuine"]) * own[a] + np.sqrt(1 - _OF_PERSON["genuine"]) * rest
        shared = np.sqrt(share) * (likeness[a] + likeness[b])
        shared += np.sqrt(_OF_IDENTITY_PAIR) * rng.standard_normal(identity_pair.max() + 1)[identity_pair]
        return np.where(same, genuine, shared + np.sqrt(1 - 2 * share - _OF_IDENTITY_PAIR) * rest)

    found = []
    for _ in range(trials):
        ours = noise()
        theirs = _CORRELATION * ours + np.sqrt(1 - _CORRELATION**2) * noise() + _GAIN * same
        one, other = (
            ListedPairs(images, ScoredPairs(first, second, mean + z), same, "") for z in (ours, theirs)
        )
        for name, view, (low, high), value in _claims(one, other):
            found.append((name, view, low <= value and (high is None or value <= high)))
    table = pd.DataFrame(found, columns=["interval", "view", "holds"])
    return 100 * table.pivot_table("holds", "interval", "view", sort=False)


def run(trials: Trials = 1000) -> None:
    for name, design in DESIGNS.items():
        print(f"\n{name}: {design}\n{coverage(design, trials).round(1)}", flush=True)
