"""Compares a remedy with its original, on people whom it was not fitted on."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

from tffair.audit.inputs.sources import Source
from tffair.audit.scoring.all_pairs import AllPairs
from tffair.audit.scoring.suspects import lookalikes, without_suspects
from tffair.audit.statistics import intervals
from tffair.audit.statistics.classes import Classes
from tffair.audit.statistics.clusters import clusters_of
from tffair.audit.statistics.counting import count
from tffair.audit.thresholds.tails import FEWEST_PEOPLE
from tffair.data.index import Index
from tffair.data.report_schema import (
    BY_CLUSTERS,
    AtWorstFmr,
    Cluster,
    PersonToLabel,
    Rejected,
    Suspect,
    Suspects,
)
from tffair.debiasing.class_rates import ClassRates, WithinClassPairs
from tffair.debiasing.cross_fitting import RowsAndMetric, pooled
from tffair.debiasing.fitting import RemediedSystem
from tffair.debiasing.fitting_set import at_most
from tffair.debiasing.held_groups import has_enough_labels
from tffair.debiasing.likely_people import is_likely_person
from tffair.debiasing.thresholds import Calibration
from tffair.inference.face_model import FaceModel
from tffair.matching.metrics import DOT, unit_rows
from tffair.matching.remedies.remedy import Remedy

# These are choices. The first bounds the time, and the next three keep lists short enough to go through.
_MOST_OF_A_PERSON = 50
_PEOPLE_TO_LABEL = 3  # Of each cluster.
_MOST_SUSPECTS = 25
_IMAGES_OF_A_SUSPECT = 5
# A cluster's threshold is estimated from few people, so on new people its FMR may be above the target too.
_FAR_ABOVE = 2  # Times the target.


class Tested(NamedTuple):
    """The faces on which the two are compared, ordered by person.

    Attributes:
        scored: Gives the remedy's rows for sets [sets, photographs] of these faces, each pooled into one.
        pairs: The remedy's.
        clusters: Without the people who look like another.
    """

    images: Index
    embeddings: np.ndarray
    scored: Callable[..., RowsAndMetric]
    pairs: AllPairs
    clusters: Classes

    @classmethod
    def of_test_people(cls, people: Index, source: Source, remedy: Remedy) -> "Tested":
        """They took no part in fitting, and are clustered by themselves."""
        index = at_most(people, _MOST_OF_A_PERSON)
        index = index.take(np.argsort(pd.factorize(index.column("identity"))[0], kind="stable"))
        embeddings = np.asarray(source.rows(index), np.float32)
        groups = index.column("group")

        def scored(*sets: np.ndarray) -> RowsAndMetric:
            batches = [pooled(remedy, embeddings, each) for each in sets]
            rows = [
                remedy.for_pooled(each.photographs).rows(each.embeddings, groups[each.like].tolist())
                for each in batches
            ]
            return np.vstack(rows), DOT

        pairs = AllPairs(index.table, remedy.rows(embeddings, groups.tolist()), metric=DOT, by_people=True)
        clusters = clusters_of(remedy.metric.prepare(embeddings), pairs.people)
        return cls(index, embeddings, scored, pairs, without_suspects(pairs, clusters))

    @classmethod
    def cross_fitted(cls, system: RemediedSystem) -> "Tested":
        """Those who set the thresholds, with each pair scored by a copy of the remedy that left both out."""
        sample, pairs, held = system.calibration.sample, system.calibration.pairs, system.calibration.held
        held_out = dataclasses.replace(system.held_out, sample=sample)
        return cls(sample.index, sample.embeddings, held_out.scored, pairs, held[0].classes)

    def within_classes(self, fmr: float, threshold: float) -> tuple[str, WithinClassPairs]:
        """The pairs within groups if enough people have one, or else within clusters, or else all of them.

        It also gives the report's word for those classes. There must be genuine pairs.
        """
        pairs = self.pairs
        by, classes = BY_CLUSTERS, self.clusters
        if has_enough_labels(pairs.groups, pairs.people):
            by, classes = "groups", pairs.groups
        compared = WithinClassPairs.of(pairs, classes, fmr, threshold)
        has_genuine_pairs = np.any(classes.of_pairs(pairs.genuine.first, pairs.genuine.second) >= 0)
        if len(classes.names) > 1 and compared.judged.any() and has_genuine_pairs:
            return by, compared
        return "everyone", WithinClassPairs.of(pairs, pairs.whole, fmr, threshold)


def at_equal_worst_fmr(
    by: str, before: WithinClassPairs, after: WithinClassPairs, served: tuple[float, float]
) -> AtWorstFmr:
    """Each system is at the threshold that gives its worst class the target. `served` has their own."""
    was, now = ClassRates.of(before), ClassRates.of(after)
    section = AtWorstFmr(
        by=by,
        target_fmr=after.target,
        before=was.by_class(),
        after=now.by_class(),
        changes=now.changes_from(was),
        worst_before=float(was.worst[0]),
        worst_after=float(now.worst[0]),
        worst_change=now.worst_change_from(was),
    )
    if by == BY_CLUSTERS:
        section["served_before"] = before.at(served[0])
        section["served_after"] = after.at(served[1])
    return section


def by_cluster(
    tested: Tested, before: AllPairs, fmr: float, room: float, served: tuple[float, float]
) -> dict[str, Cluster]:
    """Each cluster's rates, and whom to label to learn which group it stands for.

    `before` has the original's pairs, and `served` the two systems' own thresholds, as scores.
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
            found[name]["fnmr_change"] = intervals.change_of(changes[name], len(now))
    return found


