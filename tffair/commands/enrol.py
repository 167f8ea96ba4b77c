"""Add people to a gallery in FAISS or in PostgreSQL. The first enrolment makes the gallery."""

import dataclasses
from typing import Any

from tffair.calls import public
from tffair.commands._models import open_if_given
from tffair.commands.search import refuse_flags_of_other_inputs
from tffair.console import show
from tffair.data.readers.sources import ReadSettings
from tffair.errors import InputError
from tffair.gallery.enrolment import Enrolled, enrol_set, faces_of
from tffair.gallery.face_sets import FaceSetSettings, Reading, is_stored
from tffair.gallery.stores.base import Store
from tffair.gallery.stores.registry import TableSettings, is_store, open_store
from tffair.images.faces import FaceSettings
from tffair.inference.settings import MODEL_SETTINGS, ArraySettings, ForceSettings, ModelSettings
from tffair.notes import Note, say_notes
from tffair.settings import Settings, clean_flags, refuse_flags, setting


@dataclasses.dataclass(frozen=True)
class EnrolSettings(Settings):
    identity: str | None = setting(None, "Whose faces these are, if they are all one person's.")
    old_table: str | None = setting(None, "The table of the old gallery, if --data is one in PostgreSQL.")


SETTINGS = (
    EnrolSettings,
    TableSettings,
    ReadSettings,
    FaceSettings,
    ArraySettings,
    ForceSettings,
    *MODEL_SETTINGS,
)


@public
def enrol(
    *,
    gallery: Any,
    data: Any = None,
    embeddings: Any = None,
    model: Any = None,
    identity: str | None = None,
    metric: str | None = None,
    aligned: bool | None = None,
    verbose: bool = False,
    **flags: Any,
) -> Enrolled:
    """Returns the number of new entries. `data` has the images, or the labels of the `embeddings`.

    It may also be another gallery, whose photographs are then enrolled again with `model`.

    Each keyword is the command's flag of that name.
    """
    flags.update(identity=identity, metric=metric, aligned=aligned)
    flags = clean_flags(flags, SETTINGS)
    if data is None and embeddings is None:
        raise InputError("Give the faces to enrol as --data, or their vectors as --embeddings.")
    flag, given, labels = ("data", data, None) if embeddings is None else ("embeddings", embeddings, data)
    has_images = is_store(given) or not is_stored(given)
    refuse_flags_of_other_inputs(flags, [embeddings is not None or not has_images])
    own = EnrolSettings.from_flags(flags)
    named = ModelSettings.from_flags(flags).named_metric
    settings = FaceSetSettings.from_flags(flags)
    opened = open_if_given(model, flags)
    reading = Reading(opened, named, settings, before_remedy=True)

    table = TableSettings.from_flags(flags)
    with open_store(gallery, table) as store:
        reading = reading.as_stored_in(store)
        if is_store(given):
            refuse_flags(flags, ["identity", "labels", "columns", "layout"], "to an old gallery's faces")
            enrolled = _enrol_again(store, given, TableSettings(own.old_table), reading)
        else:
            refuse_flags(flags, ["old_table"], "unless --data is a gallery")
            enrolled = enrol_set(store, reading, reading.faces(flag, given, labels), flag, own.identity)
        new = "1 face is" if enrolled == 1 else f"{enrolled:,} faces are"
        show(f"{new} new. There are now {store.count():,} in {store.name}.")
    return enrolled


def _enrol_again(store: Store, old_gallery: Any, old_table: TableSettings, reading: Reading) -> Enrolled:
    with open_store(old_gallery, old_table) as old:
        faces, gone = faces_of(old, reading)
    enrolled = enrol_set(store, reading, faces, "data")
    enrolled.gone = gone.to_dict("records")
    if len(gone):
        assert faces.identities is not None
        absent = len(set(gone["identity"]) - set(faces.identities))
        text = f"{len(gone):,} of the old gallery's faces could not be enrolled again."
        if absent:
            text += f" That leaves {absent:,} of its people without a face, so they need a new photograph."
        enrolled.notes.append(Note("photographs_gone", text))
        say_notes(enrolled.notes[-1:])
        for each in gone.itertuples():
            show(f"Gone: {each.identity!r}, {each.photograph or 'no path'}: {each.reason}.")
    return enrolled
