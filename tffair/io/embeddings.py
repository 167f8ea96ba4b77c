"""Embeddings as a file."""

import dataclasses
import json
import posixpath
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tffair import formats, outputs
from tffair.data.index import Index
from tffair.errors import InputError
from tffair.io import vector_containers, vector_tables
from tffair.io.manifest import clean_paths
from tffair.io.vector_tables import PATH_NAMES, VECTOR_NAMES, Rows
from tffair.matching.metrics import COSINE, DOT, Metric, sides

_ARRAYS = (".npz", ".npy")
_BLOCK_ROWS = 4096


class Origin(NamedTuple):
    """Which model made some vectors. Its `stage` is "encoder", "adapter" or "remedy"."""

    model_digest: str
    stage: str

    def describe(self) -> str:
        return f"the {self.stage} {self.model_digest[:12]}"


@dataclasses.dataclass(frozen=True, eq=False)
class Embeddings:
    """Rows [N, D] of any length. `splits` is how the model's own run divided these images, if it did.

    `metric` is the one that `embed` wrote them for, unless that was the cosine. With "dot", a row is a probe
    vector followed by a gallery vector. `trained_on` is that of the model, which finds its held-out people.
    """

    name: str
    vectors: np.ndarray
    paths: np.ndarray | None = None
    splits: np.ndarray | None = None
    metric: str | None = None
    origin: Origin | None = None
    trained_on: Any = None
    identities: np.ndarray | None = None

    def __post_init__(self) -> None:
        name, vectors = self.name, self.vectors
        if vectors.ndim != 2 or vectors.dtype.kind not in "fiu" or len(vectors) == 0 or vectors.shape[1] < 2:
            raise InputError(
                f"{name} must hold numbers, one row for each image, "
                f"not {vectors.dtype} of shape {vectors.shape}."
            )
        if self.paths is not None and self.paths.shape != (len(vectors),):
            raise InputError(f"{name} has {len(vectors)} embeddings, but {self.paths.size} paths.")
        for start in range(0, len(vectors), _BLOCK_ROWS):
            block = vectors[start : start + _BLOCK_ROWS]
            # One pass clears nearly every block of a large gallery.
            if np.isfinite(squares := np.einsum("nd,nd->n", block, block)).all() and squares.all():
                continue
            if (wrong := ~np.isfinite(block).all(axis=1) | ~block.any(axis=1)).any():
                row = start + wrong.argmax()
                image = f"row {row}" if self.paths is None else self.paths[row]
                raise InputError(
                    f"In {name}, the embedding of {image} is NaN, infinite or all zeros. "
                    "Embed that image again, or leave it out."
                )

    def has_paths_of(self, index: Index) -> bool:
        return self.paths is not None and bool((index.table["path"] != "").any())

    def rows_for(self, index: Index) -> np.ndarray:
        """Each image's row: by its path if both sides have paths, and otherwise by its place."""
        mismatch = f"The embeddings of {self.name} do not match {index.source}"
        if not self.has_paths_of(index):
            if len(self.vectors) != len(index):
                raise InputError(
                    f"{mismatch}: there are {len(self.vectors)} of them, for {len(index)} images. "
                    "Without paths, they must have a row for each image, in the same order."
                )
            return np.arange(len(index))
        paths = pd.Index(clean_paths(pd.Series(self.paths)))
        if np.array_equal(paths, index.column("path")):
            return np.arange(len(index))
        if not paths.is_unique:
            raise InputError(f"{self.name} has the path {paths[paths.duplicated()][0]!r} twice. Keep one.")
        rows = paths.get_indexer(index.column("path"))
        if (rows < 0).all() and (shared := posixpath.commonprefix(list(paths)).split("/")[:-1]):
            # They may start from a folder above the data's.
            shorter = (paths.str[len("/".join(shared[:depth])) + 1 :] for depth in range(1, len(shared) + 1))
            rows = max(
                (each.get_indexer(index.column("path")) for each in shorter),
                key=lambda found: np.sum(found >= 0),
            )
        if (rows < 0).any():
            raise InputError(
                f"{mismatch}: {np.sum(rows < 0)} of its {len(index)} images have no embedding, such as "
                f"{index.column('path')[rows.argmin()]!r}. The embeddings' paths look like {paths[0]!r}. "
                "Give the --data that they were made from."
            )
        return rows


