"""A model with its threshold, as users call it from Python."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypedDict

import numpy as np

from tffair.errors import InputError
from tffair.images.faces import FaceReader, FaceSettings, Photograph
from tffair.images.guards import REASONS
from tffair.inference.face_model import Embedded, FaceModel
from tffair.matching.metrics import Metric
from tffair.matching.vectors import Vectors, as_arrays
from tffair.settings import Settings, setting

Groups = str | Sequence[str] | None


@dataclasses.dataclass(frozen=True)
class DecisionSettings(Settings):
    fmr: float | None = setting(
        None, "Use the model's threshold for this FMR. Default: its first.", above=0, below=1
    )
    threshold: float | None = setting(None, "A threshold of your own.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.threshold is not None and self.fmr is not None:
            raise InputError("Give --threshold or --fmr, not both.")


class Comparison(TypedDict):
    """An entry for each pair. With a `reason`, the score is NaN and the decision is false."""

    score: np.ndarray
    decision: np.ndarray
    reason: list[str | None]


class Matcher:
    """What `tffair.load` returns. Its methods take faces in any of three forms, one or a list of them:

    paths of photographs or aligned crops; their pixels as uint8 RGB [H, W, 3]; or, for a debias run or a run
    on embeddings, the encoder's embeddings. Only a remedy that must be told the groups uses `groups`.
    """

    def __init__(
        self, model: FaceModel, decisions: DecisionSettings, faces: FaceSettings, named_metric: Metric | None
    ) -> None:
        self.model = model
        self._face_settings = faces
        self._reader: FaceReader | None = None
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
    def notes(self) -> list[str]:
        """On the photographs so far."""
        return [] if self._reader is None else self._reader.notes

    def embed(self, faces: Any, groups: Groups = None) -> dict[str, np.ndarray]:
        """A row for each face: in `probe` and `gallery` from a debias run, and otherwise in `embedding`.

        A face that cannot be used is an error here, so that it is never enrolled.
        """
        rows, reasons = self._embedded(faces, groups)
        for place in np.flatnonzero(reasons != ""):
            reason = reasons[place]
            raise InputError(f"Face {place + 1} cannot be used, because {REASONS[reason]} ({reason}).")
        return as_arrays(rows, self.model.metric)

    def score(
        self, faces: Any, others: Any, groups: Groups = None, other_groups: Groups = None
    ) -> np.ndarray:
        """The score of each face with the other in its place. A single face is compared with them all."""
        return self._scores(self._embedded(faces, groups), self._embedded(others, other_groups))[0]

    def verify(
        self, faces: Any, others: Any, groups: Groups = None, other_groups: Groups = None
    ) -> np.ndarray:
        """Whether each of those pairs is taken for one person."""
        return self.decide(self.score(faces, others, groups, other_groups))

    def compare(
        self, faces: Any, others: Any, groups: Groups = None, other_groups: Groups = None
    ) -> Comparison:
        """The scores and the decisions, with the reason wherever a face could not be used."""
        scores, reasons = self._scores(self._embedded(faces, groups), self._embedded(others, other_groups))
        return Comparison(
            score=scores, decision=self.decide(scores), reason=[each or None for each in reasons]
        )

    def rescore(
        self, probe: Any, candidates: Any, group: str | None = None, candidate_groups: Groups = None
    ) -> np.ndarray:
        """Scores one of the encoder's vectors against an array of them, such as an index has found."""
        probe = np.asarray(probe)
        candidates = np.asarray(candidates)
        if probe.size != probe.shape[-1] or (candidates.size and candidates.ndim != 2):
            raise InputError(
                f"rescore takes one vector and an array of vectors, not the shapes {list(probe.shape)} and "
                f"{list(candidates.shape)}."
            )
        if not candidates.size:
            return np.empty(0, np.float32)
        return self.score(probe.ravel(), candidates, group, candidate_groups)

    def decide(self, scores: Any) -> np.ndarray:
        """The decisions for what `score` or `rescore` gave."""
        as_score = self.model.metric.shown
        return as_score(np.asarray(scores, float)) >= as_score(self.threshold)

    def _scores(self, one: Embedded, other: Embedded) -> tuple[np.ndarray, np.ndarray]:
        """On the user's scale, and each pair's reason."""
        counts = len(one.reasons), len(other.reasons)
        if counts[0] != counts[1] and 1 not in counts:
            raise InputError(
                f"{counts[0]} faces cannot be paired with {counts[1]}. Give equally many, or one."
            )
        reasons = np.where(one.reasons != "", one.reasons, other.reasons)
        usable = reasons == ""
        if not usable.any():
            return np.full(len(reasons), np.nan, np.float32), reasons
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
        return scores, reasons

    def _embedded(self, faces: Any, groups: Groups) -> Embedded:
        """With the rows prepared for the metric."""
        faces = _as_list(faces)
        told = None
        if self.model.needed_groups and groups is not None:
            told = [groups] * len(faces) if isinstance(groups, str) else list(groups)
        if np.ndim(faces[0]) == 1:
            stored = Vectors("the embeddings", np.asarray(faces))
            self.model.require_its_encoders(stored)
            found = Embedded(self.model.of_vectors(stored.rows, told), np.full(len(faces), "", object))
        else:
            if self._reader is None:
                self._reader = self.model.reader(self._face_settings)
            found = self.model.embed(list(map(_as_photograph, faces)), self._reader, told)
        return found._replace(rows=self.model.metric.prepare(found.rows))


def _as_list(faces: Any) -> Sequence[Any]:
    if isinstance(faces, str | os.PathLike):
        return [faces]
    if not len(faces):
        raise InputError("There are no faces.")
    # A single image's first entry is a row of pixels, and a single embedding's is a number.
    is_single = not isinstance(faces[0], str | os.PathLike) and np.ndim(faces[0]) in (0, 2)
    return [faces] if is_single else faces


def _as_photograph(face: Any) -> Photograph:
    return os.fspath(Path(face).expanduser()) if isinstance(face, str | os.PathLike) else np.asarray(face)
