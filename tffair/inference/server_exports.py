"""How a server's export, or the debias run of an insightface pack, finds faces."""

import shutil
from pathlib import Path

from tffair import formats, storage
from tffair.errors import InputError
from tffair.images.faces import FaceSettings

_SERVER_RECORD = "server.json"
_DETECTOR = "detector.onnx"


def write_reading(folder: Path, detector: Path | None) -> None:
    """Without a `detector`, it takes aligned crops."""
    digest = None
    if detector is not None:
        shutil.copyfile(detector, folder / _DETECTOR)
        digest = storage.digest([folder / _DETECTOR])
    storage.write_json(folder / _SERVER_RECORD, formats.SERVER, {"detector_sha256": digest})


def reading_of(folder: Path) -> FaceSettings | None:
    """None for any other model."""
    if not (folder / _SERVER_RECORD).is_file():
        return None
    digest = storage.read_json(folder / _SERVER_RECORD, formats.SERVER)["detector_sha256"]
    if digest is None:
        return FaceSettings(align=False)
    detector = folder / _DETECTOR
    if not detector.is_file() or storage.digest([detector]) != digest:
        raise InputError(
            f"{detector} is missing, or is not the one that was exported. Restore it from a copy."
        )
    return FaceSettings(detector=str(detector))
