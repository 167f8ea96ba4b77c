"""Divides the people into those who fit the remedy, those who set its thresholds, and those who test it."""

import dataclasses

import numpy as np
import pandas as pd

from tffair.audit.inputs.sources import Source
from tffair.cores import one_blas_thread
from tffair.data.galleries import galleries_of
from tffair.data.index import Index
from tffair.data.protocol import Protocol
from tffair.data.readers.labels.grouping import regroup, with_sides
from tffair.data.readers.vectors.row_matching import numbered
from tffair.data.splits import divide_people
from tffair.data.synthetic.dataset import SyntheticSettings
from tffair.debiasing.fitting_set import (
    FEWEST_PEOPLE,
    FEWEST_WITH_TWO_IMAGES,
    FittingSet,
    at_most,
    people_with_pairs,
)
from tffair.debiasing.inputs import Original
from tffair.debiasing.likely_people import with_likely_people
from tffair.debiasing.settings import DebiasSettings
from tffair.errors import InputError
from tffair.images.guards import describe_reasons
from tffair.images.unreadable import readable
from tffair.inference.metadata import TrainedOn
from tffair.notes import Note

_ENOUGH_VAL_PEOPLE = 40  # A choice. Fewer are too few to fit a remedy without the train people.
_MOST_GROUPS = 50  # A choice. A column with more is probably not one of groups.


@dataclasses.dataclass(frozen=True, eq=False)
class PeopleSplit:
    """Who does what in a run.

    Attributes:
        sets_threshold: Marks the images of `fitting` on which the thresholds are set.
        tested: The people in the report. Unless it `has_test_people`, they are the fitting people.
        gallery_groups: The group of each entry in the largest gallery that they are tested with.
        trained_on: What `evaluate` needs to repeat this split.
        refused: The fitting people's other images, whose faces could not be used.
    """

    fitting: Index
    sets_threshold: np.ndarray
    tested: Protocol
    has_test_people: bool
    gallery_groups: list[str]
    trained_on: TrainedOn
    notes: list[str]
    refused: pd.DataFrame | None = None

    def __post_init__(self) -> None:
        if len(self.fitting.take(self.sets_threshold).names("identity")) < 2:
            raise InputError(
                f"The encoder was trained on everyone outside the test split of {self.fitting.source}, so "
                "there is nobody to set a threshold on. Give --data other people."
            )

    @property
    def are_intersectional(self) -> bool:
        return len(self.trained_on["group_by"]) > 1

    def with_usable_faces(self, source: Source) -> "PeopleSplit":
        """This embeds the fitting people's photographs."""
        reasons = source.reasons(self.fitting)
        usable = reasons == ""
        if usable.all():
            return self
        text = f"Some of the fitting people's faces could not be used: {describe_reasons(reasons)}."
        _require_enough_people(self.fitting.take(usable), f"{text} So ")
        return dataclasses.replace(
            self,
            fitting=self.fitting.take(usable),
            sets_threshold=self.sets_threshold[usable],
            notes=[*self.notes, Note("refused_faces", text)] if self.has_test_people else self.notes,
            refused=self.fitting.table[~usable],
        )

    def fitting_set(self, source: Source, settings: DebiasSettings) -> FittingSet:
        rows, metric = source.rows(self.fitting), source.model.metric
        with one_blas_thread():
            sample = FittingSet.of(
                self.fitting, rows, self.sets_threshold, metric, self.are_intersectional, settings
            )
        return dataclasses.replace(sample, gallery_groups=self.gallery_groups)


