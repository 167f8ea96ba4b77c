"""Whether the fitting people can support the targets."""

import numpy as np

from tffair.audit.reach import require_fmrs_within_reach, require_fpirs_within_reach
from tffair.audit.statistics.classes import Classes
from tffair.debiasing.baseline import entry_chances
from tffair.debiasing.division import Division
from tffair.debiasing.holding import Holding, holding_of
from tffair.debiasing.sample import labels_of
from tffair.debiasing.settings import DebiasSettings


def require_groups_within_reach(division: Division, settings: DebiasSettings) -> None:
    """It needs only the labels, so it comes before any embedding. Clusters are not known until after that."""
    labels = labels_of(division.fitting, None)
    groups = Classes(labels.groups, division.fitting.names("group"))
    everyone = Classes.whole(len(labels.people))
    holding = holding_of(labels, groups, everyone, division.is_crossed, settings.fmr[0], settings.confidence)
    if holding.are_groups:
        require_within_reach(division, labels.people, holding, settings)


def require_within_reach(
    division: Division, people: np.ndarray, holding: Holding, settings: DebiasSettings
) -> None:
    """`people` has each fitting image's person."""
    rows = np.flatnonzero(division.sets_threshold)
    divisions = holding.take(rows).divisions
    require_fmrs_within_reach(settings.fmr, people[rows], divisions, settings.confidence)
    if settings.fpir:
        entries_of_each = np.bincount(people[rows], entry_chances(division, settings)[rows])
        shortage = max(entries_of_each.max(), 1)
        require_fpirs_within_reach(settings.fpir, people[rows], divisions, settings.confidence, shortage)
