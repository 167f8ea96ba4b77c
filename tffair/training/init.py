"""What `--init` names: a finished run, an ONNX file, or weights as safetensors."""

import functools
import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tffair import registry
from tffair.data.protocol import Protocol
from tffair.errors import InputError
from tffair.models import insightface
from tffair.models.encoder import Encoder, Variant
from tffair.models.weights import assign_weights, named_weights
from tffair.serving.embedder import Embedder
from tffair.serving.exporting import export_for_now
from tffair.serving.foreign import ForeignEncoder
from tffair.serving.metadata import ExportMetadata
from tffair.training.architecture import with_architecture
from tffair.training.config import Architecture, FrozenSource
from tffair.training.devices import precision_policy
from tffair.training.recipe import Recipe
from tffair.training.run_folder import RunFolder

_ENCODER_FLAGS = ("backbone", "image_size", "embedding_size")


class Init:
    """A trained encoder to start from.

    Attributes:
        onnx_file: That of its graph, if it has one.
        plugins: Those that rebuilding it needs.
    """

    def __init__(self, path: Path, recipe: Recipe) -> None:
        self.path, self.onnx_file, self.recipe = path, path, recipe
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

    def as_served(self, origin: ExportMetadata) -> Embedder:
        """The encoder itself, as `evaluate` would open it."""
        raise NotImplementedError

    def fingerprint(self) -> Any:
        return hashlib.sha256(self.path.read_bytes()).hexdigest()

    def notes(self, protocol: Protocol) -> list[str]:
        return [
            f"Whom {self.path} was trained on is unknown. If on the scored people, the figures are too good."
        ]

    def variant(self) -> Variant | None:
        return None

    def architecture(self) -> Architecture:
        source = self.as_source()
        if not self._adds_adapter(source):
            return source["architecture"]
        encoder = with_architecture(
            Recipe.from_flags(source["settings"]), source["architecture"], self.onnx_file
        ).encoder
        size = encoder.embedding_size * (2 if self.recipe.serving.mirror == "concat" else 1)
        return Architecture(metric=encoder.metric.name, dimensions=size, adapter=True, source=source)

    def _adds_adapter(self, source: FrozenSource) -> bool:
        """An encoder that has one already goes on training that."""
        return self.recipe.freezing.freeze and "adapter" not in source["architecture"]

    def weights(self) -> Mapping[str, Any]:
        """Under the names that they have in the run's encoder."""
        prefix = "encoder/source/" if self._adds_adapter(self.as_source()) else ""
        return {prefix + name: weight for name, weight in self.own_weights().items()}

    def require_fit(self, variant: Variant | None) -> None:
        theirs = None if self._adds_adapter(self.as_source()) else self.variant()
        if theirs is not None and (theirs != variant or self.recipe.freezing.freeze_stages):
            raise InputError(f"--init={self.path} {theirs.describe_heirs()}")
        if theirs is None and variant is not None and (reason := variant.refuse_plain_start()):
            raise InputError(reason)


class _Onnx(Init):
    @classmethod
    def implied_flags(cls, path: Path) -> dict[str, Any]:
        return {"mirror": "none"}

    @functools.cached_property
    def _model(self) -> ForeignEncoder:
        return ForeignEncoder(
            self.path, self.recipe.foreign, self.recipe.serving.mirror, self.recipe.metric.metric
        )

    def as_source(self) -> FrozenSource:
        model = self._model
        if model.feed is None:
            raise InputError(f"{self.path} takes encoded images, so it cannot be trained.")
        architecture = Architecture(
            metric=model.metric.name,
            dimensions=model.dimensions,
            onnx={"feed": model.feed._asdict(), "ends": list(model.graph.parts)},
        )
        return FrozenSource(settings={}, label_maps={}, architecture=architecture)

    def as_served(self, origin: ExportMetadata) -> Embedder:
        return self._model

    def require_fit(self, variant: Variant | None) -> None:
        super().require_fit(variant)
        with precision_policy("float32"):
            encoder = Encoder(
                with_architecture(Recipe.from_flags({}), self.as_source()["architecture"], self.path).encoder
            )
        self._model.require_same_as(lambda images: encoder.backbone(images).numpy())


class _Safetensors(Init):
    @classmethod
    def implied_flags(cls, path: Path) -> dict[str, Any]:
        return insightface.implied_flags(path)

    def own_weights(self) -> dict[str, np.ndarray]:
        with precision_policy("float32"):
            return insightface.read_weights(
                self.path, self.recipe.encoder, self.recipe.foreign.input_order == "bgr"
            )

    def require_fit(self, variant: Variant | None) -> None:
        self.own_weights()
        super().require_fit(variant)

    def as_served(self, origin: ExportMetadata) -> Embedder:
        with precision_policy("float32"):
            encoder = Encoder(self.recipe.encoder)
        assign_weights(encoder, self.own_weights())
        return export_for_now(encoder, self.recipe.serving.mirror, {**origin, "method": ["imported"]})


class _Run(Init):
    def __init__(self, path: Path, recipe: Recipe) -> None:
        super().__init__(path, recipe)
        self._run = run = RunFolder.finished(path)
        self.onnx_file, self.plugins = run.onnx, run.config.get("plugins", {})
        theirs, ours = run.recipe().encoder, recipe.encoder
        if not theirs.takes_images:
            raise InputError(
                f"{path} was trained on embeddings, so no run can start from it. Use --embeddings."
            )
        if "architecture" in run.config:
            run.fusion(recipe.serving.mirror)
            if (
                "adapter" in run.config["architecture"]
                and recipe.freezing.adapter_units != run.recipe().freezing.adapter_units
            ):
                raise InputError(f"--init={path} has an adapter of another width. Leave out --adapter_units.")
        elif any(
            getattr(theirs, name) != getattr(ours, name)
            for name in ("backbone", "input_size", "embedding_size")
        ):
            raise InputError(
                f"--init={path} has another encoder. To start from it, set --backbone={theirs.backbone} "
                f"--image_size={theirs.input_size[0]} --embedding_size={theirs.embedding_size}."
            )

    @classmethod
    def implied_flags(cls, path: Path) -> dict[str, Any]:
        if not (run := RunFolder(path)).exists():
            return {}
        recipe = run.recipe()
        flags = [
            *_ENCODER_FLAGS,
            *(flag for name in recipe.run.method for flag in registry.METHODS[name].INHERITED),
        ]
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

    def as_served(self, origin: ExportMetadata) -> Embedder:
        return self._run.served(self.recipe.serving.mirror)

    def fingerprint(self) -> Any:
        return self._run.config

    def notes(self, protocol: Protocol) -> list[str]:
        return self._run.overlap(protocol)

    def variant(self) -> Variant | None:
        return self._run.recipe().variant(self._run.config["label_maps"])


def kind_of(path: Path) -> type[Init]:
    kind = {".onnx": _Onnx, insightface.SUFFIX: _Safetensors}.get(path.suffix.lower(), _Run)
    if kind is _Run and path.is_file():
        raise InputError(
            f"--init takes a run folder, an .onnx file or a {insightface.SUFFIX} file, not {path}. "
            "Save PyTorch's weights with safetensors.torch.save_file."
        )
    if kind is not _Run and not path.is_file():
        raise InputError(f"--init={path} does not exist.")
    return kind


def open_init(recipe: Recipe) -> Init | None:
    if recipe.run.init is None:
        return None
    path = Path(recipe.run.init).expanduser()
    return kind_of(path)(path, recipe)
