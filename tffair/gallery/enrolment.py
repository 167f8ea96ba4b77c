"""Changes who is in a store: it enrols people, also from an old gallery's photographs, and erases them."""

import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from tffair import formats
from tffair.console import counted, show
from tffair.data.image_paths import holder
from tffair.data.readers.labels.identities import placeholders
from tffair.data.spelling import as_seen
from tffair.errors import InputError
from tffair.gallery.enrolment_plan import plan_changes
from tffair.gallery.face_sets import NAMED_BY_FILES, FaceSet, Reading
from tffair.gallery.galleries import sampled_faces
from tffair.gallery.searcher import require_alike
from tffair.gallery.stored_paths import Photograph, shown_names, stored_paths
from tffair.gallery.stores.base import Entries, Store, StoreFacts, loose_spelling
from tffair.images.faces import InABatch
from tffair.images.guards import REASONS
from tffair.notes import Note, as_notes, code_of, collected, listing, say_notes

# These are choices.
_BATCH = 5000  # Faces in a transaction, which is the most work that a crash can lose.
_FEWEST_PEOPLE = 5  # Fewer say too little of how alike different people are.
_SAMPLE = 400  # Of entries, for the impostor scores.
_MOST_CHECKED = 20_000  # Entries that are compared with the others of their name.
_AS_ALIKE = 0.95  # A face is in doubt if its best genuine score is below this quantile of impostor scores.


class Enrolled(int):
    """The number of new entries.

    Attributes:
        notes: Its warnings, such as on faces that could not be used. Each has a `code`.
        gone: From an old gallery: the `identity`, `photograph` and `reason` of each entry that was left out.
    """

    notes: list[Note]
    gone: Sequence[Mapping[str, str]] = ()


