"""Holds imported weights to PyTorch's outputs, and imported ONNX files to ONNX Runtime's.

The PyTorch networks are those of peers/torch_networks.py, which have the published layouts and names, and
random weights. It fails if an embedding is off by 1e-4.
"""

import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import onnxruntime
from PIL import Image

from benchmarks.command import PEERS, Data
from tffair.models import preprocessing
from tffair.training.architecture import with_architecture
from tffair.training.exporting.folding import fold
from tffair.training.init import open_init
from tffair.training.request import TrainRequest

_TOLERANCE = 1e-4
_NETWORKS = ("iresnet18", "iresnet50", "mobilefacenet", "adaface", "cvlface")


def _by_runtime(file: Path, pixels: np.ndarray) -> np.ndarray:
    session = onnxruntime.InferenceSession(file)
    name = session.get_inputs()[0].name
    scaled = pixels.transpose(0, 3, 1, 2).astype(np.float32) / 127.5 - 1
    return np.vstack([session.run(None, {name: each[None]})[0] for each in scaled])


def _error(name: str, file: Path, pixels: np.ndarray, expected: np.ndarray, **flags: Any) -> float:
    """In the raw embeddings of the encoder that `--init` starts with."""
    recipe = TrainRequest.of(None, {"init": file, **flags}).recipe
    start = open_init(recipe)
    assert start is not None
    encoder = with_architecture(recipe, start.architecture(), file).make_encoder({})
    start.copy_into(encoder)
    scaled = preprocessing.fit_and_scale(pixels, encoder.settings.input_size)
    errors = [np.abs(encoder(scaled)["embedding"] - expected).max()]
    fold(encoder)
    errors.append(np.abs(encoder(scaled)["embedding"] - expected).max())
    print(
        f"{name}, {file.name}: off by at most {errors[0]:.1e}, and {errors[1]:.1e} when folded.", flush=True
    )
    return max(errors)


def run(data: Data, python: Annotated[Path, "A Python with torch, safetensors and onnxscript."]) -> None:
    files = sorted((data / "fgnet/images").iterdir())[::50]
    faces = np.stack([Image.open(each).convert("RGB") for each in files])
    dlib = data / "encoders/dlib112.onnx"
    errors = [_error("dlib", dlib, faces, _by_runtime(dlib, faces), metric="euclidean")]
    for name in _NETWORKS:
        with tempfile.TemporaryDirectory() as folder:
            subprocess.run([python, PEERS / "torch_networks.py", folder, name], check=True)
            example = dict(np.load(Path(folder, "example.npz")))
            pixels = example["pixels"]
            errors.append(_error(name, Path(folder, "weights.safetensors"), pixels, example["embeddings"]))
            errors += [
                _error(name, file, pixels, _by_runtime(file, pixels)) for file in Path(folder).glob("*.onnx")
            ]
    if not max(errors) < _TOLERANCE:
        sys.exit("An imported encoder differs from its original.")
