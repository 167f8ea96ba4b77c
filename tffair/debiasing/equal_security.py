"""The original and the remedy on the test people, at equal security."""

import dataclasses
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from tffair.audit.sections import FMR, FNMR, Change, EqualSecurity, Rates
from tffair.audit.statistics.classes import Classes
from tffair.data.index import Index
from tffair.debiasing.class_rates import ClassRates, at_equal_security, at_threshold, noise, plan_to_judge
from tffair.debiasing.comparisons import Comparisons, Plan, share_for
from tffair.debiasing.folds import blocks_of_all_pairs
from tffair.debiasing.holding import has_enough_labels
from tffair.debiasing.sample import Sample
from tffair.matching.metrics import DOT, Metric
from tffair.matching.remedies.remedy import Remedy

_TAIL = 0.025


class Tested(NamedTuple):
    """The test people's faces.

    Attributes:
        embeddings, remedied: Their rows from the encoder, and after the remedy.
        told: The groups that a remedy would be told.
        by: What the `classes` are: "groups", "neighbourhoods" or "everyone".
    """

    people: np.ndarray
    embeddings: np.ndarray
    remedied: np.ndarray
    told: np.ndarray
    by: str
    plan: Plan

    @classmethod
    def of(cls, index: Index, embeddings: np.ndarray, sample: Sample, remedy: Remedy, fmr: float) -> "Tested":
        embeddings = np.asarray(embeddings, np.float32)
        people = pd.factorize(index.table["identity"])[0]
        classes = Classes.of(index.table["group"])
        by = "groups"
        if not has_enough_labels(classes, 1 / np.bincount(people)[people]):
            classes = sample.neighbourhoods.of(dataclasses.replace(remedy, parts=()).faces(embeddings).vector)
            by = "neighbourhoods"
        plan = plan_to_judge(people, classes, blocks_of_all_pairs(people), fmr)
        if len(plan.classes.names) < 2:
            by = "everyone"
        told = index.column("group")
        return cls(people, embeddings, remedy.rows(embeddings, told.tolist()), told, by, plan)

    @property
    def classes(self) -> Classes:
        return self.plan.classes

    def compare_remedied(self, fmr: float, threshold: float) -> Comparisons:
        return compare_rows(self.plan, self.remedied, DOT, fmr, threshold)


def compare_rows(
    plan: Plan, rows: np.ndarray, metric: Metric, fmr: float, lowest: float = np.inf
) -> Comparisons:
    return plan.compare(
        lambda block: metric.matrix(rows[block.first], rows[block.second]), share_for(fmr), lowest
    )


def by_class(rates: ClassRates, plan: Plan) -> dict[str, Rates]:
    """For the classes that can be judged."""
    found = {}
    for code in np.flatnonzero(rates.judged):
        entry = Rates(people=int(plan.class_people[code]))
        for kind, figures in ((FMR, rates.fmrs[:, code]), (FNMR, rates.fnmrs[:, code])):
            if kind is FMR or rates.rated[code]:
                entry[kind.rate] = float(figures[0])
                entry[kind.interval] = np.quantile(figures, [_TAIL, 1 - _TAIL]).tolist()
        found[plan.classes.names[code]] = entry
    return found


def change(differences: np.ndarray, resolution: float, comparisons: int = 1) -> Change:
    """`beyond_noise` allows for looking at so many."""
    difference = float(differences[0])
    error = float(noise(differences, resolution))
    half = float(special.ndtri(1 - _TAIL)) * error
    is_sure = abs(difference) > special.ndtri(1 - _TAIL / comparisons) * error
    return Change(
        difference=difference, interval=[difference - half, difference + half], beyond_noise=bool(is_sure)
    )


def equal_security(
    by: str, before: Comparisons, after: Comparisons, fmr: float, served: tuple[float, float]
) -> EqualSecurity:
    """`served` has the two systems' own thresholds, as scores."""
    plan = after.plan
    was = at_equal_security(before, fmr)
    now = at_equal_security(after, fmr)
    rated = np.flatnonzero(now.rated[:-1])
    section = EqualSecurity(
        by=by,
        target_fmr=fmr,
        before=by_class(was, plan),
        after=by_class(now, plan),
        changes={
            plan.classes.names[code]: change(
                now.fnmrs[:, code] - was.fnmrs[:, code], now.resolution, len(rated)
            )
            for code in rated
        },
        worst_before=float(was.worst[0]),
        worst_after=float(now.worst[0]),
        worst_change=change(now.worst - was.worst, now.resolution),
    )
    if by == "neighbourhoods":
        section["served_before"] = by_class(at_threshold(before, fmr, served[0]), plan)
        section["served_after"] = by_class(at_threshold(after, fmr, served[1]), plan)
    return section
