"""What `train` takes from `debias`: a threshold that holds the clusters, and the discount for conditions.

The val people may be too few to show the clusters: twenty are one cluster, whatever their races. The train
people show them, but an encoder tells those apart too well. So their threshold is raised by as much as the
val people's impostors score higher.
"""

from collections.abc import Sequence

import numpy as np

from tffair.audit.inputs.sources import Photographs, Source
from tffair.audit.scoring.all_pairs import AllPairs, some_of_each
from tffair.audit.scoring.pairs import Pairs
from tffair.audit.thresholds import safe_thresholds
from tffair.cores import one_blas_thread
from tffair.data.index import Index
from tffair.data.report_schema import Condition, Threshold
from tffair.debiasing.condition_discount import fit_discount
from tffair.debiasing.cross_fitting import ChainFits, HeldOut
from tffair.debiasing.degraded_copies import DegradedCopies, degraded_copies
from tffair.debiasing.fitting import LastParts
from tffair.debiasing.fitting_set import FEWEST_PEOPLE, FittingSet, at_most
from tffair.debiasing.settings import DebiasSettings
from tffair.matching.discounted import Discounted
from tffair.matching.metrics import Metric

_ENOUGH_VAL_PEOPLE = 160  # They make eight clusters, so a minority of an eighth has its own.
_MOST_OF_ONE = 8  # This and the next are choices that bound the time.
_MOST_PEOPLE = 1000
_COMPARED_QUANTILE = 0.99  # On BFW's validation people, 0.95 left a long-trained adapter at twice its target.
_TESTED_OF_ONE = 2  # A choice. An FMR needs many people, and few images of each.


def raised_for_clusters(
    served: Sequence[Threshold], validation: Pairs | None, source: Source, train: Index, is_seen: bool
) -> list[Threshold]:
    """The `served` thresholds were set on the `validation` pairs. The `source` gives the `train` rows.

    `is_seen` says whether its encoder has been trained on them.
    """
    if validation is None:
        return list(served)
    val_people = validation.people.max() + 1
    if val_people >= min(_ENOUGH_VAL_PEOPLE, len(train.names("identity"))):
        return list(served)
    seen = _pairs_of(train, source, validation)
    metric = seen.metric
    advantage = max(_high_score(validation) - _high_score(seen), 0) if is_seen else 0

    def raised(threshold: Threshold) -> Threshold:
        if "target_fmr" not in threshold:
            return threshold
        target = threshold["target_fmr"]
        clusters = [each for each in safe_thresholds.held_by_default(seen, target) if each.room is not None]
        if not clusters:
            return threshold
        (safe,) = safe_thresholds.for_pairs(seen, [target], threshold["confidence"], clusters)
        score = float(np.float32(safe.threshold + advantage))
        if score <= metric.shown(threshold["threshold"]):
            return threshold
        threshold_from = f"the train people's clusters and {threshold['threshold_from']}"
        return {**threshold, "threshold": metric.shown(score), "threshold_from": threshold_from}

    return [raised(each) for each in served]


def _pairs_of(train: Index, source: Source, like: Pairs) -> AllPairs:
    names = np.array(train.names("identity"), object)
    chosen = names[some_of_each(np.arange(len(names)), _MOST_PEOPLE)]
    some = at_most(train.take(train.table["identity"].isin(chosen).to_numpy()), _MOST_OF_ONE)
    some = some.take(source.reasons(some) == "")
    return AllPairs(some.table, source.prepared(some), "the train people", like.metric, by_people=True)


def _high_score(pairs: Pairs) -> float:
    return float(np.quantile(pairs.sample_impostors().scores, _COMPARED_QUANTILE))


def learn_discount(photographs: Photographs, people: Index, settings: DebiasSettings) -> Discounted | None:
    """None if the `people` are too few, or the guards refuse nearly all the copies."""
    degraded = _degraded(photographs, at_most(people), settings)
    if degraded is None:
        return None
    sample, copies = degraded
    with one_blas_thread():
        ending = LastParts(HeldOut(sample, ChainFits(sample).chains(())), settings)
        discount = fit_discount(ending.held_out, ending.scores, copies, settings, only_lowers=True)
    return Discounted(sample.plain.metric, discount.moved_by(sample.plain.subtracted))


def measure_conditions(
    photographs: Photographs, people: Index, metric: Metric, threshold: float, settings: DebiasSettings
) -> dict[str, Condition]:
    """The FMRs at this `threshold`, which is a score, without the `metric`'s discount and with it."""
    degraded = _degraded(photographs, at_most(people, _TESTED_OF_ONE), settings)
    if degraded is None:
        return {}
    _, copies = degraded
    rows = metric.prepare(copies.embeddings)
    before, after = copies.fmrs(rows, metric.plain, threshold), copies.fmrs(rows, metric, threshold)
    return {name: Condition(before=before[name], after=after[name]) for name in after}


def _degraded(
    photographs: Photographs, people: Index, settings: DebiasSettings
) -> tuple[FittingSet, DegradedCopies] | None:
    people = people.take(photographs.reasons(people) == "")
    if len(people.names("identity")) < FEWEST_PEOPLE:
        return None
    people = people.assign(group="")
    rows, everyone = photographs.rows(people), np.full(len(people), True)
    with one_blas_thread():
        sample = FittingSet.of(people, rows, everyone, photographs.model.metric, False, settings)
    copies = degraded_copies(photographs, sample, settings)
    return None if copies is None else (sample, copies)
