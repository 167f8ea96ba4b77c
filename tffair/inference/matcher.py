"""A model with its threshold, as users call it from Python."""

import dataclasses
import itertools
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

import numpy as np

from tffair.errors import InputError, redacting
from tffair.images.faces import FaceReader, FaceSettings, Photograph
from tffair.images.guards import POOR_QUALITY, REASONS
from tffair.inference.face_model import Embedded, FaceModel
from tffair.matching.metrics import Metric, sides
from tffair.matching.remedies.quality import MOST_RETAKEN
from tffair.matching.score_curves import rises_for
from tffair.matching.vectors import Origin, Vectors, as_arrays
from tffair.settings import Settings, setting

Groups = str | Sequence[str] | None
_FILE = (str, bytes, os.PathLike)


@dataclasses.dataclass(frozen=True)
class DecisionSettings(Settings):
    fmr: float | None = setting(
        None,
        "Use the model's threshold for this FMR, or for any within a debias run's reach. Default: its first.",
        above=0,
        below=1,
    )
    threshold: float | None = setting(None, "A threshold of your own.")
    retake: float | None = setting(
        None,
        "Refuse a photograph that would be among this worst share, such as 0.1, of a debias run's own.",
        above=0,
        below=MOST_RETAKEN,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.threshold is not None and self.fmr is not None:
            raise InputError("Give --threshold or --fmr, not both.")


class Comparison(TypedDict):
    """An entry for each pair. With a `reason`, the score is NaN and the decision is false.

    At most the share `stranger_rate` of impostors reach the score, in the worst-served group. If the two
    faces seem to share a cover or a fault, it is the share under the worst such condition. It is NaN if the
    model does not know. Where the score is `beyond_data`, the true rate may be far lower.
    """

    score: np.ndarray
    decision: np.ndarray
    reason: list[str | None]
    stranger_rate: np.ndarray
    beyond_data: np.ndarray


class Verification(TypedDict):
    """One decision, as in a `Comparison`. It rests on so many enrolled `photographs`."""

    score: float
    threshold: float
    decision: bool
    reason: str | None
    stranger_rate: float | None
    beyond_data: bool
    photographs: int


class _Scored(NamedTuple):
    """`scores` are on the user's scale. Clear faces would be as rarely taken for one person `as_if_clear`."""

    scores: np.ndarray
    reasons: np.ndarray
    as_if_clear: np.ndarray


class Matcher:
    """What `tffair.load` returns. Its methods take one face, or a list of them.

    A face is the path or the bytes of a photograph or an aligned crop, its pixels as uint8 RGB [H, W, 3], or
    the encoder's embedding. Only a remedy that must be told the groups uses `groups`. It treats a face
    whose group is missing or unknown as it does the strictest group.
    """

    def __init__(
        self, model: FaceModel, decisions: DecisionSettings, faces: FaceSettings, named_metric: Metric | None
    ) -> None:
        self.model = model
        self._face_settings = faces
        self._reader: FaceReader | None = None
        self._decisions = decisions
        if decisions.threshold is None:
            self._lowest_match = model.served_score(decisions.fmr)
        else:
            self._lowest_match = model.users_score(decisions.threshold, named_metric)
        if decisions.retake and (model.fitted is None or model.fitted.quality is None):
            raise InputError(f"{model.name} cannot tell poor photographs. --retake needs a new debias run.")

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
    def notes(self) -> list[str]:
        """On the photographs so far."""
        return [] if self._reader is None else self._reader.notes

    @redacting
    def embed(self, faces: Any, groups: Groups = None) -> dict[str, np.ndarray]:
        """A row for each face: in `probe` and `gallery` from a debias run, and otherwise in `embedding`.

        A face that cannot be used is an error here, so that it is never enrolled.
        """
        rows, reasons = self._embedded(faces, groups)
        for place in np.flatnonzero(reasons != ""):
            reason = reasons[place]
            raise InputError(f"Face {place + 1} cannot be used, because {REASONS[reason]} ({reason}).")
        return as_arrays(rows, self.model.metric)

    @redacting
    def score(
        self, faces: Any, others: Any, groups: Groups = None, other_groups: Groups = None
    ) -> np.ndarray:
        """The score of each face with the other in its place. A single face is compared with them all."""
        return self._scores(self._embedded(faces, groups), self._embedded(others, other_groups)).scores

    @redacting
    def verify(
        self, faces: Any, others: Any, groups: Groups = None, other_groups: Groups = None
    ) -> np.ndarray:
        """Whether each of those pairs is taken for one person."""
        return self.decide(self.score(faces, others, groups, other_groups))

    @redacting
    def compare(
        self, faces: Any, others: Any, groups: Groups = None, other_groups: Groups = None
    ) -> Comparison:
        """The scores and the decisions, with the reason wherever a face could not be used."""
        scored = self._scores(self._embedded(faces, groups), self._embedded(others, other_groups))
        rates, are_beyond = self._stranger_rates(scored.as_if_clear, 1)
        return Comparison(
            score=scored.scores,
            decision=self.decide(scored.scores),
            reason=[each or None for each in scored.reasons],
            stranger_rate=rates,
            beyond_data=are_beyond,
        )

    @redacting
    def verify_enrolled(
        self, probe: Any, enrolled: Any, group: str | None = None, enrolled_group: str | None = None
    ) -> bool:
        """Whether one face is the person of whom `enrolled` has one face or several."""
        return self.compare_enrolled(probe, enrolled, group, enrolled_group)["decision"]

    @redacting
    def compare_enrolled(
        self, probe: Any, enrolled: Any, group: str | None = None, enrolled_group: str | None = None
    ) -> Verification:
        """The same with the score and its meaning. Copies, and faces that cannot be used, are left out.

        The faces are pooled, up to the largest number that the model has a threshold for. With more, the
        score is the mean over runs of that many, which strangers reach less often.
        """
        presented = self._embedded(probe, group)
        if len(presented.reasons) != 1:
            raise InputError(f"Give one probe, not {len(presented.reasons)}, and then the enrolled faces.")
        if self.model.fitted is None:
            rows, reasons = self._embedded(enrolled, enrolled_group)
        else:
            rows, reasons = self.encoded(enrolled)
        reason = presented.reasons[0] or ("" if len(rows) else reasons[0])
        if reason:
            return self.refusal(reason)

        rows = np.unique(rows, axis=0)
        count, threshold = self._threshold_for(len(rows))
        references = rows
        if (fitted := self.model.fitted) is not None:
            pooled = rows if count == 1 else fitted.pool(rows[_runs_of(count, len(rows))])
            told = self._told(enrolled_group, len(pooled))
            references = fitted.for_pooled(count).rows(pooled, told)
        scored = self._scores(presented, Embedded(references, np.full(len(references), "", object)))
        score = float(scored.scores.mean())
        rates, are_beyond = self._stranger_rates(scored.as_if_clear.mean(keepdims=True), count)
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
                if count in self.model.curves:
                    threshold = self.model.curves[count].threshold_for(self.target_fmr)
                    if threshold is not None:
                        return count, threshold
        return 1, self.threshold

    def _stranger_rates(self, scores: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        if count not in self.model.curves:
            return np.full(len(scores), np.nan), np.full(len(scores), False)
        return self.model.curves[count].rates_at(scores)

    @redacting
    def rescore(
        self,
        probe: Any,
        candidates: Any,
        group: str | None = None,
        candidate_groups: Groups = None,
        model_digest: str | None = None,
    ) -> np.ndarray:
        """Scores one of the encoder's vectors against an array of them, such as an index has found.

        `model_digest` says which encoder made them, as `embed` records it.
        """
        probe = np.asarray(probe)
        candidates = np.asarray(candidates)
        if probe.size != probe.shape[-1] or (candidates.size and candidates.ndim != 2):
            raise InputError(
                f"rescore takes one vector and an array of vectors, not the shapes {list(probe.shape)} and "
                f"{list(candidates.shape)}."
            )
        if not candidates.size:
            return np.empty(0, np.float32)
        sides = [self.labelled(rows, model_digest) for rows in (probe.reshape(1, -1), candidates)]
        return self.score(sides[0], sides[1], group, candidate_groups)

    def labelled(self, embeddings: np.ndarray, model_digest: str | None) -> Vectors:
        """The encoder's vectors as faces, with the digest that they were stored with, if any."""
        origin = None if model_digest is None else Origin(model_digest, "encoder")
        return Vectors("the embeddings", embeddings, origin=origin)

    @redacting
    def decide(self, scores: Any) -> np.ndarray:
        """The decisions for what `score` or `rescore` gave."""
        as_score = self.model.metric.shown
        return as_score(np.asarray(scores, float)) >= as_score(self.threshold)

    def _scores(self, one: Embedded, other: Embedded) -> _Scored:
        counts = len(one.reasons), len(other.reasons)
        if counts[0] != counts[1] and 1 not in counts:
            raise InputError(
                f"{counts[0]} faces cannot be paired with {counts[1]}. Give equally many, or one."
            )
        reasons = np.where(one.reasons != "", one.reasons, other.reasons)
        usable = reasons == ""
        if not usable.any():
            nothing = np.full(len(reasons), np.nan, np.float32)
            return _Scored(nothing, reasons, nothing)
        if one.rows.shape[1] != other.rows.shape[1]:
            raise InputError(
                f"The probe has {one.rows.shape[1]} dimensions, and the candidates {other.rows.shape[1]}."
            )
        paired = []
        for side in (one, other):
            row_of_face = np.cumsum(side.reasons == "") - 1
            paired.append(side.rows[np.broadcast_to(row_of_face, len(reasons))[usable]])
        found = self.model.metric.shown(self.model.metric.rowwise(*paired))
        scores = np.full(len(reasons), np.nan, found.dtype)
        scores[usable] = found
        as_if_clear = scores.copy()
        if shortfall := self.model.metadata.get("shortfall"):
            as_if_clear[usable] -= rises_for(sides(paired[0])[0], sides(paired[1])[0], shortfall)
        return _Scored(scores, reasons, as_if_clear)

    def _embedded(self, faces: Any, groups: Groups) -> Embedded:
        """With the rows prepared for the metric."""
        faces = _as_faces(faces)
        told = self._told(groups, len(faces.rows if isinstance(faces, Vectors) else faces))
        if self.model.fitted is None and not isinstance(faces, Vectors):
            rows, reasons = self.model.embed(faces, self._face_reader(), told)
        else:
            rows, reasons = self.encoded(faces)
            if told is not None and len(told) == len(reasons):
                told = list(itertools.compress(told, reasons == ""))
            rows = self.model.of_vectors(rows, told) if len(rows) else rows
        return Embedded(self.model.metric.prepare(rows), reasons)

    def encoded(self, faces: Any) -> Embedded:
        """The encoder's own vectors, without those whose photographs should be taken again."""
        faces = _as_faces(faces)
        if isinstance(faces, Vectors):
            self.model.require_its_encoders(faces)
            self.model.require_like_its_encoders(faces.rows)
            rows = faces.rows
            reasons = np.full(len(faces.rows), "", object)
        else:
            rows, reasons = self.model.encode(faces, self._face_reader())
        if self._decisions.retake and self.model.fitted is not None and len(rows):
            are_poor = self.model.fitted.are_poor(rows, self._decisions.retake)
            reasons[np.flatnonzero(reasons == "")[are_poor]] = POOR_QUALITY
            rows = rows[~are_poor]
        return Embedded(rows, reasons)

    def _face_reader(self) -> FaceReader:
        if self._reader is None:
            self._reader = self.model.reader(self._face_settings)
        return self._reader

    def _told(self, groups: Groups, count: int) -> list[Any] | None:
        if not self.model.needed_groups or groups is None:
            return None
        if isinstance(groups, str | bytes) or not isinstance(groups, Iterable):
            return [groups] * count
        return list(groups)


def _as_faces(faces: Any) -> Vectors | list[Photograph]:
    if isinstance(faces, Vectors):
        return faces
    if isinstance(faces, _FILE):
        faces = [faces]
    if not len(faces):
        raise InputError("There are no faces.")
    # A single image's first entry is a row of pixels, and a single embedding's is a number.
    if not isinstance(faces[0], _FILE) and np.ndim(faces[0]) in (0, 2):
        faces = [faces]
    if not isinstance(faces[0], _FILE) and np.ndim(faces[0]) == 1:
        return Vectors("the embeddings", np.asarray(faces))
    return list(map(_as_photograph, faces))


def _as_photograph(face: Any) -> Photograph:
    if isinstance(face, bytes):
        return face
    return os.fspath(Path(face).expanduser()) if isinstance(face, str | os.PathLike) else np.asarray(face)


def _runs_of(length: int, faces: int) -> np.ndarray:
    """Rows [runs, length] of consecutive faces, around a circle. All the faces together make just one run."""
    starts = np.arange(1 if length == faces else faces)
    return (starts[:, None] + np.arange(length)) % faces
