"""`--effort=tune`: who trains the encoder, and whether the result is kept.

An encoder tells the people whom it was trained on apart too well. So only those train whom the thresholds can
spare, and the others both judge the result and set its thresholds.
"""

import dataclasses
import math
from collections.abc import Callable

import numpy as np
import pandas as pd

from tffair.audit.inputs.sources import Photographs, Source
from tffair.audit.thresholds.safe_thresholds import attempts_needed, people_for_couples
from tffair.console import say
from tffair.cores import one_blas_thread
from tffair.data.index import Index
from tffair.data.report_schema import Change, Retuning
from tffair.data.splits import by_hash
from tffair.debiasing.class_rates import ClassRates, change
from tffair.debiasing.division import PeopleSplit
from tffair.debiasing.fitting import Fitted, fit_remedy
from tffair.debiasing.original import Original
from tffair.debiasing.sample import FEWEST_PEOPLE
from tffair.debiasing.settings import DebiasSettings
from tffair.debiasing.system import RemediedSystem, copies_of, sample_of
from tffair.debiasing.tested import Tested
from tffair.errors import InputError

# It trains on the index's train split, and gives the rows of the new encoder for any of the data.
Tune = Callable[[Index], Source]
_USUAL_GROUPS = 4  # Where none are named.


def spare_people(fitting: Index, settings: DebiasSettings) -> list[str]:
    """Up to half of each group's people with two images, as far as enough are left for the first target."""
    group_of = fitting.person_groups()
    has_pairs = fitting.table.groupby("identity").size() > 1
    groups = group_of[group_of != ""].nunique()
    classes = groups if groups > 1 else _USUAL_GROUPS
    needed = math.ceil(people_for_couples(attempts_needed(settings.fmr[0], settings.confidence, classes)))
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
    original: Original, division: PeopleSplit, tune: Tune, entries: pd.Series, settings: DebiasSettings
) -> tuple[RemediedSystem | None, Retuning]:
    """Gives the tuned system only if it wins. Each encoder has its own remedy, and the same judges."""
    fitting = division.fitting
    if Index.LIKELY in fitting.table:
        raise InputError("--effort=tune trains on identities, so it needs one for every face.")
    spare = spare_people(fitting, settings)
    trains = fitting.table["identity"].isin(spare).to_numpy()
    table = fitting.table.assign(split=np.where(trains, "train", "val"))
    source = tune(dataclasses.replace(fitting, table=table))
    # Saved vectors have passed no guards, so the original may have rows for faces that are now refused.
    usable = source.reasons(fitting) == ""
    sets_threshold = division.sets_threshold & ~trains
    held_back = division._replace(fitting=fitting.take(usable), sets_threshold=sets_threshold[usable])
    say("Comparing the two encoders, each with its own remedy.")
    rival_sample = sample_of(original.source, held_back, settings)
    sample = sample_of(source, held_back, settings)
    with one_blas_thread():
        rival = fit_remedy(rival_sample, entries, settings)
        fitted = fit_remedy(sample, entries, settings)
    (by, plain), (_, tuned) = (_at_equal_security(each, settings.fmr[0]) for each in (rival, fitted))
    harmed = []
    if by == "groups":  # Each encoder has clusters of its own, so those do not compare.
        changes = tuned.changes_from(plain)
        harmed = [name for name, own in changes.items() if own["beyond_noise"] and own["difference"] > 0]
    worst_change = change(tuned.worst - plain.worst, tuned.resolution)
    section = Retuning(
        kept=_wins(worst_change, harmed),
        trained_on=fitting.take(trains).counts(),
        judged_on=held_back.fitting.take(held_back.sets_threshold).counts(),
        worst_without=float(plain.worst[0]),
        worst_with=float(tuned.worst[0]),
        worst_change=worst_change,
        harmed=harmed,
    )
    if not section["kept"]:
        return None, section
    copies = copies_of(source if isinstance(source, Photographs) else None, sample, settings)
    if copies is not None:
        with one_blas_thread():
            fitted = fit_remedy(sample, entries, settings, copies)
    return RemediedSystem(source, source.model.origin, held_back, sample, copies, fitted), section


def _at_equal_security(fitted: Fitted, fmr: float) -> tuple[str, ClassRates]:
    by, compared = Tested.cross_fitted(fitted).compared(fmr, np.inf)
    return by, ClassRates.of(compared)


def _wins(worst_change: Change, harmed: list[str]) -> bool:
    return worst_change["beyond_noise"] and worst_change["difference"] < 0 and not harmed
