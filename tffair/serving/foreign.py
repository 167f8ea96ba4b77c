"""Embeds image files through a model that tffair did not export."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tffair.data.pipeline import decoding, degrade
from tffair.data.pipeline.batches import map_files
from tffair.data.readers.embeddings import Embeddings
from tffair.errors import InputError
from tffair.matching.metrics import METRICS, uneven_lengths
from tffair.serving.graphs import callable_graph, onnx_graph, saved_model_graph
from tffair.serving.loading import Embedder
from tffair.serving.settings import ForeignSettings


class ForeignEncoder(Embedder):
    """The input's type and shape say whether it takes encoded files, grey levels or scaled floats."""

    def __init__(
        self,
        source: Path | Callable[..., Any],
        settings: ForeignSettings,
        mirror: str,
        metric: str | None = None,
    ) -> None:
        """Without a `metric` it is the cosine, with a note if the vectors suggest otherwise."""
        if settings.input_standardise and (settings.input_mean or settings.input_std):
            raise InputError(
                "--input_standardise takes the place of --input_mean and --input_std. Leave them out."
            )
        for flag, counts in (("input_mean", (1, 3)), ("input_std", (1, 3)), ("input_size", (1, 2))):
            if len(getattr(settings, flag)) not in (0, *counts):
                raise InputError(f"--{flag} takes {counts[0]} or {counts[1]} numbers.")
        if isinstance(source, Path):
            path, graph = (
                str(source),
                (onnx_graph if source.is_file() else saved_model_graph)(source, settings),
            )
        else:
            path, graph = "The model", callable_graph(source, settings)
        self._path, self._graph, self._settings, self._mirror = path, graph, settings, mirror
        self.metric, self._checks_lengths, self.notes = METRICS[metric or "cosine"], metric is None, []
        self.facts = {"kind": graph.kind, "mirror": mirror, "input": "encoded images"}
        if graph.dtype == "string" and len(graph.shape) == 1:
            return
        is_float = graph.dtype in ("float16", "float32", "float64")
        if not (is_float or graph.dtype == "uint8") or len(graph.shape) != 4 or 3 not in graph.shape[1::2]:
            raise InputError(
                f"{path} takes {graph.dtype} of shape {list(graph.shape)}. An encoder must take encoded "
                "images [batch], or float or uint8 images [batch, 3, H, W] or [batch, H, W, 3]."
            )
        self._channels_first = graph.shape[1] == 3
        height, width = graph.shape[2:] if self._channels_first else graph.shape[1:3]
        size = settings.input_size or ForeignSettings().input_size
        self._size = height or size[0], width or size[-1]
        self.facts["input"] = f"{self._size[0]}x{self._size[1]} {settings.input_order.upper()} {graph.dtype}"
        mean, std = (0.0, 1.0) if (graph.kind, graph.first_step) == ("ONNX", "Sub") else (127.5, 127.5)
        self._mean, self._std = list(settings.input_mean) or [mean], list(settings.input_std) or [std]
        if is_float and settings.input_standardise:
            self.facts["input_standardise"] = True
        elif is_float:
            self.facts["input_mean"], self.facts["input_std"] = self._mean, self._std
            if graph.first_step and not (settings.input_mean or settings.input_std):
                fed = (
                    "plain grey levels"
                    if std == 1
                    else "(grey level - 127.5) / 127.5, which may scale them twice"
                )
                self.notes = [
                    f"{path} seems to scale its input itself: it begins with a {graph.first_step}. It was "
                    f"fed {fed}. Say what it expects with --input_mean and --input_std, which are 0 and 1 "
                    "for plain grey levels."
                ]
        self._decode = tf.function(
            lambda image_bytes: decoding.grey_levels(decoding.decode_batch(image_bytes, self._size)),
            autograph=False,
            input_signature=[tf.TensorSpec([None], tf.string)],
        )

    def _input(self, image_bytes: tf.Tensor) -> np.ndarray:
        settings, dtype = self._settings, self._graph.dtype
        if dtype == "string":
            return image_bytes.numpy()
        pixels = self._decode(image_bytes).numpy()[..., :: -1 if settings.input_order == "bgr" else 1]
        if dtype == "uint8":
            pixels = pixels.round()
        elif settings.input_standardise:  # As FaceNet does, with a floor under a flat image's deviation.
            deviation = np.maximum(pixels.std((1, 2, 3), keepdims=True), pixels[0].size ** -0.5)
            pixels = (pixels - pixels.mean((1, 2, 3), keepdims=True)) / deviation
        else:
            pixels = (pixels - self._mean) / self._std
        return np.ascontiguousarray(pixels.transpose(0, 3, 1, 2) if self._channels_first else pixels, dtype)

    def _run(self, image_bytes: tf.Tensor) -> np.ndarray:
        """A model with a fixed batch size gets its last batch filled with repeats."""
        batch = self._input(image_bytes)
        size = self._graph.shape[0] or len(batch)
        places = np.arange(-(-len(batch) // size) * size).reshape(-1, size) % len(batch)
        try:
            outputs = np.concatenate([self._graph.run(batch[rows]) for rows in places])
        except Exception as error:
            raise InputError(
                f"{self._path} fails on its input ({self.facts['input']}): {str(error).strip()}"
            ) from None
        if len(outputs) != places.size or outputs.dtype.kind not in "fiu" or outputs.squeeze().ndim > 2:
            raise InputError(
                f"{self._path} gives {outputs.dtype} of shape {list(outputs.shape)} for {places.size} "
                "images, not one vector for each. Name the embedding with --output_name."
            )
        return outputs[: len(batch)].reshape(len(batch), -1).astype(np.float32)

    def embed(
        self, files: Sequence[str], groups: Sequence[str] | None = None, change: degrade.Change | None = None
    ) -> np.ndarray:
        def embed(image_bytes: tf.Tensor) -> np.ndarray:
            image_bytes = image_bytes if change is None else degrade.changed(image_bytes, change)
            views = [self._run(image_bytes)]
            if self._mirror != "none":
                views.append(self._run(degrade.changed(image_bytes, np.fliplr)))
            # Either way a distance keeps the scale that it has without fusion.
            return np.hstack(views) / 2**0.5 if self._mirror == "concat" else np.mean(views, axis=0)

        found = map_files(embed, files, "Embedding")
        vectors = Embeddings(f"the output of {self._path}", found, np.array(files)).vectors
        if self._checks_lengths and (note := uneven_lengths(vectors)):
            self.notes, self._checks_lengths = [*self.notes, note], False
        return self.metric.prepare(vectors)
