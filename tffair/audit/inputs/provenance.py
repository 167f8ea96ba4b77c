"""What identifies an audit: its date, and digests of the model and of the data."""

import datetime
import hashlib
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from tffair import __version__, formats, storage
from tffair.data.image_paths import holder
from tffair.data.index import Index
from tffair.data.protocol import Protocol
from tffair.data.report_schema import About, ModelFacts, Report, ScoredData


def of_arrays(*arrays: np.ndarray) -> str:
    digest = hashlib.sha256()
    for each in arrays:
        digest.update(np.ascontiguousarray(each).data)
    return digest.hexdigest()


def _labels(index: Index) -> bytes:
    table = index.table.drop(columns=[Index.ROW, "split", *index.derived], errors="ignore").sort_index(axis=1)
    return table.to_csv(index=False, lineterminator="\n").encode(errors="surrogateescape")


def of_data(protocol: Protocol, images: Iterable[str] = ()) -> str:
    """That of the labels as they were read, of the pair list, and of the `images`' files."""
    listed = protocol.pairs
    pairs = () if listed is None else (listed.first, listed.second, listed.same)
    holders = [Path(file) for file in dict.fromkeys(map(holder, images))]
    files = storage.digest(holders) if holders else ""
    return storage.digest([*map(_labels, protocol.images()), of_arrays(*pairs).encode(), files.encode()])


def of_scored_pairs(images: Index, first: np.ndarray, second: np.ndarray, same: np.ndarray) -> str:
    labels = pd.util.hash_pandas_object(images.table.sort_index(axis=1).astype(str), index=False).to_numpy()
    return of_arrays(labels[first], labels[second], same)


def about(model: str | None, data: str, intended_use: str | None) -> About:
    section = About(date=datetime.datetime.now(datetime.timezone.utc).date().isoformat(), tffair=__version__)
    if model:
        section["model_sha256"] = model
    section["data_sha256"] = data
    if intended_use and intended_use.strip():
        section["intended_use"] = intended_use.strip()
    return section


def assemble(
    model: ModelFacts, data: ScoredData, found: Report, notes: Sequence[str], about: About
) -> Report:
    """The report of an audit that `found` this."""
    notes = list(dict.fromkeys([*notes, *found["notes"]]))
    head = Report(format=formats.REPORT.number, model=model, data=data)
    return {**head, **found, "notes": notes, "about": about}
