"""Embed a set of images."""

import dataclasses
import os
from pathlib import Path
from typing import Any

import numpy as np

from tffair import storage
from tffair.commands.models import open_model
from tffair.commands.scope import open_data, own_splits
from tffair.console import say
from tffair.data.checks import skip_unreadable
from tffair.data.sources import ReadSettings
from tffair.data.synthetic.dataset import SyntheticSettings
from tffair.errors import InputError
from tffair.serving.settings import ForeignSettings, FusionSettings
from tffair.settings import clean_flags

SETTINGS = (ReadSettings, FusionSettings, ForeignSettings, SyntheticSettings)


def embed(
    *, model: str | os.PathLike, data: str | os.PathLike, out: str | os.PathLike | None = None, **flags: Any
) -> dict[str, np.ndarray]:
    """Returns `path` (text) and `embedding` (float32, unit rows) in index order, and writes them to `out`.

    On the data that trained the model, `split` says how that run divided the images.
    Each keyword is the command's flag of that name.
    """
    flags = clean_flags(flags, SETTINGS)
    target = None if out is None else Path(out).expanduser()
    if target is not None and (target.suffix != ".npz" or target.is_dir()):
        raise InputError(f"--out must name a file that ends in .npz, not {target}.")
    served = open_model(model, flags)
    index = open_data(data, flags, served.trained_on)
    if (splits := own_splits(index, served.trained_on)) is not None:
        index = dataclasses.replace(index, table=index.table.assign(split=splits))
    if flags.get("skip_unreadable"):
        readable, _, notes = skip_unreadable(index, None)
        index = readable or index
        for note in notes:
            say(f"Note: {note}")
    arrays = {"path": index.column("path").astype(str), "embedding": served.embed(index.files())}
    if splits is not None:
        arrays["split"] = index.column("split").astype(str)
    if target is not None:
        with storage.staged(target) as partial, partial.open("wb") as file:
            np.savez(file, format=storage.FORMAT, synthetic=index.synthetic, **arrays)
        print(f"{len(index)} embeddings of {arrays['embedding'].shape[1]} dimensions: {target}")
    return arrays
