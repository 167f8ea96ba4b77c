"""The photographs behind an old gallery's entries, for enrolling them again with another encoder."""

from pathlib import Path

import numpy as np
import pandas as pd

from tffair.data.image_paths import holder
from tffair.errors import InputError
from tffair.gallery.face_sets import FaceSet, Reading
from tffair.gallery.stored_paths import Photograph
from tffair.gallery.stores.base import Store
from tffair.images.faces import InABatch
from tffair.images.guards import REASONS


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
