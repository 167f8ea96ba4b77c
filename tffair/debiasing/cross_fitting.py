"""Scores each pair of the fitting people with a copy of the remedy that was fitted without either of them.

The people are dealt into folds, and each two folds have a copy that left both out. So a threshold and a
report can rest on every pair, and on nobody whom the remedy saw.
"""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tffair.audit.scoring.all_pairs import AllPairs
from tffair.cores import side_by_side
from tffair.debiasing.fitting_set import FOLDS, FittingSet, rows_to_fit
from tffair.matching.metrics import DOT, Metric
from tffair.matching.remedies import centroids
from tffair.matching.remedies.base import Labels, Part, RemediedFaces
from tffair.matching.remedies.remedy import PARTS, Remedy, apply_parts, for_pooled

THIRDS = FOLDS // 2  # The last parts of a remedy look at one face at a time, so fewer copies do.
_LEFT_OUT = list(itertools.combinations(range(FOLDS), 2))
_MOST_FITTED = 3000  # Images for each copy. It is a choice that bounds the time, since there are 15 copies.
_PAIRS_AT_ONCE = 200_000  # A choice that bounds the memory.
_FACES_FOR_A_RANGE = 500  # A choice. The range only places the bins of histograms.
# A copy sees two thirds of the people. Its centroids take as many fewer, so a minority keeps as many of them.
_ALIKE_IN_A_COPY = round(centroids.FEWEST_PEOPLE * (FOLDS - 2) / FOLDS)

Chains = Mapping[tuple[int, int], Sequence[Part]]
RowsAndMetric = tuple[np.ndarray, Metric]


def _left_out(own: int, other: int) -> tuple[int, int]:
    low, high = sorted([own, (own + 1) % FOLDS if own == other else other])
    return low, high


