"""What an export says of itself, in `assets.extra/tffair.json`."""

import hashlib
from pathlib import Path
from typing import Any, TypedDict, cast

from tffair.data.report_schema import ModelFacts, Report, Threshold
from tffair.matching.discounted import Discounted
from tffair.matching.metrics import DOT, METRICS, Metric
from tffair.matching.remedies.profile import StoredProfile
from tffair.matching.score_curves import ConditionShortfall, StoredCurve

METADATA = Path("assets.extra", "tffair.json")
CARD = Path("assets.extra", "model_card.html")
DISCOUNT = "discount.npz"  # In a trained run.
_DIGEST = "sha256:"


def newest_version(base: Path, prefix: str = "") -> int:
    """The highest version under `base`, or 0."""
    numbers = (path.name.removeprefix(prefix) for path in base.glob(f"{prefix}*"))
    return max(map(int, filter(str.isdecimal, numbers)), default=0)


class TrainedOn(TypedDict, total=False):
    """How to recognise a model's training data, and find the people who were held out.

    `settings` has the flags that divided the people or drew the synthetic faces. `listed_people` joined the
    test split because a pair list names them. They are stored by `name_digest`, or in older files by name.
    """

    synthetic: bool
    fingerprint: str
    settings: dict[str, Any]
    group_by: list[str]
    listed_people: list[str]
    division_seed: int


def name_digest(name: str) -> str:
    if name.startswith(_DIGEST):
        return name
    return _DIGEST + hashlib.sha256(name.encode(errors="surrogateescape")).hexdigest()[:16]


def without_names(trained_on: TrainedOn) -> TrainedOn:
    """For a file that is handed on."""
    return {**trained_on, "listed_people": sorted(map(name_digest, trained_on["listed_people"]))}


class FittedTo(TypedDict, total=False):
    """The embeddings that a remedy or an adapter takes. The digest is there if their encoder was known."""

    model_digest: str
    is_fine_tuned: bool  # By debias, so that the user may still hold the original's vectors.
    profile: StoredProfile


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
    """

    parts: list[str]
    group_use: str
    groups: list[str]
    takes: str
    encoder: ModelFacts
    metric: str
    dimensions: int
    unit_length: bool


class ExportMetadata(TypedDict, total=False):
    """`tffair` is the version that wrote it. Only a model that estimates groups internally has `groups`.

    `threshold` is the first of the `thresholds`, and the one that the graph decides by. A model that takes
    embeddings has no `height` and `width`. Without a `metric`, scores are dot products. `model_sha256` is
    that of the run, so that the run and all its exports are known to give the same vectors. A remedy has
    `curves` for each number of enrolled photographs, and `search_thresholds` for the gallery that it was
    tested with. The graph of a remedy that is told the groups `takes_unknown_groups` if it gives them the
    strictest shift. A trained encoder's `discount` is the text of its metric `Discounted`.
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
    search_thresholds: list[Threshold]
    curves: list[StoredCurve]
    shortfall: ConditionShortfall
    remedy: RemedyMetadata
    takes_unknown_groups: bool
    fitted_to: FittedTo
    model_sha256: str
    do_not_deploy: list[str]
    missed_conditions: list[str]
    discount: str


def metric_in(metadata: ExportMetadata) -> Metric:
    if "remedy" in metadata:
        return DOT
    plain = METRICS[metadata.get("metric", "cosine")]
    return Discounted.of_text(plain, metadata["discount"]) if "discount" in metadata else plain


def facts_in(metadata: ExportMetadata) -> ModelFacts:
    if about := metadata.get("remedy"):
        return {**about["encoder"], "remedy": about["parts"], "dimensions": metadata["dimensions"]}
    return ModelFacts(
        method=metadata["method"],
        backbone=metadata["backbone"],
        mirror=metadata["mirror"],
        dimensions=metadata["dimensions"],
        trained_on_synthetic=metadata["trained_on"]["synthetic"],
    )
