"""An encoder's rows with the remedy that was fitted to them."""

from typing import NamedTuple

from tffair.cores import one_blas_thread
from tffair.debiasing.degraded_copies import DegradedCopies
from tffair.debiasing.division import Division
from tffair.debiasing.fitting import Fitted
from tffair.debiasing.sample import Sample
from tffair.debiasing.settings import DebiasSettings
from tffair.evaluation.sources import Photographs, Source
from tffair.matching.remedies.conditions import ConditionDiscount
from tffair.matching.vectors import Origin


class System(NamedTuple):
    """`origin` is that of the `source`'s vectors, if known. The `sample` has the `division`'s images."""

    source: Source
    origin: Origin | None
    division: Division
    sample: Sample
    copies: DegradedCopies | None
    fitted: Fitted


def sample_of(source: Source, division: Division, settings: DebiasSettings) -> Sample:
    rows = source.rows(division.fitting)
    with one_blas_thread():
        return Sample.of(
            division.fitting,
            rows,
            division.sets_threshold,
            source.model.metric,
            division.is_crossed,
            settings,
        )


def copies_of(
    photographs: Photographs | None, sample: Sample, settings: DebiasSettings
) -> DegradedCopies | None:
    if photographs is None or ConditionDiscount.NAME not in settings.allowed_parts:
        return None
    return DegradedCopies.make(photographs, sample, settings.seed)
