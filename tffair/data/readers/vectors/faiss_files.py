"""A user's FAISS index, as vectors with their ids."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tffair.data.readers.vectors.vector_tables import Rows
from tffair.data.vectors import RowIds
from tffair.errors import InputError


def read_faiss(path: Path) -> Rows:
    """The rows are in the order of their ids."""
    try:
        import faiss  # Whoever has an index has the library.
    except ImportError:
        raise InputError(f"Reading {path} needs FAISS: pip install faiss-cpu.") from None
    try:
        index = faiss.read_index(str(path))
    except RuntimeError:
        raise InputError(f"{path} is damaged, or is no FAISS index of floats.") from None
    if not index.ntotal:
        raise InputError(f"{path} holds no vectors.")
    vectors, ids, added_in_order = _contents(index, path)
    order = np.argsort(ids, kind="stable")
    labels = pd.DataFrame({"id": ids[order].astype(str)}, dtype=object)
    return Rows(vectors[order], labels=labels, ids=RowIds(ids[order], added_in_order))


def _contents(index: Any, path: Path) -> tuple[np.ndarray, np.ndarray, bool]:
    """Its vectors, their ids, and whether those rose as they were added.

    Only the kinds that are named here are asked for vectors, since some others would abort the process.
    """
    import faiss

    if isinstance(index, faiss.IndexIDMap):
        vectors, places, _ = _contents(faiss.downcast_index(index.index), path)
        ids = faiss.vector_to_array(index.id_map)
        return vectors, ids[places], _rise(ids)
    if isinstance(index, faiss.IndexRefine):
        return _contents(faiss.downcast_index(index.refine_index), path)
    if isinstance(index, faiss.IndexHNSW):
        return _contents(faiss.downcast_index(index.storage), path)
    if isinstance(index, faiss.IndexFlat | faiss.IndexScalarQuantizer):
        return index.reconstruct_n(0, index.ntotal), np.arange(index.ntotal), True
    if isinstance(index, faiss.IndexIVFFlat | faiss.IndexIVFScalarQuantizer):
        return _of_inverted_lists(index)
    raise InputError(
        f"{path} is a FAISS {type(index).__name__}, which does not keep its vectors as they were. "
        "Save the encoder's own vectors as an .npy file."
    )


def _of_inverted_lists(index: Any) -> tuple[np.ndarray, np.ndarray, bool]:
    import faiss

    vectors = np.empty((index.ntotal, index.d), np.float32)
    rows = iter(vectors)
    ids = []
    for cell in range(index.nlist):
        size = index.invlists.list_size(cell)
        for place in range(size):
            index.reconstruct_from_offset(cell, place, faiss.swig_ptr(next(rows)))
        if size:
            ids.append(faiss.rev_swig_ptr(index.invlists.get_ids(cell), size).copy())
    return vectors, np.concatenate(ids), all(map(_rise, ids))


def _rise(ids: np.ndarray) -> bool:
    return bool((np.diff(ids) > 0).all())
