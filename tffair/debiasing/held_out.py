"""Every pair of the fitting people, scored by a remedy that was fitted without either of them.

The people are dealt into six shares, and the remedy is fitted again without each two of those. So a threshold
rests on all the pairs, where ordinary folds would give it a quarter.
"""

import functools
import itertools
from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd

from tffair.audit.all_pairs import AllPairs
from tffair.debiasing.choice import Candidate
from tffair.debiasing.folds import deal_people
from tffair.matching.metrics import Metric
from tffair.matching.remedies.base import Faces, Labels, Part
from tffair.matching.remedies.remedy import apply_parts

_SHARES = 6
_SAMPLED_IMAGES = 500


class _HeldOutMetric(Metric):
    """An image's "embedding" is its share and its place in that share.

    `remedied[a, b]` has the faces of share a, after the fit that scores them against share b.
    """

    is_geometric = False

    def __init__(self, remedied: dict[tuple[int, int], Faces]) -> None:
        super().__init__("held out")
        self._remedied = remedied

    def _faces(self, images: np.ndarray, share: int, against: int) -> Faces:
        return self._remedied[share, against].take(images[:, 1].astype(int))

    def matrix(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        scores = np.empty((len(rows), len(columns)), np.float32)
        for (one, in_one), (other, in_other) in itertools.product(_by_share(rows), _by_share(columns)):
            probes = self._faces(rows[in_one], one, other)
            scores[np.ix_(in_one, in_other)] = probes.scores(self._faces(columns[in_other], other, one))
        return scores

    def rowwise(self, one: np.ndarray, other: np.ndarray) -> np.ndarray:
        scores = np.empty(len(one), np.float32)
        for first, second in self._remedied:
            pairs = (one[:, 0] == first) & (other[:, 0] == second)
            probes, _ = self._faces(one[pairs], first, second).sides()
            _, galleries = self._faces(other[pairs], second, first).sides()
            scores[pairs] = np.einsum("nd,nd->n", probes, galleries)
        return scores

    def score_range(self, embeddings: np.ndarray) -> tuple[float, float]:
        sample = embeddings[:: len(embeddings) // _SAMPLED_IMAGES + 1]
        scores = self.matrix(sample, sample)
        return float(scores.min()), float(scores.max()) + 1


def _by_share(images: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    for share in np.unique(images[:, 0]):
        yield int(share), np.flatnonzero(images[:, 0] == share)


def held_out_pairs(
    candidate: Candidate,
    faces: Faces,
    labels: Labels,
    images: pd.DataFrame,
    paired: np.ndarray,
    seed: int,
    trained: Callable[[np.ndarray, str], Part],
) -> AllPairs:
    """`images` is the table of the `faces`, and `paired` marks those to score.

    `trained` gives the adapter of a name for some of the rows.
    """
    shares = deal_people(labels, _SHARES, np.random.default_rng(seed))
    remedied = {}
    for one, other in itertools.combinations(range(_SHARES), 2):
        rows = np.flatnonzero((shares != one) & (shares != other))
        parts = candidate.fit(faces.take(rows), labels.take(rows), functools.partial(trained, rows))
        for share, against in ((one, other), (other, one)):
            remedied[share, against] = apply_parts(parts, faces.take(shares == share))._replace(
                embedding=None
            )
    for share in range(_SHARES):
        remedied[share, share] = remedied[share, (share + 1) % _SHARES]

    places = pd.Series(shares).groupby(shares).cumcount()
    stand_ins = np.c_[shares, places].astype(np.float32)
    order = np.argsort(shares, kind="stable")
    order = order[paired[order]]
    return AllPairs(images.iloc[order], stand_ins[order], metric=_HeldOutMetric(remedied), by_people=True)
