"""What a score means: how often impostors reach it, in the worst class that the pair may belong to."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple, TypedDict

import numpy as np

_FURTHEST = 20  # A choice. A curve is extrapolated to no rate more times below its lowest.


class StoredCurve(TypedDict):
    photographs: int
    rates: list[float]
    thresholds: list[float]
    reach: float


class ConditionShortfall(TypedDict):
    """A curve is for clear faces. Under the worst condition, the same rate takes a score higher by `rise`.

    Two faces show a shared condition if the last `columns` of their probe vectors have a dot product of
    `allowance` or more.
    """

    rise: float
    columns: int
    allowance: float


def rises_for(probes: np.ndarray, galleries: np.ndarray, shortfall: ConditionShortfall) -> np.ndarray:
    """Each pair's share of the rise. It fades in, since a fault that is hard to see is discounted least."""
    last = slice(-shortfall["columns"], None)
    products = -np.einsum("nd,nd->n", probes[:, last], galleries[:, last])
    return shortfall["rise"] * np.clip(products / shortfall["allowance"], 0, 1)


class ScoreCurve(NamedTuple):
    """The safe threshold for each of some falling FMRs. Between two, the FMR's logarithm is interpolated.

    `reach` is the lowest FMR that the people could support. Only those that were asked for lie below it.
    """

    rates: Sequence[float]
    thresholds: Sequence[float]
    reach: float

    @classmethod
    def through(
        cls, fixed: Mapping[float, float], others: Mapping[float, float], reach: float
    ) -> "ScoreCurve":
        """Each maps rates to thresholds. Noise can put some `others` out of order, and those are left out."""
        kept = dict(fixed)
        for rate, threshold in sorted(others.items()):
            if all((rate - other) * (threshold - theirs) < 0 for other, theirs in kept.items()):
                kept[rate] = threshold
        rates = sorted(kept, reverse=True)
        return cls(rates, [kept[rate] for rate in rates], reach)

    def threshold_for(self, fmr: float) -> float | None:
        """There is none outside the data's reach."""
        if fmr in self.rates:
            return self.thresholds[self.rates.index(fmr)]
        if not self.reach <= fmr <= self.rates[0]:
            return None
        return float(np.interp(-np.log(fmr), -np.log(self.rates), self.thresholds))

    def extended_to(self, fmr: float) -> float | None:
        """It goes on below its lowest rate as it did over the last factor of ten, but not far.

        Rarer scores thin out faster, so that errs on the strict side.
        """
        depths = -np.log(self.rates)
        depth = -np.log(fmr)
        if depth <= depths[-1]:
            return float(np.interp(depth, depths, self.thresholds))
        if len(depths) < 2 or depth > depths[-1] + np.log(_FURTHEST):
            return None
        earlier = max(depths[-1] - np.log(10), depths[0])
        slope = (self.thresholds[-1] - np.interp(earlier, depths, self.thresholds)) / (depths[-1] - earlier)
        return float(self.thresholds[-1] + slope * (depth - depths[-1]))

    def rates_at(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The lowest FMR at which each score would match, and whether the data runs out before that score."""
        scores = np.asarray(scores, float)
        rates = np.exp(np.interp(scores, self.thresholds, np.log(self.rates), left=0))
        is_past = (rates < self.reach * (1 - 1e-9)) | (scores > self.thresholds[-1])
        return np.where(is_past, np.maximum(rates, self.reach), rates), is_past

    def as_json(self, photographs: int, stored_elsewhere: Collection[float]) -> StoredCurve:
        """Without the points for the rates that are `stored_elsewhere`."""
        points = zip(self.rates, self.thresholds, strict=True)
        own = {rate: threshold for rate, threshold in points if rate not in stored_elsewhere}
        return StoredCurve(
            photographs=photographs, rates=[*own], thresholds=[*own.values()], reach=self.reach
        )

    @classmethod
    def of_json(cls, stored: StoredCurve, elsewhere: Mapping[float, float]) -> "ScoreCurve":
        own = dict(zip(stored["rates"], stored["thresholds"], strict=True))
        return cls.through(elsewhere, own, stored["reach"])
