"""A model with its threshold, for use from Python."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tffair.errors import InputError
from tffair.images.faces import Aligner, as_crops
from tffair.io.embeddings import Embeddings, as_arrays
from tffair.matching.metrics import DOT
from tffair.serving.embedder import Embedder
from tffair.settings import Settings, setting

Groups = str | Sequence[str] | None


@dataclasses.dataclass(frozen=True)
class AlignSettings(Settings):
    align: bool | None = setting(
        None, "Find and align the faces, with the mtcnn extra. Default: unless an image looks like a crop."
    )


@dataclasses.dataclass(frozen=True)
class DecisionSettings(AlignSettings):
    fmr: float | None = setting(
        None, "Use the model's threshold for this FMR. Default: its first.", above=0, below=1
    )
    threshold: float | None = setting(None, "A threshold of your own.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.threshold is not None and self.fmr is not None:
            raise InputError("Give --threshold or --fmr, not both.")


class Matcher:
    """What `tffair.load` returns. Its methods take faces in any of three forms, one or a list of them:

    paths of photographs or aligned crops; their pixels as uint8 RGB [H, W, 3]; or, for a debias run or a run
    on embeddings, the encoder's embeddings. Only a remedy that must be told the groups uses `groups`.
    """

    def __init__(self, model: Embedder, settings: DecisionSettings) -> None:
        self.model = model
        self._aligner = Aligner(settings.align)
        self._threshold = settings.threshold
        if settings.threshold is None:
            self._threshold = _own_threshold(model, settings.fmr)

    @property
    def threshold(self) -> float:
        """A pair matches at or above it, or with the Euclidean metric at or below it."""
        if self._threshold is None:
            raise InputError(
                "The model has no threshold of its own. Get one from debias, or give one as --threshold."
            )
        return self._threshold

    def embed(self, faces: Any, groups: Groups = None) -> dict[str, np.ndarray]:
        """A row for each face: in `probe` and `gallery` from a debias run, and otherwise in `embedding`."""
        arrays = as_arrays(self._rows(faces, groups), self.model.metric)
        return {name: each for name, each in arrays.items() if name != "metric"}

    def score(
        self, faces: Any, others: Any, groups: Groups = None, other_groups: Groups = None
    ) -> np.ndarray:
        """The score of each face with the other in its place. A single face is compared with them all."""
        return self._scores(self._rows(faces, groups), self._rows(others, other_groups))

    def verify(
        self, faces: Any, others: Any, groups: Groups = None, other_groups: Groups = None
    ) -> np.ndarray:
        """Whether each of those pairs is taken for one person."""
        return self.decide(self.score(faces, others, groups, other_groups))

    def rescore(
        self, probe: Any, candidates: Any, group: str | None = None, candidate_groups: Groups = None
    ) -> np.ndarray:
        """Scores one of the encoder's vectors against an array of them, such as an index has found."""
        probe, candidates = np.asarray(probe), np.asarray(candidates)
        if probe.size != probe.shape[-1] or (candidates.size and candidates.ndim != 2):
            raise InputError(
                f"rescore takes one vector and an array of vectors, not the shapes {list(probe.shape)} and "
                f"{list(candidates.shape)}."
            )
        if not candidates.size:
            return np.empty(0, np.float32)
        if candidates.shape[1] != probe.size:
            raise InputError(
                f"The probe has {probe.size} dimensions, and the candidates {candidates.shape[1]}."
            )
        if self.model.takes_images and self.model.metric is not DOT:
            prepare = self.model.metric.prepare
            return self._scores(prepare(probe.reshape(1, -1)), prepare(candidates))
        return self.score(probe.ravel(), candidates, group, candidate_groups)

    def decide(self, scores: Any) -> np.ndarray:
        """The decisions for what `score` or `rescore` gave."""
        shown = self.model.metric.shown
        return shown(np.asarray(scores, float)) >= shown(self.threshold)

    def _scores(self, one: np.ndarray, other: np.ndarray) -> np.ndarray:
        if len(one) != len(other) and 1 not in (len(one), len(other)):
            raise InputError(
                f"{len(one)} faces cannot be paired with {len(other)}. Give equally many, or one."
            )
        return self.model.metric.shown(self.model.metric.rowwise(*np.broadcast_arrays(one, other)))

    def _rows(self, faces: Any, groups: Groups) -> np.ndarray:
        if isinstance(faces, str | os.PathLike):
            faces = [faces]
        if not len(faces):
            raise InputError("There are no faces.")
        are_paths = isinstance(faces[0], str | os.PathLike)
        # A single image's first entry is a row of pixels, and a single embedding's is a number.
        if not are_paths and np.ndim(faces[0]) in (0, 2):
            faces = [faces]
        told = [groups] * len(faces) if isinstance(groups, str) else None if groups is None else list(groups)
        told = told if self.model.told else None
        if not are_paths and np.ndim(faces[0]) == 1:
            stored = Embeddings("the embeddings", np.asarray(faces))
            self.model.require_its_input(stored)
            return self.model.of_embeddings(stored.vectors, told)
        if not self.model.takes_images:
            raise InputError(
                "This model holds no encoder, so it cannot take images. Give it their embeddings, or make a "
                "run that holds the encoder."
            )
        images: list[Any] = [
            os.fspath(Path(each).expanduser()) if are_paths else np.asarray(each) for each in faces
        ]
        with as_crops(images, self._aligner) as files:
            return self.model.embed(files, told)


def _own_threshold(model: Embedder, fmr: float | None) -> float | None:
    """The one for `fmr`, or else its first."""
    own = [each for each in model.thresholds if fmr in (None, each.get("target_fmr"))]
    if fmr is not None and not own:
        targets = ", ".join(f"{each['target_fmr']:g}" for each in model.thresholds if "target_fmr" in each)
        raise InputError(
            f"The model has no threshold for FMR {fmr:g}{f', only for {targets}' if targets else ''}. "
            f"Get one from debias --fmr={fmr:g}."
        )
    return own[0]["threshold"] if own else None
