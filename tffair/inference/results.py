"""What a loaded model gives back."""

import json
import math
import os
from collections.abc import Mapping
from typing import Any, TypedDict

import numpy as np
import numpy.typing as npt

Floats = npt.NDArray[np.floating[Any]]
Booleans = npt.NDArray[np.bool_]


class Comparison(TypedDict):
    """An entry for each pair. With a `reason`, the score is NaN and the decision is false.

    At most the share `stranger_rate` of impostors reach the score, in the worst-served group. If the two
    faces seem to share an occlusion or a degradation, it is the share under the worst one. It is NaN if the
    model does not know. Where the score is `beyond_data`, the true rate may be far lower.
    """

    score: Floats
    decision: Booleans
    reason: list[str | None]
    stranger_rate: Floats
    beyond_data: Booleans


class Verification(TypedDict):
    """One decision, as in a `Comparison`. It rests on so many enrolled `photographs`."""

    score: float
    threshold: float
    decision: bool
    reason: str | None
    stranger_rate: float | None
    beyond_data: bool
    photographs: int


class Embeddings(TypedDict, total=False):
    """A row for each face. A face with a `reason` has rows of NaN, which match nothing.

    `embedding` is the one to store. A debias run also gives `probe` and `gallery`, whose dot product is the
    score. `reason` is there only if some face has one.
    """

    embedding: Floats
    probe: Floats
    gallery: Floats
    reason: list[str | None]


class FoundFace(TypedDict):
    """In the pixels of the image as it is shown. A face with a `reason` has no embedding.

    Attributes:
        box: Left, top, right and bottom.
        landmarks: The x and y of the eyes, the nose and the corners of the mouth.
    """

    box: list[float]
    landmarks: list[list[float]]
    embedding: list[float] | None
    reason: str | None


def to_json(result: object) -> str:
    """Any result of tffair's. Arrays become lists, tables become lists of rows, and NaN becomes null."""
    return json.dumps(_plain(result), ensure_ascii=False, allow_nan=False)


def _plain(value: Any) -> Any:
    if hasattr(value, "to_records"):  # A DataFrame.
        return _plain(value.astype(object).where(value.notna(), None).to_dict("records"))
    if isinstance(value, np.ndarray | np.generic):
        return _plain(value.tolist())
    if isinstance(value, Mapping):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return os.fspath(value) if isinstance(value, os.PathLike) else value
