"""Embed a set of images."""

import os
from typing import Any

import numpy as np

from tffair import storage
from tffair.data.readers.embeddings import write_embeddings
from tffair.data.readers.sources import ReadSettings
from tffair.data.synthetic.dataset import SyntheticSettings
from tffair.discovery import PluginSettings
from tffair.evaluation.embedding import embed_data
from tffair.evaluation.models import open_model
from tffair.serving.settings import ForeignSettings, FusionSettings, MetricSettings
from tffair.settings import clean_flags

SETTINGS = (ReadSettings, MetricSettings, FusionSettings, ForeignSettings, SyntheticSettings, PluginSettings)


def embed(
    *, model: str | os.PathLike, data: str | os.PathLike, out: str | os.PathLike | None = None, **flags: Any
) -> dict[str, np.ndarray]:
    """Returns `path` (text) and `embedding` (float32, unit rows) in index order, and writes them to `out`.

    With `metric="euclidean"` the rows keep their lengths, and `metric` says so.
    On the data that trained the model, `split` says how that run divided the images.
    Each keyword is the command's flag of that name.
    """
    flags, target = clean_flags(flags, SETTINGS), None if out is None else storage.output_file(out, ".npz")
    index, arrays = embed_data(open_model(model, flags), data, flags)
    if target is not None:
        write_embeddings(target, arrays, index.synthetic)
        print(f"{len(index)} embeddings of {arrays['embedding'].shape[1]} dimensions: {target}")
    return arrays
