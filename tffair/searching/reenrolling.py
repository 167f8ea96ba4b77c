"""The photographs behind an old gallery's entries, for enrolling them again with another encoder."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from tffair.data.image_paths import holder
from tffair.errors import InputError
from tffair.images.decoding import unreadable
from tffair.images.guards import REASONS, UNREADABLE
from tffair.searching.face_sets import FaceSet
from tffair.searching.photographs import Photograph
from tffair.searching.searcher import Reading
from tffair.searching.stores.base import Store


class OldFaces(NamedTuple):
    """`gone` has the `identity`, the `photograph` and the `reason` of each other entry."""

    faces: FaceSet
    gone: pd.DataFrame


def faces_of(old: Store, reading: Reading) -> OldFaces:
    """They keep their names, groups and paths."""
    if reading.model is None:
        raise InputError("--model is needed, to embed the old gallery's photographs again.")
    entries = _entries_of(old)
    entries["reason"] = _why_gone(entries)
    kept = entries[entries["reason"] == ""].drop_duplicates("photograph").set_index("photograph")
    if kept.empty:
        first = entries.iloc[0]
        raise InputError(
            f"None of the photographs of {old.name} can be enrolled again. For {first['identity']!r}, "
            f"{first['reason']}: {first['photograph'] or 'it came as an upload or an embedding'}."
        )
    faces = reading.faces("data", list(kept.index))
    assert faces.names is not None and faces.refused is not None
    refused = faces.refused.set_index("name")["reason"].map(REASONS)
    entries["reason"] = (
        entries["reason"].mask(entries["reason"] == "", entries["photograph"].map(refused)).fillna("")
    )

    present = entries[entries["reason"] == ""]
    rows = pd.Index(faces.names).get_indexer(present["photograph"])
    again = faces._replace(
        vectors=faces.vectors[rows],
        names=present["path"].to_numpy(),
        identities=present["identity"].to_numpy(),
        groups=present["group"].to_numpy(),
        notes=[],
        refused=None,
        root=None,
    )
    return OldFaces(again, entries.loc[entries["reason"] != "", ["identity", "photograph", "reason"]])


def _entries_of(store: Store) -> pd.DataFrame:
    if store.about is None or not store.count():
        raise InputError(f"Nobody is enrolled in {store.name}, so there is nothing to enrol again.")
    blocks = [
        pd.DataFrame(
            {"identity": each.identities, "path": each.paths, "group": each.groups, "face": each.digests()}
        )
        for each in store.blocks()
    ]
    entries = pd.concat(blocks, ignore_index=True)
    return entries.assign(photograph=[path and Photograph.of(path).file for path in entries["path"]])


def _why_gone(entries: pd.DataFrame) -> np.ndarray:
    """A path that has held several people's faces, as a temporary file may, would enrol one as the other."""
    files = entries["photograph"]
    is_known = files.map(lambda file: Path(file).is_absolute())
    exists = is_known & files.map(lambda file: Path(holder(file)).is_file())
    was_reused = entries.groupby("photograph")["face"].transform("nunique") > 1
    is_broken = files.isin(unreadable(list(files[exists].unique())))
    causes = {
        "no photograph's place was stored": ~is_known,
        "the file is gone": ~exists,
        "several faces were enrolled from this one path": was_reused,
        REASONS[UNREADABLE]: is_broken,
    }
    return np.select(list(causes.values()), list(causes), "").astype(object)
