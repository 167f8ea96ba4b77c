"""Embeds image files through a model that tffair did not export."""

import functools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tffair.errors import InputError
from tffair.io.embeddings import Embeddings
from tffair.matching.metrics import METRICS, uneven_lengths
from tffair.pipeline import decoding
from tffair.pipeline.feed import Feed, mirrored
from tffair.serving.embedder import Change, Embedder, files_of
from tffair.serving.graphs import callable_graph, onnx_graph, saved_model_graph
from tffair.serving.loading import copy_saved_model, embed_files
from tffair.serving.onnx_files import copy_onnx, external_files
from tffair.serving.release import drawn_faces
from tffair.serving.settings import ForeignSettings

_TOLERANCE, _HALF_TOLERANCE = 1e-3, 3e-2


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
        self._source, self._path, self._settings = source, path, settings
        self.graph, self.mirror = graph, mirror
        self.feed: Feed | None = None
        self.metric, self._checks_lengths, self.notes = METRICS[metric or "cosine"], metric is None, []
        self.facts = {"kind": graph.kind, "mirror": mirror, "input": "encoded images"}
        self.knows_metric = metric is not None
        self._in_effect(["output_name", *(["signature"] if graph.kind == "SavedModel" else [])])
        if graph.dtype == "string" and len(graph.shape) == 1:
            return
        is_float = graph.dtype in ("float16", "float32", "float64")
        if not (is_float or graph.dtype == "uint8") or len(graph.shape) != 4 or 3 not in graph.shape[1::2]:
            raise InputError(
                f"{path} takes {graph.dtype} of shape {list(graph.shape)}. An encoder must take encoded "
                "images [batch], or float or uint8 images [batch, 3, H, W] or [batch, H, W, 3]."
            )
        channels_first = graph.shape[1] == 3
        height, width = graph.shape[2:] if channels_first else graph.shape[1:3]
        size = settings.input_size or ForeignSettings().input_size
        height, width = height or size[0], width or size[-1]
        self.facts["input"] = f"{height}x{width} {settings.input_order.upper()} {graph.dtype}"
        mean, std = (0.0, 1.0) if (graph.kind, graph.first_step) == ("ONNX", "Sub") else (127.5, 127.5)
        means, stds = list(settings.input_mean) or [mean], list(settings.input_std) or [std]
        is_bgr, standardise = settings.input_order == "bgr", settings.input_standardise
        self.feed = Feed(graph.dtype, (height, width), channels_first, is_bgr, standardise, means, stds)
        self._in_effect(["input_order"])
        if is_float:
            self._in_effect(["input_mean", "input_std", "input_standardise"])
        if (size[0], size[-1]) == (height, width):
            self._in_effect(["input_size"])
        if is_float and settings.input_standardise:
            self.facts["input_standardise"] = True
        elif is_float:
            self.facts["input_mean"], self.facts["input_std"] = means, stds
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

    def _in_effect(self, flags: Sequence[str]) -> None:
        values = self._settings.as_flags()
        self.input_flags = {**self.input_flags, **{flag: values[flag] for flag in flags}}

    def _fused(self, image_bytes: tf.Tensor, run: Callable[[tf.Tensor], Any]) -> tf.Tensor:
        views = [run(view(image_bytes)) for view in self._views]
        # Either way a distance keeps the scale that it has without fusion.
        return tf.concat(views, 1) / 2**0.5 if self.mirror == "concat" else tf.reduce_mean(views, axis=0)

    @functools.cached_property
    def _views(self) -> list[Callable[[tf.Tensor], tf.Tensor]]:
        feed: Any = self.feed or tf.identity
        views = [lambda encoded: feed(encoded), lambda encoded: feed(mirrored(encoded))]
        spec = [tf.TensorSpec([None], tf.string)]
        return [tf.function(view, spec, autograph=False) for view in views[: 1 + (self.mirror != "none")]]

    def _run(self, fed: tf.Tensor) -> np.ndarray:
        """A model with a fixed batch size gets its last batch filled with repeats."""
        batch = fed.numpy()
        size = self.graph.shape[0] or len(batch)
        places = np.arange(-(-len(batch) // size) * size).reshape(-1, size) % len(batch)
        try:
            outputs = np.concatenate([self.graph.run(batch[rows]) for rows in places])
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
        self, files: Sequence[str], groups: Sequence[str] | None = None, change: Change | None = None
    ) -> np.ndarray:
        return self.metric.prepare(self.unscaled(files, groups, change))

    def unscaled(
        self, files: Sequence[str], groups: Sequence[str] | None = None, change: Change | None = None
    ) -> np.ndarray:
        found = embed_files(lambda image_bytes: self._fused(image_bytes, self._run), files, None, change)
        vectors = Embeddings(f"the output of {self._path}", found, np.array(files)).vectors
        if self._checks_lengths and (note := uneven_lengths(vectors)):
            self.notes, self._checks_lengths = [*self.notes, note], False
        return vectors

    def contents(self) -> Sequence[Path | bytes]:
        if not isinstance(self._source, Path):
            return []
        return files_of(self._source) + (external_files(self._source) if self._source.is_file() else [])

    @functools.cached_property
    def _example(self) -> tuple[tf.Tensor, np.ndarray]:
        """Drawn faces as files, and their raw embeddings."""
        image_bytes = tf.constant(drawn_faces(112, 96)[0])
        return image_bytes, self._run(self._views[0](image_bytes))

    @property
    def dimensions(self) -> int:
        """Without mirror fusion."""
        return self._example[1].shape[1]

    def require_same_as(self, converted: Callable[[tf.Tensor], np.ndarray]) -> None:
        """Holds a network that takes scaled images to this model's raw embeddings."""
        image_bytes, expected = self._example
        assert self.feed is not None
        found = converted(decoding.decode_batch(image_bytes, self.feed.size))
        tolerance = _HALF_TOLERANCE if self.feed.dtype == "float16" else _TOLERANCE
        if (
            found.shape != expected.shape
            or not np.abs(found - expected).max() <= tolerance * np.abs(expected).max()
        ):
            raise InputError(
                f"{self._path} cannot be trained, because tffair's copy of it gives other embeddings. You "
                "can "
                "still embed the images with it, and give those to train --embeddings or to debias."
            )

    def traced(self, image_bytes: tf.Tensor) -> tf.Tensor:
        """A SavedModel's vectors, inside a graph. One with a fixed batch size gets an image at a time."""

        def run(batch: tf.Tensor) -> tf.Tensor:
            return tf.cast(tf.reshape(self.graph.run(batch), [tf.shape(batch)[0], -1]), tf.float32)

        def one_by_one(batch: tf.Tensor) -> tf.Tensor:
            copies = self.graph.shape[0]
            return tf.map_fn(
                lambda each: run(tf.stack([each] * (copies or 1)))[0], batch, fn_output_signature=tf.float32
            )

        return self._fused(image_bytes, one_by_one if self.graph.shape[0] else run)

    def store(self, folder: Path) -> tuple[str, Mapping[str, Any]] | None:
        if not isinstance(self._source, Path):
            return None
        if self._source.is_dir():
            copy_saved_model(self._source, folder / (name := "encoder"))
        else:
            copy_onnx(self._source, folder / (name := "encoder.onnx"))
        return name, {**self._settings.as_flags(), "mirror": self.mirror}
