"""Recognises what `--data` names and reads it into an index."""

from pathlib import Path

from tffair.data.folders import read_folder
from tffair.data.index import Index
from tffair.data.manifest import read_manifest
from tffair.data.synthetic.dataset import SyntheticSettings, synthetic_index
from tffair.errors import InputError

SYNTHETIC = "synthetic"
DATA_HELP = "synthetic, a CSV manifest, or a folder of people, of groups or of FG-NET images."


def load_index(data: str, synthetic: SyntheticSettings) -> Index:
    if data == SYNTHETIC:
        return synthetic_index(synthetic)
    path = Path(data).expanduser()
    if path.is_file():
        return read_manifest(path)
    if (path / "labels.csv").is_file():
        return read_manifest(path / "labels.csv")
    if data and path.is_dir():
        return read_folder(path)
    raise InputError(f"--data={data} does not exist. Give {DATA_HELP}")
