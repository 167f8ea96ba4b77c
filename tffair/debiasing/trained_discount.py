"""Gives a trained encoder the discount that `debias` learns, and measures it on other people."""

import dataclasses

import numpy as np

from tffair.audit.inputs.sources import Photographs
from tffair.cores import one_blas_thread
from tffair.data.index import Index
from tffair.data.report_schema import Condition
from tffair.debiasing.condition_discount import fit_discount
from tffair.debiasing.cross_fitting import ChainFits, HeldOut
from tffair.debiasing.degraded_copies import DegradedCopies, degraded_copies
from tffair.debiasing.fitting import LastParts
from tffair.debiasing.fitting_set import FEWEST_PEOPLE, FittingSet, at_most
from tffair.debiasing.settings import DebiasSettings
from tffair.matching.discounted import Discounted
from tffair.matching.metrics import Metric

_TESTED_OF_ONE = 2  # A choice. An FMR needs many people, and few images of each.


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
    people = dataclasses.replace(people, table=people.table.assign(group=""))
    rows, everyone = photographs.rows(people), np.full(len(people), True)
    with one_blas_thread():
        sample = FittingSet.of(people, rows, everyone, photographs.model.metric, False, settings)
    copies = degraded_copies(photographs, sample, settings)
    return None if copies is None else (sample, copies)
