"""Who fits the remedy, and who tests it."""

import dataclasses
from typing import NamedTuple

import numpy as np
import pandas as pd

from tffair.data.index import Index
from tffair.data.protocol import Protocol
from tffair.data.readers.grouping import regroup, with_sides
from tffair.data.readers.saved_embeddings import numbered
from tffair.data.splits import divide_people
from tffair.data.synthetic.dataset import SyntheticSettings
from tffair.debiasing.likely_people import with_likely_people
from tffair.debiasing.original import Original
from tffair.debiasing.sample import (
    FEWEST_WITH_TWO_IMAGES,
    choose_images,
    people_with_pairs,
    require_enough_people,
)
from tffair.debiasing.settings import DebiasSettings
from tffair.errors import InputError
from tffair.images.guards import describe_reasons
from tffair.images.unreadable import readable
from tffair.inference.metadata import TrainedOn
from tffair.notes import Note

_ENOUGH_UNSEEN = 40


class PeopleSplit(NamedTuple):
    """Without `test` people, the report is on the `fitting` ones. `trained_on` lets `evaluate` repeat that.

    `sets_threshold` marks the images of `fitting` on which the thresholds are set. `refused` has the fitting
    people's other images, whose faces could not be used.
    """

    fitting: Index
    sets_threshold: np.ndarray
    test: Protocol | None
    trained_on: TrainedOn
    notes: list[str]
    refused: pd.DataFrame | None = None

    @property
    def tested(self) -> Protocol:
        return self.test or Protocol("all", self.fitting, None, None)

    @property
    def is_crossed(self) -> bool:
        return len(self.trained_on["group_by"]) > 1


def divide(original: Original, settings: DebiasSettings) -> PeopleSplit:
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
    index = numbered(with_sides(regroup(index, group_by), settings.pairs_across))
    notes: list[str] = []
    if original.reading.skip_unreadable and original.reads_images:
        index, notes = readable(index)
    index, of_people = with_likely_people(index, original.source)
    notes += of_people
    if of_people and settings.test_share:  # evaluate could not find the likely people again.
        trained_on["fingerprint"] = ""
    was_tested_elsewhere = splits is not None and "test" not in splits and not original.index.is_split
    has_test_people = (index.is_split and not was_tested_elsewhere) or settings.test_share > 0
    index = _with_sure_people(divide_people(index, 0, settings.test_share, seed=settings.seed), original)
    test = _test_people(index) if has_test_people else None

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
    return _with_setters(PeopleSplit(fitting, sets_threshold, test, trained_on, notes))


def _with_sure_people(index: Index, original: Original) -> Index:
    """An FNMR needs enough people whose identities are known. A log's accounts are only claimed."""
    table = index.table
    if original.is_log or (
        Index.LIKELY in table and people_with_pairs(table[~table[Index.LIKELY]]) < FEWEST_WITH_TWO_IMAGES
    ):
        return dataclasses.replace(index, table=table.assign(**{Index.LIKELY: True}))
    return index


def _test_people(index: Index) -> Protocol:
    """One photograph a person is enough for an FMR."""
    people = index.split("test")
    if people.counts()["people"] >= 2:
        return Protocol("test", people, None, None)
    raise InputError(
        f"{index.source} has {people.counts()['people']} test people, and a test needs two. Put more in that "
        "split, or leave out the split column and --test_share."
    )


def with_usable_faces(division: PeopleSplit, original: Original) -> PeopleSplit:
    """This embeds the fitting people's photographs, where `divide` reads only labels."""
    reasons = original.source.reasons(division.fitting)
    usable = reasons == ""
    if usable.all():
        return division
    fitting = division.fitting.take(usable)
    text = f"Some of the fitting people's faces could not be used: {describe_reasons(reasons)}."
    require_enough_people(fitting, f"{text} So ")
    notes = division.notes if division.test is None else [*division.notes, Note("refused_faces", text)]
    refused = division.fitting.table[~usable]
    return _with_setters(
        PeopleSplit(
            fitting, division.sets_threshold[usable], division.test, division.trained_on, notes, refused
        )
    )


def _with_setters(division: PeopleSplit) -> PeopleSplit:
    if len(division.fitting.take(division.sets_threshold).names("identity")) < 2:
        raise InputError(
            f"The encoder was trained on everyone outside the test split of {division.fitting.source}, so "
            "nobody can set a threshold. Give --data other people."
        )
    return division
