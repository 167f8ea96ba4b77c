"""Who fits the remedy, and who tests it."""

import dataclasses
from typing import NamedTuple

import numpy as np

from tffair.data.index import Index
from tffair.data.protocol import Protocol
from tffair.data.splits import divide_people
from tffair.data.synthetic.dataset import SyntheticSettings
from tffair.debiasing.original import Original
from tffair.debiasing.sample import choose_images
from tffair.debiasing.settings import DebiasSettings
from tffair.errors import InputError
from tffair.images.guards import describe_reasons
from tffair.images.unreadable import readable
from tffair.inference.metadata import TrainedOn
from tffair.io.grouping import regroup
from tffair.io.saved_embeddings import numbered
from tffair.notes import Note

_ENOUGH_UNSEEN = 40


class Division(NamedTuple):
    """`trained_on` lets `evaluate` find the same test people again.

    `sets_threshold` marks the images of `fitting` on which the thresholds are set.
    """

    fitting: Index
    sets_threshold: np.ndarray
    test: Protocol
    trained_on: TrainedOn
    notes: list[str]

    @property
    def is_crossed(self) -> bool:
        return len(self.trained_on["group_by"]) > 1


def divide(original: Original, settings: DebiasSettings) -> Division:
    """The data's own split holds. So does that of an encoder which tffair trained on this data."""
    index, splits = original.index, original.splits
    encoders = original.model.trained_on if splits is not None else None
    if "test_share" in settings.changed() and (index.is_split or splits is not None):
        raise InputError(
            f"--test_share does not apply, since the people of {index.source} are divided already."
        )
    group_by = list(settings.group_by or (encoders or {}).get("group_by", ()))
    drawn = SyntheticSettings.from_flags(original.reading.drawing).as_flags() if index.synthetic else {}
    trained_on = encoders or TrainedOn(
        synthetic=index.synthetic,
        fingerprint=index.fingerprint(),
        settings={**drawn, "val_share": 0.0, "test_share": settings.test_share},
        group_by=group_by,
        listed_people=[],
        division_seed=settings.seed,
    )
    if splits is not None and not index.is_split:
        index = dataclasses.replace(index, table=index.table.assign(split=splits))
        if not encoders:  # Only the file of embeddings knows this division.
            trained_on["fingerprint"] = ""
    index = divide_people(regroup(index, group_by), 0, settings.test_share, seed=settings.seed)
    index = numbered(index)
    notes: list[str] = []
    if original.reading.skip_unreadable and original.reads_images:
        index, notes = readable(index)
    test = dataclasses.replace(Protocol.of(index, None, "test"), validation=None)

    fitting = index.take(index.column("split") != "test")
    unseen = index.split("val").names("identity")
    was_trained = splits is not None and np.any(fitting.column("split") == "train")
    # An encoder tells the people whom it was trained on apart too well.
    if splits is not None and len(unseen) >= _ENOUGH_UNSEEN:
        fitting = index.split("val")
    elif was_trained:
        text = (
            f"There are fewer than {_ENOUGH_UNSEEN} val people, so the remedy was also fitted on people "
            "whom the encoder was trained on. It may do better with people who are new to the encoder."
        )
        notes.append(Note("fitted_on_seen_people", text))
    fitting = choose_images(fitting)
    sets_threshold = np.full(len(fitting), True)
    if was_trained:
        sets_threshold = fitting.column("split") == "val"
    return _with_setters(Division(fitting, sets_threshold, test, trained_on, notes))


def with_usable_faces(division: Division, original: Original) -> Division:
    """This embeds the fitting people's photographs, where `divide` reads only labels."""
    reasons = original.source.reasons(division.fitting)
    usable = reasons == ""
    if usable.all():
        return division
    fitting = division.fitting.take(usable)
    text = f"Some of the fitting people's faces could not be used: {describe_reasons(reasons)}."
    if fitting.counts()["people"] < 2:
        raise InputError(text)
    notes = [*division.notes, Note("refused_faces", text)]
    return _with_setters(
        division._replace(fitting=fitting, sets_threshold=division.sets_threshold[usable], notes=notes)
    )


def _with_setters(division: Division) -> Division:
    if len(division.fitting.take(division.sets_threshold).names("identity")) < 2:
        raise InputError(
            f"The encoder was trained on everyone outside the test split of {division.fitting.source}, so "
            "nobody can set a threshold. Give --data other people."
        )
    return division