class CrossFitted(Metric):
    """A row holds a face's number. `against[f]` has every face as it is scored against one of the fold f."""

    is_geometric = False

    def __init__(self, against: Sequence[RemediedFaces], folds: np.ndarray) -> None:
        super().__init__(DOT.name)
        self._against = against
        self._folds = folds

    @property
    def rows(self) -> np.ndarray:
        return np.arange(len(self._folds), dtype=np.float32)[:, None]

    def prepare(self, vectors: np.ndarray) -> np.ndarray:
        return vectors

    def _by_fold(self, faces: np.ndarray) -> dict[int, np.ndarray | slice]:
        """The places of each fold's `faces`. They are mostly together, and a slice is much quicker."""
        folds = self._folds[faces]
        found: dict[int, np.ndarray | slice] = {}
        for fold in np.flatnonzero(np.bincount(folds)).tolist():
            places = np.flatnonzero(folds == fold)
            are_together = places[-1] - places[0] == len(places) - 1
            found[fold] = slice(places[0], places[-1] + 1) if are_together else places
        return found

    def matrix(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        first, second = (each[:, 0].astype(int) for each in (rows, columns))
        of_rows, of_columns = self._by_fold(first), self._by_fold(second)
        probes = {other: self._against[other].take(first).side(is_probe=True) for other in of_columns}
        scores = np.empty((len(first), len(second)), np.float32)
        for own, down in of_rows.items():
            galleries = self._against[own].take(second).side(is_probe=False)
            strip = scores[down]
            for other, across in of_columns.items():
                strip[:, across] = probes[other][down] @ galleries[across].T
            if not isinstance(down, slice):
                scores[down] = strip
        return scores

    def rowwise(self, one: np.ndarray, other: np.ndarray) -> np.ndarray:
        first, second = (rows[:, 0].astype(int) for rows in (one, other))
        meetings = self._folds[first] * FOLDS + self._folds[second]
        scores = np.empty(len(first), np.float32)
        for meeting in np.unique(meetings).tolist():
            own, theirs = divmod(meeting, FOLDS)
            places = np.flatnonzero(meetings == meeting)
            probes = self._against[theirs].take(first[places]).side(is_probe=True)
            galleries = self._against[own].take(second[places]).side(is_probe=False)
            scores[places] = np.einsum("nd,nd->n", probes, galleries)
        return scores

    def of_pairs(self, embeddings: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        blocks = np.array_split(np.arange(len(first)), len(first) // _PAIRS_AT_ONCE + 1)
        return np.concatenate([self.rowwise(embeddings[first[n]], embeddings[second[n]]) for n in blocks])

    def score_range(self, embeddings: np.ndarray) -> tuple[float, float]:
        sample = embeddings[:: len(embeddings) // _FACES_FOR_A_RANGE + 1]
        scores = self.matrix(sample, sample)
        low, high = float(scores.min()), float(scores.max())
        return low, high if high > low else low + 1


class Batch(NamedTuple):
    """Embeddings that pool `photographs` each, of the same people as the sample's faces `like`."""

    embeddings: np.ndarray
    like: np.ndarray
    photographs: int = 1


@dataclasses.dataclass(frozen=True, eq=False)
class HeldOut:
    """The copies of a remedy: the `chains` of its first parts, and for each third its last parts."""

    sample: FittingSet
    chains: Chains
    endings: Sequence[Sequence[Part]] = ((),) * THIRDS

    def followed_by(self, parts: Sequence[Part]) -> "HeldOut":
        """`parts` has one for each third."""
        endings = [[*ending, part] for ending, part in zip(self.endings, parts, strict=True)]
        return dataclasses.replace(self, endings=endings)

    def metric(self, *batches: Batch) -> CrossFitted:
        """Its rows are those of the `batches` in turn."""
        of_batches = [self.sample.folds[batch.like] for batch in batches]
        folds = np.concatenate(of_batches)
        numbers = np.repeat(np.arange(len(batches)), [len(each) for each in of_batches])
        order = np.lexsort([folds, numbers]).argsort()  # It undoes the grouping into pieces.
        pieces = [
            (fold, Batch(batch.embeddings[own == fold], batch.like[own == fold], batch.photographs))
            for batch, own in zip(batches, of_batches, strict=True)
            for fold in np.unique(own).tolist()
        ]

        def against(other: int) -> RemediedFaces:
            return _stacked([self._faces(fold, other, piece) for fold, piece in pieces]).take(order)

        return CrossFitted(side_by_side(against, range(FOLDS)), folds)

    def _faces(self, own: int, other: int, batch: Batch) -> RemediedFaces:
        ending = for_pooled(self.endings[own // 2], batch.photographs)
        copy = dataclasses.replace(self.sample.plain, parts=[*self.chains[_left_out(own, other)], *ending])
        return copy.faces(batch.embeddings, self.sample.plain.one_hot(self.sample.labels.groups[batch.like]))

    def scored(self, *sets: np.ndarray) -> RowsAndMetric:
        """Rows for sets [sets, photographs] of the sample's faces, each pooled into one."""
        metric = self.metric(*(pooled(self.sample.plain, self.sample.embeddings, each) for each in sets))
        return metric.rows, metric

    def pairs(self) -> AllPairs:
        """All pairs of the sample's faces."""
        return self.sample.pairs(*self.scored(np.arange(len(self.sample))[:, None]))


def pooled(remedy: Remedy, embeddings: np.ndarray, sets: np.ndarray) -> Batch:
    own = embeddings[sets[:, 0]] if sets.shape[1] == 1 else remedy.pool(embeddings[sets])
    return Batch(own, sets[:, 0], sets.shape[1])


def _stacked(pieces: Sequence[RemediedFaces]) -> RemediedFaces:
    """With only what a score needs."""
    stacked = {
        name: np.vstack([getattr(piece, name) for piece in pieces])
        for name in ("vector", "weight", "offset", "shared")
        if getattr(pieces[0], name) is not None
    }
    return RemediedFaces(embedding=None, is_distance=pieces[0].is_distance, **stacked)


class ChainFits:
    """Fits the copies of any chain of parts. Chains that begin alike share that work."""

    def __init__(self, sample: FittingSet) -> None:
        def fitted_on(left_out: tuple[int, int]) -> tuple[RemediedFaces, Labels]:
            rows = np.flatnonzero(~np.isin(sample.folds, left_out))
            rows = rows[rows_to_fit(sample.labels.people[rows], _MOST_FITTED)]
            faces, labels = sample.faces.take(rows), sample.labels.take(rows)
            alike = centroids.alike_sets(faces.embedding, labels.people, _ALIKE_IN_A_COPY)
            return faces, labels._replace(alike=alike)

        faces, self._labels = zip(*side_by_side(fitted_on, _LEFT_OUT), strict=True)
        self._after_first: dict[tuple[str, ...], Sequence[RemediedFaces]] = {(): faces}
        self._parts: dict[tuple[str, ...], list[list[Part]]] = {(): [[] for _ in _LEFT_OUT]}

    def chains(self, names: tuple[str, ...]) -> Chains:
        return dict(zip(_LEFT_OUT, self._fitted(names), strict=True))

    def _fitted(self, names: tuple[str, ...]) -> list[list[Part]]:
        """Each copy's parts. Only the first part's output is kept for later chains, to save memory."""

        def fit(earlier: list[Part], faces: RemediedFaces, labels: Labels) -> tuple[Part, RemediedFaces]:
            return PARTS[names[-1]].fit_and_apply(apply_parts(earlier[1:], faces), labels)

        if names not in self._parts:
            earlier = self._fitted(names[:-1])
            fitted = side_by_side(fit, earlier, self._after_first[names[:-1][:1]], self._labels)
            self._parts[names] = [[*chain, part] for chain, (part, _) in zip(earlier, fitted, strict=True)]
            if len(names) == 1:
                self._after_first[names] = [faces for _, faces in fitted]
        return self._parts[names]
