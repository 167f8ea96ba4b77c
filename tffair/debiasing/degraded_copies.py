"""Degrades copies of the fitting people's photographs, embeds them, and counts their false matches."""

import functools
from typing import NamedTuple

import numpy as np
from PIL import Image

from tffair.audit.inputs.sources import Photographs
from tffair.audit.measures.rates import entry_of
from tffair.audit.scoring.all_pairs import some_of_each
from tffair.audit.scoring.pairs import ScoredPairs
from tffair.audit.statistics.classes import Classes
from tffair.audit.statistics.counting import count_images
from tffair.console import say
from tffair.data.report_schema import FMR, Rates
from tffair.debiasing.fitting_set import FittingSet
from tffair.debiasing.settings import DebiasSettings
from tffair.images.conditions import CONDITIONS
from tffair.images.faces import DegradedFace
from tffair.matching.metrics import Metric
from tffair.matching.remedies.conditions import ConditionDiscount

# These are choices. Every copy must be embedded, so their number sets most of the time.
_FACES_AT_A_CAMERA = 16  # They make 120 impostor pairs.
_FEWEST_AT_A_CAMERA = 5  # They make 10, for a mean and a deviation.
_COPIES_OF_A_PHOTOGRAPH = 0.8  # So there are no more to embed than photographs, within the next two limits.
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

    def impostors(self, rows: np.ndarray, metric: Metric) -> ScoredPairs:
        """Every two copies from one camera, which show different people. `rows` has one for each copy."""
        first = np.arange(len(self.of)).repeat(_FACES_AT_A_CAMERA)
        second = first + np.tile(np.arange(1, _FACES_AT_A_CAMERA + 1), len(self.of))
        kept = self.cameras[first] == np.append(self.cameras, [-1] * _FACES_AT_A_CAMERA)[second]
        first, second = first[kept], second[kept]
        return ScoredPairs(first, second, metric.of_pairs(rows, first, second))

    def fmrs(self, rows: np.ndarray, metric: Metric, threshold: float) -> dict[str, Rates]:
        """For each condition. The intervals allow for pairs that share a camera."""
        impostors = self.impostors(rows, metric)
        first, accepted = impostors.first, impostors.accepted(threshold)
        classes = Classes(self.conditions[first], list(CONDITIONS))
        _, counts = count_images(self.cameras[first], classes, np.arange(len(first)), accepted)
        rates = {name: entry_of({FMR: count}) for name, count in counts.items()}
        for own in rates.values():
            del own["people"]
        return rates


def degraded_copies(
    photographs: Photographs | None, sample: FittingSet, settings: DebiasSettings
) -> DegradedCopies | None:
    """Those that the guards refuse are left out. None if too few remain, or if none can or need be made."""
    if photographs is None or ConditionDiscount.NAME not in settings.allowed_parts:
        return None
    size = len(sample)
    wanted = min(np.clip(_COPIES_OF_A_PHOTOGRAPH * size, *_COPIES), _MOST_OF_A_PHOTOGRAPH * size)
    rng = np.random.default_rng(settings.seed)
    files = sample.index.files()
    faults = list(CONDITIONS)
    planned = []
    for camera in range(max(round(wanted / _FACES_AT_A_CAMERA), len(faults))):
        rows = np.flatnonzero(sample.clusters.codes == rng.integers(len(sample.clusters.names)))
        people = sample.labels.people[rows]
        rows = rows[some_of_each(people, min(_FACES_AT_A_CAMERA, len(np.unique(people))), camera)]
        planned += [(row, camera, camera % len(faults)) for row in rows]

    say(f"Embedding {len(planned):,} covered and degraded copies of the photographs.")
    faces = [
        DegradedFace(files[row], functools.partial(_degrade, faults[condition], (settings.seed, camera)))
        for row, camera, condition in planned
    ]
    embedded = photographs.degraded(faces)
    of, cameras, conditions = np.array(planned)[embedded.reasons == ""].T
    kept = np.bincount(cameras)[cameras] >= _FEWEST_AT_A_CAMERA
    remaining, numbers = np.unique(cameras[kept], return_inverse=True)
    if len(remaining) < len(faults) // 2:
        return None
    return DegradedCopies(np.asarray(embedded.rows[kept], np.float32), of[kept], numbers, conditions[kept])


def _degrade(condition: str, seed: tuple[int, int], face: Image.Image) -> Image.Image:
    return CONDITIONS[condition](face, np.random.default_rng(seed))
