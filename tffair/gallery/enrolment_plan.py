"""Works out what an enrolment changes in a store: which faces are new, and which entries they replace."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from tffair.data.spelling import as_seen
from tffair.gallery.stored_paths import Photograph, shown_names
from tffair.gallery.stores.base import Entries, Store
from tffair.matching.metrics import unit_rows
from tffair.notes import Note

# Unit vectors within 0.01 of each other are one face. Rounding to three decimals moves a vector of 512
# dimensions by 0.007, and two photographs of one person are ten times as far apart, or more.
_SAME_FACE = 1 - 0.01**2 / 2


class StoreChanges(NamedTuple):
    """`entries` are the given faces, under the names' spellings in the store.

    `replaced` has the `id`, `identity` and `name` of each entry that goes, and the `row` that displaces it.
    """

    entries: Entries
    is_new: np.ndarray
    replaced: pd.DataFrame
    notes: list[str]


def plan_changes(store: Store, entries: Entries, is_whole_set: bool) -> StoreChanges:
    """With `is_whole_set` the faces came with their labels, so their paths say more than an upload's does."""
    if not store.count():
        nothing = pd.DataFrame(columns=["id", "identity", "name", "row"])
        return StoreChanges(entries, np.full(len(entries.vectors), True), nothing, [])
    new = pd.DataFrame({"identity": entries.identities, "path": entries.paths, "group": entries.groups})
    new = new.astype(object).assign(digest=entries.digests(), row=np.arange(len(new)))
    new["person"] = new["identity"].map(as_seen)
    new["name"] = shown_names(entries.paths)
    people = set(new["person"])
    spelled = store.names_like(people)
    alike = list(map(as_seen, spelled))
    notes = _on_letter_case(alike, people)
    theirs = [name for name, person in zip(spelled, alike, strict=True) if person in people]
    old = store.listing(theirs, new["digest"], set(new["name"]) - {""})
    old["person"] = old["identity"].map(as_seen).astype(object)
    old["name"] = shown_names(old["path"].to_numpy())

    unchanged = new.merge(old, on=["person", "digest", "name"], suffixes=("", "_before"))
    folders = _earlier_folders(old, unchanged, is_whole_set)
    unchanged = unchanged[(unchanged["group"] == unchanged["group_before"]) | (unchanged["group"] == "")]
    is_new = ~new["row"].isin(unchanged["row"]).to_numpy()
    open_entries = old[~old["id"].isin(unchanged["id"])]
    unsettled = {*open_entries["person"], *new["person"][is_new]} & {*old["person"]} & {*new["person"]}

    displaced: dict[int, int] = {}
    beside: list[str] = []
    enrolled = old.groupby("person").indices
    given = new.groupby("person").indices
    for person in unsettled:
        rows = given[person]
        before, numbers = store.numbered(old["id"].to_numpy(np.int64)[enrolled[person]])
        is_new[rows], places, kept = _of_one_person(before, entries.take(rows), folders)
        displaced.update({int(numbers[entry]): int(rows[place]) for entry, place in places.items()})
        beside += kept
    relabelled, shared = _under_other_names(store, open_entries, new, entries, folders, is_whole_set)
    displaced.update(relabelled)

    spellings = old.drop_duplicates("person").set_index("person")["identity"]
    identities = new["person"].map(spellings).fillna(new["identity"]).to_numpy(object)
    notes += [*_on_same_file_names(beside), *_on_shared_faces(shared[~shared["id"].isin(displaced)])]
    replaced = old.loc[old["id"].isin(displaced), ["id", "identity", "name"]]
    replaced["row"] = [displaced[each] for each in replaced["id"]]
    return StoreChanges(entries._replace(identities=identities), is_new, replaced, notes)


def _earlier_folders(old: pd.DataFrame, unchanged: pd.DataFrame, is_whole_set: bool) -> set[str]:
    """Those that the given folder is a copy of, or may have been moved from."""
    if not is_whole_set:
        return set()
    copied = {Photograph.of(path).folder for path in unchanged["path_before"]}
    known = {Photograph.of(path).folder for path in old["path"]}
    return copied | {folder for folder in known if not Path(folder).exists()}


def _unit(vectors: np.ndarray) -> np.ndarray:
    """A face is the same at any length, since `embed` scales its vector to 1."""
    return unit_rows(np.asarray(vectors, float))


