"""What a run promises: its thresholds, set on the pairs that the copies of its remedy held out."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from tffair.audit.scoring.all_pairs import AllPairs, some_of_each
from tffair.audit.thresholds import tails
from tffair.audit.thresholds.safe_thresholds import HeldClasses, PairThresholds, as_served
from tffair.cores import side_by_side
from tffair.data.index import Index
from tffair.data.report_schema import Threshold
from tffair.debiasing.cross_fitting import HeldOut
from tffair.debiasing.enrolments import Enrolment, draw_sets, enrolment_pairs
from tffair.debiasing.sample import FittingSet
from tffair.debiasing.settings import DebiasSettings
from tffair.debiasing.thresholds import COMMON_RATES, RARE_RATES, curve_of, for_searches
from tffair.inference.face_model import HELD_OUT_PAIRS
from tffair.matching.remedies.shifts import MOST_POOLED
from tffair.matching.score_curves import ScoreCurve

_SETS_OF_EACH = 3
_MOST_SETS = 1200
_PROBES_FOR_SETS = 2000
_FACES_FOR_COMMON_RATES = 500


class Promises(NamedTuple):
    """The thresholds hold what is `held` among the `pairs`, which are those of the `setters`.

    Attributes:
        thresholds: Those for pairs, and then those for searches.
        curves: By the number of enrolled photographs.
    """

    thresholds: list[Threshold]
    curves: dict[int, ScoreCurve]
    setters: FittingSet
    pairs: AllPairs
    held: Sequence[HeldClasses]

    @classmethod
    def of(cls, held_out: HeldOut, entries: pd.Series, settings: DebiasSettings) -> "Promises":
        setters = held_out.sample.setters()
        held_out = HeldOut(setters, held_out.chains, held_out.endings)
        pairs = setters.pairs(*held_out.scored(np.c_[: len(setters.shares)]))
        held = setters.held(pairs)

        def thresholds_of(own: AllPairs, like: np.ndarray) -> tuple[PairThresholds, ScoreCurve]:
            own_held = [each.take(like) for each in held]
            rare = PairThresholds(own, own_held, max(*settings.fmr, RARE_RATES[0]), settings.confidence)
            kinds = 2 * own.people + own.images.get(Index.SIDE, 0)
            rows = some_of_each(np.asarray(kinds), _FACES_FOR_COMMON_RATES)
            few = AllPairs(own.images.iloc[rows], own.embeddings[rows], metric=own.metric, by_people=True)
            common = PairThresholds(
                few, [each.take(rows) for each in own_held], COMMON_RATES[0], settings.confidence
            )
            return rare, curve_of(common, rare, settings.fmr)

        enrolments = {1: (pairs, np.arange(len(pairs.people)))}
        enrolments |= {count: (own.pairs, own.like) for count, own in enrolled_sets(held_out, settings.seed)}
        found = side_by_side(thresholds_of, *zip(*enrolments.values(), strict=True))
        curves = {count: curve for count, (_, curve) in zip(enrolments, found, strict=True)}
        thresholds = served(found[0][0], pairs, held, entries, settings, HELD_OUT_PAIRS)
        return cls(thresholds, curves, setters, pairs, held)


def served(
    of_pairs: PairThresholds,
    pairs: AllPairs,
    held: Sequence[HeldClasses],
    entries: pd.Series,
    settings: DebiasSettings,
    source: str,
) -> list[Threshold]:
    """One for each target FMR, and then for each FPIR. `source` says in words who the `pairs` are."""
    facts = Threshold(confidence=settings.confidence, threshold_from=source)
    found = [
        as_served(of_pairs.safe(fmr), pairs.metric, {"target_fmr": fmr, **facts}) for fmr in settings.fmr
    ]
    for fpir in settings.fpir:
        safe = for_searches(pairs, held, entries, fpir, settings.confidence)
        found.append(as_served(safe, pairs.metric, {"target_fpir": fpir, **facts}))
    return found


def enrolled_sets(held_out: HeldOut, seed: int) -> Iterator[tuple[int, Enrolment]]:
    """Single photographs against pooled ones, for each number that enough people of every class have."""
    sample = held_out.sample
    people = sample.labels.people
    if Index.SIDE in sample.index.table:
        return
    rng = np.random.default_rng(seed)
    for count in range(2, MOST_POOLED + 1):
        sets = draw_sets(people, count, _SETS_OF_EACH, rng)
        sets = sets[some_of_each(people[sets[:, 0]], _MOST_SETS)]
        if not _is_everyone_among(sample, sets[:, 0]):
            return
        probes = np.flatnonzero(np.isin(people, people[sets[:, 0]]))
        probes = probes[some_of_each(people[probes], _PROBES_FOR_SETS)]
        yield count, enrolment_pairs(sample.index.table, probes, sets, held_out.scored(probes[:, None], sets))


def _is_everyone_among(sample: FittingSet, rows: np.ndarray) -> bool:
    """Whether the `rows` have enough people, in all and of each group that is held."""
    people = sample.labels.people[rows]
    named = sample.holding.named
    names = np.array([*named.classes.names, ""], object)[named.classes.codes[rows]]
    pools = [people, *(people[np.isin(names, pool)] for pool in named.pools.values())]
    return min(len(np.unique(each)) for each in pools) >= tails.FEWEST_PEOPLE
