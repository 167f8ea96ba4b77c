"""A model with its threshold, as users call it from Python."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from tffair.calls import public
from tffair.data.vectors import Origin, Vectors
from tffair.errors import InputError
from tffair.images.faces import AS_THEY_ARE, FaceSettings
from tffair.images.given import Channels, each_of
from tffair.images.guards import REASONS
from tffair.inference.face_model import Embedded, FaceModel
from tffair.inference.given_faces import GivenFaces
from tffair.inference.results import Booleans, Comparison, Embeddings, Floats, FoundFace, Verification
from tffair.matching.metrics import DOT, Metric, as_arrays
from tffair.matching.remedies.quality import MOST_RETAKEN
from tffair.matching.score_curves import rises_for
from tffair.matching.sides import facing
from tffair.settings import Settings, setting

Groups = str | Sequence[str] | None  # One for all the faces, or one for each.


@dataclasses.dataclass(frozen=True)
class DecisionSettings(Settings):
    fmr: float | None = setting(
        None,
        "Use the model's threshold for this FMR. A debias run has a range of them. Default: its first.",
        above=0,
        below=1,
    )
    threshold: float | None = setting(None, "Decide at this threshold, and not at the model's own.")
    retake: float | None = setting(
        None,
        "Refuse photographs below this quality quantile, such as 0.1, of those that debias was fitted on.",
        above=0,
        below=MOST_RETAKEN,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.threshold is not None and self.fmr is not None:
            raise InputError("Give --threshold or --fmr, not both.")


class _UserScores(NamedTuple):
    """On the user's scale. Clear faces have the FMR at `as_if_clear` that these have at their `scores`."""

    scores: np.ndarray
    reasons: np.ndarray
    as_if_clear: np.ndarray