def _of_one_person(
    before: Entries, given: Entries, folders: set[str]
) -> tuple[np.ndarray, dict[int, int], list[str]]:
    """An entry goes if its photograph now shows another face, or its face now has another group.

    Returns which given faces are new, the place of the face that displaces each such entry, and the files
    of the entries that stay although a given photograph has their name.
    """
    one_face = _unit(before.vectors) @ _unit(given.vectors).T >= _SAME_FACE
    places: dict[str, list[int]] = {}
    photographs = [Photograph.of(path) for path in given.paths]
    for place, photograph in enumerate(photographs):
        places.setdefault(photograph.stem, []).append(place)

    displaced = {}
    beside = []
    for entry, earlier in enumerate(map(Photograph.of, before.paths)):
        alike = places.get(earlier.stem, [])
        same = [place for place in alike if earlier.is_same(photographs[place], folders)]
        copies = np.flatnonzero(one_face[entry])
        groups = set(given.groups[copies]) - {""}
        if same and not one_face[entry, same].any():
            displaced[entry] = same[0]
        elif groups and before.groups[entry] not in groups:
            displaced[entry] = copies[0]
        elif earlier.name and not len(copies) and any(photographs[n].name == earlier.name for n in alike):
            beside.append(earlier.file)
    stays = np.array([entry not in displaced for entry in range(len(one_face))], bool)
    return ~one_face[stays].any(axis=0), displaced, beside


def _under_other_names(
    store: Store, old: pd.DataFrame, new: pd.DataFrame, given: Entries, folders: set[str], is_whole_set: bool
) -> tuple[dict[int, int], pd.DataFrame]:
    """The entries whose photographs now have another person's name, and the pairs that only share a face.

    Anyone can upload a copy of another's photograph, so a shared face alone removes nobody.
    """
    named = new[new["name"] != ""].drop_duplicates(["name", "person"])
    named = named[~named["name"].duplicated(keep=False)]
    sides = ("_before", "")
    by_name = old.merge(named, on="name", suffixes=sides)
    by_digest = old.merge(new.drop_duplicates("digest"), on="digest", suffixes=sides)
    columns = ["id", "row", "identity_before", "identity", "person_before", "person", "path_before", "path"]
    pairs = pd.concat([by_name[columns], by_digest[columns]]).drop_duplicates(["id", "row"])
    pairs = pairs[pairs["person_before"] != pairs["person"]]
    before, numbers = store.numbered(pairs["id"].to_numpy(np.int64))
    pairs = pairs[pairs["id"].isin(numbers)]
    theirs = _unit(before.vectors[np.searchsorted(numbers, pairs["id"].to_numpy(np.int64))])
    ours = _unit(given.vectors[pairs["row"].to_numpy(int)])
    pairs = pairs[np.einsum("nd,nd->n", theirs, ours) >= _SAME_FACE]

    relabelled = {}
    for pair in pairs.itertuples():
        earlier, now = Photograph.of(pair.path_before), Photograph.of(pair.path)
        is_of_this_set = is_whole_set and earlier.folder and earlier.folder == now.folder
        was_moved = is_of_this_set and not Path(now.folder, earlier.name).exists()
        if earlier.is_same(now, folders) or was_moved:
            relabelled[int(pair.id)] = int(pair.row)
    return relabelled, pairs


def _on_letter_case(enrolled: list[str], given: set[str]) -> list[str]:
    folded = {name.casefold(): name for name in given.difference(enrolled)}
    twins = [name for name in enrolled if name.casefold() in folded] if folded else []
    if not twins:
        return []
    text = (
        f"{folded[twins[0].casefold()]!r} and {twins[0]!r}, who is enrolled already, count as two people. "
        "If they are one, erase one of the names."
    )
    return [Note("similar_identities", text)]


def _on_same_file_names(files: list[str]) -> list[str]:
    text = (
        f"{len(files):,} earlier photographs, such as {min(files, default='')}, have the names of new "
        "ones but are other files, so they stay. If they were wrong, erase the person and enrol again."
    )
    return [Note("earlier_faces_kept", text)] if files else []


def _on_shared_faces(pairs: pd.DataFrame) -> list[str]:
    if pairs.empty:
        return []
    text = (
        f"{pairs['row'].nunique():,} of these faces are also enrolled under another name, such as one of "
        f"{pairs['identity'].iloc[0]!r} under {pairs['identity_before'].iloc[0]!r}. Erase whichever is wrong."
    )
    return [Note("enrolled_twice", text)]
