"""Holds a trained encoder's clusters when its val people are too few to show them.

Twenty val people are one cluster, whatever their races. The train people show the clusters, but an encoder
tells them apart too well. So their threshold is raised by as much as the val people's impostors score higher.
"""

from collections.abc import Sequence

import numpy as np

from tffair.audit.inputs.sources import Source
from tffair.audit.scoring.all_pairs import AllPairs, some_of_each
from tffair.audit.scoring.pairs import Pairs
from tffair.audit.thresholds import safe_thresholds
from tffair.data.index import Index
from tffair.data.report_schema import Threshold
from tffair.debiasing.fitting_set import at_most

_ENOUGH_VAL_PEOPLE = 160  # They make eight clusters, so a minority of an eighth has its own.
_MOST_OF_ONE = 8  # This and the next are choices that bound the time.
_MOST_PEOPLE = 1000
_COMPARED_QUANTILE = 0.99  # On BFW's validation people, 0.95 left a long-trained adapter at twice its target.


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
