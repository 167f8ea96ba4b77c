"""Embeddings as a file."""

import dataclasses
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tffair import formats, storage
from tffair.data.index import Index
from tffair.data.readers.manifest import clean_paths
from tffair.errors import InputError

SUFFIXES = (".npz", ".npy")
_BLOCK_ROWS = 4096


@dataclasses.dataclass(frozen=True, eq=False)
class Embeddings:
    """Rows [N, D] of any length. `splits` is how the model's own run divided these images, if it did."""

    name: str
    vectors: np.ndarray
    paths: np.ndarray | None = None
    splits: np.ndarray | None = None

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
            if (wrong := ~np.isfinite(block).all(axis=1) | ~block.any(axis=1)).any():
                row = start + wrong.argmax()
                image = f"row {row}" if self.paths is None else self.paths[row]
                raise InputError(
                    f"In {name}, the embedding of {image} is NaN, infinite or all zeros. "
                    "Embed that image again, or leave it out."
                )

    def rows_for(self, index: Index) -> np.ndarray:
        """Each image's row: by its path if both sides have paths, and otherwise by its place."""
        mismatch = f"The embeddings of {self.name} do not match {index.source}"
        if self.paths is None or not index.names("path"):
            if len(self.vectors) != len(index):
                raise InputError(
                    f"{mismatch}: there are {len(self.vectors)} of them, for {len(index)} images. "
                    "Without paths, they must have a row for each image, in the same order."
                )
            return np.arange(len(index))
        paths = pd.Index(clean_paths(pd.Series(self.paths)))
        if not paths.is_unique:
            raise InputError(f"{self.name} has the path {paths[paths.duplicated()][0]!r} twice. Keep one.")
        rows = paths.get_indexer(index.column("path"))
        if (rows < 0).any():
            raise InputError(
                f"{mismatch}: {np.sum(rows < 0)} of its {len(index)} images have no embedding, such as "
                f"{index.column('path')[rows.argmin()]!r}. The embeddings' paths look like {paths[0]!r}. "
                "Give the --data that they were made from."
            )
        return rows


def read_embeddings(source: Path | Any, name: str) -> Embeddings:
    """Reads an .npz with `embedding` and perhaps `path`, an .npy (mapped, not loaded), or their arrays."""
    try:
        stored = np.load(source, mmap_mode="r") if isinstance(source, Path) else source
        if isinstance(stored, pd.DataFrame) or not hasattr(stored, "keys"):
            arrays = {"embedding": np.asarray(stored)}
        else:
            arrays = {
                key: np.asarray(stored[key])
                for key in ("embedding", "path", "split", "format")
                if key in stored
            }
    except OSError as error:
        raise InputError(f"Cannot read {name}: {error.strerror}.") from None
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error):
        raise InputError(
            f"Cannot read {name} as NumPy arrays. Give a whole .npz or .npy file, and save paths as text "
            "(dtype=str): pickled objects are not loaded."
        ) from None
    if "embedding" not in arrays:
        raise InputError(f"{name} needs an array named embedding, but has: {', '.join(stored.keys())}.")
    if "format" in arrays:
        formats.EMBEDDINGS.check(arrays["format"].tolist(), Path(name))
    paths, splits = (arrays[key].astype(str) if key in arrays else None for key in ("path", "split"))
    return Embeddings(name, arrays["embedding"], paths, splits)


def write_embeddings(file: Path, arrays: Mapping[str, np.ndarray], synthetic: bool) -> None:
    with storage.staged(file) as partial, partial.open("wb") as opened:
        np.savez(opened, format=formats.EMBEDDINGS.number, synthetic=synthetic, **arrays)
