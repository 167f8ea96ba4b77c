"""The encoders that `--model` names without their file: on the Hugging Face Hub, or in a pack."""

import dataclasses
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from tffair import storage
from tffair.console import printing, say
from tffair.errors import InputError
from tffair.hub import HubFile
from tffair.inference.packs import read_pack
from tffair.inference.settings import ModelSettings

# A path has only one slash there.
_ON_THE_HUB = re.compile(
    r"hf:/+(?P<repository>[^/@]+/[^/@]+)(@(?P<revision>[^/]+))?/(?P<name>.+\.onnx)", re.I
)


class Published(NamedTuple):
    """It takes RGB, as (grey level - `mean`) / `std`, and is scored by the cosine."""

    file: HubFile
    title: str
    megabytes: int
    licence: str
    mean: float
    std: float


PUBLISHED = {
    "sface": Published(
        HubFile(
            "opencv/face_recognition_sface",
            "face_recognition_sface_2021dec.onnx",
            "3d7082438a6e4551e840c9b2bb60b71e8da4b524",
            "0ba9fbfa01b5270c96627c4ef784da859931e02f04419c829e83484087c34e79",
        ),
        "OpenCV's SFace",
        39,
        "Apache 2.0",
        mean=0.0,
        std=1.0,
    ),
    "auraface": Published(
        HubFile(
            "fal/AuraFace-v1",
            "glintr100.onnx",
            "af6d057c9b0ec4071d4c49c80e3539258798b609",
            "a7933ea5330113b01c9b60351d8f4c33003f145d8470ac5f0e52ee2effe25c60",
        ),
        "fal's AuraFace",
        261,
        "Apache 2.0",
        mean=127.5,
        std=127.5,
    ),
}


class Named(NamedTuple):
    """The encoder's `file`, the `flags` that it implies, and the `detector` that it brings."""

    file: Path
    flags: Mapping[str, Any]
    detector: Path | None = None

    def settings(self, given: ModelSettings) -> ModelSettings:
        """The user may choose another metric, but not another way to feed it."""
        flags = dict(self.flags)
        if given.named_metric is not None:
            flags.pop("metric", None)
        if "input_mean" in flags:
            flags |= {"input_standardise": False, "input_order": "rgb"}
        return dataclasses.replace(given, **flags)


def find_named(source: str | os.PathLike) -> Named | None:
    """None for any other model. A file or a folder of the same name comes first."""
    name = os.fspath(source)
    path = Path(source).expanduser()
    if path.exists():
        pack = read_pack(path) if path.is_dir() else None
        return None if pack is None else Named(pack.encoder, _by_cosine(pack.mean, pack.std), pack.detector)
    if name.lower() in PUBLISHED:
        return _published(PUBLISHED[name.lower()])
    return _on_the_hub(name) if name.lower().startswith("hf:") else None


def _by_cosine(mean: float, std: float) -> dict[str, Any]:
    return {"metric": "cosine", "input_mean": (mean,), "input_std": (std,)}


def _published(model: Published) -> Named:
    file = storage.cache_folder() / model.file.name
    if not file.exists():
        say(f"Downloading {model.title} ({model.megabytes} MB) from {model.file.repository}.")
        model.file.download(file, f"If you have that file, put it at {file}.")
        with printing():  # Whoever uses it must see this once, even in a program.
            say(
                f"{model.title} is under the licence {model.licence}. Read its terms, and what it was "
                f"trained on, in {model.file.repository} on the Hugging Face Hub."
            )
    return Named(file, _by_cosine(model.mean, model.std))


def _on_the_hub(address: str) -> Named:
    """The first download is kept, since a newer file would give other embeddings."""
    found = _ON_THE_HUB.fullmatch(address)
    if found is None:
        raise InputError("A model on the Hub is named as hf://OWNER/REPO/FILE.onnx, or with REPO@REVISION.")
    remote = HubFile(**found.groupdict())
    file = storage.cache_folder() / "models" / storage.digest([repr(tuple(remote)).encode()])[:16]
    file /= Path(remote.name).name
    if not file.exists():
        say(f"Downloading {remote.name} from {remote.repository}. Its licence is in that repository.")
        remote.download(file, "Check the name, or download it yourself and give that file as --model.")
    return Named(file, {})
