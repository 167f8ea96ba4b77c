"""What `--init` names: a finished run, an ONNX file, or weights as safetensors."""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tffair import storage
from tffair.audit.inputs.splits import same_names
from tffair.data.protocol import Protocol
from tffair.errors import InputError
from tffair.inference.face_model import FaceModel
from tffair.inference.feed_check import synthetic_faces
from tffair.inference.foreign import ForeignEncoder
from tffair.inference.onnx_models import OnnxGraph, files_of_onnx
from tffair.inference.opening import of_foreign_graph, open_model
from tffair.inference.settings import ModelSettings
from tffair.methods import registry
from tffair.models import insightface
from tffair.models.encoder import Encoder, EncoderSettings, Variant
from tffair.models.from_onnx import untrainable
from tffair.models.preprocessing import fit_and_scale
from tffair.models.weights import assign_weights, named_weights
from tffair.notes import Note
from tffair.runtime import open_session
from tffair.tf32 import without_tf32
from tffair.training.architecture import recipe_of_source
from tffair.training.config import Architecture, FrozenSource
from tffair.training.devices import float32_encoder, precision_policy
from tffair.training.exporting.trained import export_for_now, export_run_for_now
from tffair.training.recipe import Recipe
from tffair.training.run_folder import RunFolder

# How far our copy of an ONNX network may differ from the file, relative to the largest output. These are
# choices: well above each type's rounding, and well below the effect of a wrongly converted layer.
_TOLERANCE = 1e-3
_FLOAT16_TOLERANCE = 3e-2


class Init:
    """A trained encoder to start from.

    Attributes:
        onnx_file: Where its ONNX graph is, if it has one.
        plugins: Those that rebuilding it needs.
    """

    def __init__(self, path: Path, recipe: Recipe) -> None:
        self.path = path
        self.onnx_file = path if path.suffix.lower() == ".onnx" else Path()
        self.recipe = recipe
        self.plugins: dict[str, str] = {}

    @classmethod
    def implied_flags(cls, path: Path) -> dict[str, Any]:
        """The defaults that suit it."""
        raise NotImplementedError

    def as_source(self) -> FrozenSource:
        return FrozenSource(settings=self.recipe.encoder.as_flags(), label_maps={}, architecture={})

    def own_weights(self) -> Mapping[str, Any]:
        """Those that its layers do not start with."""
        return {}

    def as_it_was(self, run: RunFolder) -> FaceModel:
        """The encoder itself, as `evaluate` would open it, to compare with the `run` that started from it."""
        raise NotImplementedError

    def fingerprint(self) -> Any:
        return storage.digest([self.path])

    def notes(self, protocol: Protocol) -> list[str]:
        text = f"{self.path} may have been trained on the scored people. If so, the results are optimistic."
        return [Note("perhaps_seen", text)]

    def variant(self) -> Variant | None:
        return None

    @property
    def _adds_adapter(self) -> bool:
        """An encoder that has one already goes on training that."""
        return self.recipe.freezing.freeze and "adapter" not in self.as_source()["architecture"]

    def architecture(self) -> Architecture:
        source = self.as_source()
        if not self._adds_adapter:
            return source["architecture"]
        encoder = recipe_of_source(source, self.onnx_file).encoder
        size = encoder.embedding_size * (2 if self.recipe.serving.mirror == "concat" else 1)
        return Architecture(metric=encoder.metric.name, dimensions=size, adapter=True, source=source)

    def copy_into(self, encoder: Encoder) -> Encoder:
        """Gives the run's `encoder` the weights that the two share."""
        prefix = "encoder/source/" if self._adds_adapter else ""
        assign_weights(encoder, {prefix + name: weight for name, weight in self.own_weights().items()})
        return encoder

    def require_fit(self, variant: Variant | None) -> None:
        """Raises an error unless a run with this `variant` of encoder can start from it."""
        theirs = None if self._adds_adapter else self.variant()
        if theirs is not None and (theirs != variant or self.recipe.freezing.freeze_stages):
            raise InputError(f"--init={self.path} {theirs.refuse_other_variant()}")
        if theirs is None and variant is not None and (reason := variant.refuse_plain_start()):
            raise InputError(reason)


