"""The report's evidence that needs no labels: the rates of each cluster, and whom to label to name them."""

import numpy as np

from tffair.audit.scoring.all_pairs import AllPairs
from tffair.audit.statistics import intervals
from tffair.data.report_schema import Change, Cluster, PersonToLabel
from tffair.debiasing.class_rates import WithinClassPairs
from tffair.debiasing.likely_people import is_likely_person
from tffair.debiasing.tested import Tested
from tffair.matching.metrics import unit_rows

_TO_LABEL = 3  # Of each cluster.
# A cluster is held by an estimate from few people, so new people's clusters lie on either side of the target.
_FAR_ABOVE = 2


def by_cluster(
    tested: Tested, before: AllPairs, fmr: float, room: float, served: tuple[float, float]
) -> dict[str, Cluster]:
    """`before` has the original's pairs, and `served` the two systems' own thresholds, as scores.

    `room` is the most by which the run let a cluster exceed the `fmr`.
    """
    clusters = tested.clusters
    after = WithinClassPairs.of(tested.pairs, clusters, fmr, served[1])
    was = WithinClassPairs.of(before, clusters, fmr, served[0]).at(served[0])
    now = after.at(served[1])
    false_matches = after.false_matches(served[1])
    rises = before.genuine.accepted(served[0]).astype(np.int8) - tested.pairs.genuine.accepted(served[1])
    changes = tested.pairs.count_genuine(clusters, rises)
    directions = unit_rows(before.embeddings - before.embeddings.mean(axis=0))

    found = {}
    for code, name in enumerate(clusters.names):
        if name not in now:
            continue
        rows = np.flatnonzero(clusters.codes == code)
        people = tested.images.take(rows).person_groups()
        found[name] = Cluster(
            before=was[name],
            after=now[name],
            is_far_above=bool(intervals.wilson(false_matches[name], len(now))[0] > _FAR_ABOVE * room * fmr),
            groups={str(group): int(size) for group, size in people[people != ""].value_counts().items()},
            to_label=_typical_people(tested, rows, directions[rows]),
        )
        if changes[name].pairs:
            found[name]["fnmr_change"] = Change(
                difference=changes[name].rate,
                interval=intervals.paired(changes[name]),
                beyond_noise=intervals.excludes_zero(intervals.paired(changes[name], len(now))),
            )
    return found


def _typical_people(tested: Tested, rows: np.ndarray, directions: np.ndarray) -> list[PersonToLabel]:
    """Those of the `rows` whose faces lie nearest to their mean."""
    nearest_first = rows[np.argsort(-directions @ directions.mean(axis=0))]
    chosen = tested.images.table.iloc[nearest_first].drop_duplicates("identity")[:_TO_LABEL]
    return [
        PersonToLabel(identity="" if is_likely_person(identity) else str(identity), image=str(path))
        for identity, path in zip(chosen["identity"], chosen["path"], strict=True)
    ]
