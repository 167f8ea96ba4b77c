"""Whether the fitting people can support the targets."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from tffair.audit.statistics.classes import Classes
from tffair.audit.thresholds.reach import require_fmrs_within_reach, require_fpirs_within_reach
from tffair.audit.thresholds.safe_thresholds import HeldClasses
from tffair.data.index import Index
from tffair.debiasing.division import PeopleSplit
from tffair.debiasing.holding import holding_of
from tffair.debiasing.sample import FittingSet, labels_of
from tffair.debiasing.settings import DebiasSettings
from tffair.debiasing.thresholds import entry_chances


def require_groups_within_reach(division: PeopleSplit, entries: pd.Series, settings: DebiasSettings) -> None:
    """It needs only the labels, so it comes before any embedding. Clusters are not known until after that."""
    setters = division.fitting.take(division.sets_threshold)
    labels = labels_of(setters, None)
    groups = Classes(labels.groups, setters.names("group"))
    holding = holding_of(labels, groups, division.is_crossed, settings.fmr[0], settings.confidence)
    if holding.are_groups:
        _require(setters, labels.people, [holding.named], entries, settings)


def require_within_reach(sample: FittingSet, entries: pd.Series, settings: DebiasSettings) -> None:
    setters = sample.setters()
    held = [HeldClasses.of_clusters(setters.clusters, setters.room), setters.holding.named]
    _require(setters.index, setters.labels.people, held, entries, settings)


def _require(
    setters: Index,
    people: np.ndarray,
    held: Sequence[HeldClasses],
    entries: pd.Series,
    settings: DebiasSettings,
) -> None:
    require_fmrs_within_reach(settings.fmr, people, held, settings.confidence)
    if settings.fpir:
        shortage = max(np.bincount(people, entry_chances(setters.table, entries)).max(), 1)
        require_fpirs_within_reach(settings.fpir, people, held, settings.confidence, shortage)
