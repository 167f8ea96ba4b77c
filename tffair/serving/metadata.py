"""What an export says of itself, in `assets.extra/tffair.json`."""

from pathlib import Path
from typing import Any, TypedDict, cast

from tffair.audit.sections import ModelFacts, Report

METADATA = Path("assets.extra", "tffair.json")
CARD = Path("assets.extra", "model_card.html")


class TrainedOn(TypedDict, total=False):
    """How to recognise a model's training data, and find the people who were held out.

    `settings` has the flags that divided the people or drew the synthetic faces.
    """

    synthetic: bool
    fingerprint: str
    settings: dict[str, Any]
    group_by: list[str]
    listed_people: list[str]
    division_seed: int


class Threshold(TypedDict, total=False):
    """A pair matches at or above it, or by distance at or below it.

    One that the user gave has no `target_fmr`.
    """

    threshold: float
    target_fmr: float


def thresholds_of(report: Report) -> list[Threshold]:
    return [
        cast(Threshold, {key: value for key, value in point.items() if key in Threshold.__annotations__})
        for point in report["operating_points"]
    ]


def is_audit_of(report: Report, mirror: str) -> bool:
    """Whether a run's `report` has thresholds that hold for its encoder with this mirror fusion."""
    return "intervals" in report and report["model"]["mirror"] == mirror


class RemedyMetadata(TypedDict):
    """A remedy, and the embeddings that it was fitted on.

    Attributes:
        group_use: What it does with `groups`: "none", "inferred" or "known".
        takes: "images" if the encoder is there too, and otherwise "embeddings".
        metric, dimensions, unit_length: Of the encoder's embeddings.
        impostor_pairs: How many set the thresholds.
    """

    parts: list[str]
    group_use: str
    groups: list[str]
    takes: str
    encoder: ModelFacts
    metric: str
    dimensions: int
    unit_length: bool
    impostor_pairs: int


class ExportMetadata(TypedDict, total=False):
    """`tffair` is the version that wrote it. Only a model that estimates groups internally has `groups`.

    `threshold` is the first of the `thresholds`, and the one that the graph decides by. A model that takes
    embeddings has no `height` and `width`. Without a `metric`, scores are dot products.
    """

    format: int
    tffair: str
    method: list[str]
    backbone: str
    trained_on: TrainedOn
    groups: list[str]
    height: int
    width: int
    mirror: str
    metric: str
    dimensions: int
    threshold: float
    thresholds: list[Threshold]
    remedy: RemedyMetadata
