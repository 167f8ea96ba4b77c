"""Files and folders of embeddings: which reader each needs, and the .npz that tffair writes."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tffair import formats, outputs
from tffair.data.readers.tabular import numpy_files
from tffair.data.readers.tabular.numpy_files import LABEL_NAMES, Archive
from tffair.data.readers.vectors import vector_tables
from tffair.data.readers.vectors.faiss_files import read_faiss
from tffair.data.readers.vectors.json_files import read_json
from tffair.data.readers.vectors.vector_tables import PATH_NAMES, VECTOR_NAMES, Rows
from tffair.data.vectors import REMEDY_METRIC, Origin, Vectors
from tffair.errors import InputError

_FAISS = (".index", ".faiss")


def read_embeddings(
    source: Path | Any, name: str, array: str | None = None, keeps_failures: bool = False
) -> Vectors:
    """Reads a file or a folder of vectors, or their like in memory. `array` picks among several.

    An .npy is mapped, not loaded.
    """
    is_other_file = isinstance(source, Path) and source.suffix.lower() not in numpy_files.SUFFIXES
    if is_other_file or isinstance(source, pd.DataFrame):
        rows, paths, labels, ids = _read_rows(source, name, array)
        return Vectors(name, rows, paths, labels=labels, ids=ids, keeps_failures=keeps_failures)
    with numpy_files.reading(name):
        stored = np.load(source, mmap_mode="r") if isinstance(source, Path) else source
        if not hasattr(stored, "keys"):
            return Vectors(name, np.atleast_2d(stored), keeps_failures=keeps_failures)
        return _of_archive(Archive(stored), name, array, keeps_failures)


def is_gallery(path: Path) -> bool:
    """Whether it is another program's gallery: JSON, a FAISS index, or a folder that begins with an .npy."""
    if not path.is_dir():
        return path.suffix.lower() in (".json", *_FAISS)
    first = next((file for file in path.rglob("[!.]*") if file.is_file()), None)
    return first is not None and first.suffix.lower() == ".npy"


def _read_rows(source: Path | pd.DataFrame, name: str, array: str | None) -> Rows:
    if isinstance(source, pd.DataFrame):
        return vector_tables.of_table(source, name, array)
    if not is_gallery(source):
        return vector_tables.of_table(vector_tables.read(source), name, array)
    if source.is_dir():
        return _read_folder(source)
    return read_faiss(source) if source.suffix.lower() in _FAISS else read_json(source, array)


def holds_vectors(path: Path) -> bool:
    """Whether it has vectors, and not images or a list of them."""
    if path.suffix.lower() in numpy_files.SUFFIXES or is_gallery(path):
        return True
    return path.is_file() and vector_tables.holds_vectors(path)


def _of_archive(archive: Archive, name: str, array: str | None, keeps_failures: bool) -> Vectors:
    if "format" in archive:
        formats.EMBEDDINGS.check(archive["format"].tolist(), Path(name))
    metric = str(archive["metric"]) if "metric" in archive else None
    if metric == REMEDY_METRIC:
        if array:
            raise InputError(f"{name} has a remedy's vectors, which need both arrays. Leave --array out.")
        rows = np.hstack([archive["probe"], archive["gallery"]])
    else:
        rows = _matrix(archive, name, array)
    labels = _labels(archive, len(rows)) if rows.ndim and archive.first_of(LABEL_NAMES) else None
    origin = None
    if "model_digest" in archive:
        stage = str(archive["stage"]) if "stage" in archive else "encoder"  # A server's files have none.
        origin = Origin(str(archive["model_digest"].item()), stage)
    refused = {}
    if "refused" in archive:
        refused = dict(zip(archive["refused"].tolist(), archive["reason"].tolist(), strict=True))
    return Vectors(
        name,
        rows,
        paths=archive.text(archive.first_of(PATH_NAMES)),
        # Beside identities, the splits are the user's labels. `embed` writes those of the model's own run.
        splits=archive.text("split") if labels is None else None,
        metric=metric,
        origin=origin,
        trained_on=json.loads(str(archive["trained_on"])) if "trained_on" in archive else None,
        labels=labels,
        refused=refused,
        keeps_failures=keeps_failures,
    )


def _labels(archive: Archive, rows: int) -> pd.DataFrame | None:
    """Its arrays with an entry for each row, under the names that a table would have."""
    arrays = archive.columns(rows)
    columns: dict[str, pd.Series] = {}
    for name in [*(each for each in LABEL_NAMES if each in arrays), *arrays]:
        column = numpy_files.COLUMN_NAMES.get(name, name)
        if column not in columns:
            columns[column] = vector_tables.as_labels(pd.Series(arrays[name]))
    return pd.DataFrame(columns) if columns else None


def _matrix(archive: Archive, name: str, array: str | None) -> np.ndarray:
    found = [archive[key] for key in ([array.lower()] if array else VECTOR_NAMES) if key in archive]
    if not found and not array:
        found = [each for each in archive.values() if each.ndim == 2 and each.dtype.kind == "f"]
    if len(found) != 1:
        advice = "Choose the embeddings with --array." if found or array else "None is a matrix of floats."
        raise InputError(f"{name} has the arrays {', '.join(archive)}. {advice}")
    return found[0]


def write_embeddings(file: Path, arrays: Mapping[str, np.ndarray], synthetic: bool) -> None:
    """Gives the file the oldest format that can hold it, so that older releases read what they can."""
    number = 1 + ("metric" in arrays) + ("probe" in arrays)  # Formats 2 and 3 added these.
    with outputs.written(file) as partial, partial.open("wb") as opened:
        np.savez(opened, format=number, synthetic=synthetic, **arrays)


def _read_folder(folder: Path) -> Rows:
    """A file lies in its person's folder. Without any such folders, only its name can say whose it is."""

    def entry(file: Path) -> tuple[str, str, np.ndarray]:
        person = file.stem if file.parent == folder else file.parent.relative_to(folder).as_posix()
        try:
            return file.relative_to(folder).as_posix(), person, np.load(file)
        except (ValueError, EOFError):
            raise InputError(f"Cannot read {file} as a NumPy array. Pickles are not loaded.") from None

    files = sorted(file for file in folder.rglob("[!.]*") if file.suffix.lower() == ".npy")
    found = vector_tables.joined(folder, map(entry, files), "identity")
    is_flat = all(file.parent == folder for file in files)
    return found._replace(labels=None) if is_flat else found
