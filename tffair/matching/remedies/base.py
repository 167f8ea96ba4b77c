"""What a remedy's parts take and give. Their arithmetic is written once, for NumPy, TensorFlow and ONNX."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

# Float32 rows of any library. They have the operators + - * / and @, and constants stand on their right.
Rows = Any
GROUP_USES = ("none", "inferred", "known")
# A remedy has at most one part of each, in this order, and then perhaps its last parts.
STAGES = ("origin", "directions", "scores")


class Ops(NamedTuple):
    """The rest of the arithmetic. `row_sum` gives a column, and `join` puts rows side by side."""

    exp: Callable[[Rows], Rows]
    sqrt: Callable[[Rows], Rows]
    maximum: Callable[[Rows, Any], Rows]
    minimum: Callable[[Rows, Any], Rows]
    row_sum: Callable[[Rows], Rows]
    join: Callable[[Sequence[Rows]], Rows]

    def unit(self, rows: Rows) -> Rows:
        return rows / self.sqrt(self.maximum(self.row_sum(rows * rows), 1e-24))

    def clip(self, rows: Rows, low: float, high: float) -> Rows:
        return self.minimum(self.maximum(rows, low), high)

    def softmax(self, logits: Rows, largest: float) -> Rows:
        odds = self.exp(self.clip(logits, -largest, largest))
        return odds / self.row_sum(odds)


NUMPY = Ops(np.exp, np.sqrt, np.maximum, np.minimum, lambda rows: rows.sum(axis=1, keepdims=True), np.hstack)


class RemediedFaces(NamedTuple):
    """Faces on their way through a remedy. The faces a and b score

        s (weight_a + weight_b) / 2 - (offset_a + offset_b) / 2 - shared_a . shared_b,

    where s is their vectors' dot product, or with `is_distance` minus half their squared distance.

    Attributes:
        embedding: The vectors before any part changed them.
        group: One-hot rows, where the groups are told. A row of zeros is a face of unknown group.
        length: A column of the lengths that the encoder gave them.
        shared: Short vectors of what is wrong with their photographs.
    """

    embedding: Rows
    vector: Rows
    is_distance: bool
    group: Rows | None = None
    weight: Rows | None = None
    offset: Rows | None = None
    length: Rows | None = None
    shared: Rows | None = None

    def take(self, rows: np.ndarray) -> "RemediedFaces":
        return RemediedFaces._make(each[rows] if isinstance(each, np.ndarray) else each for each in self)

    def with_vector(self, vector: Rows, ops: Ops) -> "RemediedFaces":
        return self._replace(vector=vector if self.is_distance else ops.unit(vector))

    def with_offset(self, offset: Rows) -> "RemediedFaces":
        return self._replace(offset=offset if self.offset is None else self.offset + offset)

    def stretched(self, factor: Rows) -> "RemediedFaces":
        """Multiplies each face's half of a score."""
        return self._replace(
            weight=factor if self.weight is None else self.weight * factor,
            offset=None if self.offset is None else self.offset * factor,
        )

    def side(self, is_probe: bool, ops: Ops = NUMPY) -> Rows:
        """The probe vectors, or the gallery's. The dot product of one with the other is the score."""

        def crossed(own: Rows, theirs: Rows) -> list[Rows]:
            """Each meets the other on the other side."""
            return [own, theirs] if is_probe else [theirs, own]

        squares = ops.row_sum(self.vector * self.vector)
        one = squares * 0.0 + 1.0
        columns = [self.vector]
        if self.is_distance:
            columns += crossed(squares * -0.5, one)
        if self.weight is not None:
            plain = ops.join(columns) if self.is_distance else self.vector
            columns = crossed(plain * (self.weight * 0.5), plain)
        if self.offset is not None:
            columns += crossed(self.offset * -0.5, one)
        if self.shared is not None:
            columns.append(self.shared if is_probe else self.shared * -1.0)
        return ops.join(columns) if len(columns) > 1 else self.vector

    def sides(self, ops: Ops = NUMPY) -> tuple[Rows, Rows]:
        return self.side(True, ops), self.side(False, ops)

    def scores(self, others: "RemediedFaces") -> np.ndarray:
        return self.side(is_probe=True) @ others.side(is_probe=False).T


class Labels(NamedTuple):
    """What is known of the faces that a part is fitted on.

    Attributes:
        people: Each face's person, numbered from 0 without a gap.
        groups: Its group's number, or -1.
        nuisance: Terms [N, K] of something that should not matter, with NaN where it is unknown.
        alike: The number of its person's small set of similar people, from `centroids.alike_sets`.
    """

    people: np.ndarray
    groups: np.ndarray
    group_count: int
    nuisance: np.ndarray
    alike: np.ndarray

    def take(self, rows: np.ndarray) -> "Labels":
        _, first_rows, people = np.unique(self.people[rows], return_index=True, return_inverse=True)
        renumbered = first_rows.argsort().argsort()[people]  # In the order of their appearance.
        return Labels(renumbered, self.groups[rows], self.group_count, self.nuisance[rows], self.alike[rows])

    def sample(self, most: int) -> np.ndarray:
        """Rows among which every person has about the same share."""
        keys = np.random.default_rng(0).random(len(self.people)) / self.weights
        return np.argsort(keys)[:most]

    @property
    def weights(self) -> np.ndarray:
        """Each person's add up to 1."""
        return 1 / np.bincount(self.people)[self.people]


@dataclasses.dataclass(frozen=True, eq=False)
class Part:
    """One step of a remedy. Its fields are float32 arrays, and none of them is a person's embedding.

    Attributes:
        NAME: What flags, reports and stored runs call it.
        DOES: What it does, in words.
        STAGE: Its place in a remedy: one of `STAGES`, or "length", "condition" or "shift".
        GROUP_USE: What it does with groups when it is served: one of `GROUP_USES`.
    """

    NAME: ClassVar[str]
    DOES: ClassVar[str] = "comes from a plug-in"
    STAGE: ClassVar[str] = "directions"
    GROUP_USE: ClassVar[str] = "none"

    def __post_init__(self) -> None:
        for name, value in self.arrays().items():
            object.__setattr__(self, name, np.ascontiguousarray(value, np.float32))

    def arrays(self) -> dict[str, np.ndarray]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    @classmethod
    def fit(cls, faces: RemediedFaces, labels: Labels) -> "Part":
        raise NotImplementedError

    @classmethod
    def fit_and_apply(cls, faces: RemediedFaces, labels: Labels) -> tuple["Part", RemediedFaces]:
        """With the `faces` as the next part is to be fitted on them."""
        part = cls.fit(faces, labels)
        return part, part(faces, NUMPY)

    def __call__(self, faces: RemediedFaces, ops: Ops = NUMPY) -> RemediedFaces:
        raise NotImplementedError