def _typical_people(tested: Tested, rows: np.ndarray, directions: np.ndarray) -> list[PersonToLabel]:
    """Those of the `rows` whose faces lie nearest to their mean."""
    nearest_first = rows[np.argsort(-directions @ directions.mean(axis=0))]
    chosen = tested.images.table.iloc[nearest_first].drop_duplicates("identity")[:_PEOPLE_TO_LABEL]
    return [
        PersonToLabel(identity="" if is_likely_person(identity) else str(identity), image=str(path))
        for identity, path in zip(chosen["identity"], chosen["path"], strict=True)
    ]


def suspected_labels(
    test: tuple[WithinClassPairs, WithinClassPairs] | None, fitting: Calibration
) -> Suspects:
    """Identities that may be wrong, and the rates without them. `test` is before the remedy and after it."""
    threshold = fitting.threshold
    section = Suspects(test=[], fitting=_listed(fitting.pairs, threshold)[0])
    if test is None:
        return section
    section["test"], suspected = _listed(test[1].pairs, threshold)
    if len(suspected):
        was, now = (each.without(suspected) for each in test)
        section["worst_before"] = float(ClassRates.of(was).worst[0])
        section["worst_after"] = float(ClassRates.of(now).worst[0])
        section["served"] = now.at(threshold)
    return section


def _listed(pairs: AllPairs, threshold: float) -> tuple[list[Suspect], np.ndarray]:
    """Each pair of identities once, from the side whose images match most. Also all those pairs' numbers."""
    if not len(pairs.genuine.scores):
        return [], np.empty(0, int)
    high = pairs.of_known_people(pairs.all_false_matches(threshold))  # Only they have labels to doubt.
    found = lookalikes(pairs, high, threshold)
    identities, paths = (pairs.images[column].to_numpy() for column in ("identity", "path"))
    names = pd.Series(identities).groupby(pairs.people).first()
    errors = pd.Series(pairs.identity_pairs(high)).value_counts()
    listed = []
    for identity_pair, rows in found.groupby("identity_pair"):
        person = rows.groupby("person")["matches"].sum().idxmax()
        images = rows["image"][rows["person"] == person].to_numpy()
        suspect = Suspect(
            identity=str(identities[images[0]]),
            looks_like=str(names[person]),
            image_count=len(images),
            images=[str(path) for path in paths[images[:_IMAGES_OF_A_SUSPECT]] if path],
            false_matches=int(errors[identity_pair]),
        )
        listed.append(suspect)
    listed.sort(key=lambda each: -each["false_matches"])
    return listed[:_MOST_SUSPECTS], found["identity_pair"].unique()


def cost_of_refitting(earlier: FaceModel, calibration: Calibration) -> dict[str, Rejected]:
    """How often two attempts on one account fail to match, in all and by group. A log shows no FNMR."""
    pairs, sample = calibration.pairs, calibration.sample
    first, second, _ = genuine = pairs.of_one_identity
    rows = earlier.of_vectors(sample.embeddings, sample.index.column("group").tolist())
    before = earlier.metric.of_pairs(rows, first, second) < earlier.thresholds[0]["threshold"]
    after = ~genuine.accepted(calibration.threshold)
    found: dict[str, Rejected] = {}
    for classes in (pairs.whole, pairs.groups):
        design = pairs.design(classes, genuine, by_people=True)
        was, now = (count(design, first, second, rejected) for rejected in (before, after))
        rated = [name for name in now if now[name].people >= FEWEST_PEOPLE]
        found |= {name: Rejected(before=was[name].rate, after=now[name].rate) for name in rated}
    return found
