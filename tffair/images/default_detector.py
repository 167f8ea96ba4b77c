"""Which detector finds the faces."""

import importlib.util
import os
from pathlib import Path

from tffair import storage
from tffair.console import say
from tffair.hub import HubFile
from tffair.images.detection import Detector, read_detector
from tffair.runtime import ProviderSettings

VARIABLE = "TFFAIR_DETECTOR"
YUNET = HubFile(
    "opencv/face_detection_yunet",
    "face_detection_yunet_2023mar.onnx",
    "3cc26e7f1014a5ee5d74a42acee58bafc9d0a310",
    "8f2383e4dd3cfbb4553ea8718107fc0423210dc964f9f4280604804ed2552fa4",
)


def open_detector(named: str | None, runtime: ProviderSettings) -> Detector:
    """The one that is `named`, or else MTCNN if its extra is installed, or else YuNet."""
    named = named or os.environ.get(VARIABLE)
    package = None if named else importlib.util.find_spec("mtcnn")
    if package is not None and package.origin is not None:
        folder = Path(package.origin).parent
        if (folder / "assets" / "weights").is_dir():  # Before its version 1, the weights had another form.
            from tffair.images.mtcnn import Mtcnn

            return Mtcnn(folder, runtime)
    return read_detector(detector_file(named, ", or install one with pip install 'tffair[mtcnn]'"), runtime)


def detector_file(named: str | None, other_way: str = "") -> Path:
    """The one that is `named`, or else YuNet. `other_way` is advice for when that cannot be downloaded."""
    named = named or os.environ.get(VARIABLE)
    if named:
        return Path(named).expanduser()
    file = storage.cache_folder() / YUNET.name
    if not file.exists():
        say(f"Downloading the face detector YuNet from {YUNET.repository}.")
        advice = (
            f"Finding faces needs a detector, so give YuNet or SCRFD as --detector=FILE.onnx{other_way}. "
            "If the images are aligned crops, add --aligned."
        )
        YUNET.download(file, advice)
    return file
