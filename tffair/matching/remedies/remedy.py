"""A whole remedy: from an encoder's embeddings to probe and gallery vectors."""

import dataclasses
from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from tffair import discovery
from tffair.data.spelling import in_any_case
from tffair.errors import InputError
from tffair.matching.metrics import Metric, row_blocks
from tffair.matching.remedies.base import GROUP_USES, NUMPY, STAGES, Labels, Ops, Part, RemediedFaces, Rows
from tffair.matching.remedies.cohort import AxesCohort, CohortNormalisation
from tffair.matching.remedies.conditions import ConditionDiscount
from tffair.matching.remedies.geometry import Centring, LocalCentring, NuisanceRemoval, Whitening
from tffair.matching.remedies.legacy_parts import ADAPTERS, WhitenedClusters
from tffair.matching.remedies.quality import LengthOffset, Quality
from tffair.matching.remedies.shifts import InferredShift, KnownShift, LocalShift, Shift

P = TypeVar("P", bound=type[Part])

# Those that `debias` tries. A new part goes here.
BUILT_IN_PARTS: list[type[Part]] = [
    Centring,
    LocalCentring,
    Whitening,
    NuisanceRemoval,
    CohortNormalisation,
    LengthOffset,
    ConditionDiscount,
    LocalShift,
    InferredShift,
    KnownShift,
]
DEFAULT_PARTS = [part.NAME for part in BUILT_IN_PARTS]
FITTED_PARTS = {part.NAME: part for part in BUILT_IN_PARTS}  # What --remedies takes, with the plug-ins'.
PARTS = ChainMap(FITTED_PARTS, {part.NAME: part for part in ADAPTERS})  # What a stored run may hold.
_BEFORE_FORMAT_4: dict[str, type[Part]] = {"local": WhitenedClusters, "cohort": AxesCohort}


def register_remedy(name: str) -> Callable[[P], P]:
    """Decorates a frozen dataclass that derives from `Part`, which `debias --remedies=name` then tries."""
    module = discovery.caller()

    def register(part: P) -> P:
        if Part not in getattr(part, "__mro__", ()) or part.STAGE not in STAGES:
            raise InputError(
                f"To be registered as {name!r}, {part!r} must subclass Part, with a STAGE of {STAGES}."
            )
        discovery.claim("remedies", name, module, is_taken=name in PARTS or name == "quality")
        part.NAME = name
        FITTED_PARTS[name] = part
        return part

    return register


def fit_parts(names: Sequence[str], faces: RemediedFaces, labels: Labels) -> list[Part]:
    """Each is fitted on what the earlier ones give."""
    parts: list[Part] = []
    for name in names:
        part, faces = PARTS[name].fit_and_apply(faces, labels)
        parts.append(part)
    return parts


def for_pooled(parts: Sequence[Part], count: int) -> list[Part]:
    """The same parts, for faces that pool so many photographs."""
    return [part.for_pooled(count) if isinstance(part, Shift) else part for part in parts]


def apply_parts(parts: Sequence[Part], faces: RemediedFaces, ops: Ops = NUMPY) -> RemediedFaces:
    for part in parts:
        faces = part(faces, ops)
    return faces


def group_numbers(names: Sequence[str], given: Sequence[object] | None, count: int) -> np.ndarray:
    """The place of each of `count` faces' groups among the `names`, or -1 for anything else."""
    if given is None:
        return np.full(count, -1, np.int64)
    numbers = {in_any_case(name): number for number, name in enumerate(names)}
    texts = [each if isinstance(each, str) else "" for each in given]
    places = {text: numbers.get(in_any_case(text), -1) for text in set(texts)}
    return np.array([places[text] for text in texts], np.int64)


@dataclasses.dataclass(frozen=True, eq=False)
class Remedy:
    """Without `parts` it decides as the encoder does.

    Attributes:
        metric: The encoder's own.
        origin: The mean embedding. Distances are taken after subtracting it, which keeps them precise.
        groups: The names that a shift's groups have.
        quality: What tells a poor photograph. Older runs have none.
        thresholds: Those that it is served at. There, a face of unknown group gets the strictest shift.
    """

    metric: Metric
    origin: np.ndarray
    groups: Sequence[str] = ()
    parts: Sequence[Part] = ()
    quality: Quality | None = None
    thresholds: Sequence[float] = (0.0,)

    @property
    def group_use(self) -> str:
        """Whether it is told each face's group, estimates it, or does neither."""
        return max((part.GROUP_USE for part in self.parts), key=GROUP_USES.index, default="none")

    @property
    def dimensions(self) -> int:
        """Those of a probe or a gallery vector."""
        return self.rows(self.origin[None], [""]).shape[1] // 2

    @property
    def subtracted(self) -> np.ndarray:
        """What its parts' embeddings lack, of the rows that the encoder's metric prepares."""
        return self.origin if self.metric.keeps_lengths else np.zeros_like(self.origin)

    def faces(self, embeddings: Rows, group: Rows | None = None, ops: Ops = NUMPY) -> RemediedFaces:
        vector = embeddings - self.origin if self.metric.keeps_lengths else ops.unit(embeddings)
        length = ops.sqrt(ops.row_sum(embeddings * embeddings))
        faces = RemediedFaces(vector, vector, self.metric.keeps_lengths, group, length=length)
        unknown = [part.for_unknown(self.thresholds) for part in self.parts if isinstance(part, KnownShift)]
        return apply_parts([*self.parts, *unknown], faces, ops)

    def for_pooled(self, count: int) -> "Remedy":
        return dataclasses.replace(self, parts=for_pooled(self.parts, count))

    def pool(self, embeddings: np.ndarray) -> np.ndarray:
        """One embedding for each set [sets, photographs, D]. By the cosine, it has their mean length."""
        embeddings = np.asarray(embeddings, np.float32)
        mean = embeddings.mean(axis=1)
        if self.metric.keeps_lengths:
            return mean
        return NUMPY.unit(mean) * np.linalg.norm(embeddings, axis=2).mean(axis=1, keepdims=True)

    def are_poor(self, embeddings: np.ndarray, share: float) -> np.ndarray:
        assert self.quality is not None
        plain = dataclasses.replace(self, parts=())
        return self.quality.are_poor(plain.faces(np.asarray(embeddings, np.float32)), share)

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
        if self.quality is not None:
            own |= {f"quality.{name}": array for name, array in dataclasses.asdict(self.quality).items()}
        return {"origin": self.origin, **own}

    @classmethod
    def of_arrays(
        cls, arrays: Mapping[str, np.ndarray], metric: Metric, groups: Sequence[str], names: Sequence[str]
    ) -> "Remedy":
        def read(name: str, kind: Any) -> Any:
            return kind(*(arrays[f"{name}.{field.name}"] for field in dataclasses.fields(kind)))

        def kind_of(name: str) -> type[Part]:
            is_earlier = name in _BEFORE_FORMAT_4 and f"{name}.scales" not in arrays
            return _BEFORE_FORMAT_4[name] if is_earlier else PARTS[name]

        parts = [read(name, kind_of(name)) for name in names]
        quality = read("quality", Quality) if "quality.limits" in arrays else None
        return cls(metric, arrays["origin"], groups, parts, quality)