class _Onnx(Init):
    @classmethod
    def implied_flags(cls, path: Path) -> dict[str, Any]:
        return {"mirror": "none"}

    @functools.cached_property
    def _graph(self) -> OnnxGraph:
        return OnnxGraph(self.path, open_session(self.path), self.recipe.foreign.output_name)

    @functools.cached_property
    def _model(self) -> FaceModel:
        recipe = self.recipe
        flags = {**recipe.foreign.as_flags(), "mirror": recipe.serving.mirror, "metric": recipe.metric.metric}
        return of_foreign_graph(self._graph, ModelSettings.from_flags(flags))

    @property
    def _encoder(self) -> ForeignEncoder:
        assert isinstance(self._model.encoder, ForeignEncoder)
        return self._model.encoder

    def as_source(self) -> FrozenSource:
        feed = self._encoder.feed
        if feed is None or self._graph.switches:
            inputs = "encoded images" if feed is None else f"the input {', '.join(self._graph.switches)}"
            raise untrainable(self.path, f"it takes {inputs}")
        architecture = Architecture(
            metric=self._model.metric.name,
            dimensions=self._encoder.dimensions,
            onnx={"feed": feed._asdict(), "ends": [self._graph.input, self._graph.output]},
        )
        return FrozenSource(settings={}, label_maps={}, architecture=architecture)

    def as_it_was(self, run: RunFolder) -> FaceModel:
        return self._model

    def fingerprint(self) -> Any:
        return storage.digest(files_of_onnx(self.path))

    @without_tf32()
    def require_fit(self, variant: Variant | None) -> None:
        """Also checks that our copy of the network gives the file's own embeddings."""
        super().require_fit(variant)
        copy = float32_encoder(recipe_of_source(self.as_source(), self.path).encoder)
        feed = self._encoder.feed
        faces = synthetic_faces(1, 2)
        assert feed is not None
        expected = self._encoder.run(faces, feed)
        found = copy.backbone(fit_and_scale(np.array(faces), feed.size)).numpy()
        allowed = (_FLOAT16_TOLERANCE if feed.dtype == "float16" else _TOLERANCE) * np.abs(expected).max()
        if found.shape != expected.shape or not np.abs(found - expected).max() <= allowed:
            raise untrainable(self.path, "tffair's copy of it gives other embeddings")


class _Safetensors(Init):
    @classmethod
    def implied_flags(cls, path: Path) -> dict[str, Any]:
        return insightface.implied_flags(path)

    def own_weights(self) -> dict[str, np.ndarray]:
        is_bgr = self.recipe.foreign.input_order == "bgr"
        with precision_policy("float32"):
            return insightface.read_weights(self.path, self.recipe.encoder, is_bgr)

    def require_fit(self, variant: Variant | None) -> None:
        self.own_weights()  # It raises an error if they do not fit the backbone.
        super().require_fit(variant)

    def as_it_was(self, run: RunFolder) -> FaceModel:
        encoder = float32_encoder(self.recipe.encoder)
        assign_weights(encoder, self.own_weights())
        return export_for_now(encoder, self.recipe.serving.mirror, {**run.origin, "method": ["imported"]})


class _FinishedRun(Init):
    def __init__(self, path: Path, recipe: Recipe) -> None:
        super().__init__(path, recipe)
        self._run = run = RunFolder.finished(path)
        self.onnx_file = run.onnx
        self.plugins = run.config.get("plugins", {})
        stored = run.recipe()
        theirs = stored.encoder
        if not theirs.takes_images:
            raise InputError(f"{path} was trained on embeddings, so it cannot be --init. Use --embeddings.")
        if architecture := run.config.get("architecture"):
            run.fusion(recipe.serving.mirror)  # It refuses a fusion that an adapter cannot have.
            if "adapter" in architecture and recipe.freezing.adapter_units != stored.freezing.adapter_units:
                raise InputError(f"--init={path} has an adapter of another width. Leave out --adapter_units.")
        elif _shape_of(theirs) != _shape_of(recipe.encoder):
            raise InputError(
                f"--init={path} has another encoder. To start from it, set --backbone={theirs.backbone} "
                f"--image_size={theirs.input_size[0]} --embedding_size={theirs.embedding_size}."
            )

    @classmethod
    def implied_flags(cls, path: Path) -> dict[str, Any]:
        if not (run := RunFolder(path)).exists():
            return {}
        recipe = run.recipe()
        flags = ["backbone", "image_size", "embedding_size"]
        flags += [flag for name in recipe.run.method for flag in registry.METHODS[name].INHERITED]
        if "architecture" in run.config:
            flags += ["mirror", "freeze", "adapter_units"]
        return {flag: value for flag, value in recipe.as_flags().items() if flag in flags}

    def as_source(self) -> FrozenSource:
        config = self._run.config
        return FrozenSource(
            settings=config["settings"],
            label_maps={**config["label_maps"], "identity": []},
            architecture=config.get("architecture", {}),
        )

    def own_weights(self) -> Mapping[str, Any]:
        return named_weights([self._run.load_encoder()])

    def as_it_was(self, run: RunFolder) -> FaceModel:
        return open_model(self.path, ModelSettings(mirror=self.recipe.serving.mirror), export_run_for_now)

    def fingerprint(self) -> Any:
        return self._run.config

    def notes(self, protocol: Protocol) -> list[str]:
        return same_names(str(self.path), self._run.config["label_maps"]["identity"], protocol)

    def variant(self) -> Variant | None:
        return self._run.recipe().variant(self._run.config["label_maps"])


def _shape_of(encoder: EncoderSettings) -> tuple:
    return encoder.backbone, encoder.input_size, encoder.embedding_size


def kind_of(path: Path) -> type[Init]:
    kind = {".onnx": _Onnx, insightface.SUFFIX: _Safetensors}.get(path.suffix.lower(), _FinishedRun)
    if kind is _FinishedRun and path.is_file():
        raise InputError(
            f"--init takes a run folder, an .onnx file or a {insightface.SUFFIX} file, not {path}. "
            "Save PyTorch's weights with safetensors.torch.save_file."
        )
    if kind is not _FinishedRun and not path.is_file():
        raise InputError(f"--init={path} does not exist.")
    return kind


def open_init(recipe: Recipe) -> Init | None:
    if recipe.run.init is None:
        return None
    path = Path(recipe.run.init).expanduser()
    return kind_of(path)(path, recipe)
