"""A plain network as an encoder: which runtime opens it, and how it is fed."""

import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from tffair import storage
from tffair.data.report_schema import ModelFacts
from tffair.errors import InputError
from tffair.images.decoding import as_png
from tffair.inference import feed_check
from tffair.inference.encoders import Graph, Groups, RuntimeEncoder
from tffair.inference.feeding import MIDDLE_GREY, Feed, fuse_mirror
from tffair.inference.onnx_models import OnnxGraph
from tffair.inference.python_models import FunctionGraph, KerasGraph, read_keras
from tffair.inference.runtimes import FastestRun
from tffair.inference.saved_models import SavedModelGraph
from tffair.inference.settings import ForeignSettings
from tffair.runtime import RuntimeSettings, open_session

_FLOATS = ("float16", "float32", "float64")

_TFLITE = "is a TFLite file, which tffair does not run. Convert it: python -m tf2onnx.convert --tflite FILE"
_HDF5 = (
    "is an HDF5 file, which may hold weights alone. Load it with the code that defines the model, write a "
    "SavedModel with model.export(FOLDER), and give that folder"
)
_PYTORCH = "looks like PyTorch's weights, which need their own code. Convert the model with torch.onnx.export"
_FROZEN = "is a TensorFlow graph. Give its SavedModel's folder, or convert it with tf2onnx"
_ADVICE = {
    ".tflite": _TFLITE,
    ".h5": _HDF5,
    ".hdf5": _HDF5,
    ".pt": _PYTORCH,
    ".pth": _PYTORCH,
    ".pb": _FROZEN,
    ".safetensors": "holds weights alone. Import them with train --init=FILE --epochs=0",
}


def is_onnx(path: Path) -> bool:
    return path.is_file() and path.suffix.lower() == ".onnx"


def open_graph(source: Path | Any, settings: ForeignSettings, runtime: RuntimeSettings) -> Graph:
    if not isinstance(source, Path):
        if hasattr(source, "predict_on_batch"):
            return KerasGraph(source, settings.output_name)
        if callable(source):
            return FunctionGraph(source, settings.output_name)
        raise InputError(f"A model must be a path, a Keras model or a function, not {type(source).__name__}.")
    if is_onnx(source):
        return OnnxGraph(source, open_session(source, runtime), settings.output_name, runtime)
    if (source / "saved_model.pb").is_file():
        return SavedModelGraph(source, settings.signature, settings.output_name)
    if source.is_file():
        if source.suffix.lower() == ".keras":
            return read_keras(source, settings.output_name)
        storage.refuse_lfs_pointer(source)
        if source.suffix.lower() in _ADVICE:
            raise InputError(f"{source} {_ADVICE[source.suffix.lower()]}.")
    inside = ", ".join(sorted(file.name for file in source.glob("*.onnx"))) if source.is_dir() else ""
    raise InputError(
        f"{source} is neither a run folder nor a SavedModel's folder nor an .onnx or .keras file."
        + (f" Name the encoder in it, which has: {inside}." if inside else "")
    )


