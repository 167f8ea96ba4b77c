"""Make synthetic photographs and a weak encoder, on which to try the other commands."""

import os
from pathlib import Path

import numpy as np

from tffair import outputs, storage
from tffair.calls import public
from tffair.console import show
from tffair.data.synthetic import stand_ins

SETTINGS = ()
_ENCODER = "theirs.onnx"


@public
def sample(*, out: str | os.PathLike, verbose: bool = False) -> Path:
    """Fills the new or empty folder `out`, and returns it."""
    folder = storage.output_folder(out)
    outputs.require_empty(folder, _ENCODER)
    rng = np.random.default_rng(0)
    with outputs.filled(folder, _ENCODER) as partial:
        manifest = stand_ins.write_photos(partial / "photos", rng)
        stand_ins.write_encoder(partial / _ENCODER, rng)
    people = manifest["identity"].nunique()
    show(f"{len(manifest):,} synthetic photographs of {people} people who do not exist: {folder / 'photos'}")
    show(f"An encoder that has seen few people of groups B and C: {folder / _ENCODER}")
    return folder
