"""Align a set of photographs into the crops that encoders take."""

import concurrent.futures
import dataclasses
import hashlib
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from tffair import storage
from tffair.audit import intervals
from tffair.audit.findings import percent, span
from tffair.audit.tally import Classes, count_groups
from tffair.commands.scope import open_data
from tffair.console import progress, say
from tffair.data import contents, landmarks
from tffair.data.alignment import align
from tffair.data.detection import Detector
from tffair.data.index import Index
from tffair.data.sources import PREPARED, ReadSettings
from tffair.data.tables import write_table
from tffair.errors import InputError
from tffair.settings import Settings, clean_flags, setting

_BATCH = 64
_NO_FACE, _NO_LANDMARKS, _MISFIT = "no face found", "no landmarks", "landmarks do not fit a face"


@dataclasses.dataclass(frozen=True)
class PrepareSettings(Settings):
    size: str = setting("112x112", "The crops' height and width.", choices=("112x112", "112x96"))
    detect: bool = setting(True, "Find the face in images that have no landmarks, with the mtcnn extra.")


SETTINGS = (PrepareSettings, ReadSettings)


def prepare(*, data: Any, out: str | os.PathLike, **flags: Any) -> dict[str, Any]:
    """Writes aligned crops and `labels.csv` to the folder `out`, or resumes. Returns the counts.

    Each keyword is the command's flag of that name.
    """
    flags, folder = clean_flags(flags, SETTINGS), storage.output_folder(out)
    settings, index = PrepareSettings.from_flags(flags), open_data(data, flags, None)
    if not index.identified:
        raise InputError(f"{index.source} is a pack, whose images are aligned already.")
    if index.layout != "CSV manifest" and index.root.resolve() in folder.resolve().parents:
        raise InputError(f"--out={folder} lies inside {index.root}, where the crops would be taken for data.")
    points, names, files = landmarks.given(index), _crop_names(index), index.files()
    lacking = np.isnan(points[:, 0, 0])
    detect = Detector() if settings.detect and lacking.any() else None
    request = {"size": settings.size, "data": index.fingerprint()}

    def make(row: int) -> str:
        given = None if lacking[row] else points[row]
        try:
            return _make(files[row], given, detect, int(settings.size[4:]), folder / names[row])
        except contents.UnreadableError as error:
            return f"unreadable: {error.reason}"

    with storage.claimed(folder, PREPARED, "preparing"):
        if (folder / PREPARED).exists() and not request.items() <= storage.read_json(
            folder / PREPARED
        ).items():
            raise InputError(
                f"{folder} was prepared from other data or at another size. Choose another --out."
            )
        storage.write_json(folder / PREPARED, request)
        waiting = [row for row, name in enumerate(names) if not (folder / name).exists()]
        causes = np.full(len(index), "", object)
        with (
            concurrent.futures.ThreadPoolExecutor(os.cpu_count()) as pool,
            progress("Aligning", len(index), len(index) - len(waiting), keep=True) as bar,
        ):
            for start in range(0, len(waiting), _BATCH):
                rows = waiting[start : start + _BATCH]
                causes[rows] = list(pool.map(make, rows))
                bar.update(len(rows))
        counts, failed = _count(index, causes != ""), causes != ""
        table = index.table.drop(columns=landmarks.COLUMNS, errors="ignore")
        write_table(
            table[["path", "identity", "group"]].assign(cause=causes)[failed],
            folder / "failures.csv",
        )
        storage.write_json(folder / PREPARED, {**request, **counts})
        if failed.all():
            raise InputError(f"No image could be aligned. The first, {files[0]}: {causes[0]}")
        known = table.assign(path=names).loc[~failed, (table.notna() & (table != "")).any()]
        write_table(known, folder / "labels.csv")
    for note in index.notes:
        say(f"Note: {note}")
    for name, part in {"All": counts, **{f"Group {g}": part for g, part in counts["groups"].items()}}.items():
        share = f"{percent(part['rate'])} ({span(part['rate_interval'])})"
        print(f"{name}: {part['failed']} of {part['images']} images failed, {share}.")
    print(
        f"Manifest: {folder / 'labels.csv'}" + f"\nFailures: {folder / 'failures.csv'}" * bool(failed.any())
    )
    return counts


def _make(
    file: str,
    points: np.ndarray | None,
    detect: Callable[[Image.Image], Any] | None,
    width: int,
    target: Path,
) -> str:
    """Writes one crop, or says why not."""
    image = contents.picture(file)
    if points is None and (detect is None or (points := detect(image)) is None):
        return _NO_LANDMARKS if detect is None else _NO_FACE
    if (crop := align(image, points, width)) is None:
        return _MISFIT
    with storage.staged(target) as partial:
        crop.save(partial, "JPEG", quality=95, subsampling=0, icc_profile=None)
    return ""


def _crop_names(index: Index) -> list[str]:
    """Names keep their folders and stems, so pair lists still find them, and always lie under `images`."""

    def stem(path: str) -> str:
        holder = contents.holder(path)
        name = re.sub(r"\.[^./]*$", "", path) if holder == path else f"{holder}/{path[len(holder) + 1 :]}"
        return "/".join(part.replace(":", "") for part in name.split("/") if part.strip(".:"))

    paths = index.table["path"]
    stems = paths.map(stem).str.removeprefix("images/")
    twins = stems.str.casefold().duplicated(keep=False)
    marks = paths[twins].map(lambda path: hashlib.sha256(os.fsencode(path)).hexdigest()[:8])
    return ("images/" + stems.where(~twins, marks + "/" + stems[twins]) + ".jpg").tolist()


def _count(index: Index, failed: np.ndarray) -> dict[str, Any]:
    rows, people = np.arange(len(index)), pd.factorize(index.table["identity"])[0]
    overall, groups = count_groups(people, Classes.of(index.table["group"]), rows, rows, failed)
    whole, *parts = (
        {"images": n.pairs, "failed": n.errors, "rate": n.rate, "rate_interval": intervals.wilson(n)}
        for n in (overall, *groups.values())
    )
    return {**whole, "groups": dict(zip(groups, parts, strict=True))}