class ForeignEncoder(RuntimeEncoder):
    """The input's type and shape say whether it takes encoded files, grey levels or scaled floats.

    Attributes:
        feed: None if it takes encoded files.
    """

    def __init__(self, graph: Graph, settings: ForeignSettings, mirror: str) -> None:
        self.graph = graph
        self.mirror = mirror
        self._settings = ForeignSettings.from_flags(settings.as_flags())
        self.feed = _feed_for(graph, settings)
        self.size = _size_in(settings) if self.feed is None else self.feed.size
        self._fastest = None
        if isinstance(graph, OnnxGraph) and self.feed is not None and not graph.switches:
            self._fastest = FastestRun(graph, self._rows, self._sample)
        self._last_sample: tuple[Feed | None, np.ndarray, np.ndarray] | None = None

    def _sample(self) -> tuple[np.ndarray, np.ndarray]:
        """A few synthetic faces as they are fed now, and the graph's own rows for them."""
        if self._last_sample is None or self._last_sample[0] != self.feed:
            batch = _fed(feed_check.few_faces(), self.feed)
            self._last_sample = self.feed, batch, self._rows(batch)
        return self._last_sample[1:]

    @property
    def runtime(self) -> str | None:
        return None if self._fastest is None else self._fastest.runtime

    def with_graph(self, graph: Graph) -> "ForeignEncoder":
        """It is fed in the same way."""
        other = ForeignEncoder(graph, self._settings, self.mirror)
        other.feed = self.feed
        return other

    def check(self) -> None:
        """Stops if it does not tell faces apart as it is fed.

        An ONNX graph that fails, and begins with a subtraction, gets grey levels unless flags say otherwise.
        One that takes encoded files does its own scaling, so there is nothing to check.
        """
        settings = self._settings
        if self.feed is None:
            return
        _, rows = self._sample()
        if feed_check.passes(rows):
            return
        if not (settings.input_mean and settings.input_std) and self.graph.subtracts_first():
            self.feed = self.feed._replace(
                mean=list(settings.input_mean) or [0.0], std=list(settings.input_std) or [1.0]
            )
        if settings.input_check:
            feed_check.require_telling_apart(self.graph.name, self.run, self.feed)

    @property
    def facts(self) -> ModelFacts:
        facts = ModelFacts(kind=self.graph.KIND, mirror=self.mirror, input=self._describe_input())
        if self.feed is not None and self.feed.dtype in _FLOATS:
            if self.feed.standardise:
                facts["input_standardise"] = True
            else:
                facts["input_mean"] = list(self.feed.mean)
                facts["input_std"] = list(self.feed.std)
        return facts

    def _describe_input(self) -> str:
        feed = self.feed
        if feed is None:
            return "encoded images"
        return f"{feed.size[0]}x{feed.size[1]} {'BGR' if feed.is_bgr else 'RGB'} {feed.dtype}"

    @property
    def input_flags(self) -> dict[str, Any]:
        """The flags that have an effect on it, with their values."""
        flags = ["output_name", "input_check"]
        if self.graph.KIND == "SavedModel":
            flags.append("signature")
        if self.feed is not None:
            flags.append("input_order")
            if self.feed.dtype in _FLOATS:
                flags += ["input_mean", "input_std", "input_standardise"]
        if self.size == _size_in(self._settings):
            flags.append("input_size")
        values = self._settings.as_flags()
        return {flag: values[flag] for flag in flags}

    def embed(self, faces: Sequence[np.ndarray], groups: Groups = None) -> np.ndarray:
        run = self._fastest or self._rows
        vectors = run(_fed(faces, self.feed))
        if self.mirror == "none":
            return vectors
        mirrored = run(_fed([face[:, ::-1] for face in faces], self.feed))
        return fuse_mirror(vectors, mirrored, self.mirror, np.hstack)

    def run(self, faces: Sequence[np.ndarray], feed: Feed | None) -> np.ndarray:
        """The graph's own vectors, in its own precision."""
        return self._rows(_fed(faces, feed))

    def _rows(self, batch: np.ndarray) -> np.ndarray:
        """A graph with a fixed batch size gets its last batch filled with repeats."""
        size = self.graph.shape[0] or len(batch)
        missing = -len(batch) % size
        filled = np.concatenate([batch, batch[[0] * missing]]) if missing else batch
        try:
            parts = [self.graph.run(filled[start : start + size]) for start in range(0, len(filled), size)]
            if size == 1:  # A last Squeeze drops a batch of one.
                parts = [np.atleast_2d(each) if np.size(each) > 1 else each for each in parts]
            outputs = np.concatenate(parts)
        except Exception as error:  # It is someone else's code.
            raise InputError(
                f"{self.graph.name} fails on its input ({self._describe_input()}): {str(error).strip()}"
            ) from None
        if len(outputs) != len(filled) or outputs.dtype.kind not in "fiu" or outputs.squeeze().ndim > 2:
            raise InputError(
                f"{self.graph.name} gives {outputs.dtype} of shape {list(outputs.shape)} for {len(filled)} "
                "images, not one vector for each. Name the embedding with --output_name."
            )
        return outputs[: len(batch)].reshape(len(batch), -1).astype(np.float32)

    @functools.cached_property
    def dimensions(self) -> int:
        """Without mirror fusion."""
        return self.run(feed_check.synthetic_faces(1, 1), self.feed).shape[1]

    def store(self, folder: Path) -> tuple[str, Mapping[str, Any]] | None:
        name = self.graph.copy_to(folder)
        return None if name is None else (name, {**self._settings.as_flags(), "mirror": self.mirror})


def _fed(faces: Sequence[np.ndarray], feed: Feed | None) -> np.ndarray:
    if feed is None:
        return np.array([as_png(Image.fromarray(face)) for face in faces], object)
    return feed(faces)


def _size_in(settings: ForeignSettings) -> tuple[int, int]:
    sides = settings.input_size or ForeignSettings().input_size
    return sides[0], sides[-1]


def _feed_for(graph: Graph, settings: ForeignSettings) -> Feed | None:
    if graph.dtype == "string" and len(graph.shape) == 1:
        return None
    if graph.dtype not in (*_FLOATS, "uint8") or len(graph.shape) != 4 or 3 not in graph.shape[1::2]:
        raise InputError(
            f"{graph.name} takes {graph.dtype} of shape {list(graph.shape)}. An encoder must take encoded "
            "images [batch], or float or uint8 images [batch, 3, H, W] or [batch, H, W, 3]."
        )
    channels_first = graph.shape[1] == 3
    height, width = graph.shape[2:] if channels_first else graph.shape[1:3]
    open_height, open_width = _size_in(settings)
    return Feed(
        dtype=graph.dtype,
        size=(height or open_height, width or open_width),
        channels_first=channels_first,
        is_bgr=settings.input_order == "bgr",
        standardise=settings.input_standardise,
        mean=list(settings.input_mean) or [MIDDLE_GREY],
        std=list(settings.input_std) or [MIDDLE_GREY],
    )
