"""Embeddings, with what is known of where they came from."""

import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tffair.errors import InputError

if TYPE_CHECKING:  # verify starts without it.
    import pandas as pd

REMEDY_METRIC = "dot"
_BLOCK_ROWS = 4096  # A mapped file is checked so many rows at a time, to bound the memory.
# Fewer numbers may be something else than an embedding: a box has 4, and landmarks have 10 or 15.
FEWEST_DIMENSIONS = 16


class Origin(NamedTuple):
    """Which model made some vectors. Its `stage` is "encoder", "adapter" or "remedy"."""

    model_digest: str
    stage: str

    def describe(self) -> str:
        return f"the {self.stage} {self.model_digest[:12]}"


class RowIds(NamedTuple):
    """The rising `numbers` by which an index knows its rows. They may have been added in another order."""

    numbers: np.ndarray
    added_in_order: bool


@dataclasses.dataclass(frozen=True, eq=False)
class Vectors:
    """Rows [N, D] of any length.

    Attributes:
        name: What messages call them.
        splits: How the model's own run divided these images, if it did.
        metric: The metric that they were written for, unless that was the cosine. With "dot", a row
            is a probe vector followed by a gallery vector.
        trained_on: The model's record of its training data, by which its held-out people are found.
        labels: The text that stands beside them in their file, by its columns' names in lower case.
        refused: The paths of the images that have no row, each with its reason.
        keeps_failures: Whether a row may stand for a face that could not be embedded, as in a log.
    """

    name: str
    rows: np.ndarray
    paths: np.ndarray | None = None
    splits: np.ndarray | None = None
    metric: str | None = None
    origin: Origin | None = None
    trained_on: Any = None
    labels: "pd.DataFrame | None" = None
    ids: RowIds | None = None
    refused: Mapping[str, str] = dataclasses.field(default_factory=dict)
    keeps_failures: bool = False

    def __post_init__(self) -> None:
        rows = self.rows
        if rows.ndim != 2 or rows.dtype.kind not in "fiu" or len(rows) == 0 or rows.shape[1] < 2:
            found = f"{rows.dtype} of shape {rows.shape}"
            raise InputError(f"{self.name} must hold numbers, one row for each image, not {found}.")
        if self.paths is not None and self.paths.shape != (len(rows),):
            raise InputError(f"{self.name} has {len(rows)} embeddings, but {self.paths.size} paths.")
        failed = np.empty(0) if self.keeps_failures else np.flatnonzero(self.failures())
        if len(failed):
            image = f"row {failed[0]}" if self.paths is None else self.paths[failed[0]]
            raise InputError(
                f"In {self.name}, the embedding of {image} is NaN, infinite or all zeros, or is empty or "
                "one number throughout. Embed that image again, or leave it out."
            )

    def failures(self) -> np.ndarray:
        """Marks the rows that stand for a face that could not be embedded."""
        starts = range(0, len(self.rows), _BLOCK_ROWS)
        return np.concatenate([_stand_for_failures(self.rows[at : at + _BLOCK_ROWS]) for at in starts])

    @property
    def have_remedy(self) -> bool:
        return self.metric == REMEDY_METRIC

    def refuse_remedy(self) -> None:
        if self.have_remedy:
            raise InputError(
                f"{self.name} holds a remedy's vectors already. Give the encoder's own embeddings."
            )


def _stand_for_failures(rows: np.ndarray) -> np.ndarray:
    """Marks what programs write where they could not embed a face."""
    squares = np.einsum("nd,nd->n", rows, rows)
    # One pass clears nearly every row of a large gallery.
    doubtful = ~np.isfinite(squares) | (squares == 0) | (rows[:, 0] == rows[:, 1])
    looked_at = rows[doubtful]
    is_constant = (looked_at == looked_at[:, :1]).all(axis=1) & (rows.shape[1] >= FEWEST_DIMENSIONS)
    doubtful[doubtful] = ~np.isfinite(looked_at).all(axis=1) | ~looked_at.any(axis=1) | is_constant
    return doubtful


def require_same_origin(name: str, origin: Origin | None, other_name: str, other: Origin | None) -> None:
    """Vectors can be compared only if one model made them. An origin that is unknown passes."""
    if origin is not None and other is not None and origin != other:
        raise InputError(
            f"The vectors of {other_name} were made by {other.describe()}, and those of {name} by "
            f"{origin.describe()}, so they cannot be compared. Embed both with one model."
        )
