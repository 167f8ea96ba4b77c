"""Aligns a set of photographs into a folder of crops, resumably."""

import concurrent.futures
import dataclasses
import hashlib
import itertools
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from tffair import cores, formats, storage
from tffair.console import progress
from tffair.data.crop_format import as_jpeg
from tffair.data.image_paths import PREPARED, holder
from tffair.data.index import Index, digest_of_images
from tffair.data.readers.labels import landmarks
from tffair.data.readers.tabular.tables import csv_text
from tffair.errors import InputError
from tffair.images import guards
from tffair.images.decoding import UnreadableError, picture, preview
from tffair.images.faces import DetectorSettings, Face, FaceReader, FaceSettings
from tffair.images.guards import UNREADABLE
from tffair.notes import Note, say_notes
from tffair.settings import setting

Counts = TypeVar("Counts", bound=Mapping[str, Any])
_BATCH = 64  # A choice. Few photographs then wait in the pool when the user interrupts.
_END_OF_JPEG = b"\xff\xd9"
_CAUSES = {  # As failures.csv words them.
    **guards.REASONS,
    guards.NO_FACE: "no face found",
    "no_landmarks": "no landmarks",
    "misfit": "landmarks do not fit a face",
}


@dataclasses.dataclass(frozen=True)
class PrepareSettings(DetectorSettings):
    size: str = setting("112x112", "The crops' height and width.", choices=("112x112", "112x96"))
    detect: bool = setting(True, "Find the face in images without landmarks. With --nodetect, they fail.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.detect and self.detector is not None:
            raise InputError("--detector does not apply with --nodetect. Leave one out.")


class _Cropper:
    """Writes the crop of each row, and keeps why it could not."""

    def __init__(self, index: Index, settings: PrepareSettings, folder: Path) -> None:
        self.reader = FaceReader(FaceSettings.from_flags(settings.as_flags()))
        self.names = _crop_names(index)
        self.reasons = np.full(len(index), "", object)
        self.causes = np.full(len(index), "", object)
        self._points = landmarks.given(index)
        self._files = index.files()
        self._detects = settings.detect
        self._width = int(settings.size.partition("x")[2])
        self._folder = folder

    def write_missing(self) -> None:
        for place in {self._folder, *((self._folder / name).parent for name in self.names)}:
            storage.remove_partial(place)
        waiting = [row for row, name in enumerate(self.names) if not _is_whole(self._folder / name)]
        total = len(self.names)
        with (
            concurrent.futures.ThreadPoolExecutor(cores.available()) as pool,
            progress("Aligning", total, total - len(waiting), keep=True) as bar,
        ):
            for start in range(0, len(waiting), _BATCH):
                for _ in pool.map(self._write, waiting[start : start + _BATCH]):
                    bar.update()

    def _write(self, row: int) -> None:
        try:
            face = self._face(row)
        except UnreadableError as error:
            self.reasons[row] = UNREADABLE
            self.causes[row] = f"unreadable: {error.reason}"
            return
        if face.crop is None:
            self.reasons[row] = face.reason
            self.causes[row] = _CAUSES[face.reason]
            return
        with storage.staged(self._folder / self.names[row]) as partial:
            partial.write_bytes(as_jpeg(face.crop))

    def _face(self, row: int) -> Face:
        file = self._files[row]
        if not np.isnan(self._points[row, 0, 0]):
            face = self.reader.at_landmarks(picture(file), self._points[row], self._width)
            return Face(None, "misfit") if face.reason == guards.NO_FACE else face
        seen = preview(file)  # An unreadable file is reported as that, even with --nodetect.
        return self.reader.of_photograph(seen, self._width) if self._detects else Face(None, "no_landmarks")


def write_crops(
    index: Index, settings: PrepareSettings, folder: Path, count: Callable[[Index, np.ndarray], Counts]
) -> tuple[Counts, dict[str, Path]]:
    """Writes the crops and their tables. `count` summarises the images' reasons for failing, "" for none.

    Returns that summary, which is stored too, and the files of the tables `labels` and `failures`.
    """
    if not index.identified:
        raise InputError(f"{index.source} is a pack, whose images are aligned already.")
    if index.in_folder_order and index.root.resolve() in folder.resolve().parents:
        raise InputError(f"--out={folder} lies inside {index.root}, where the crops would be taken for data.")
    cropper = _Cropper(index, settings, folder)
    record = folder / PREPARED
    request = {"size": settings.size, "data": index.fingerprint(), "digest": digest_of_images(index.files())}
    with storage.claimed(folder, PREPARED, "preparing"), storage.naming_a_full_disk(folder):
        earlier = storage.read_json(record, formats.PREPARED) if record.exists() else {}
        if any(earlier.get(key, value) != value for key, value in request.items()):
            raise InputError(
                f"{folder} was prepared from other data or at another size. Choose another --out."
            )
        written = dict(earlier.get("tables", {}))
        storage.write_json(record, formats.PREPARED, {**request, "tables": written})
        cropper.write_missing()
        counts = count(index, cropper.reasons)
        tables = _tables(index, cropper)
        lost = tables["failures"]["identity"].value_counts().drop("", errors="ignore").to_dict()
        places = {
            name: _write_beside_edits(each, folder / f"{name}.csv", written) for name, each in tables.items()
        }
        storage.write_json(
            record, formats.PREPARED, {**request, "tables": written, **counts, "failed_by_person": lost}
        )
        if "labels" not in tables:
            raise InputError(f"No image could be aligned. The first, {index.files()[0]}: {cropper.causes[0]}")
    say_notes(cropper.reader.notes)
    return counts, places


def _tables(index: Index, cropper: _Cropper) -> dict[str, pd.DataFrame]:
    failed = cropper.reasons != ""
    table = index.table.drop(columns=Index.LANDMARKS, errors="ignore")
    failures = table[["path", "identity", "group"]].assign(cause=cropper.causes, reason=cropper.reasons)
    tables = {"failures": failures[failed]}
    if not failed.all():
        has_entries = (table.notna() & (table != "")).any()
        labels = table.assign(path=cropper.names).loc[~failed, has_entries]
        tables["labels"] = labels.rename(columns={Index.AGE_TEXT: "age"})
    return tables


def _write_beside_edits(table: pd.DataFrame, file: Path, written: dict[str, str]) -> Path:
    """Never replaces a file that someone has changed. `written` has the digests of ours, by name."""
    content = csv_text(table).encode()
    digest = storage.digest([content])
    names = (f"{file.stem}-{number}.csv" for number in itertools.count(2))
    for target in map(file.with_name, itertools.chain([file.name], names)):
        if not target.exists() or storage.digest([target]) in (digest, written.get(target.name)):
            with storage.staged(target) as partial:
                partial.write_bytes(content)
            written[target.name] = digest
            break
        if written.get(target.name) == digest:
            break
    if target != file:
        text = f"{file} differs from what prepare wrote, so it is kept. This run's table is {target.name}."
        say_notes([Note("edited_file_kept", text)])
    return target


def _is_whole(crop: Path) -> bool:
    """Whether it is there, and has the marker that ends a JPEG."""
    return crop.exists() and _END_OF_JPEG in crop.read_bytes()


def _crop_names(index: Index) -> list[str]:
    """Names keep their folders and stems, so pair lists still find them, and always lie under `images`."""

    def stem(path: str) -> str:
        file = holder(path)
        name = re.sub(r"\.[^./]*$", "", path) if file == path else f"{file}/{path[len(file) + 1 :]}"
        return "/".join(part.replace(":", "") for part in name.split("/") if part.strip(".:"))

    paths = index.table["path"]
    stems = paths.map(stem).str.removeprefix("images/")
    twins = stems.str.casefold().duplicated(keep=False)
    if (repeated := paths.duplicated(keep=False)).any():  # Templates may take other faces from one image.
        faces = index.table.filter(Index.LANDMARKS)[repeated].astype(str).sum(axis=1).astype(str)
        paths = paths.mask(repeated, paths + faces)
    names = []
    for path, name, has_twin in zip(paths, stems, twins, strict=True):
        own_folder = hashlib.sha256(os.fsencode(path)).hexdigest()[:8] + "/" if has_twin else ""
        names.append(f"images/{own_folder}{name}.jpg")
    return names
