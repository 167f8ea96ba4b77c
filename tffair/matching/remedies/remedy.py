"""A whole remedy: from an encoder's embeddings to probe and gallery vectors."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from tffair.errors import InputError
from tffair.matching.metrics import Metric, row_blocks
from tffair.matching.remedies.adapters import ADAPTERS
from tffair.matching.remedies.base import GROUP_USES, NUMPY, Faces, Labels, Ops, Part, Rows
from tffair.matching.remedies.cohort import CohortNormalisation
from tffair.matching.remedies.geometry import Centring, NuisanceRemoval, Whitening
from tffair.matching.remedies.shifts import InferredShift, KnownShift

_IN_ORDER: list[type[Part]] = [
    Centring,
    Whitening,
    NuisanceRemoval,
    CohortNormalisation,
    InferredShift,
    KnownShift,
]
PARTS = {**ADAPTERS, **{part.NAME: part for part in _IN_ORDER}}


def fit_parts(
    names: Sequence[str], faces: Faces, labels: Labels, trained: Callable[[str], Part] | None = None
) -> list[Part]:
    """Each is fitted on what the earlier ones give. An adapter comes first, and is `trained` elsewhere."""
    parts: list[Part] = []
    for name in names:
        faces = apply_parts(parts[-1:], faces)
        parts.append(trained(name) if trained and name in ADAPTERS else PARTS[name].fit(faces, labels))
    return parts


def apply_parts(parts: Sequence[Part], faces: Faces, ops: Ops = NUMPY) -> Faces:
    for part in parts:
        faces = part(faces, ops)
    return faces


def group_numbers(names: Sequence[str], given: Sequence[str] | None, count: int) -> np.ndarray:
    """The place of each of `count` faces' groups among the `names`, or -1 for an empty one."""
    if given is None or len(given) != count:
        raise InputError(f"This remedy must be told each face's group, which is one of: {', '.join(names)}.")
    numbers = {"": -1, **{name: number for number, name in enumerate(names)}}
    for name in set(given) - numbers.keys():
        raise InputError(f"This remedy knows the groups {', '.join(names)}, but not {name!r}.")
    return np.array([numbers[name] for name in given], np.int64)


@dataclasses.dataclass(frozen=True, eq=False)
class Remedy:
    """Without `parts` it decides as the encoder does.

    Attributes:
        metric: The encoder's own.
        origin: The mean embedding. Distances are taken after subtracting it, which keeps them precise.
        groups: The names that a shift's groups have.
    """

    metric: Metric
    origin: np.ndarray
    groups: Sequence[str] = ()
    parts: Sequence[Part] = ()

    @property
    def group_use(self) -> str:
        """Whether it is told each face's group, estimates it, or does neither."""
        return max((part.GROUP_USE for part in self.parts), key=GROUP_USES.index, default="none")

    @property
    def dimensions(self) -> int:
        """Those of a probe or a gallery vector."""
        return self.rows(self.origin[None], [""]).shape[1] // 2

    def faces(self, embeddings: Rows, group: Rows | None = None, ops: Ops = NUMPY) -> Faces:
        vector = embeddings - self.origin if self.metric.is_distance else ops.unit(embeddings)
        return apply_parts(self.parts, Faces(vector, vector, self.metric.is_distance, group), ops)

    def one_hot(self, numbers: np.ndarray) -> np.ndarray:
        return (numbers[:, None] == np.arange(len(self.groups))).astype(np.float32)

    def rows(self, embeddings: np.ndarray, groups: Sequence[str] | None = None) -> np.ndarray:
        """Each face's probe vector and then its gallery vector, as the metric `DOT` takes them."""
        told = None
        if self.group_use == "known":
            told = self.one_hot(group_numbers(self.groups, groups, len(embeddings)))
        blocks = (
            self.faces(np.asarray(embeddings[rows], np.float32), None if told is None else told[rows])
            for rows in row_blocks(len(embeddings), 8 * len(self.origin))
        )
        return np.vstack([np.hstack(faces.sides()) for faces in blocks])

    def arrays(self) -> dict[str, np.ndarray]:
        own = {f"{part.NAME}.{name}": array for part in self.parts for name, array in part.arrays().items()}
        return {"origin": self.origin, **own}

    @classmethod
    def of_arrays(
        cls, arrays: Mapping[str, np.ndarray], metric: Metric, groups: Sequence[str], names: Sequence[str]
    ) -> "Remedy":
        parts = [
            PARTS[name](*(arrays[f"{name}.{field.name}"] for field in dataclasses.fields(PARTS[name])))
            for name in names
        ]
        return cls(metric, arrays["origin"], groups, parts)