def enrol_set(
    store: Store, reading: Reading, faces: FaceSet, flag: str, identity: str | None = None
) -> Enrolled:
    """With an `identity`, the `faces` are all that person's."""
    settings = reading.settings
    if identity is not None:
        faces = _as_one_persons(faces, flag, identity, settings.missing)
    if reading.model is not None and reading.model.needed_groups and faces.groups is None:
        raise InputError(f"{reading.model.name} must be told each face's group, but --{flag} has no groups.")
    if settings.layout is None and "names_recur" in map(code_of, faces.notes):
        raise InputError(
            f"In --{flag}, some names appear under several top folders. If those are different people, "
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
            f"--identity={identity} looks like a placeholder for unknown people. If it is somebody's name, "
            "add --missing= with nothing after it."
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
        about = StoreFacts(
            format=formats.GALLERY.number,
            id=uuid.uuid4().hex,
            metric=faces.metric.name,
            knows_metric=faces.knows_metric,
            dimensions=faces.vectors.shape[1],
            model_digest=None if faces.origin is None else faces.origin.model_digest,
        )
        store.create(about)
    require_alike(sampled_faces(store), faces, flag)
    changes = plan_changes(store, entries, is_whole_set)
    say_notes(changes.notes)

    total = len(changes.is_new)
    replaced = changes.replaced
    batches = _batch_of_each(changes.entries.identities, replaced["row"].to_numpy(int))
    added = 0
    for batch, start in enumerate(range(0, total, _BATCH)):
        rows = np.flatnonzero((batches == batch) & changes.is_new)
        gone = replaced["id"][batches[replaced["row"].to_numpy(int)] == batch]
        added += store.add(changes.entries.take(rows), gone.tolist())
        show(f"Saved: the first {min(start + _BATCH, total):,} of {total:,} faces.")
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
    entries = store.listing(set(changed), [], shown_names(refused))
    notes = _on_unlike_faces(store, entries[entries["identity"].isin(changed)])
    kept = entries["identity"][entries["path"].isin(refused) & (entries["path"] != "")]
    if len(kept):
        text = (
            f"{len(kept):,} of the photographs that cannot be used had a face enrolled earlier, which stays, "
            f"such as one of {kept.iloc[0]!r}. If that face was wrong, erase the name."
        )
        notes.append(Note("earlier_faces_kept", text))
    return notes


def _batch_of_each(identities: np.ndarray, replacing: np.ndarray) -> np.ndarray:
    """A person who has entries replaced changes in one transaction, that of their first face."""
    batches = pd.Series(np.arange(len(identities)) // _BATCH)
    is_replacing = pd.Series(identities).isin(identities[replacing])
    batches[is_replacing] = batches[is_replacing].groupby(identities[is_replacing]).transform("min")
    return batches.to_numpy()


def _on_unlike_faces(store: Store, entries: pd.DataFrame) -> list[str]:
    """On names under which two people may be enrolled. `entries` lists all those of the people to check."""
    entries = entries[entries["identity"].duplicated(keep=False)].sort_values("identity")[:_MOST_CHECKED]
    if entries.empty:
        return []
    metric = store.metric
    sample = sampled_faces(store, _SAMPLE)
    people = sample.people()
    if people.max() + 1 < _FEWEST_PEOPLE:
        return []
    rows = metric.prepare(sample.vectors)
    limit = np.quantile(metric.matrix(rows, rows)[people[:, None] != people], _AS_ALIKE)

    own, _ = store.numbered(entries["id"].to_numpy(np.int64))
    doubtful = []
    for name, places in pd.Series(own.identities).groupby(own.identities).indices.items():
        rows = metric.prepare(own.vectors[places[:_SAMPLE]])
        scores = metric.matrix(rows, rows)
        np.fill_diagonal(scores, -np.inf)
        if len(rows) > 1 and scores.max(axis=1).min() < limit:
            doubtful.append(name)
    text = (
        f"Under {counted(len(doubtful), 'name')}, one face matches the others no better than an impostor "
        f"might: {listing(list(map(repr, doubtful)))}. A search finds the name with any of its faces. If one "
        "is a namesake's or a wrong photograph, erase the name and enrol it again."
    )
    return [Note("unlike_faces", text)] if doubtful else []


def erase_people(store: Store, identities: Sequence[str]) -> int:
    """Returns the number of their entries. If one of them is not enrolled, nobody is erased."""
    if store.about is None:
        raise InputError(f"Nobody is enrolled in {store.name}, so nothing was erased.")
    if not identities:
        return 0
    wanted = {as_seen(name): name for name in identities}
    loosely_wanted = set(map(loose_spelling, wanted))
    alike = {
        name: as_seen(name) for name in store.names_like(wanted) if loose_spelling(name) in loosely_wanted
    }
    spellings = [name for name, person in alike.items() if person in wanted]
    others = [name for name, person in alike.items() if person not in wanted]

    found = set(alike.values())
    absent = [name for person, name in wanted.items() if person not in found]
    if absent:
        hint = f" Names must match exactly, and it has {others[0]!r}." if others else ""
        if not others and store.is_worth_purging():  # This may repeat a command that failed halfway.
            store.purge()
            hint = " Any bytes that an earlier erasure had left are now cleared."
        raise InputError(f"{store.name} has nobody named {absent[0]!r}, so nothing was erased.{hint}")
    erased = store.delete(spellings)
    store.purge()
    if others:
        text = f"{others[0]!r} is still enrolled. If that is the same person, erase that name too."
        say_notes([Note("similar_identities", text)])
    return erased


def faces_of(old: Store, reading: Reading) -> tuple[FaceSet, pd.DataFrame]:
    """Its photographs embedded again, with their labels, and each entry that is left out, with a reason."""
    if reading.model is None:
        raise InputError("--model is needed, to embed the old gallery's photographs again.")
    entries = _entries_of(old)
    entries["reason"] = _why_gone(entries)
    files = pd.Index(entries["photograph"][entries["reason"] == ""].unique())
    encoder = reading.model.before_remedy
    vectors, reasons = encoder.embed([InABatch(file) for file in files], encoder.reader(reading.settings))
    refused = pd.Series(reasons, files)[reasons != ""].map(REASONS)
    entries["reason"] = entries["photograph"].map(refused).astype(object).fillna(entries["reason"])

    present = entries[entries["reason"] == ""]
    if present.empty:
        first = entries.iloc[0]
        raise InputError(
            f"None of the photographs of {old.name} can be enrolled again. For {first['identity']!r}, "
            f"{first['reason']}: {first['photograph'] or 'it came as an upload or an embedding'}."
        )
    again = FaceSet(
        vectors[files[reasons == ""].get_indexer(present["photograph"])],
        encoder.metric,
        encoder.origin,
        names=present["path"].to_numpy(),
        notes=[],
        knows_metric=encoder.knows_metric,
        identities=present["identity"].to_numpy(),
        groups=present["group"].to_numpy(),
    )
    return again, entries.loc[entries["reason"] != "", ["identity", "photograph", "reason"]]


def _entries_of(store: Store) -> pd.DataFrame:
    if store.about is None or not store.count():
        raise InputError(f"Nobody is enrolled in {store.name}, so there is nothing to enrol again.")
    blocks = []
    for each, _ in store.in_blocks(store.numbers()):
        labels = {"identity": each.identities, "path": each.paths, "group": each.groups}
        blocks.append(pd.DataFrame(labels).assign(face=each.digests()))
    entries = pd.concat(blocks, ignore_index=True)
    return entries.assign(photograph=[path and Photograph.of(path).file for path in entries["path"]])


def _why_gone(entries: pd.DataFrame) -> np.ndarray:
    """A path that has held several people's faces, as a temporary file may, would enrol one as the other."""
    files = entries["photograph"]
    is_known = files.map(lambda file: Path(file).is_absolute())
    exists = is_known & files.map(lambda file: Path(holder(file)).is_file())
    was_reused = entries.groupby("photograph")["face"].transform("nunique") > 1
    causes = {
        "no path to a photograph was stored": ~is_known,
        "the file is gone": ~exists,
        "several faces were enrolled from this one path": was_reused,
    }
    return np.select(list(causes.values()), list(causes), "").astype(object)
