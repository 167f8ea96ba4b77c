"""Degrades copies of the fitting people's photographs, and embeds them."""

import functools
from typing import NamedTuple

import numpy as np
from PIL import Image

from tffair.audit.inputs.sources import Photographs
from tffair.audit.scoring.all_pairs import some_of_each
from tffair.console import say
from tffair.debiasing.sample import FittingSet
from tffair.images.conditions import CONDITIONS
from tffair.images.faces import DegradedFace

_FACES_AT_A_CAMERA = 16
_FEWEST_AT_A_CAMERA = 5
_COPIES_OF_A_PHOTOGRAPH = 0.8
_COPIES = (4000, 10_000)
_MOST_OF_A_PHOTOGRAPH = 8


class DegradedCopies(NamedTuple):
    """A camera gives one fault, at one strength, to people of one cluster. Those are the hardest impostors.

    Each copy has the sample's row that it is `of`, and the numbers of its camera and its condition.
    """

    embeddings: np.ndarray
    of: np.ndarray
    cameras: np.ndarray
    conditions: np.ndarray

    @classmethod
    def make(cls, photographs: Photographs, sample: FittingSet, seed: int) -> "DegradedCopies | None":
        """Those that the guards refuse can match nobody, and are left out. None if too few remain."""
        size = len(sample.shares)
        wanted = min(np.clip(_COPIES_OF_A_PHOTOGRAPH * size, *_COPIES), _MOST_OF_A_PHOTOGRAPH * size)
        rng = np.random.default_rng(seed)
        files = sample.index.files()
        faults = list(CONDITIONS)
        planned = []
        for camera in range(max(round(wanted / _FACES_AT_A_CAMERA), len(faults))):
            rows = np.flatnonzero(sample.clusters.codes == rng.integers(len(sample.clusters.names)))
            people = sample.labels.people[rows]
            rows = rows[some_of_each(people, min(_FACES_AT_A_CAMERA, len(np.unique(people))), camera)]
            planned += [(row, camera, camera % len(faults)) for row in rows]

        say(f"Embedding {len(planned):,} covered and degraded copies of the photographs.")
        embedded = photographs.degraded(
            [
                DegradedFace(files[row], functools.partial(_degrade, faults[condition], (seed, camera)))
                for row, camera, condition in planned
            ]
        )
        of, cameras, conditions = np.array(planned)[embedded.reasons == ""].T
        kept = np.bincount(cameras)[cameras] >= _FEWEST_AT_A_CAMERA
        if len(np.unique(cameras[kept])) < len(faults) // 2:
            return None
        numbers = np.unique(cameras[kept], return_inverse=True)[1]
        return cls(np.asarray(embedded.rows[kept], np.float32), of[kept], numbers, conditions[kept])

    def pairs(self) -> tuple[np.ndarray, np.ndarray]:
        """Every two copies from one camera, which show different people."""
        rows = np.arange(len(self.of))
        first = rows.repeat(_FACES_AT_A_CAMERA)
        second = first + np.tile(np.arange(1, _FACES_AT_A_CAMERA + 1), len(rows))
        kept = self.cameras[first] == np.append(self.cameras, [-1] * _FACES_AT_A_CAMERA)[second]
        return first[kept], second[kept]


def _degrade(condition: str, draws: tuple[int, int], face: Image.Image) -> Image.Image:
    return CONDITIONS[condition](face, np.random.default_rng(draws))
