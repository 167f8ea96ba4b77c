"""Galleries as small recognition programs keep them: in JSON, in a FAISS index, or as a folder of arrays."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from tffair.data.readers import vector_tables
from tffair.data.readers.faiss_files import read_faiss
from tffair.data.readers.json_vectors import read_json
from tffair.data.readers.vector_tables import Rows
from tffair.errors import InputError

Reader = Callable[[Path, str | None], Rows]


def reader_for(path: Path) -> Reader | None:
    """A folder counts if its first file is an array."""
    if path.is_dir():
        first = next((file for file in path.rglob("[!.]*") if file.is_file()), None)
        return _read_folder if first is not None and first.suffix.lower() == ".npy" else None
    return {".json": read_json, ".index": read_faiss, ".faiss": read_faiss}.get(path.suffix.lower())


def _read_folder(folder: Path, column: str | None) -> Rows:
    """A file lies in its person's folder. Without any such folders, only its name can say whose it is."""

    def entry(file: Path) -> tuple[str, str, np.ndarray]:
        person = file.stem if file.parent == folder else file.parent.relative_to(folder).as_posix()
        try:
            return file.relative_to(folder).as_posix(), person, np.load(file)
        except (ValueError, EOFError):
            raise InputError(
                f"Cannot read {file} as a NumPy array. Pickled objects are not loaded."
            ) from None

    files = sorted(file for file in folder.rglob("[!.]*") if file.suffix.lower() == ".npy")
    found = vector_tables.joined(folder, map(entry, files))
    is_flat = all(file.parent == folder for file in files)
    return found._replace(labels=None) if is_flat else found
