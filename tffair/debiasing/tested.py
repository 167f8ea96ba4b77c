"""The people on whom a report compares the original and the remedy."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tffair.audit.scoring.all_pairs import AllPairs
from tffair.audit.scoring.suspects import without_suspects
from tffair.audit.statistics.classes import Classes
from tffair.audit.statistics.clusters import clusters_of
from tffair.data.index import Index
from tffair.data.report_schema import EqualSecurity
from tffair.debiasing.class_rates import ClassRates, WithinClassPairs, change
from tffair.debiasing.cross_fitting import pooled
from tffair.debiasing.enrolments import Rows
from tffair.debiasing.fitting import Fitted
from tffair.debiasing.holding import has_enough_labels
from tffair.matching.metrics import DOT
from tffair.matching.remedies.remedy import Remedy


class Tested(NamedTuple):
    """Their faces, a person's together.

    Attributes:
        scored: Gives the remedy's rows for sets [sets, photographs] of these faces, each pooled into one.
        pairs: The remedy's.
        clusters: Without the people who look like another.
    """

    images: Index
    embeddings: np.ndarray
    scored: Callable[..., Rows]
    pairs: AllPairs
    clusters: Classes

    @classmethod
    def of_others(cls, index: Index, embeddings: np.ndarray, remedy: Remedy) -> "Tested":
        """People who took no part in fitting. Their clusters are their own."""
        embeddings = np.asarray(embeddings, np.float32)
        groups = index.column("group")

        def scored(*sets: np.ndarray) -> Rows:
            batches = [pooled(remedy, embeddings, each) for each in sets]
            rows = [
                remedy.for_pooled(each.photographs).rows(each.embeddings, groups[each.like].tolist())
                for each in batches
            ]
            return np.vstack(rows), DOT

        pairs = AllPairs(index.table, scored(np.c_[: len(index)])[0], metric=DOT, by_people=True)
        clusters = clusters_of(remedy.metric.prepare(embeddings), pairs.people)
        return cls(index, embeddings, scored, pairs, without_suspects(pairs, clusters))

    @classmethod
    def cross_fitted(cls, fitted: Fitted) -> "Tested":
        """Those who set the thresholds, with each pair scored by a copy of the remedy that left both out."""
        setters = fitted.promises.setters
        held_out = dataclasses.replace(fitted.held_out, sample=setters)
        clusters = fitted.promises.held[0].classes
        return cls(setters.index, setters.embeddings, held_out.scored, fitted.promises.pairs, clusters)

    def compared(self, fmr: float, threshold: float) -> tuple[str, WithinClassPairs]:
        """Within the groups if enough people have one, and otherwise within the clusters, or all together.

        The first is the report's word for that. There must be genuine pairs.
        """
        pairs = self.pairs
        options = {"neighbourhoods": self.clusters}
        if has_enough_labels(pairs.groups, 1 / np.bincount(pairs.people)[pairs.people]):
            options = {"groups": pairs.groups}
        for by, classes in options.items():
            compared = WithinClassPairs.of(pairs, classes, fmr, threshold)
            has_genuine_pairs = np.any(classes.of_pairs(pairs.genuine.first, pairs.genuine.second) >= 0)
            if len(classes.names) > 1 and compared.judged.any() and has_genuine_pairs:
                return by, compared
        return "everyone", WithinClassPairs.of(pairs, pairs.whole, fmr, threshold)


def equal_security(
    by: str, before: WithinClassPairs, after: WithinClassPairs, served: tuple[float, float]
) -> EqualSecurity:
    """`served` has the two systems' own thresholds, as scores."""
    was, now = ClassRates.of(before), ClassRates.of(after)
    section = EqualSecurity(
        by=by,
        target_fmr=after.target,
        before=was.by_class(),
        after=now.by_class(),
        changes=now.changes_from(was),
        worst_before=float(was.worst[0]),
        worst_after=float(now.worst[0]),
        worst_change=change(now.worst - was.worst, now.resolution),
    )
    if by == "neighbourhoods":
        section["served_before"] = before.at(served[0])
        section["served_after"] = after.at(served[1])
    return section