def split_people(original: Original, settings: DebiasSettings) -> PeopleSplit:
    """It keeps the data's own split, or that of an encoder which tffair trained on this data."""
    index, splits = original.index, original.splits
    of_encoder = original.model.trained_on if splits is not None else None
    if "test_share" in settings.changed() and (index.is_split or splits is not None):
        raise InputError(
            f"--test_share does not apply, since the people of {index.source} are divided already."
        )
    group_by = list(settings.group_by or (of_encoder or {}).get("group_by", ()))
    drawing = SyntheticSettings.from_flags(original.reading.drawing).as_flags() if index.synthetic else {}
    trained_on = of_encoder or TrainedOn(
        synthetic=index.synthetic,
        fingerprint=index.fingerprint(),
        settings={**drawing, "val_share": 0.0, "test_share": settings.test_share},
        group_by=group_by,
        listed_people=[],
        division_seed=settings.seed,
    )
    has_test_people = index.is_split or settings.test_share > 0
    if splits is not None and not index.is_split:
        index = index.assign(split=splits)
        has_test_people = "test" in splits
        if not of_encoder:  # Only the file of embeddings knows this split.
            trained_on["fingerprint"] = ""
    index = numbered(with_sides(regroup(index, group_by), settings.pairs_across))
    notes: list[str] = []
    if original.reading.skip_unreadable and original.reads_images:
        index, notes = readable(index)
    index, of_people = with_likely_people(index, original.source)
    notes += of_people
    if of_people and settings.test_share:  # evaluate could not find the likely people again.
        trained_on["fingerprint"] = ""
    index = divide_people(index, 0, settings.test_share, seed=settings.seed)
    if original.logged_by or _has_few_known_people(index.table):  # A log's accounts are only claimed.
        index = index.assign(**{Index.LIKELY: True})

    test = index.split("test")
    if has_test_people and test.counts()["people"] < 2:
        raise InputError(
            f"{index.source} has {test.counts()['people']} test people, and a test needs two. Put more in "
            "that split, or leave out the split column and --test_share."
        )
    fitting = index.take(index.column("split") != "test")
    # An encoder tells the people whom it was trained on apart too well, so they set no threshold.
    was_trained = splits is not None and np.any(fitting.column("split") == "train")
    if splits is not None and index.split("val").counts()["people"] >= _ENOUGH_VAL_PEOPLE:
        fitting = index.split("val")
    elif was_trained:
        text = (
            f"There are fewer than {_ENOUGH_VAL_PEOPLE} val people, so the remedy was also fitted on people "
            "whom the encoder was trained on. Fitting it on people who are new to the encoder may do better."
        )
        notes.append(Note("fitted_on_seen_people", text))
    fitting = at_most(fitting)
    _require_enough_people(fitting)
    if (groups := len(fitting.names("group"))) > _MOST_GROUPS:
        raise InputError(
            f"There are {groups} groups, and debias takes at most {_MOST_GROUPS}. Choose another column with "
            "--group_by."
        )
    sets_threshold = fitting.column("split") == "val" if was_trained else np.full(len(fitting), True)
    tested = Protocol("test", test, None, None) if has_test_people else Protocol("all", fitting, None, None)
    gallery_groups = _gallery_groups(tested.rated, settings)
    return PeopleSplit(fitting, sets_threshold, tested, has_test_people, gallery_groups, trained_on, notes)


def _require_enough_people(fitting: Index, cause: str = "") -> None:
    if (count := fitting.counts()["people"]) < FEWEST_PEOPLE:
        raise InputError(
            f"{cause}{fitting.source} has {count} people outside the test split, and fitting a remedy "
            f"needs at least {FEWEST_PEOPLE}. Add people, or test on fewer."
        )


def _has_few_known_people(table: pd.DataFrame) -> bool:
    """Whether too few identities were given for an FNMR, when the others were guessed."""
    return Index.LIKELY in table and people_with_pairs(table[~table[Index.LIKELY]]) < FEWEST_WITH_TWO_IMAGES


def _gallery_groups(tested: Index, settings: DebiasSettings) -> list[str]:
    galleries = galleries_of(tested.table, tested.source, settings.unenrolled_share, settings.gallery_seed)
    largest = max((each.entries for each in galleries), key=len)
    return tested.column("group")[largest].tolist()
