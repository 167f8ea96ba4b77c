"""Scores each pair of the fitting people with a copy of the remedy that was fitted without either of them.

The people are dealt into shares, and each two shares have a copy that left both out. So a threshold and a
report can rest on every pair, and on nobody whom the remedy saw.
"""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tffair.cores import side_by_side
from tffair.debiasing.sample import SHARES, FittingSet, rows_to_fit
from tffair.matching.metrics import DOT, Metric
from tffair.matching.remedies import centroids
from tffair.matching.remedies.base import Labels, Part, RemediedFaces
from tffair.matching.remedies.remedy import PARTS, Remedy, apply_parts, for_pooled

THIRDS = SHARES // 2  # The last parts of a remedy look at one face at a time, so fewer copies do.
_LEFT_OUT = list(itertools.combinations(range(SHARES), 2))
_MOST_FITTED = 3000
# A copy has two thirds of the people. With sets as much smaller, a minority has as many centroids in it.
_ALIKE_IN_A_COPY = round(centroids.FEWEST_PEOPLE * (SHARES - 2) / SHARES)

Chains = Mapping[tuple[int, int], Sequence[Part]]


def _left_out(own: int, other: int) -> tuple[int, int]:
    low, high = sorted([own, (own + 1) % SHARES if own == other else other])
    return low, high


class CrossFitted(Metric):
    """A row holds a face's number. `against[s]` has every face as it is scored with one of the share s."""

    is_geometric = False

    def __init__(self, against: Sequence[RemediedFaces], shares: np.ndarray) -> None:
        super().__init__(DOT.name)
        self._against = against
        self._shares = shares

    @property
    def rows(self) -> np.ndarray:
        return np.arange(len(self._shares), dtype=np.float32)[:, None]

    def prepare(self, vectors: np.ndarray) -> np.ndarray:
        return vectors

    def _by_share(self, faces: np.ndarray) -> dict[int, np.ndarray | slice]:
        """The places of each share's `faces`. They are mostly together, and a slice is much quicker."""
        shares = self._shares[faces]
        found: dict[int, np.ndarray | slice] = {}
        for share in np.flatnonzero(np.bincount(shares)).tolist():
            places = np.flatnonzero(shares == share)
            are_together = places[-1] - places[0] == len(places) - 1
            found[share] = slice(places[0], places[-1] + 1) if are_together else places
        return found

    def matrix(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        first, second = (each[:, 0].astype(int) for each in (rows, columns))
        of_rows, of_columns = self._by_share(first), self._by_share(second)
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
        meetings = self._shares[first] * SHARES + self._shares[second]
        scores = np.empty(len(first), np.float32)
        for meeting in np.unique(meetings).tolist():
            own, theirs = divmod(meeting, SHARES)
            places = np.flatnonzero(meetings == meeting)
            probes = self._against[theirs].take(first[places]).side(is_probe=True)
            galleries = self._against[own].take(second[places]).side(is_probe=False)
            scores[places] = np.einsum("nd,nd->n", probes, galleries)
        return scores

    def of_pairs(self, embeddings: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        blocks = np.array_split(np.arange(len(first)), len(first) // 200_000 + 1)
        return np.concatenate([self.rowwise(embeddings[first[n]], embeddings[second[n]]) for n in blocks])

    def score_range(self, embeddings: np.ndarray) -> tuple[float, float]:
        sample = embeddings[:: len(embeddings) // 500 + 1]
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
    """The copies of a remedy: the `chains` of its first parts, and for each third its `endings`."""

    sample: FittingSet
    chains: Chains
    endings: Sequence[Sequence[Part]] = ((),) * THIRDS

    def followed_by(self, parts: Sequence[Part]) -> "HeldOut":
        """`parts` has one for each third."""
        return dataclasses.replace(
            self, endings=[[*ending, part] for ending, part in zip(self.endings, parts, strict=True)]
        )

    def metric(self, *batches: Batch) -> CrossFitted:
        """Its rows are those of the `batches` in turn."""
        shares = np.concatenate([self.sample.shares[batch.like] for batch in batches])
        starts = np.cumsum([0, *(len(batch.like) for batch in batches)])
        pieces = []
        places = []
        for start, batch in zip(starts, batches, strict=False):
            for share in np.unique(self.sample.shares[batch.like]).tolist():
                rows = np.flatnonzero(self.sample.shares[batch.like] == share)
                pieces.append((share, Batch(batch.embeddings[rows], batch.like[rows], batch.photographs)))
                places.append(start + rows)
        order = np.concatenate(places).argsort()

        def against(other: int) -> RemediedFaces:
            return _stacked([self._faces(share, other, piece) for share, piece in pieces]).take(order)

        return CrossFitted(side_by_side(against, range(SHARES)), shares)

    def _faces(self, own: int, other: int, batch: Batch) -> RemediedFaces:
        ending = for_pooled(self.endings[own // 2], batch.photographs)
        copy = dataclasses.replace(self.sample.plain, parts=[*self.chains[_left_out(own, other)], *ending])
        return copy.faces(batch.embeddings, self.sample.told[batch.like])

    def scored(self, *sets: np.ndarray) -> tuple[np.ndarray, Metric]:
        """Rows for sets [sets, photographs] of the sample's faces, each pooled into one."""
        metric = self.metric(*(pooled(self.sample.plain, self.sample.embeddings, each) for each in sets))
        return metric.rows, metric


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


class Fits:
    """Fits the copies of any chain of parts. Chains that begin alike share that work."""

    def __init__(self, sample: FittingSet) -> None:
        def fitted_on(left_out: tuple[int, int]) -> tuple[RemediedFaces, Labels]:
            rows = np.flatnonzero(~np.isin(sample.shares, left_out))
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
        def fit(earlier: list[Part], faces: RemediedFaces, labels: Labels) -> tuple[Part, RemediedFaces]:
            return PARTS[names[-1]].fit_and_apply(apply_parts(earlier[1:], faces), labels)

        if names not in self._parts:
            earlier = self._fitted(names[:-1])
            fitted = side_by_side(fit, earlier, self._after_first[names[:-1][:1]], self._labels)
            self._parts[names] = [[*chain, part] for chain, (part, _) in zip(earlier, fitted, strict=True)]
            if len(names) == 1:
                self._after_first[names] = [faces for _, faces in fitted]
        return self._parts[names]
