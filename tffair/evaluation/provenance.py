"""What identifies an audit: its date, and digests of the model and of the data."""

import datetime
import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd

from tffair import __version__, formats, storage
from tffair.audit.sections import About, Failures, Report
from tffair.data.image_paths import holder
from tffair.data.index import Index
from tffair.data.protocol import Protocol
from tffair.io.sources import PREPARED


def _digest(chunks: Iterable[Any]) -> str:
    digest = hashlib.sha256()
    for chunk in chunks:
        digest.update(chunk)
    return digest.hexdigest()


def of_files(files: Iterable[Path | bytes]) -> str | None:
    """The SHA-256 of the files, one after the other. A model in memory has none."""
    return storage.digest(files) if (files := list(files)) else None


def of_arrays(*arrays: np.ndarray) -> str:
    return _digest(np.ascontiguousarray(each).data for each in arrays)


def _labels(index: Index) -> bytes:
    table = index.table.drop(columns=[Index.ROW, "split"], errors="ignore").sort_index(axis=1)
    return table.to_csv(index=False, lineterminator="\n").encode(errors="surrogateescape")


def of_data(protocol: Protocol, images: Iterable[str] = ()) -> str:
    """That of the labels as they were read, of the pair list, and of the `images`' files."""
    pairs = (
        () if protocol.pairs is None else (protocol.pairs.first, protocol.pairs.second, protocol.pairs.same)
    )
    files = of_files(map(Path, dict.fromkeys(map(holder, images)))) or ""
    return _digest([*map(_labels, protocol.images()), of_arrays(*pairs).encode(), files.encode()])


def of_scored_pairs(images: Index, first: np.ndarray, second: np.ndarray, same: np.ndarray) -> str:
    labels = pd.util.hash_pandas_object(images.table.sort_index(axis=1).astype(str), index=False).to_numpy()
    return _digest(np.ascontiguousarray(each).data for each in (labels[first], labels[second], same))


def stamp(report: Report, model: str | None, data: str, intended_use: str | None) -> None:
    about = About(date=datetime.datetime.now(datetime.timezone.utc).date().isoformat(), tffair=__version__)
    if model:
        about["model_sha256"] = model
    about["data_sha256"] = data
    if intended_use and intended_use.strip():
        about["intended_use"] = intended_use.strip()
    report["about"] = about


def add_enrolment(report: Report, index: Index | None) -> None:
    """Adds the failures to find a face, if `prepare` made the data."""
    if index is not None and (file := Path(index.source).parent / PREPARED).is_file():
        stored = storage.read_json(file, formats.PREPARED)
        if "failed" in stored:
            report["enrolment"] = cast(
                Failures, {key: stored[key] for key in Failures.__annotations__ if key in stored}
            )
