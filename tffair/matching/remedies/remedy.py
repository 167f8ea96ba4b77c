"""A whole remedy: from an encoder's embeddings to probe and gallery vectors."""

import dataclasses
from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

import numpy as np

from tffair import discovery
from tffair.data.spelling import in_any_case
from tffair.errors import InputError
from tffair.matching.metrics import Metric, row_blocks
from tffair.matching.remedies.adapters import ADAPTERS
from tffair.matching.remedies.base import GROUP_USES, NUMPY, STAGES, Faces, Labels, Ops, Part, Rows
from tffair.matching.remedies.cohort import CohortNormalisation
from tffair.matching.remedies.geometry import Centring, NuisanceRemoval, Whitening
from tffair.matching.remedies.shifts import InferredShift, KnownShift

P = TypeVar("P", bound=type[Part])

_OURS: list[type[Part]] = [
    Centring,
    Whitening,
    NuisanceRemoval,
    CohortNormalisation,
    InferredShift,
    KnownShift,
]
DEFAULT_PARTS = [part.NAME for part in _OURS]
FITTED_PARTS = {part.NAME: part for part in _OURS}  # What --remedies takes, with the plug-ins'.
PARTS = ChainMap[str, type[Part]](FITTED_PARTS, dict(ADAPTERS))


def register_remedy(name: str) -> Callable[[P], P]:
    """Decorates a frozen dataclass that derives from `Part`, which `debias --remedies=name` then tries."""
    module = discovery.caller()

    def register(part: P) -> P:
        if Part not in getattr(part, "__mro__", ()) or part.STAGE not in STAGES:
            raise InputError(
                f"To be registered as {name!r}, {part!r} must subclass Part, with a STAGE of {STAGES}."
            )
        discovery.claim("remedies", name, module, is_taken=name in PARTS)
        part.NAME = name
        FITTED_PARTS[name] = part
        return part

    return register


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
    numbers = {"": -1, **{in_any_case(name): number for number, name in enumerate(names)}}
    places = {name: numbers.get(in_any_case(name)) for name in set(given)}
    for name, place in places.items():
        if place is None:
            raise InputError(f"This remedy knows the groups {', '.join(names)}, but not {name!r}.")
    return np.array([places[name] for name in given], np.int64)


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
        vector = embeddings - self.origin if self.metric.keeps_lengths else ops.unit(embeddings)
        return apply_parts(self.parts, Faces(vector, vector, self.metric.keeps_lengths, group), ops)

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
