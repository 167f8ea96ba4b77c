"""Every setting that shapes a run's result, resolved from a preset, the data and the flags."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from tffair.audit.settings import AuditSettings, ConfidenceSettings
from tffair.data.protocol import SplitSettings
from tffair.data.readers.sources import SYNTHETIC, ReadSettings, SourceSettings
from tffair.data.sampler import SamplerSettings
from tffair.data.splits import SubsetSettings
from tffair.data.synthetic.dataset import SyntheticSettings
from tffair.errors import InputError
from tffair.images.faces import AlignedSettings, GuardSettings
from tffair.inference.settings import ArraySettings, ForeignSettings, ServingSettings, TrainedMetricSettings
from tffair.methods import registry
from tffair.methods.base import Method
from tffair.models.encoder import Encoder, EncoderSettings, Variant
from tffair.settings import Settings, clean_flags, setting
from tffair.training.hardware import best_precision
from tffair.training.optimisation import OptimiserSettings
from tffair.training.pipeline.augment import AugmentSettings

_ONLY_MIRRORING = {f"augment_{name}": 0 for name in ("shift", "zoom", "rotation", "colour", "grey")}
# These are chosen to be gentle, since fine-tuning easily makes a good encoder worse.
_FINE_TUNING = {
    "optimiser": "adam",
    "weight_decay": 0,
    "dropout": 0,
    "batch_statistics": False,
    "keep": "best",
    "scale": 32,
    "margin": 0.15,
    "images_per_person": 2,
    "max_images": 4,
}
# The small preset is the settings' own defaults.
PRESETS: dict[str, dict[str, Any]] = {
    "small": {},
    "paper": {  # After ArcFace's ResNet-50. Each method overrides these with its own paper's.
        "backbone": "iresnet50",
        "precision": "auto",
        "embedding_size": 512,
        "dropout": 0.4,
        "scale": 64,
        "margin": 0.5,
        "batch_size": 256,
        "min_images": 1,
        "max_images": 0,
        "epochs": 20,
        "warmup": 0,
        "weight_decay": 5e-4,
        "rate_drops": (0.4, 0.65, 0.75),
        **_ONLY_MIRRORING,
    },
    "tune": {**_FINE_TUNING, **_ONLY_MIRRORING, "learning_rate": 0.001, "epochs": 3, "warmup": 0.1},
    "adapt": {
        **_FINE_TUNING,
        "learning_rate": 0.002,
        "start_decay": 0.1,
        "warmup": 0,
        "batch_size": 256,
        "epochs": 16,
        "steps_per_epoch": 25,
    },
}
# The small preset's length is a choice, made so that a run suits a laptop's CPU.
_SMALL_SYNTHETIC = {"image_size": 32, "epochs": 12}
_SMALL_IMAGES = 320_000  # It trains on about this many in all.
_FEWEST_EPOCHS, _MOST_EPOCHS = 5, 100
# What a run did if it is older than one of these flags.
_BEFORE_THEIR_FLAGS = {"aligned": True, "gac_routing": "likeliest", "dal_rise": 0, "dal_directions": 1}


@dataclasses.dataclass(frozen=True)
class RunSettings(Settings):
    method: tuple[str, ...] = setting(
        (registry.DEFAULT_HEAD,), "One loss head, and any debiasing methods to add.", choices=registry.METHODS
    )
    preset: str = setting(
        "small",
        "A set of defaults for the other flags. It is tune with --init, and adapt with a frozen encoder.",
        choices=PRESETS,
    )
    seed: int = setting(0, "Seed of the weights, batches, augmentation and dropout.", at_least=0, below=2**32)
    init: str | None = setting(
        None, "A finished run, an .onnx encoder, or weights as .safetensors, to start from.", names="run"
    )
    precision: str = setting(
        "float32",
        "The backbone's floating-point type. auto uses mixed precision where the hardware supports it.",
        choices=("float32", "mixed_float16", "mixed_bfloat16", "auto"),
    )
    split: str = setting("test", "The split to evaluate on. Use val for tuning.", choices=("test", "val"))

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "method", registry.complete(self.method))
        if self.precision == "auto":  # An adapter would gain no time, and lose the embeddings' last digits.
            object.__setattr__(self, "precision", "float32" if self.preset == "adapt" else best_precision())


@dataclasses.dataclass(frozen=True)
class FreezingSettings(Settings):
    embeddings: str | None = setting(
        None, "An encoder's saved embeddings of --data, to train on in place of the images.", names="file"
    )
    freeze: bool = setting(False, "Freeze the --init encoder, and train an adapter on its embeddings.")
    freeze_stages: int = setting(0, "Freeze only this many of the first stages of --init.", at_least=0)
    adapter_units: int = setting(128, "The adapter's hidden width; 0 makes it linear.", at_least=0)


@dataclasses.dataclass(frozen=True)
class RunAuditSettings(AuditSettings):
    fmr: tuple[float, ...] = setting(
        (),
        "Target FMRs. Each gets a threshold that is set to keep every group's FMR within it, and the "
        "exported model decides by the first. Default: 0.01,0.001, unless --threshold is given.",
        above=0,
        below=1,
    )


@dataclasses.dataclass(frozen=True)
class PromiseSettings(ConfidenceSettings):
    discount: bool = setting(
        True,
        "Learn to lower the score of two faces that share an occlusion or a degradation, such as a mask or "
        "blur. Without it, pairs are scored as in the papers.",
    )


@dataclasses.dataclass(frozen=True)
class Recipe:
    run: RunSettings
    freezing: FreezingSettings
    metric: TrainedMetricSettings
    alignment: AlignedSettings
    guarding: GuardSettings
    array: ArraySettings
    foreign: ForeignSettings
    source: SourceSettings
    reading: ReadSettings
    split: SplitSettings
    subset: SubsetSettings
    synthetic: SyntheticSettings
    encoder: EncoderSettings
    sampler: SamplerSettings
    augment: AugmentSettings
    optimiser: OptimiserSettings
    serving: ServingSettings
    audit: RunAuditSettings
    promise: PromiseSettings
    method_settings: tuple[Settings, ...]

    @classmethod
    def _core(cls) -> dict[str, Any]:
        fields = dataclasses.fields(cls)
        return {field.name: field.type for field in fields if field.name != "method_settings"}

    @classmethod
    def groups(cls) -> list[type[Settings]]:
        """Every class of settings that a recipe can hold."""
        of_methods = dict.fromkeys(method.SETTINGS for method in registry.METHODS.values())
        return [*cls._core().values(), *of_methods]

    @classmethod
    def from_flags(cls, flags: Mapping[str, Any]) -> "Recipe":
        """The `flags` override the head's defaults, those the other methods', and those the preset's."""
        run = RunSettings.from_flags(flags)
        chosen = [registry.METHODS[name] for name in run.method]
        resolved = {"data": SYNTHETIC, **PRESETS[run.preset]}
        if run.preset == "small" and flags.get("data", SYNTHETIC) == SYNTHETIC:
            resolved.update(_SMALL_SYNTHETIC)
        for method in reversed(chosen):
            own = {**method.preset(run.preset, chosen[0]), **({} if run.init is None else method.WITH_INIT)}
            resolved.update(clean_flags(own, cls.groups()))
        resolved.update(flags)
        core = {name: group.from_flags(resolved) for name, group in cls._core().items()}
        return cls(**core, method_settings=tuple(method.SETTINGS.from_flags(resolved) for method in chosen))

    @classmethod
    def from_stored(cls, settings: Mapping[str, Any]) -> "Recipe":
        """That of a run's stored settings, which may be older than some flags."""
        return cls.from_flags({**_BEFORE_THEIR_FLAGS, **settings})

    def changing(self, group: str, **values: Any) -> "Recipe":
        """A copy in which one group of settings has these values."""
        return dataclasses.replace(self, **{group: dataclasses.replace(getattr(self, group), **values)})

    def with_length(self, images_per_pass: int) -> "Recipe":
        """Fills in the steps and epochs that were left to the data."""
        steps = self.optimiser.steps_per_epoch or max(images_per_pass // self.sampler.batch_size, 1)
        fitted = round(_SMALL_IMAGES / (steps * self.sampler.batch_size))
        if (epochs := self.optimiser.epochs) is None:
            epochs = min(max(fitted, _FEWEST_EPOCHS), _MOST_EPOCHS)
        return self.changing("optimiser", steps_per_epoch=steps, epochs=epochs)

    @property
    def length(self) -> tuple[int, int]:
        """The epochs and the steps in each, once `with_length` has settled them."""
        assert self.optimiser.epochs is not None and self.optimiser.steps_per_epoch
        return self.optimiser.epochs, self.optimiser.steps_per_epoch

    def as_flags(self) -> dict[str, Any]:
        """The settings that have an effect on this run."""
        freezing = self.freezing
        init = (self.run.init or "").lower()
        applies = {
            "synthetic": self.source.data == SYNTHETIC,
            "freezing": init or freezing.embeddings,
            "metric": init.endswith(".onnx") or freezing.embeddings,
            "array": freezing.embeddings,
            "foreign": init.endswith((".onnx", ".safetensors")),
            "encoder": not (init.endswith(".onnx") or freezing.embeddings),
            "augment": not (freezing.embeddings or freezing.freeze or freezing.freeze_stages),
        }
        groups = [getattr(self, name) for name in self._core() if applies.get(name, True)]
        groups += self.method_settings
        return {flag: value for group in groups for flag, value in group.as_flags().items()}

    def make_methods(self) -> list[Method]:
        chosen = zip(self.run.method, self.method_settings, strict=True)
        return [registry.METHODS[name](settings) for name, settings in chosen]

    def variant(self, label_maps: Mapping[str, Sequence[str]]) -> Variant | None:
        variants = list(filter(None, (method.variant(label_maps) for method in self.make_methods())))
        if len(variants) > 1:
            raise InputError(f"Two of --method={','.join(self.run.method)} need different encoders.")
        return variants[0] if variants else None

    def make_encoder(self, label_maps: Mapping[str, Sequence[str]]) -> Encoder:
        refiners = [layer for method in self.make_methods() for layer in method.refiners()]
        variant = self.variant(label_maps)
        return Encoder(self.encoder, refiners) if variant is None else variant.build(self.encoder, refiners)
