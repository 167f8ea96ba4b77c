"""Which detector finds the faces."""

import contextlib
import importlib.util
import os
from collections.abc import Iterator
from pathlib import Path

from tffair import storage
from tffair.console import say
from tffair.errors import InputError
from tffair.images.detection import Detector, read_detector
from tffair.runtime import RuntimeSettings

VARIABLE = "TFFAIR_DETECTOR"
REPOSITORY = "opencv/face_detection_yunet"
REVISION = "3cc26e7f1014a5ee5d74a42acee58bafc9d0a310"
FILE = "face_detection_yunet_2023mar.onnx"
SHA256 = "8f2383e4dd3cfbb4553ea8718107fc0423210dc964f9f4280604804ed2552fa4"

# The Hub's client would report on the environment, and its Xet transfers keep logs in the user's home.
_HUB_SWITCHES = ("HF_HUB_DISABLE_TELEMETRY", "HF_HUB_DISABLE_XET")


def open_detector(named: str | None, runtime: RuntimeSettings) -> Detector:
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
    file = storage.cache_folder() / FILE
    if not file.exists():
        _download(file, other_way)
    return file


def _download(target: Path, other_way: str) -> None:
    import huggingface_hub  # It is needed once, and is slow to import.

    say(f"Downloading the face detector YuNet from {REPOSITORY} on the Hugging Face Hub.")
    with storage.scratch(target.parent) as folder, _private_hub():
        try:
            downloaded = huggingface_hub.hf_hub_download(
                REPOSITORY, FILE, revision=REVISION, local_dir=folder, cache_dir=folder, token=False
            )
        except Exception as error:  # It passes on those of its HTTP library, which differs between versions.
            raise InputError(
                "Finding faces needs a detector, and YuNet could not be downloaded "
                f"({type(error).__name__}). Give YuNet or SCRFD as --detector=FILE.onnx{other_way}. "
                "If the images are aligned crops, add --aligned."
            ) from None
        file = Path(downloaded)
        if storage.digest([file]) != SHA256:
            raise InputError(f"The downloaded {FILE} is not the file that we know. Give one as --detector.")
        file.replace(target)


@contextlib.contextmanager
def _private_hub() -> Iterator[None]:
    """The client reads its variables once, and the user's program may have imported it before us."""
    from huggingface_hub import constants

    before = {name: getattr(constants, name, False) for name in _HUB_SWITCHES}
    vars(constants).update(dict.fromkeys(_HUB_SWITCHES, True))
    try:
        yield
    finally:
        vars(constants).update(before)
