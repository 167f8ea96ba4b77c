"""Adds people to a store, and confirms them a stretch at a time."""

import uuid
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from tffair import formats
from tffair.console import counted, show
from tffair.data.readers.identities import placeholders
from tffair.data.spelling import as_seen
from tffair.errors import InputError
from tffair.gallery.candidates import require_alike
from tffair.gallery.changes import plan_changes
from tffair.gallery.face_sets import NAMED_BY_FILES, FaceSet
from tffair.gallery.galleries import sampled_faces
from tffair.gallery.photographs import shown_names, stored_paths
from tffair.gallery.searcher import Reading
from tffair.gallery.stores.base import Entries, Store, StoreFacts
from tffair.gallery.unlike_faces import on_unlike_faces
from tffair.notes import Note, as_notes, code_of, collected, say_notes

_STRETCH = 5000


class Enrolled(int):
    """The number of new entries.

    Attributes:
        notes: Its warnings, such as on faces that could not be used. Each has a `code`.
        gone: From an old gallery: the `identity`, `photograph` and `reason` of each entry that was left out.
    """

    notes: list[Note]
    gone: Sequence[Mapping[str, str]] = ()


def enrol_set(
    store: Store,
    reading: Reading,
    faces: FaceSet,
    flag: str,
    identity: str | None = None,
    group: str | None = None,
) -> Enrolled:
    """With an `identity`, the `faces` are all that person's."""
    settings = reading.settings
    if identity is not None:
        faces = _as_one_persons(faces, flag, identity, settings.missing)
    if group is not None:
        faces = faces._replace(groups=np.full(len(faces.vectors), group, object))
    if reading.model is not None and reading.model.needed_groups and faces.groups is None:
        raise InputError(f"{reading.model.name} must be told each face's group, but --{flag} has no groups.")
    if settings.layout is None and "names_recur" in map(code_of, faces.notes):
        raise InputError(
            f"In --{flag}, some names stand under several outer folders. If those are different people, "
            "add --layout=group/person. If each name is one person, add --layout=place/person."
        )
    with collected() as notes:
        say_notes(faces.notes)
        entries = _named_faces(faces, flag, leaves_unknown_out=bool(settings.missing))
        enrolled = Enrolled(_enrol_faces(store, faces, entries, flag, is_whole_set=identity is None))
    enrolled.notes = as_notes(notes)
    return enrolled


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


def _named_faces(faces: FaceSet, flag: str, leaves_unknown_out: bool) -> Entries:
    """A face without a name could never be erased, so none is enrolled."""
    if faces.identities is None:
        question = faces.question or f"--{flag} does not say who each face is."
        manifest = " A manifest goes in --data." if flag != "data" else ""
        raise InputError(f"{question}{manifest} If they are all one person's, give --identity.")
    unknown = np.full(len(faces.vectors), "", object)
    paths = unknown if faces.names is None else stored_paths(faces.root, faces.names)
    groups = unknown if faces.groups is None else faces.groups
    entries = Entries(faces.identities.astype(object), paths, groups, faces.vectors)
    nameless = np.flatnonzero(entries.identities == "")
    if not len(nameless):
        return entries
    example = f"face {nameless[0] + 1}" if faces.names is None else faces.names[nameless[0]]
    found = f"--{flag} has no identity for {counted(len(nameless), 'face')}, such as {example}"
    if not leaves_unknown_out:
        raise InputError(f"{found}. Fill in the names, or leave those faces out with --missing=Unknown.")
    say_notes([Note("unknown_people", f"{found}. Those are left out.")])
    return entries.take(entries.identities != "")


def _enrol_faces(store: Store, faces: FaceSet, entries: Entries, flag: str, is_whole_set: bool) -> int:
    """`entries` are the named ones among the `faces`. Returns how many were not there already."""
    if store.about is None:
        store.create(
            StoreFacts(
                format=formats.GALLERY.number,
                id=uuid.uuid4().hex,
                metric=faces.metric.name,
                knows_metric=faces.knows_metric,
                dimensions=faces.vectors.shape[1],
                model_digest=None if faces.origin is None else faces.origin.model_digest,
            )
        )
    require_alike(sampled_faces(store), faces, flag)
    changes = plan_changes(store, entries, is_whole_set)
    say_notes(changes.notes)

    total = len(changes.is_new)
    replaced = changes.replaced
    stretches = _stretch_of_each(changes.entries.identities, replaced["row"].to_numpy(int))
    added = 0
    for stretch, start in enumerate(range(0, total, _STRETCH)):
        rows = np.flatnonzero((stretches == stretch) & changes.is_new)
        gone = replaced["id"][stretches[replaced["row"].to_numpy(int)] == stretch]
        added += store.add(changes.entries.take(rows), gone.tolist())
        show(f"Confirmed: the first {min(start + _STRETCH, total):,} of {total:,} faces.")
    if len(replaced):
        first = replaced.iloc[0]
        show(
            f"Replaced {counted(len(replaced), 'earlier face')} whose photograph, name or group has changed, "
            f"such as {first['name'] or 'one'} of {first['identity']!r}."
        )
    store.update_index()
    say_notes(_on_what_is_enrolled(store, faces, changes.entries.identities[changes.is_new]))
    return added


def _on_what_is_enrolled(store: Store, faces: FaceSet, changed: np.ndarray) -> list[str]:
    """Wrong faces that may still find a name. `changed` has the names that got new faces."""
    names = np.empty(0, object) if faces.refused is None else faces.refused["name"].to_numpy()
    refused = stored_paths(faces.root, names)
    if not (len(changed) or len(refused)):
        return []
    listing = store.listing(set(changed), [], shown_names(refused))
    notes = on_unlike_faces(store, listing[listing["identity"].isin(changed)])
    kept = listing["identity"][listing["path"].isin(refused) & (listing["path"] != "")]
    if len(kept):
        text = (
            f"{len(kept):,} of the photographs that cannot be used had a face enrolled earlier, which stays, "
            f"such as one of {kept.iloc[0]!r}. If that face was wrong, erase the name."
        )
        notes.append(Note("earlier_faces_kept", text))
    return notes


def _stretch_of_each(identities: np.ndarray, replacing: np.ndarray) -> np.ndarray:
    """A person who has entries replaced changes in one transaction, that of their first face."""
    stretches = pd.Series(np.arange(len(identities)) // _STRETCH)
    is_replacing = pd.Series(identities).isin(identities[replacing])
    stretches[is_replacing] = stretches[is_replacing].groupby(identities[is_replacing]).transform("min")
    return stretches.to_numpy()
