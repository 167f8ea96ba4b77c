"""`--effort=tune`: who trains the encoder, and whether the result is kept.

An encoder tells the people whom it was trained on apart too well. So only those train whom the thresholds can
spare, and the others both judge the result and set its thresholds.
"""

import dataclasses
import math
from collections.abc import Callable

import numpy as np

from tffair.audit.inputs.sources import Photographs, Source
from tffair.audit.statistics.intervals import is_higher, is_lower
from tffair.audit.thresholds.safe_thresholds import people_for_fmr
from tffair.console import say
from tffair.cores import one_blas_thread
from tffair.data.index import Index
from tffair.data.report_schema import Retuning
from tffair.data.splits import by_hash
from tffair.debiasing.class_rates import ClassRates
from tffair.debiasing.degraded_copies import degraded_copies
from tffair.debiasing.fitting import RemediedSystem, fit_system
from tffair.debiasing.fitting_set import FEWEST_PEOPLE
from tffair.debiasing.inputs import Original
from tffair.debiasing.settings import DebiasSettings
from tffair.debiasing.splitting import PeopleSplit
from tffair.debiasing.testing import Tested
from tffair.errors import InputError

# It trains on the index's train split, and gives the rows of the new encoder for any of the data.
Tune = Callable[[Index], Source]
_USUAL_GROUPS = 4  # Assumed where none are named, as many as BFW and RFW have races.


def spare_people(fitting: Index, settings: DebiasSettings) -> list[str]:
    """Up to half of each group's people with two images, as far as enough are left for the first target."""
    group_of = fitting.person_groups()
    has_pairs = fitting.table.groupby("identity").size() > 1
    groups = group_of[group_of != ""].nunique()
    classes = groups if groups > 1 else _USUAL_GROUPS
    needed = math.ceil(people_for_fmr(settings.fmr[0], settings.confidence, classes))
    spare: list[str] = []
    for group, members in group_of.groupby(group_of):
        kept = needed if group and groups > 1 else needed * classes
        usable = by_hash(members.index[has_pairs[members.index]])
        spare += usable[: max(min(len(usable) // 2, len(members) - kept), 0)]
    if len(spare) < FEWEST_PEOPLE:
        raise InputError(
            f"--effort=tune needs {FEWEST_PEOPLE} people to train on, each with two images, and "
            f"{fitting.source} can spare {len(spare)}. A threshold for an FMR of {settings.fmr[0]:g} takes "
            f"{needed} fitting people in each of {classes} groups. "
            "Add people, raise --fmr, or leave out --effort."
        )
    return spare


def try_tuning(
    original: Original, split: PeopleSplit, tune: Tune, settings: DebiasSettings
) -> tuple[RemediedSystem | None, Retuning]:
    """Gives the tuned system only if it wins. Each encoder gets its own remedy, on the same people."""
    fitting = split.fitting
    if Index.LIKELY in fitting.table:
        raise InputError("--effort=tune trains on identities, so it needs one for every face.")
    spare = spare_people(fitting, settings)
    trains = fitting.table["identity"].isin(spare).to_numpy()
    source = tune(fitting.assign(split=np.where(trains, "train", "val")))
    # Saved vectors have passed no guards, so the original may have rows for faces that are now refused.
    usable = source.reasons(fitting) == ""
    sets_threshold = (split.sets_threshold & ~trains)[usable]
    held_back = dataclasses.replace(split, fitting=fitting.take(usable), sets_threshold=sets_threshold)
    say("Comparing the two encoders, each with its own remedy.")

    def rates_of(own: Source) -> tuple[RemediedSystem, str, ClassRates]:
        sample = held_back.fitting_set(own, settings)
        with one_blas_thread():
            system = fit_system(own, sample, settings)
        by, pairs = Tested.cross_fitted(system).within_classes(settings.fmr[0], np.inf)
        return system, by, ClassRates.of(pairs)

    _, by, plain = rates_of(original.source)
    system, _, tuned = rates_of(source)
    harmed = []
    if by == "groups":  # Each encoder has clusters of its own, so those do not compare.
        harmed = [name for name, own in tuned.changes_from(plain).items() if is_higher(own)]
    worst_change = tuned.worst_change_from(plain)
    section = Retuning(
        kept=is_lower(worst_change) and not harmed,
        trained_on=fitting.take(trains).counts(),
        judged_on=held_back.fitting.take(sets_threshold).counts(),
        worst_without=float(plain.worst[0]),
        worst_with=float(tuned.worst[0]),
        worst_change=worst_change,
        harmed=harmed,
    )
    if not section["kept"]:
        return None, section
    degraded = degraded_copies(source if isinstance(source, Photographs) else None, system.sample, settings)
    if degraded is not None:
        with one_blas_thread():
            system = fit_system(source, system.sample, settings, degraded)
    return system, section
