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
from PIL import Image

from tffair import formats, storage
from tffair.console import progress, say
from tffair.data.image_paths import holder
from tffair.data.index import Index, digest_of_images
from tffair.data.jpeg import as_jpeg
from tffair.errors import InputError
from tffair.images import image_bytes
from tffair.images.alignment import align
from tffair.images.detection import Detector
from tffair.io import landmarks
from tffair.io.sources import PREPARED
from tffair.io.tables import csv_text
from tffair.settings import Settings, setting

Counts = TypeVar("Counts", bound=Mapping[str, Any])
_BATCH = 64
_END_OF_JPEG = b"\xff\xd9"
_NO_FACE, _NO_LANDMARKS, _MISFIT = "no face found", "no landmarks", "landmarks do not fit a face"


@dataclasses.dataclass(frozen=True)
class PrepareSettings(Settings):
    size: str = setting("112x112", "The crops' height and width.", choices=("112x112", "112x96"))
    detect: bool = setting(True, "Find the face in images that have no landmarks, with the mtcnn extra.")


def write_crops(
    index: Index, settings: PrepareSettings, folder: Path, count: Callable[[Index, np.ndarray], Counts]
) -> tuple[Counts, dict[str, Path]]:
    """Writes the crops and their tables. `count` is told which images failed; its result is kept too.

    Returns that result, and the files of the tables `labels` and `failures`.
    """
    if not index.identified:
        raise InputError(f"{index.source} is a pack, whose images are aligned already.")
    if index.in_folder_order and index.root.resolve() in folder.resolve().parents:
        raise InputError(f"--out={folder} lies inside {index.root}, where the crops would be taken for data.")
    points, names, files = landmarks.given(index), _crop_names(index), index.files()
    lacking = np.isnan(points[:, 0, 0])
    detect = None
    if settings.detect and lacking.any():
        detect = Detector(
            "Some images have no landmarks, and finding them", "With --nodetect they count as failures."
        )
    record, request = (
        folder / PREPARED,
        {"size": settings.size, "data": index.fingerprint(), "digest": digest_of_images(files)},
    )

    def make(row: int) -> str:
        given = None if lacking[row] else points[row]
        try:
            return _make(files[row], given, detect, int(settings.size[4:]), folder / names[row])
        except image_bytes.UnreadableError as error:
            return f"unreadable: {error.reason}"

    with storage.claimed(folder, PREPARED, "preparing"), storage.naming_a_full_disk(folder):
        earlier = storage.read_json(record, formats.PREPARED) if record.exists() else {}
        if any(earlier.get(key, value) != value for key, value in request.items()):
            raise InputError(
                f"{folder} was prepared from other data or at another size. Choose another --out."
            )
        written = dict(earlier.get("tables", {}))
        storage.write_json(record, formats.PREPARED, {**request, "tables": written})
        for place in {folder, *((folder / name).parent for name in names)}:
            storage.remove_partial(place)
        waiting = [row for row, name in enumerate(names) if not _is_whole(folder / name)]
        causes = _make_all(make, waiting, len(index))
        counts, failed = count(index, causes != ""), causes != ""
        table = index.table.drop(columns=landmarks.COLUMNS, errors="ignore")
        tables = {"failures": table[["path", "identity", "group"]].assign(cause=causes)[failed]}
        if not failed.all():
            known = table.assign(path=names).loc[~failed, (table.notna() & (table != "")).any()]
            tables["labels"] = known.rename(columns={Index.AGE_TEXT: "age"})
        places = {
            name: _write_beside_edits(each, folder / f"{name}.csv", written) for name, each in tables.items()
        }
        storage.write_json(record, formats.PREPARED, {**request, "tables": written, **counts})
        if failed.all():
            raise InputError(f"No image could be aligned. The first, {files[0]}: {causes[0]}")
    return counts, places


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
        say(
            f"Note: {file} differs from what prepare wrote, so it is kept. This run's table is {target.name}."
        )
    return target


def _make_all(make: Callable[[int], str], waiting: list[int], total: int) -> np.ndarray:
    """Each row's cause of failure, or ""."""
    causes = np.full(total, "", object)
    with (
        concurrent.futures.ThreadPoolExecutor(os.cpu_count()) as pool,
        progress("Aligning", total, total - len(waiting), keep=True) as bar,
    ):
        for start in range(0, len(waiting), _BATCH):
            rows = waiting[start : start + _BATCH]
            causes[rows] = list(pool.map(make, rows))
            bar.update(len(rows))
    return causes


def _make(
    file: str,
    points: np.ndarray | None,
    detect: Callable[[Image.Image], Any] | None,
    width: int,
    target: Path,
) -> str:
    """Writes one crop, or says why not."""
    image = image_bytes.picture(file)
    if points is None and (detect is None or (points := detect(image)) is None):
        return _NO_LANDMARKS if detect is None else _NO_FACE
    if (crop := align(image, points, width)) is None:
        return _MISFIT
    with storage.staged(target) as partial:
        partial.write_bytes(as_jpeg(crop))
    return ""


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
        faces = index.table.filter(landmarks.COLUMNS)[repeated].astype(str).sum(axis=1).astype(str)
        paths = paths.mask(repeated, paths + faces)
    return [
        f"images/{hashlib.sha256(os.fsencode(path)).hexdigest()[:8]}/{name}.jpg"
        if twin
        else f"images/{name}.jpg"
        for path, name, twin in zip(paths, stems, twins, strict=True)
    ]
