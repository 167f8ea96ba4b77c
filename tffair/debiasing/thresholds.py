"""Sets safe thresholds on held-out comparisons: for pairs, for searches, and for every FMR within reach."""

import functools
from collections.abc import Sequence

import numpy as np
import pandas as pd

from tffair.audit import safe_thresholds
from tffair.audit.safe_thresholds import Attempts, Held, SafeThreshold
from tffair.audit.statistics.classes import Classes
from tffair.audit.statistics.counting import Design
from tffair.debiasing.comparisons import Comparisons, Plan
from tffair.debiasing.enrolments import ranks_within
from tffair.debiasing.equalising import Gallery
from tffair.matching.score_curves import ScoreCurve

COMMON_RATES = (0.3, 0.1, 0.03, 0.01)
RARE_RATES = (3e-3, 1e-3, 3e-4, 1e-4, 3e-5, 1e-5, 3e-6, 1e-6)
_LEAST_SUPPORT = 0.5  # Of the people that a rate needs. With fewer, it is out of the data's reach.
_GALLERIES = 20


class PairThresholds:
    """The `comparisons` must have every pair of their faces once. `divisions` are what a threshold holds."""

    def __init__(self, comparisons: Comparisons, divisions: Sequence[Held], confidence: float) -> None:
        self._comparisons = comparisons
        self._confidence = confidence
        plan = comparisons.plan
        everyone = Held.each_of(Classes.whole(len(plan.people)))
        self._divisions = [
            (held, _design(plan, held.classes)) for held in (*divisions, everyone) if held.classes.names
        ]
        self.safe = functools.cache(self._safe)

    def _safe(self, target: float) -> SafeThreshold:
        high = self._comparisons.impostors
        floor = self._comparisons.floor
        sample = self._comparisons.sample

        def highest(classes: Classes) -> np.ndarray:
            return np.maximum(classes.maxima(classes.of_pairs(high.first, high.second), high.scores), floor)

        # No threshold can hold where all pairs together have far more than the target.
        too_many = min(3 * target + 100 / len(sample), 1)
        start = max(floor, float(np.quantile(sample, 1 - too_many, method="lower")))
        attempts = Attempts(
            self._divisions, high, start, highest, lambda: sample, safe_thresholds.people_for_couples
        )
        return safe_thresholds.solve(attempts, target, self._confidence)

    def within_reach(self, rates: Sequence[float]) -> dict[float, float]:
        """The threshold for each of these falling `rates`, until the people run out."""
        found = {}
        for rate in rates:
            threshold, shortfall = self.safe(rate)
            if shortfall and (
                "extrapolated" in shortfall
                or min(shortfall["people"].values()) < _LEAST_SUPPORT * shortfall["needed"]
            ):
                break
            found[rate] = threshold
        return found


def curve_of(common: PairThresholds, rare: PairThresholds, asked: Sequence[float]) -> ScoreCurve:
    """`common` rests on a few faces of each person, and `rare` on the highest scores of them all."""
    points = common.within_reach(COMMON_RATES)
    if len(points) == len(COMMON_RATES):
        points |= rare.within_reach(RARE_RATES)
    for rate in asked:
        points |= rare.within_reach([rate])
    fixed = {rate: rare.safe(rate).threshold for rate in asked}
    return ScoreCurve.through(fixed, points, reach=min(points, default=1.0))


def _design(plan: Plan, classes: Classes) -> Design:
    """For all pairs among the plan's faces, or all of its first faces with its second ones."""
    used = Classes(np.where(plan.weights > 0, classes.codes, -1), classes.names)
    firsts, seconds = (np.unique(np.concatenate([block[side] for block in plan.blocks])) for side in (0, 1))
    if len(np.intersect1d(firsts, seconds)):
        return Design(plan.people, used, by_people=True)

    def members(rows: np.ndarray) -> pd.DataFrame:
        table = pd.DataFrame({"row": rows, "person": plan.people[rows], "code": used.codes[rows]})
        grouped = table[table["code"] >= 0].groupby(["code", "person"], as_index=False)
        return grouped.agg(row=("row", "first"), faces=("row", "size"))

    met = members(firsts).merge(members(seconds), on="code").query("person_x != person_y")
    listed = (met["row_x"].to_numpy(), met["row_y"].to_numpy())
    return Design(
        plan.people, used, listed, by_people=True, repeats=(met["faces_x"] * met["faces_y"]).to_numpy()
    )


def for_searches(
    comparisons: Comparisons, divisions: Sequence[Held], gallery: Gallery, confidence: float
) -> SafeThreshold:
    """Each face searches galleries that are drawn from the other people, with the make-up of the real one.

    Some galleries attract more strangers than others, so the threshold is one that holds in the share
    `confidence` of them. If the real one has more entries than there are people, the target falls in
    proportion.
    """
    plan = comparisons.plan
    first, second, scores = comparisons.impostors
    probes, entries = np.r_[first, second], np.r_[second, first]
    scores = np.tile(scores, 2)
    rows = np.flatnonzero(plan.weights)
    of_people = np.bincount(plan.people, gallery.chances * (plan.weights > 0))
    shortage = max(of_people.max(), 1)

    rng = np.random.default_rng(0)
    held = [each._replace(classes=each.classes.take(rows)) for each in divisions]
    found = []
    for _ in range(_GALLERIES):
        is_enrolled = rng.random(len(of_people)) < of_people / shortage
        is_entry = np.full(len(plan.people), False)
        is_entry[rows] = is_enrolled[plan.people[rows]] & (ranks_within(plan.people[rows], rng) == 0)
        best = np.full(len(plan.people), comparisons.floor)
        np.maximum.at(best, probes[is_entry[entries]], scores[is_entry[entries]])
        found.append(
            safe_thresholds.for_searches(
                best[rows], plan.people[rows], held, gallery.fpir / shortage, confidence
            )
        )
    return sorted(found, key=lambda each: each.threshold)[int(confidence * _GALLERIES)]
