"""A run's `config.json`."""

from typing import Any, TypedDict

from tffair.data.report_schema import ImageCounts
from tffair.inference.metadata import FittedTo


class RunData(TypedDict):
    """`listed_people` joined the test split because the pair list names them."""

    layout: str
    synthetic: bool
    train: ImageCounts
    val: ImageCounts
    test: ImageCounts
    listed_people: list[str]


class OnnxBackbone(TypedDict):
    """How the run's `backbone.onnx` is fed, and the names of its input and output."""

    feed: dict[str, Any]
    ends: list[str]


class FrozenSource(TypedDict):
    """The entries of a config that rebuild the encoder in front of an adapter."""

    settings: dict[str, Any]
    label_maps: dict[str, list[str]]
    architecture: "Architecture"


class Architecture(TypedDict, total=False):
    """An encoder that its flags alone do not describe. An `adapter` without a `source` takes embeddings."""

    metric: str
    dimensions: int
    onnx: OnnxBackbone
    adapter: bool
    source: FrozenSource


class RunConfig(TypedDict, total=False):
    """What identifies a run.

    Attributes:
        versions: Those of Python and the libraries when the run began.
        flags: The flags that were given.
        settings: Every flag that shapes the result, with its resolved value.
        fingerprints: For each flag that names a file or a run, a digest of what was read there.
        images: A digest of the image files' bytes. Synthetic faces and runs of the first release lack it.
        label_maps: For each column of labels, the names that its integers stand for.
        plugins: For each part that a plug-in supplies, such as "--method=centre", that plug-in's module.
            A run without any lacks the entry.
        fitted_to: In a run on embeddings, how to recognise their encoder's.
    """

    format: int
    versions: dict[str, str]
    flags: dict[str, Any]
    settings: dict[str, Any]
    fingerprints: dict[str, str | None]
    images: str
    data: RunData
    label_maps: dict[str, list[str]]
    plugins: dict[str, str]
    architecture: Architecture
    fitted_to: FittedTo
