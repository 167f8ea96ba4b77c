"""Embed a set of images."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from tffair import outputs, storage
from tffair.audit.inputs.embedding import embed_images, embed_saved
from tffair.audit.inputs.opening import read_saved
from tffair.audit.inputs.splits import DataSettings
from tffair.calls import public
from tffair.commands._models import open_deployable, refuse_idle_flags
from tffair.console import show
from tffair.data.readers.sources import ReadSettings
from tffair.data.readers.vectors.embeddings import write_embeddings
from tffair.data.synthetic.dataset import SyntheticSettings
from tffair.errors import InputError
from tffair.images.faces import FaceSettings
from tffair.inference.settings import MODEL_SETTINGS, ArraySettings, ForceSettings
from tffair.settings import clean_flags

SETTINGS = (ReadSettings, FaceSettings, *MODEL_SETTINGS, ArraySettings, ForceSettings, SyntheticSettings)


@public
def embed(
    *,
    model: str | os.PathLike,
    data: Any = None,
    out: str | os.PathLike | None = None,
    embeddings: Any = None,
    metric: str | None = None,
    aligned: bool | None = None,
    skip_unreadable: bool | None = None,
    verbose: bool = False,
    **flags: Any,
) -> dict[str, np.ndarray]:
    """Returns `path` (text) and `embedding` (float32, unit rows) in index order, and writes them to `out`.

    With `metric="euclidean"` the rows keep their lengths, and `metric` says so. A debias run gives `probe`
    and `gallery` in place of `embedding`. It, or a run on embeddings, also takes the encoder's `embeddings`.
    On the data that trained the model, `split` says how that run divided the images. `model_digest` and
    `stage` say which model made the rows. Images whose faces cannot be used are listed in `refused`, with a
    `reason` each.
    Each keyword is the command's flag of that name.
    """
    flags.update(metric=metric, aligned=aligned, skip_unreadable=skip_unreadable)
    flags = clean_flags(flags, SETTINGS)
    target = None if out is None else storage.output_file(out, ".npz")
    if data is None and embeddings is None:
        raise InputError("--data is needed, with the images to embed, unless you give --embeddings.")
    refuse_idle_flags(flags, embeddings)
    if target is not None:
        outputs.require_replaceable(target)
        is_file = isinstance(embeddings, str | os.PathLike)
        if is_file and Path(embeddings).expanduser().resolve() == target.resolve():
            raise InputError(f"--out={target} would replace --embeddings. Choose another.")
    opened = open_deployable(model, flags)
    reading = DataSettings.of(flags)
    if embeddings is None:
        arrays, synthetic = embed_images(opened, data, reading, FaceSettings.from_flags(flags))
    else:
        arrays, synthetic = embed_saved(opened, read_saved(embeddings, flags.get("array")), data, reading)
    if target is not None:
        write_embeddings(target, arrays, synthetic)
        count, dimensions = arrays["probe" if "probe" in arrays else "embedding"].shape
        kind = "probe and gallery vectors" if "probe" in arrays else "embeddings"
        show(f"{count} {kind} of {dimensions} dimensions: {target}")
    return arrays
