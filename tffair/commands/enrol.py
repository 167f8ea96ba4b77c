"""Add people to a gallery in FAISS or in PostgreSQL. The first enrolment makes the gallery."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from tffair.commands.load_gallery import deployable_model
from tffair.commands.search import refuse_idle_flags
from tffair.data.spelling import as_seen
from tffair.errors import InputError, redacting
from tffair.images.faces import FaceSettings
from tffair.inference.settings import MODEL_SETTINGS, ArraySettings, ForceSettings, ModelSettings
from tffair.io.identities import placeholders
from tffair.io.sources import ReadSettings
from tffair.notes import code_of, say_notes
from tffair.searching.enrolling import enrol_faces, named_faces
from tffair.searching.face_sets import NAMED_BY_FILES, FaceSet, FaceSetSettings, is_stored
from tffair.searching.searcher import Reading
from tffair.searching.stores.opening import TableSettings, open_store
from tffair.settings import Settings, clean_flags, setting


@dataclasses.dataclass(frozen=True)
class EnrolSettings(Settings):
    identity: str | None = setting(None, "Whose faces these are, if they are all one person's.")


SETTINGS = (
    EnrolSettings,
    TableSettings,
    ReadSettings,
    FaceSettings,
    ArraySettings,
    ForceSettings,
    *MODEL_SETTINGS,
)


@redacting
def enrol(*, gallery: Any, data: Any = None, embeddings: Any = None, model: Any = None, **flags: Any) -> int:
    """Returns the number of new entries. `data` has the images, or the labels of the `embeddings`.

    Each keyword is the command's flag of that name.
    """
    flags = clean_flags(flags, SETTINGS)
    if data is None and embeddings is None:
        raise InputError("Give the faces to enrol as --data, or their vectors as --embeddings.")
    flag, given, labels = ("data", data, None) if embeddings is None else ("embeddings", embeddings, data)
    refuse_idle_flags(flags, [embeddings is not None or is_stored(given)])
    identity = EnrolSettings.from_flags(flags).identity
    named = ModelSettings.from_flags(flags).named_metric
    settings = FaceSetSettings.from_flags(flags)
    reading = Reading(deployable_model(model, flags), named, settings, before_remedy=True)

    with open_store(gallery, TableSettings.from_flags(flags)) as store:
        faces = reading.as_stored_in(store).faces(flag, given, labels)
        if identity is not None:
            faces = _as_one_persons(faces, flag, identity, settings.missing)
        if reading.model is not None and reading.model.needed_groups and faces.groups is None:
            raise InputError(
                f"{reading.model.name} must be told each face's group, but --data has no groups."
            )
        if settings.layout is None and "names_recur" in map(code_of, faces.notes):
            raise InputError(
                f"In --{flag}, some names stand under several outer folders. If those are different people, "
                "add --layout=group/person. If each name is one person, add --layout=place/person."
            )
        say_notes(faces.notes)
        entries = named_faces(faces, flag, leaves_unknown_out=bool(settings.missing))
        added = enrol_faces(store, faces, entries, flag, is_whole_set=identity is None)
        new = "1 face is" if added == 1 else f"{added:,} faces are"
        print(f"{new} new. There are now {store.count():,} in {store.name}.")
    return added


def _as_one_persons(faces: FaceSet, flag: str, identity: str, missing: Sequence[str] | None) -> FaceSet:
    if not as_seen(identity):
        raise InputError("--identity is empty. A face needs a name, by which it can be erased.")
    if missing != () and placeholders(pd.Series([identity.strip()])):
        raise InputError(
            f"--identity={identity} looks like a mark for an unknown person. If it is somebody's name, add "
            "--missing= with nothing after it."
        )
    notes = [note for note in faces.notes if code_of(note) != NAMED_BY_FILES]
    has_labels = faces.identities is not None and len(notes) == len(faces.notes)
    if has_labels and faces.people().any():
        raise InputError(f"--{flag} has several people, so --identity cannot name them. Leave it out.")
    return faces._replace(identities=np.full(len(faces.vectors), identity.strip(), object), notes=notes)
