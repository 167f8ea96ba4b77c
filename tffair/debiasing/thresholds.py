"""Sets safe thresholds on held-out scores: for pairs, for searches, and for every FMR within reach."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from tffair.audit.scoring.all_pairs import AllPairs
from tffair.audit.thresholds import safe_thresholds
from tffair.audit.thresholds.safe_thresholds import HeldClasses, PairThresholds, SafeThreshold
from tffair.data.galleries import galleries_of
from tffair.data.index import Index
from tffair.debiasing.enrolments import ranks_within
from tffair.debiasing.settings import DebiasSettings
from tffair.matching.nearest import nearest
from tffair.matching.score_curves import ScoreCurve

COMMON_RATES = (0.3, 0.1, 0.03, 0.01)
RARE_RATES = (3e-3, 1e-3, 3e-4, 1e-4, 3e-5, 1e-5, 3e-6, 1e-6)
_LEAST_SUPPORT = 0.5  # Of the people that a rate needs. With fewer, it is out of the data's reach.
_GALLERIES = 20
_SERVED_SHARE = 0.7  # A safe threshold gives about this share of the FPIR that it promises.
_HIGHEST_SEARCH_RATE = 0.1


def curve_of(common: PairThresholds, rare: PairThresholds, asked: Sequence[float]) -> ScoreCurve:
    """`common` rests on a few faces of each person, and `rare` on the highest scores of them all."""
    points = _within_reach(common, COMMON_RATES)
    if len(points) == len(COMMON_RATES):
        points |= _within_reach(rare, RARE_RATES)
    for rate in asked:
        points |= _within_reach(rare, [rate])
    fixed = {rate: rare.safe(rate).threshold for rate in asked}
    return ScoreCurve.through(fixed, points, reach=min(points, default=1.0))


def _within_reach(thresholds: PairThresholds, rates: Sequence[float]) -> dict[float, float]:
    """The threshold for each of these falling `rates`, until the people run out."""
    found = {}
    for rate in rates:
        threshold, shortfall = thresholds.safe(rate)
        if shortfall and (
            "extrapolated" in shortfall
            or min(shortfall["people"].values()) < _LEAST_SUPPORT * shortfall["needed"]
        ):
            break
        found[rate] = threshold
    return found


def gallery_groups(tested: Index, settings: DebiasSettings) -> pd.Series:
    """The group of each entry in the gallery that a run is tested with. Of several, it is the largest."""
    galleries = galleries_of(tested.table, tested.source, settings.unenrolled_share, settings.gallery_seed)
    return pd.Series(tested.column("group")[max((each.entries for each in galleries), key=len)])


def search_rates(groups: Sequence[str], entries: pd.Series, fpir: float) -> np.ndarray:
    """The FMR that gives each of the `groups` about this FPIR. Most false finds are of one's own group."""
    sizes = entries.value_counts().reindex(groups, fill_value=1).to_numpy()
    return np.minimum(_SERVED_SHARE * fpir / sizes, _HIGHEST_SEARCH_RATE)


def entry_chances(images: pd.DataFrame, entries: pd.Series) -> np.ndarray:
    """How many entries each of the `images` stands for, in a gallery whose `entries` have these groups."""
    weights = 1 / images.groupby("identity")["identity"].transform("size")
    if not set(entries) <= set(images["group"]):
        return (weights * len(entries) / weights.sum()).to_numpy()
    groups = images["group"].astype(object)
    wanted = groups.map(entries.value_counts()).fillna(0)
    of_group = weights.groupby(groups).transform("sum")
    return (weights * wanted / of_group).to_numpy(float)


def for_searches(
    pairs: AllPairs, held: Sequence[HeldClasses], entries: pd.Series, fpir: float, confidence: float
) -> SafeThreshold:
    """Each face searches galleries that are drawn from the other people, with the make-up of the real one.

    Some galleries attract more impostors than others, so the threshold is one that holds in the share
    `confidence` of them. If the real one has more entries than there are people, the target falls in
    proportion.
    """
    people = pairs.people
    of_people = np.bincount(people, entry_chances(pairs.images, entries))
    shortage = max(of_people.max(), 1)
    rng = np.random.default_rng(0)
    found = []
    for _ in range(_GALLERIES):
        turns = rng.random(len(of_people)) / np.maximum(of_people / shortage, 1e-12)
        is_enrolled = turns <= max(1, np.sort(turns)[1])
        enrolled = np.flatnonzero(is_enrolled[people] & (ranks_within(people, rng) == 0))
        rivals = nearest(
            pairs.metric, pairs.embeddings, pairs.embeddings[enrolled], 1, (people, people[enrolled])
        )
        found.append(
            safe_thresholds.for_searches(rivals.scores[:, 0], people, held, fpir / shortage, confidence)
        )
    return sorted(found, key=lambda each: each.threshold)[int(confidence * _GALLERIES)]
