"""How an encoder is exported, and how one is fed. These load without TensorFlow."""

import dataclasses

from tffair.matching.metrics import METRICS
from tffair.settings import Settings, setting

FUSIONS = ("sum", "concat", "none")
MODEL_HELP = "A run folder, a SavedModel, a folder of its versions (the newest is used), or an ONNX file."


@dataclasses.dataclass(frozen=True)
class ServingSettings(Settings):
    mirror: str = setting("sum", "How an image's embedding joins its mirror image's.", choices=FUSIONS)


@dataclasses.dataclass(frozen=True)
class FusionSettings(Settings):
    mirror: str | None = setting(
        None,
        "Mirror fusion. Default: the one that the run set, or none for a foreign model.",
        choices=FUSIONS,
    )


@dataclasses.dataclass(frozen=True)
class MetricSettings(Settings):
    metric: str | None = setting(
        None,
        "How a foreign model's embeddings are compared. With euclidean they keep their lengths. Default: "
        "cosine.",
        choices=METRICS,
    )


@dataclasses.dataclass(frozen=True)
class FormatSettings(Settings):
    format: str | None = setting(
        None,
        "Default: savedmodel, or onnx for an .onnx file, and for a debias run on an ONNX encoder.",
        choices=("savedmodel", "onnx"),
    )


@dataclasses.dataclass(frozen=True)
class ForceSettings(Settings):
    force: bool = setting(False, "Use a run even though its own report says not to deploy it.")


@dataclasses.dataclass(frozen=True)
class GraphSettings(Settings):
    winograd: bool = setting(
        False, "Write wide convolutions as matrix products: faster on some CPUs, and not meant for a GPU."
    )


@dataclasses.dataclass(frozen=True)
class ForeignSettings(Settings):
    """The defaults are insightface's convention."""

    input_mean: tuple[float, ...] = setting(
        (),
        "A foreign model's float input is (grey level - mean) / std. One number, or one a channel. "
        "Default: 127.5 for both, or no scaling if an ONNX graph begins with its own.",
    )
    input_std: tuple[float, ...] = setting((), "See --input_mean.", above=0)
    input_standardise: bool = setting(
        False, "Scale each image by its own mean and deviation, as FaceNet does."
    )
    input_order: str = setting("rgb", "A foreign model's order of channels.", choices=("rgb", "bgr"))
    input_size: tuple[int, ...] = setting(
        (112,), "Height, or height,width, where a foreign model leaves them open.", at_least=1, below=4097
    )
    signature: str = setting("serving_default", "The signature of a foreign SavedModel.")
    output_name: str | None = setting(
        None, "The output that is the embedding, if a foreign model has several."
    )
