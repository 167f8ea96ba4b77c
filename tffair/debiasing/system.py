"""An encoder's rows with the remedy that was fitted to them."""

from typing import NamedTuple

from tffair.audit.inputs.sources import Photographs, Source
from tffair.cores import one_blas_thread
from tffair.data.vectors import Origin
from tffair.debiasing.degraded_copies import DegradedCopies
from tffair.debiasing.division import PeopleSplit
from tffair.debiasing.fitting import Fitted
from tffair.debiasing.sample import FittingSet
from tffair.debiasing.settings import DebiasSettings
from tffair.matching.remedies.conditions import ConditionDiscount


class RemediedSystem(NamedTuple):
    """`origin` is that of the `source`'s vectors, if known. The `sample` has the `division`'s images."""

    source: Source
    origin: Origin | None
    division: PeopleSplit
    sample: FittingSet
    copies: DegradedCopies | None
    fitted: Fitted


def sample_of(source: Source, division: PeopleSplit, settings: DebiasSettings) -> FittingSet:
    rows = source.rows(division.fitting)
    with one_blas_thread():
        return FittingSet.of(
            division.fitting,
            rows,
            division.sets_threshold,
            source.model.metric,
            division.is_crossed,
            settings,
        )


def copies_of(
    photographs: Photographs | None, sample: FittingSet, settings: DebiasSettings
) -> DegradedCopies | None:
    if photographs is None or ConditionDiscount.NAME not in settings.allowed_parts:
        return None
    return DegradedCopies.make(photographs, sample, settings.seed)
