"""Who fits the remedy, and who tests it."""

import dataclasses
from typing import NamedTuple

import numpy as np

from tffair.data.index import Index
from tffair.data.protocol import Protocol
from tffair.data.readers.grouping import regroup
from tffair.data.splits import divide_people
from tffair.data.synthetic.dataset import SyntheticSettings
from tffair.debiasing.original import Original
from tffair.debiasing.sample import choose_images
from tffair.debiasing.settings import DebiasSettings
from tffair.errors import InputError
from tffair.serving.metadata import TrainedOn

_ENOUGH_UNSEEN = 40


class Division(NamedTuple):
    """`trained_on` lets `evaluate` find the same test people again."""

    fitting: Index
    test: Protocol
    trained_on: TrainedOn
    notes: list[str]


def divide(original: Original, settings: DebiasSettings) -> Division:
    """The data's own split holds. So does that of an encoder which tffair trained on this data."""
    index, splits = original.index, original.splits
    encoders = original.model.trained_on if original.model and splits is not None else None
    if "test_share" in original.flags and (index.is_split or splits is not None):
        raise InputError(
            f"--test_share does not apply, since the people of {index.source} are divided already."
        )
    group_by = list(settings.group_by or (encoders or {}).get("group_by", ()))
    drawn = SyntheticSettings.from_flags(original.flags).as_flags() if index.synthetic else {}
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
    index = original.usable(index)
    notes = list(index.notes[len(original.index.notes) :])
    test = dataclasses.replace(Protocol.of(index, None, "test"), validation=None)

    fitting = index.take(index.column("split") != "test")
    if splits is not None:
        # An encoder tells the people whom it was trained on apart too well.
        unseen = index.split("val")
        if len(unseen.names("identity")) >= _ENOUGH_UNSEEN:
            fitting = unseen
        elif np.any(fitting.column("split") == "train"):
            notes.append(
                f"There are fewer than {_ENOUGH_UNSEEN} val people, so the remedy was also fitted on people "
                "whom the encoder was trained on. It may do better with people who are new to the encoder."
            )
    return Division(choose_images(fitting), test, trained_on, notes)
