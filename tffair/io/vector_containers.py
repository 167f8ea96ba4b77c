"""Galleries as small recognition programs keep them: in JSON, in a FAISS index, or as a folder of arrays."""

import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tffair.errors import InputError
from tffair.io import vector_tables
from tffair.io.delimited_text import read_text
from tffair.io.vector_tables import Rows

Reader = Callable[[Path, str | None], Rows]


def reader_for(path: Path) -> Reader | None:
    """A folder counts if its first file is an array."""
    if path.is_dir():
        first = next((file for file in path.rglob("[!.]*") if file.is_file()), None)
        return _read_folder if first is not None and first.suffix.lower() == ".npy" else None
    return {".json": _read_json, ".index": _read_faiss, ".faiss": _read_faiss}.get(path.suffix.lower())


def _joined(source: Path, entries: Iterable[tuple[str, str, Any]]) -> Rows:
    """An entry is a name, its person, and one vector or several."""
    names: list[str] = []
    identities: list[str] = []
    blocks: list[np.ndarray] = []
    for name, person, content in entries:
        try:
            block = np.atleast_2d(np.asarray(content, np.float32))
        except (TypeError, ValueError):
            raise InputError(f"In {source}, {name} is neither a vector nor a list of vectors.") from None
        if blocks and block.shape[1:] != blocks[0].shape[1:]:
            raise InputError(
                f"In {source}, {name} has {block.shape[-1]} dimensions, "
                f"and {names[0]} has {blocks[0].shape[-1]}."
            )
        blocks.append(block)
        names += [name] if len(block) == 1 else [f"{name}#{n}" for n in range(len(block))]
        identities += [person] * len(block)
    if not blocks:
        raise InputError(f"{source} holds no vectors.")
    return Rows(np.vstack(blocks), np.array(names), np.array(identities))


def _read_json(path: Path, column: str | None) -> Rows:
    """From each name to its vectors, or a list of records, or the columns of a table."""
    text = read_text(path)
    try:
        content = json.loads(text)
    except ValueError as error:
        raise InputError(f"{path} is not JSON: {error}.") from None
    if isinstance(content, list) and all(isinstance(each, dict) for each in content):
        return vector_tables.of_table(pd.DataFrame(content), str(path), column)
    if isinstance(content, list):
        return Rows(_joined(path, ((f"entry {n}", "", each) for n, each in enumerate(content))).vectors)
    if not isinstance(content, dict):
        raise InputError(f"{path} holds no vectors.")
    if all(isinstance(each, dict) for each in content.values()):
        records = [{"identity": name, **each} for name, each in content.items()]
        return vector_tables.of_table(pd.DataFrame(records), str(path), column)
    if any(isinstance(each, list) and each and isinstance(each[0], str) for each in content.values()):
        columns = {name.lower().removesuffix("s"): pd.Series(each) for name, each in content.items()}
        return vector_tables.of_table(pd.DataFrame(columns), str(path), column)
    return _joined(path, ((name, name, each) for name, each in content.items()))


def _read_folder(folder: Path, column: str | None) -> Rows:
    """A file is named after its person, or lies in a folder that is."""

    def entry(file: Path) -> tuple[str, str, np.ndarray]:
        person = file.stem if file.parent == folder else file.parent.relative_to(folder).as_posix()
        try:
            return file.relative_to(folder).as_posix(), person, np.load(file)
        except (ValueError, EOFError):
            raise InputError(
                f"Cannot read {file} as a NumPy array. Pickled objects are not loaded."
            ) from None

    files = sorted(file for file in folder.rglob("[!.]*") if file.suffix.lower() == ".npy")
    return _joined(folder, map(entry, files))


def _read_faiss(path: Path, column: str | None) -> Rows:
    try:
        import faiss  # Whoever has an index has the library.
    except ImportError:
        raise InputError(f"Reading {path} needs FAISS: pip install faiss-cpu.") from None
    try:
        index = faiss.read_index(str(path))
        return Rows(index.reconstruct_n(0, index.ntotal))
    except RuntimeError:
        raise InputError(
            f"{path} is not a FAISS index that keeps its vectors by their row numbers, as a flat one does. "
            "Save the vectors as an .npy file."
        ) from None