def read_embeddings(source: Path | Any, name: str, array: str | None = None) -> Embeddings:
    """Reads a file or a folder of vectors, or their like in memory. `array` picks among several.

    An .npy is mapped, not loaded.
    """
    found = _read_other_than_arrays(source, name, array)
    if found is not None:
        return Embeddings(name, found.vectors, found.paths, identities=found.identities)
    return _read_arrays(source, name, array)


def holds_vectors(path: Path) -> bool:
    """Whether it has vectors, and not images or a list of them."""
    if path.suffix.lower() in _ARRAYS or vector_containers.reader_for(path) is not None:
        return True
    return path.is_file() and vector_tables.holds_vectors(path)


def _read_other_than_arrays(source: Any, name: str, array: str | None) -> Rows | None:
    if isinstance(source, pd.DataFrame):
        return vector_tables.of_table(source, name, array)
    if not isinstance(source, Path) or source.suffix.lower() in _ARRAYS:
        return None
    if read := vector_containers.reader_for(source):
        return read(source, array)
    return vector_tables.of_table(vector_tables.read(source), name, array)


def _read_arrays(source: Any, name: str, array: str | None) -> Embeddings:
    try:
        stored = np.load(source, mmap_mode="r") if isinstance(source, Path) else source
        if not hasattr(stored, "keys"):
            return Embeddings(name, np.atleast_2d(stored))
        keys = {key.lower(): key for key in stored}
        wanted = [key for key in ([array.lower()] if array else VECTOR_NAMES) if key in keys]
        found = {keys[key]: np.asarray(stored[keys[key]]) for key in wanted or ([] if array else keys)}
        found = (
            found
            if wanted
            else {key: each for key, each in found.items() if each.ndim == 2 and each.dtype.kind == "f"}
        )
        path_key = next((keys[key] for key in PATH_NAMES if key in keys), None)
        paths, splits, metric, digest, stage, trained_on = (
            np.asarray(stored[key]).astype(str) if key in keys.values() else None
            for key in (path_key, "split", "metric", *Origin._fields, "trained_on")
        )
        origin = None if digest is None else Origin(str(digest), str(stage))
        training = None if trained_on is None else json.loads(str(trained_on))
        if str(metric) == DOT.name and {"probe", "gallery"} <= keys.keys() and not array:
            found = {"probe and gallery": np.hstack([stored["probe"], stored["gallery"]])}
        number = np.asarray(stored["format"]).tolist() if "format" in keys.values() else 1
    except OSError as error:
        raise InputError(f"Cannot read {name}: {error.strerror}.") from None
    except (MemoryError, OverflowError) as error:
        raise InputError(
            f"{name} claims to hold more than fits in memory. It may be damaged. If it is not, save its "
            f"embeddings as an .npy file, which is read a part at a time. ({error})"
        ) from None
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        if isinstance(error, InputError):
            raise
        raise InputError(
            f"Cannot read {name} as NumPy arrays. Give a whole .npz or .npy file, and save paths as text "
            "(dtype=str): pickled objects are not loaded."
        ) from None
    formats.EMBEDDINGS.check(number, Path(name))
    if len(found) != 1:
        advice = (
            "Name the one with the embeddings with --array."
            if found or array
            else "None is a matrix of floats."
        )
        raise InputError(f"{name} has the arrays {', '.join(keys.values())}. {advice}")
    (vectors,) = found.values()
    if array and str(metric) == DOT.name:
        raise InputError(f"{name} holds a remedy's vectors, which are scored together. Leave --array out.")
    return Embeddings(name, vectors, paths, splits, None if metric is None else str(metric), origin, training)


def as_arrays(rows: np.ndarray, metric: Metric) -> dict[str, np.ndarray]:
    """A model's rows as a file has them."""
    named = (
        dict(zip(("probe", "gallery"), sides(rows), strict=True)) if metric is DOT else {"embedding": rows}
    )
    arrays = {name: np.ascontiguousarray(each, np.float32) for name, each in named.items()}
    return arrays if metric is COSINE else {**arrays, "metric": np.array(metric.name)}


def write_embeddings(file: Path, arrays: Mapping[str, np.ndarray], synthetic: bool) -> None:
    """Gives the file the oldest format that can hold it, so that older releases read what they can."""
    with outputs.written(file) as partial, partial.open("wb") as opened:
        np.savez(opened, format=1 + ("metric" in arrays) + ("probe" in arrays), synthetic=synthetic, **arrays)
