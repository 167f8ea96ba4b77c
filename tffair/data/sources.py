"""Recognises what `--data` names and reads it into an index."""

import os
from pathlib import Path
from typing import Any

from tffair.data.folders import read_folder
from tffair.data.index import Index
from tffair.data.manifest import read_manifest
from tffair.data.synthetic.dataset import SyntheticSettings, synthetic_index
from tffair.errors import InputError

SYNTHETIC = "synthetic"
DATA_HELP = "synthetic, a CSV manifest, or a folder of people, of groups or of FG-NET images."


def load_index(
    data: str | os.PathLike | Any, synthetic: SyntheticSettings, labels_only: bool = False
) -> Index:
    """`data` may also be a manifest in memory. With `labels_only`, a manifest's images need not be there."""
    if not isinstance(data, str | os.PathLike):
        return read_manifest(data, labels_only)
    if os.fspath(data) == SYNTHETIC:
        return synthetic_index(synthetic)
    path = Path(data).expanduser()
    if path.is_file():
        return read_manifest(path, labels_only)
    if (path / "labels.csv").is_file():
        return read_manifest(path / "labels.csv", labels_only)
    if data and path.is_dir():
        return read_folder(path)
    raise InputError(f"--data={data} does not exist. Give {DATA_HELP}")
