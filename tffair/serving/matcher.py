"""A model with its threshold, for use from Python."""

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from tffair.data.readers.embeddings import Embeddings, as_arrays
from tffair.errors import InputError
from tffair.serving.embedder import Embedder

Groups = str | Sequence[str] | None


class Matcher:
    """What `tffair.load` returns. Its methods take faces in any of three forms, one or a list of them:

    paths of aligned crops; their pixels as uint8 RGB [H, W, 3]; or, for a debias run or a run on
    embeddings, the encoder's embeddings. Only a remedy that must be told the groups uses `groups`.
    """

    def __init__(self, model: Embedder, threshold: float | None, fmr: float | None) -> None:
        """Without a `threshold` it takes the model's own for `fmr`, or else its first."""
        if threshold is not None and fmr is not None:
            raise InputError("Give --threshold or --fmr, not both.")
        own = [each for each in model.thresholds if fmr in (None, each.get("target_fmr"))]
        if fmr is not None and not own:
            targets = ", ".join(
                f"{each['target_fmr']:g}" for each in model.thresholds if "target_fmr" in each
            )
            raise InputError(
                f"The model has no threshold for FMR {fmr:g}{f', only for {targets}' if targets else ''}. "
                f"Find one with evaluate --fmr={fmr:g}, and give it as --threshold."
            )
        self._model = model
        self._threshold = own[0]["threshold"] if threshold is None and own else threshold

    @property
    def threshold(self) -> float:
        """A pair matches at or above it, or with the Euclidean metric at or below it."""
        if self._threshold is None:
            raise InputError(
                "The model has no threshold of its own. Find one with evaluate, and give it as --threshold."
            )
        return self._threshold

    def embed(self, faces: Any, groups: Groups = None) -> dict[str, np.ndarray]:
        """A row for each face: in `probe` and `gallery` from a debias run, and otherwise in `embedding`."""
        arrays = as_arrays(self._rows(faces, groups), self._model.metric)
        return {name: each for name, each in arrays.items() if name != "metric"}

    def score(
        self, faces: Any, others: Any, groups: Groups = None, other_groups: Groups = None
    ) -> np.ndarray:
        """The score of each face with the other in its place. A single face is compared with them all."""
        one, other = self._rows(faces, groups), self._rows(others, other_groups)
        if len(one) != len(other) and 1 not in (len(one), len(other)):
            raise InputError(
                f"{len(one)} faces cannot be paired with {len(other)}. Give equally many, or one."
            )
        return self._model.metric.shown(self._model.metric.rowwise(*np.broadcast_arrays(one, other)))

    def verify(
        self, faces: Any, others: Any, groups: Groups = None, other_groups: Groups = None
    ) -> np.ndarray:
        """Whether each of those pairs is taken for one person."""
        return self.decide(self.score(faces, others, groups, other_groups))

    def decide(self, scores: Any) -> np.ndarray:
        """The same for scores that are known already, such as a vector database's."""
        shown = self._model.metric.shown
        return shown(np.asarray(scores, float)) >= shown(self.threshold)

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
        told = told if self._model.told else None
        if are_paths:
            return self._model.embed([os.fspath(Path(each).expanduser()) for each in faces], told)
        if np.ndim(faces[0]) == 1:
            return self._model.of_embeddings(Embeddings("the embeddings", np.asarray(faces)).vectors, told)
        with tempfile.TemporaryDirectory() as folder:
            files = [os.fspath(Path(folder, f"{n}.png")) for n in range(len(faces))]
            for file, pixels in zip(files, map(np.asarray, faces), strict=True):
                if pixels.dtype != np.uint8 or pixels.ndim != 3 or pixels.shape[2] != 3:
                    raise InputError(
                        f"An image must be uint8 [H, W, 3], not {pixels.dtype} {list(pixels.shape)}."
                    )
                Image.fromarray(pixels).save(file, compress_level=0)
            return self._model.embed(files, told)
