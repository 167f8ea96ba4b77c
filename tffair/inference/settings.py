"""How a model is opened and fed."""

import dataclasses

from tffair.discovery import PluginSettings
from tffair.errors import InputError
from tffair.matching.metrics import COSINE, COSINE_DISTANCE, EUCLIDEAN, METRICS, Metric
from tffair.runtime import RuntimeSettings
from tffair.settings import Settings, setting

FUSIONS = ("sum", "concat", "none")


@dataclasses.dataclass(frozen=True)
class ServingSettings(Settings):
    mirror: str = setting(
        "sum", "How the embeddings of a face and its mirror image are fused.", choices=FUSIONS
    )


@dataclasses.dataclass(frozen=True)
class FusionSettings(Settings):
    mirror: str | None = setting(
        None,
        "How the embeddings of a face and its mirror image are fused. Default: as in the run, or none for a "
        "foreign model.",
        choices=FUSIONS,
    )


@dataclasses.dataclass(frozen=True)
class MetricSettings(Settings):
    metric: str | None = setting(
        None,
        "How a foreign model's embeddings are compared. With euclidean they keep their lengths, and with "
        "euclidean_l2 they are scaled to length 1 first. Default: cosine.",
        choices=METRICS,
    )


@dataclasses.dataclass(frozen=True)
class TrainedMetricSettings(Settings):
    metric: str | None = setting(
        None,
        "How a foreign model's embeddings are compared. With euclidean they keep their lengths. Default: "
        "cosine.",
        choices=(COSINE.name, EUCLIDEAN.name),
    )


@dataclasses.dataclass(frozen=True)
class DistanceSettings(Settings):
    distances: bool = setting(
        False,
        "Scores and thresholds are distances. With --metric=cosine they are 1 - cosine. For embeddings "
        "without --metric, they are Euclidean.",
    )


@dataclasses.dataclass(frozen=True)
class ArraySettings(Settings):
    array: str | None = setting(
        None, "The array or the column that holds the embeddings, if a file has several that could."
    )


@dataclasses.dataclass(frozen=True)
class ForceSettings(Settings):
    force: bool = setting(False, "Use a run even though its own report says not to deploy it.")


@dataclasses.dataclass(frozen=True)
class ForeignSettings(Settings):
    """The defaults are insightface's convention."""

    input_mean: tuple[float, ...] = setting(
        (),
        "A foreign model's float input is (grey level - mean) / std. One number, or one a channel. "
        "Default: 127.5 for both, or no scaling if an ONNX graph begins with its own.",
    )
    input_std: tuple[float, ...] = setting(
        (), "The std in (grey level - mean) / std. See --input_mean.", above=0
    )
    input_standardise: bool = setting(
        False, "Scale each image by its own mean and deviation, as FaceNet does."
    )
    input_order: str = setting("rgb", "A foreign model's order of channels.", choices=("rgb", "bgr"))
    input_size: tuple[int, ...] = setting(
        (112,),
        "The height, or height,width, of a foreign model's input, if it does not state them.",
        at_least=1,
        below=4097,
    )
    signature: str = setting("serving_default", "The signature to call in a foreign SavedModel.")
    output_name: str | None = setting(
        None, "The output that is the embedding, if a foreign model has several."
    )
    input_check: bool = setting(
        True, "Stop if a foreign model cannot tell synthetic faces apart with these input flags."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.input_standardise and (self.input_mean or self.input_std):
            raise InputError(
                "--input_standardise takes the place of --input_mean and --input_std. Leave them out."
            )
        for flag, most in {"input_mean": 3, "input_std": 3, "input_size": 2}.items():
            if len(getattr(self, flag)) not in (0, 1, most):
                raise InputError(f"--{flag} takes 1 or {most} numbers.")


@dataclasses.dataclass(frozen=True)
class ModelSettings(
    MetricSettings, DistanceSettings, FusionSettings, ForeignSettings, RuntimeSettings, PluginSettings
):
    """All that `open_model` is told."""

    @property
    def named_metric(self) -> Metric | None:
        named = METRICS[self.metric] if self.metric else None
        if not self.distances:
            return named
        return COSINE_DISTANCE if named is COSINE else named or EUCLIDEAN


# The flags of a command that opens a model, but is given no threshold.
MODEL_SETTINGS = (MetricSettings, FusionSettings, ForeignSettings, RuntimeSettings, PluginSettings)
