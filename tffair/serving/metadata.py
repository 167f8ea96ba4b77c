"""What an export says of itself, in `assets.extra/tffair.json`."""

from pathlib import Path
from typing import Any, TypedDict

METADATA = Path("assets.extra", "tffair.json")


class TrainedOn(TypedDict, total=False):
    """How to recognise a model's training data, and find the people who were held out.

    `settings` has the flags that divided the people or drew the synthetic faces.
    """

    synthetic: bool
    fingerprint: str
    settings: dict[str, Any]
    group_by: list[str]
    listed_people: list[str]


class ExportMetadata(TypedDict, total=False):
    """`tffair` is the version that wrote it. Only a model that estimates groups internally has `groups`."""

    format: int
    tffair: str
    method: list[str]
    backbone: str
    trained_on: TrainedOn
    groups: list[str]
    height: int
    width: int
    mirror: str
    dimensions: int