class Matcher:
    """What `tffair.load` returns. Its methods take one face, or a list of them.

    A face is a photograph or an aligned crop, as a path, bytes, a stream, a data URL, a Pillow image or uint8
    pixels. It may also be an embedding, or a record, that `embed` or `faces` gave. Only a remedy that must be
    told the groups uses `groups`. It treats a face whose group is missing or unknown as it does the strictest
    group.
    """

    def __init__(
        self,
        model: FaceModel,
        decisions: DecisionSettings,
        faces: FaceSettings,
        named_metric: Metric | None,
        channels: Channels = "rgb",
    ) -> None:
        self.model = model
        self._given = GivenFaces(model, faces, channels, decisions.retake)
        self._decisions = decisions
        if decisions.threshold is None:
            self._lowest_match = model.served_score(decisions.fmr)
        else:
            self._lowest_match = model.users_score(decisions.threshold, named_metric)

    @property
    def threshold(self) -> float:
        """A pair matches at or above it, or with a distance at or below it."""
        if self._lowest_match is None:
            raise InputError(
                "The model has no threshold of its own. Get one from debias, or give one as --threshold."
            )
        return self.model.metric.shown(self._lowest_match)

    @property
    def target_fmr(self) -> float | None:
        """The FMR that the `threshold` was set for, unless it is the user's own."""
        if self._decisions.threshold is not None or not self.model.thresholds:
            return None
        return self._decisions.fmr or self.model.thresholds[0].get("target_fmr")

    @property
    def search_threshold(self) -> float:
        """That for the first `--fpir` of a debias run. It holds for a gallery like the one in its report."""
        stored = self.model.metadata.get("search_thresholds")
        if not stored:
            raise InputError(
                "The model has no threshold for searches. Get one from debias --fpir, or search."
            )
        return stored[0]["threshold"]

    @property
    def takes_crops(self) -> bool:
        """Whether it takes every image for an aligned crop."""
        return self._given.reader.settings.align is False

    @property
    def notes(self) -> list[str]:
        """On the photographs so far."""
        return self._given.notes

    @public
    def faces(self, image: Any) -> list[FoundFace]:
        """Every face in one picture, the largest first."""
        given, _ = each_of(image, self._given.channels)
        if len(given) != 1 or given[0] is None or getattr(given[0], "ndim", None) == 1:
            raise InputError("faces takes one image.")
        encoder = self.model.before_remedy
        placed = self._given.reader.every_face(given[0])
        reasons = np.array([each.face.reason for each in placed], object)
        crops = [np.asarray(each.face.crop) for each in placed if each.face.crop is not None]
        rows = np.empty((0, 0))
        if crops:
            rows, reasons[reasons == ""] = self._given.without_poor(encoder.embed(crops, AS_THEY_ARE))
        if self.model.fitted is None:  # As in `embed`. A remedy may need the vectors' lengths.
            rows = self.model.metric.prepare(rows)
        embeddings = iter(rows.tolist())
        return [
            FoundFace(
                box=each.box.astype(float).tolist(),
                landmarks=each.points.astype(float).tolist(),
                embedding=None if reason else next(embeddings),
                reason=reason or None,
            )
            for each, reason in zip(placed, reasons, strict=True)
        ]

    @public
    def embed(self, faces: Any, groups: Groups = None) -> Embeddings:
        """A row for each face. If no face can be used, that is an error."""
        faces = self._given.parsed(faces)
        named = {}
        if self.model.fitted is None:
            rows, reasons = self._embedded(faces, groups)
        else:
            encoded = self.encoded(faces, keeps_batch=True)
            named["embedding"] = np.asarray(encoded.rows, np.float32)
            rows, reasons = self._given.remedied(encoded, groups)
        usable = reasons == ""
        if not usable.any():
            if faces.is_image[0]:
                self._given.reader.face(faces.images[0])  # If it cannot be read, this names the file.
            raise InputError(f"Face 1 cannot be used, because {REASONS[reasons[0]]} ({reasons[0]}).")
        found: dict[str, Any] = named | as_arrays(rows, self.model.metric)
        if not usable.all():
            found = {name: _with_gaps(each, usable) for name, each in found.items()}
            found["reason"] = [each or None for each in reasons]
        return cast(Embeddings, found)

    @public
    def score(self, faces: Any, others: Any, groups: Groups = None, other_groups: Groups = None) -> Floats:
        """The score of each face with the other in its place. A single face is compared with them all."""
        return self._scores(self._embedded(faces, groups), self._embedded(others, other_groups)).scores

    @public
    def verify(self, faces: Any, others: Any, groups: Groups = None, other_groups: Groups = None) -> Booleans:
        """Whether each of those pairs is taken for one person."""
        return self.decide(self.score(faces, others, groups, other_groups))

    @public
    def compare(
        self, faces: Any, others: Any, groups: Groups = None, other_groups: Groups = None
    ) -> Comparison:
        """The scores and the decisions, with the reason wherever a face could not be used."""
        scored = self._scores(self._embedded(faces, groups), self._embedded(others, other_groups))
        rates, are_beyond = self._impostor_rates(scored.as_if_clear, 1)
        return Comparison(
            score=scored.scores,
            decision=self.decide(scored.scores),
            reason=[each or None for each in scored.reasons],
            stranger_rate=rates,
            beyond_data=are_beyond,
        )

    @public
    def verify_enrolled(
        self, probe: Any, enrolled: Any, group: str | None = None, enrolled_group: str | None = None
    ) -> bool:
        """Whether one face is the person of whom `enrolled` has one face or several."""
        return self.compare_enrolled(probe, enrolled, group, enrolled_group)["decision"]

    @public
    def compare_enrolled(
        self, probe: Any, enrolled: Any, group: str | None = None, enrolled_group: str | None = None
    ) -> Verification:
        """The same with the score and its meaning. Copies, and faces that cannot be used, are left out.

        The faces are pooled, up to the largest number that the model has a threshold for. With more, the
        score is the mean over runs of that many, which impostors reach less often.
        """
        presented = self._embedded(probe, group, keeps_batch=False)
        if len(presented.reasons) != 1:
            raise InputError(f"Give one probe, not {len(presented.reasons)}, and then the enrolled faces.")
        enrolled = self._given.parsed(enrolled)
        fitted = None if self._given.are_sides(enrolled) else self.model.fitted
        if fitted is None:
            rows, reasons = self._embedded(enrolled, enrolled_group, keeps_batch=False)
        else:
            rows, reasons = self.encoded(enrolled)
        reason = presented.reasons[0] or ("" if len(rows) else reasons[0])
        if reason:
            return self.refusal(reason)

        rows = np.unique(rows, axis=0)
        count, threshold = self._threshold_for(1 if fitted is None else len(rows))
        references = rows
        if fitted is not None:
            pooled = rows if count == 1 else fitted.pool(rows[_runs_of(count, len(rows))])
            told = self._given.one_each(enrolled_group, len(pooled))
            references = fitted.for_pooled(count).rows(pooled, told)
        scored = self._scores(presented, Embedded(references, np.full(len(references), "", object)))
        score = float(scored.scores.mean())
        rates, are_beyond = self._impostor_rates(scored.as_if_clear.mean(keepdims=True), count)
        return Verification(
            score=score,
            threshold=threshold,
            decision=bool(self.model.metric.shown(score) >= self.model.metric.shown(threshold)),
            reason=None,
            stranger_rate=None if np.isnan(rates[0]) else float(rates[0]),
            beyond_data=bool(are_beyond[0]),
            photographs=len(rows),
        )

    def refusal(self, reason: str) -> Verification:
        return Verification(
            score=np.nan,
            threshold=self.threshold,
            decision=False,
            reason=reason,
            stranger_rate=None,
            beyond_data=False,
            photographs=0,
        )

    def _threshold_for(self, photographs: int) -> tuple[int, float]:
        """How many to pool, and the threshold for that. A user's own threshold is one for single pairs."""
        if self.target_fmr is not None:
            for count in range(photographs, 1, -1):
                curve = self.model.curves.get(count)
                if curve and (threshold := curve.threshold_for(self.target_fmr)) is not None:
                    return count, threshold
        return 1, self.threshold

    def _impostor_rates(self, scores: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        if count not in self.model.curves:
            return np.full(len(scores), np.nan), np.full(len(scores), False)
        return self.model.curves[count].rates_at(scores)

    @public
    def rescore(
        self,
        probe: Any,
        candidates: Any,
        group: str | None = None,
        candidate_groups: Groups = None,
        model_digest: str | None = None,
    ) -> Floats:
        """Scores one of the encoder's vectors against an array of them, such as an index has found.

        `model_digest` says which encoder made them, as `embed` records it.
        """
        probe, candidates = (
            np.asarray(each["embedding"] if isinstance(each, Mapping) else each)
            for each in (probe, candidates)
        )
        if probe.size != probe.shape[-1] or (candidates.size and candidates.ndim != 2):
            raise InputError(
                f"rescore takes one vector and an array of vectors, not the shapes {list(probe.shape)} and "
                f"{list(candidates.shape)}."
            )
        if not candidates.size:
            return np.empty(0, np.float32)
        one: Any = probe.reshape(1, -1).astype(np.float32)
        others: Any = candidates.astype(np.float32, copy=False)
        if model_digest is not None:
            one, others = self.labelled(one, model_digest), self.labelled(others, model_digest)
        return self.score(one, others, group, candidate_groups)

    def labelled(self, embeddings: np.ndarray, model_digest: str | None) -> Vectors:
        """The encoder's vectors as faces, with the digest that they were stored with, if any."""
        origin = None if model_digest is None else Origin(model_digest, "encoder")
        return Vectors("the embeddings", embeddings, origin=origin)

    @public
    def decide(self, scores: Any) -> Booleans:
        """The decisions for what `score` or `rescore` gave."""
        as_score = self.model.metric.shown
        return as_score(np.asarray(scores, float)) >= as_score(self.threshold)

    def _scores(self, one: Embedded, other: Embedded) -> _UserScores:
        counts = len(one.reasons), len(other.reasons)
        if counts[0] != counts[1] and 1 not in counts:
            raise InputError(
                f"{counts[0]} faces cannot be paired with {counts[1]}. Give equally many, or one."
            )
        reasons = np.where(one.reasons != "", one.reasons, other.reasons)
        usable = reasons == ""
        if not usable.any():
            nothing = np.full(len(reasons), np.nan, np.float32)
            return _UserScores(nothing, reasons, nothing)
        if one.rows.shape[1] != other.rows.shape[1]:
            raise InputError(
                f"The probe has {one.rows.shape[1]} dimensions, and the candidates {other.rows.shape[1]}."
            )
        paired = []
        for side in (one, other):
            row_of_face = np.cumsum(side.reasons == "") - 1
            paired.append(side.rows[np.broadcast_to(row_of_face, len(reasons))[usable]])
        metric = self.model.metric
        rises: np.ndarray | float = 0.0
        if metric is DOT:
            probes, galleries = facing(paired[0], paired[1], self.model.has_two_sides)
            found = np.einsum("nd,nd->n", probes, galleries)
            if shortfall := self.model.metadata.get("shortfall"):
                rises = rises_for(probes, galleries, shortfall)
        else:
            found = metric.shown(metric.rowwise(*paired))
        return _UserScores(_with_gaps(found, usable), reasons, _with_gaps(found - rises, usable))

    def _embedded(self, faces: Any, groups: Groups, keeps_batch: bool = True) -> Embedded:
        """With the rows prepared for the metric."""
        rows, reasons = self._given.embedded(self._given.parsed(faces), groups, keeps_batch)
        return Embedded(self.model.metric.prepare(rows), reasons)

    def encoded(self, faces: Any, keeps_batch: bool = False) -> Embedded:
        """The encoder's own vectors, without those whose photographs should be taken again."""
        return self._given.encoded(self._given.parsed(faces), keeps_batch)


def _with_gaps(rows: np.ndarray, usable: np.ndarray) -> np.ndarray:
    """NaN stands for each face that is not `usable`."""
    filled = np.full((len(usable), *rows.shape[1:]), np.nan, rows.dtype)
    filled[usable] = rows
    return filled


def _runs_of(length: int, faces: int) -> np.ndarray:
    """Rows [runs, length] of consecutive faces, around a circle. All the faces together make just one run."""
    starts = np.arange(1 if length == faces else faces)
    return (starts[:, None] + np.arange(length)) % faces
