"""Embed a set of images."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from tffair import storage
from tffair.commands.models import FusionSettings, open_model
from tffair.console import say
from tffair.data.sources import load_index
from tffair.data.synthetic.dataset import SyntheticSettings
from tffair.errors import InputError
from tffair.settings import clean_flags

SETTINGS = (FusionSettings, SyntheticSettings)


def embed(
    *, model: str | os.PathLike, data: str | os.PathLike, out: str | os.PathLike | None = None, **flags: Any
) -> dict[str, np.ndarray]:
    """Returns `path` (text) and `embedding` (float32, unit rows) in index order, and writes them to `out`.

    Each keyword is the command's flag of that name.
    """
    flags = clean_flags(flags, SETTINGS)
    target = None if out is None else Path(out).expanduser()
    if target is not None and (target.suffix != ".npz" or target.is_dir()):
        raise InputError(f"--out must name a file that ends in .npz, not {target}.")
    served = open_model(model, flags.get("mirror"))
    synthetic = SyntheticSettings.from_flags({**served.description["trained_on"]["settings"], **flags})
    index = load_index(os.fspath(data), synthetic)
    say(f"Data: {index.source} ({index.layout}).")
    arrays = {"path": index.column("path").astype(str), "embedding": served.embed(index.files())}
    if target is not None:
        with storage.staged(target) as partial, partial.open("wb") as file:
            np.savez(file, format=storage.FORMAT, synthetic=index.synthetic, **arrays)
        print(f"{len(index)} embeddings of {arrays['embedding'].shape[1]} dimensions: {target}")
    return arrays
