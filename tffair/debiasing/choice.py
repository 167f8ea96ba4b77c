"""Chooses the remedy that rejects the worst-served class least, at equal security."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from tffair.audit.inequality import worst_ratio
from tffair.debiasing.class_rates import BEYOND_NOISE, ClassRates, noise
from tffair.debiasing.cross_fitting import Finish
from tffair.matching.remedies.base import GROUP_USES
from tffair.matching.remedies.remedy import PARTS

# These are in standard errors.
_MEASURABLE = 1.0
_SURE_GAP = 2.0

_LARGE_GAIN = 0.05  # In FNMR.


@dataclasses.dataclass(frozen=True, eq=False)
class Candidate:
    """A `chain` of fitted parts and then its `finish`, whose shift is of the kind that `shift` names.

    `unshifted` is the same without that shift.
    """

    chain: tuple[str, ...]
    finish: Finish
    shift: str | None
    rates: ClassRates
    unshifted: "Candidate | None" = None

    @property
    def parts(self) -> list[str]:
        length = [] if self.finish.length is None else [self.finish.length.NAME]
        return [*self.chain, *length, *filter(None, [self.shift])]

    @property
    def burden(self) -> tuple[int, bool, bool]:
        """The greatest is needing labels, then estimating groups, then any shift, then any part at all."""
        use = max((GROUP_USES.index(PARTS[name].GROUP_USE) for name in self.parts), default=0)
        return use, self.shift is not None, bool(self.parts)

    @property
    def ratio(self) -> float | None:
        """The highest of a class's FMR over the others', if two can be judged."""
        fmrs = self.rates.fmrs[0, self.rates.judged]
        return worst_ratio(fmrs, np.ones(len(fmrs))) if len(fmrs) > 1 else None

    @property
    def has_sure_gap(self) -> bool:
        fmrs = self.rates.fmrs[:, self.rates.judged]
        gaps = fmrs - fmrs.mean(axis=1, keepdims=True)
        return bool(np.any(np.abs(gaps[0]) > _SURE_GAP * noise(gaps)))

    def gain_over(self, worst_fnmrs: np.ndarray) -> float:
        """By how many standard errors its own worst FNMR is lower."""
        gains = worst_fnmrs - self.rates.worst
        return float(gains[0] / noise(gains, self.rates.resolution))

    def harmed(self, original: "Candidate") -> np.ndarray:
        """Marks the columns of the FNMRs that it raises beyond the noise."""
        return self.rates.worse_than(original.rates)


def best_of(candidates: Sequence[Candidate]) -> Candidate:
    """Where the worst FNMR is within its noise of the lowest, the other classes' FNMRs count too."""
    lowest = min(candidates, key=lambda each: each.rates.worst[0])
    near = [each for each in candidates if lowest.gain_over(each.rates.worst) <= BEYOND_NOISE]
    return min(near, key=lambda each: (each.rates.worst[0] + each.rates.mean[0], len(each.parts)))


def choose(candidates: Sequence[Candidate], max_ratio: float | None) -> Candidate:
    """The first candidate is the original. It stays unless the worst class gains beyond the noise.

    Less is asked where the classes surely gain much on average, since with few people the worst is unsure.
    """
    original = candidates[0]
    chosen = least_burden(candidates, max_ratio)
    gain = -original.gain_over(_worst_of_the_best(_harmless(candidates)))
    gains_on_average = original.rates.mean - chosen.rates.mean
    is_large = gains_on_average[0] - BEYOND_NOISE * noise(gains_on_average) > _LARGE_GAIN
    needed = _MEASURABLE if is_large else BEYOND_NOISE
    return chosen if max_ratio is not None or gain > needed else original


def least_burden(candidates: Sequence[Candidate], max_ratio: float | None) -> Candidate:
    """From the original on, the best of each greater burden must earn its place in turn."""
    chosen = candidates[0]
    harmless = _harmless(candidates)
    for burden in sorted({each.burden for each in harmless} - {chosen.burden}):
        rival = best_of([each for each in harmless if each.burden == burden])
        if earns_its_place(rival, chosen, max_ratio):
            chosen = rival
    return chosen


def _harmless(candidates: Sequence[Candidate]) -> list[Candidate]:
    return [each for each in candidates if not each.harmed(candidates[0]).any()]


def _worst_of_the_best(candidates: Sequence[Candidate]) -> np.ndarray:
    """The best of many looks good by chance, and the mean of the best quarter much less so."""
    ordered = sorted((each.rates.worst for each in candidates), key=lambda worst: worst[0])
    return np.mean(ordered[: max(len(ordered) // 4, 1)], axis=0)


def earns_its_place(rival: Candidate, chosen: Candidate, max_ratio: float | None) -> bool:
    """With a `max_ratio`, the user has asked for even FMRs, and a rival may earn its place by those alone."""
    # A shift is solved on these very pairs, so it would seem to gain even by evening out their noise.
    if rival.unshifted is not None and not rival.unshifted.has_sure_gap:
        return False
    gain = rival.gain_over(chosen.rates.worst)
    if abs(gain) > _MEASURABLE:
        return gain > 0
    gains_on_average = chosen.rates.mean - rival.rates.mean
    if max_ratio is not None and (rival.ratio or 1) <= max_ratio < (chosen.ratio or 1):
        return bool(gains_on_average[0] >= 0)
    # A remedy lets the other classes' FMRs rise towards the target, which spends their margin against a
    # change of camera. So the encoder is left as it is unless the worst class gains.
    return bool(chosen.parts and gains_on_average[0] > _MEASURABLE * noise(gains_on_average))
