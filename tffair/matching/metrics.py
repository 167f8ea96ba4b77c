"""How embeddings are compared. A score is higher for faces that are more alike, so a distance is negated."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tffair.cores import on_blas_threads
from tffair.data.vectors import REMEDY_METRIC, Vectors
from tffair.errors import InputError
from tffair.notes import Note

_BLOCK_SCORES = 16_000_000  # 64 MB in float32.
_MOST_ACCEPTED = 0.8  # A choice. Nobody means a threshold to accept more of all pairs.
WHICH_METRIC = (
    "Add --metric=cosine if it is a cosine, --metric=euclidean if it is a distance, as dlib's is, or "
    "--metric=cosine --distances if it is 1 - cosine, as deepface's is."
)
_LONG_LIST = 1_000_000  # Pairs. A shorter list is quick either way.
_GATHERING_COST = 60  # A pair by itself costs roughly as much as so many in a matrix product.
_ROUNDING = 1e-3  # How far a stored length or a typed threshold may miss an exact value.
_SAMPLE = 1000  # Rows that are enough for a rough answer.


def unit_rows(vectors: np.ndarray) -> np.ndarray:
    """Scales each row to length 1. A row of zeros stays."""
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)


def row_blocks(count: int, width: int) -> Iterator[slice]:
    """Cuts `count` rows into ranges that fit in one block, at `width` numbers a row."""
    step = max(_BLOCK_SCORES // max(width, 1), 1)
    return (slice(start, min(start + step, count)) for start in range(0, count, step))


class Metric:
    """By itself, the scale of scores that someone else computed. Its subclasses compare embeddings.

    Attributes:
        name: What a report calls it.
        is_distance: Whether users see scores and thresholds negated, as distances.
        keeps_lengths: Whether the lengths of an encoder's vectors matter, and not their directions alone.
        is_geometric: Whether the rows are points in a space, so that scores have bounds and angles a meaning.
        plain: The same without a trained run's discount, as stored embeddings name it.
    """

    keeps_lengths = False
    is_geometric = True

    def __init__(self, name: str, is_distance: bool = False) -> None:
        self.name = name
        self.is_distance = is_distance
        self.plain = self

    def shown(self, value: Any) -> Any:
        """Turns a score into what the user sees, or the reverse."""
        return 0 - value if self.is_distance else value

    def require_on_scale(self, threshold: float) -> None:
        """Refuses a user's threshold that cannot be one of its scores."""
        if self.plain is COSINE and abs(threshold) > 1 + _ROUNDING:
            raise InputError(
                f"--threshold is a cosine, from -1 to 1, not {threshold:g}. For a distance, set "
                "--metric=euclidean."
            )
        if self in (COSINE_DISTANCE, EUCLIDEAN_L2) and threshold > 2 + _ROUNDING:
            raise InputError(f"--threshold is a distance between directions, from 0 to 2, not {threshold:g}.")
        if self.is_distance and threshold < -_ROUNDING:
            raise InputError(f"--threshold is a distance, which cannot be {threshold:g}.")

    def prepare(self, vectors: np.ndarray) -> np.ndarray:
        """A model's vectors in the form that the methods below take."""
        raise NotImplementedError

    def matrix(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def against(self, rows: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        """The `matrix` of prepared rows with a model's vectors."""
        return self.matrix(rows, self.prepare(vectors))

    def rowwise(self, one: np.ndarray, other: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def of_pairs(self, embeddings: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        if len(first) > _LONG_LIST and len(embeddings) ** 2 < _GATHERING_COST * len(first):
            return self._from_matrix(embeddings, first, second)
        blocks = row_blocks(len(first), 32 * embeddings.shape[1])  # Short ones stay in the cache.

        def of_block(pairs: slice) -> np.ndarray:
            return self.rowwise(embeddings[first[pairs]], embeddings[second[pairs]])

        return np.concatenate(list(on_blas_threads(of_block, list(blocks))))

    def _from_matrix(self, embeddings: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        scores = np.empty(len(first), embeddings.dtype)
        for rows in row_blocks(len(embeddings), len(embeddings)):
            if len(own := np.flatnonzero((first >= rows.start) & (first < rows.stop))):
                scores[own] = self.matrix(embeddings[rows], embeddings)[first[own] - rows.start, second[own]]
        return scores

    def score_range(self, embeddings: np.ndarray) -> tuple[float, float]:
        """Bounds that no pair's score passes, or that few pass if the metric is not geometric."""
        raise NotImplementedError

    def tie(self, embeddings: np.ndarray) -> float:
        """How far apart rounding can put two equal scores."""
        low, high = self.score_range(embeddings)
        return 5e-7 * (high - low)  # About four times float32's precision.


class _Cosine(Metric):
    def prepare(self, vectors: np.ndarray) -> np.ndarray:
        return unit_rows(np.asarray(vectors, np.float32))

    def matrix(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return rows @ columns.T

    def against(self, rows: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        vectors = np.asarray(vectors, np.float32)
        scores = rows @ vectors.T
        scores /= np.maximum(np.sqrt(np.einsum("nd,nd->n", vectors, vectors)), 1e-12)
        return scores

    def rowwise(self, one: np.ndarray, other: np.ndarray) -> np.ndarray:
        return np.einsum("nd,nd->n", one, other)

    def score_range(self, embeddings: np.ndarray) -> tuple[float, float]:
        return -1.0, 1.0


class _CosineDistance(_Cosine):
    """1 - cosine, as deepface and SciPy have it."""

    def matrix(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return super().matrix(rows, columns) - 1

    def against(self, rows: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        return super().against(rows, vectors) - 1

    def rowwise(self, one: np.ndarray, other: np.ndarray) -> np.ndarray:
        return super().rowwise(one, other) - 1

    def score_range(self, embeddings: np.ndarray) -> tuple[float, float]:
        return -2.0, 0.0


class _Euclidean(Metric):
    """It works in float64, since short distances between long vectors are small differences of large sums."""

    keeps_lengths = True

    def prepare(self, vectors: np.ndarray) -> np.ndarray:
        return np.asarray(vectors, np.float64)

    def matrix(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        squares = rows @ columns.T
        squares *= -2
        squares += np.einsum("nd,nd->n", rows, rows)[:, None]
        squares += np.einsum("nd,nd->n", columns, columns)
        return np.negative(np.sqrt(np.maximum(squares, 0, out=squares), out=squares), out=squares)

    def rowwise(self, one: np.ndarray, other: np.ndarray) -> np.ndarray:
        return -np.linalg.norm(one - other, axis=1)

    def score_range(self, embeddings: np.ndarray) -> tuple[float, float]:
        radius = np.linalg.norm(embeddings - embeddings.mean(axis=0), axis=1).max()
        return (-2 * float(radius) if radius else -1.0), 0.0


class _UnitEuclidean(_Euclidean):
    keeps_lengths = False

    def prepare(self, vectors: np.ndarray) -> np.ndarray:
        return unit_rows(super().prepare(vectors))


class _Dot(Metric):
    """A remedy's score. A row is a face's probe vector followed by its gallery vector."""

    is_geometric = False

    def prepare(self, vectors: np.ndarray) -> np.ndarray:
        return np.asarray(vectors, np.float32)

    def matrix(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return sides(rows)[0] @ sides(columns)[1].T

    def rowwise(self, one: np.ndarray, other: np.ndarray) -> np.ndarray:
        return np.einsum("nd,nd->n", sides(one)[0], sides(other)[1])

    def score_range(self, embeddings: np.ndarray) -> tuple[float, float]:
        sample = embeddings[:: len(embeddings) // _SAMPLE + 1]
        scores = self.matrix(sample, sample)
        low, high = float(scores.min()), float(scores.max())
        return low, high if high > low else low + 1


def sides(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The probe and the gallery vectors in rows for `DOT`."""
    half = rows.shape[1] // 2
    return rows[:, :half], rows[:, half:]


DOT = _Dot(REMEDY_METRIC)
COSINE = _Cosine("cosine")
COSINE_DISTANCE = _CosineDistance("cosine distance", is_distance=True)
EUCLIDEAN = _Euclidean("euclidean", is_distance=True)
EUCLIDEAN_L2 = _UnitEuclidean("euclidean_l2", is_distance=True)
METRICS: dict[str, Metric] = {metric.name: metric for metric in (COSINE, EUCLIDEAN, EUCLIDEAN_L2)}
# For scores that someone else computed, by a rule that they did not name.
SIMILARITY = Metric("similarity")
DISTANCE = Metric("distance", is_distance=True)
DISTANCE_NAMES = [metric.name for metric in (COSINE_DISTANCE, EUCLIDEAN, EUCLIDEAN_L2, DISTANCE)]


def has_unit_length(vectors: np.ndarray) -> bool:
    lengths = np.linalg.norm(vectors[:_SAMPLE].astype(float), axis=1)
    return bool(np.abs(lengths - 1).max() < _ROUNDING)


def uneven_lengths(vectors: np.ndarray) -> list[str]:
    """A warning for vectors that are about to lose their lengths, if those differ by over 1%."""
    lengths = np.linalg.norm(vectors[:: len(vectors) // 10_000 + 1].astype(float), axis=1)
    if np.ptp(lengths) <= 0.01 * lengths.mean():
        return []
    text = (
        f"The embeddings have lengths from {lengths.min():.3g} to {lengths.max():.3g}, which the cosine "
        "ignores. If the model is deployed with Euclidean distance, as dlib's is, these are not its error "
        "rates: set --metric=euclidean. Set --metric=cosine to confirm the cosine."
    )
    return [Note("uneven_lengths", text)]


def require_plausible_cosine(threshold: float, accepted: float) -> None:
    """For a threshold whose scale nobody has stated. `accepted` is the share of impostors that it lets in."""
    if accepted > _MOST_ACCEPTED:
        raise InputError(
            f"As a cosine, --threshold={threshold:g} accepts {accepted:.0%} of all pairs, so it is probably "
            f"something else. {WHICH_METRIC}"
        )


def as_arrays(rows: np.ndarray, metric: Metric) -> dict[str, np.ndarray]:
    """A model's rows under the names that users know them by."""
    if metric is DOT:
        probe, gallery = sides(rows)
        named = {"probe": probe, "gallery": gallery}
    else:
        named = {"embedding": rows}
    return {name: np.ascontiguousarray(each, np.float32) for name, each in named.items()}


def metric_of_vectors(vectors: Vectors, named: Metric | None) -> Metric:
    """The metric that the user has `named`, or else their own, or else the cosine."""
    if vectors.have_remedy:
        if named:
            raise InputError(f"--metric does not apply to {vectors.name}, which holds a remedy's vectors.")
        return DOT
    own = METRICS[vectors.metric or COSINE.name]
    if named and named.keeps_lengths and vectors.origin is not None and not own.keeps_lengths:
        raise InputError(
            f"{vectors.name} was embedded for the cosine, so its rows have lost their lengths. "
            f"Embed the images again with --metric={named.name}, or leave that flag out here."
        )
    return named or own
