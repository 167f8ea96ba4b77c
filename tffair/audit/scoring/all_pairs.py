"""All pairs of a set of embeddings, scored exactly, but never in memory at once."""

import copy
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from tffair.audit.scoring.pairs import (
    BINS,
    SAMPLE,
    Adjust,
    ClassPairs,
    Cut,
    Pairs,
    ScoredPairs,
    Survey,
    allowed_errors,
    cuts_by_count,
    cuts_by_weight,
)
from tffair.audit.scoring.tiles import FalseMatches, HighestByCount, HighestByWeight, Tile, TilePlace, places
from tffair.audit.statistics.classes import Classes
from tffair.audit.statistics.counting import Design
from tffair.cores import on_blas_threads
from tffair.data.index import Index
from tffair.errors import InputError
from tffair.matching.metrics import COSINE, Metric

T = TypeVar("T")

MOST_GENUINE_PAIRS = 50_000_000  # 600 MB, at 12 bytes a pair.
# The others are choices that bear on time and memory.
_MOST_KEPT = 16_000_000  # False matches that are kept to save a second pass: 200 MB.
_SAMPLED_IMAGES = 2000  # For a guess at a threshold.
_SAMPLED_ABOVE = 1500  # So many of a sample's scores should lie above a class's floor.
_GENUINE_ROWS = 96  # About so many images are scored against each other at once.
_GUESS_MARGIN = 1.15  # A guess aims at this multiple of the FMR, and 50 sampled pairs more.
_KEPT_MULTIPLE = 2  # Of the target FMR, since later calls ask for thresholds nearby.


class AllPairs(Pairs):
    """Every unordered pair of prepared `embeddings`. It puts a person's images together.

    With the column `Index.SIDE`, only pairs across its two values count. An image that `Index.LIKELY` marks
    makes no genuine pair, and `is_known` marks the others.
    """

    embeddings: np.ndarray

    def __init__(
        self,
        images: pd.DataFrame,
        embeddings: np.ndarray,
        description: str = "",
        metric: Metric = COSINE,
        by_people: bool = False,
    ) -> None:
        order = np.argsort(pd.factorize(images["identity"])[0], kind="stable")
        super().__init__(
            images.iloc[order].reset_index(drop=True), embeddings[order], description, metric, by_people
        )
        require_few_genuine_pairs(images, description)
        self._sides = self.images[Index.SIDE].to_numpy(bool) if Index.SIDE in images else None
        self.is_known = np.full(len(images), True)
        if Index.LIKELY in images:
            self.is_known = ~self.images[Index.LIKELY].to_numpy(bool)
        self._adjust: Adjust | None = None
        self._count()

    def _count(self) -> None:
        """Two people's pairs weigh 1 together. Across sides that takes both of them to have both kinds."""
        self._kept: FalseMatches | None = None
        self._sizes = np.bincount(self.people)
        self._ends = np.cumsum(self._sizes)[self.people]
        if self._sides is None:
            self._shares = 1 / self._sizes[self.people]
        else:
            kinds = 2 * self.people + self._sides
            self._shares = 0.5**0.5 / np.bincount(kinds)[kinds]
        self.impostors = round(self._over_impostors(np.ones(len(self.people))))
        self._weight = self._over_impostors(self._shares)

    def _weights(self, pairs: ScoredPairs) -> np.ndarray:
        return self._shares[pairs.first] * self._shares[pairs.second]

    def take(self, rows: np.ndarray) -> "AllPairs":
        return AllPairs(
            self.images[rows], self.embeddings[rows], self.description, self.metric, self.by_people
        )

    def of_group(self, code: int) -> "AllPairs":
        return self.take(self.groups.codes == code)

    def _over_impostors(self, values: np.ndarray) -> float:
        """The sum over the impostor pairs of the product of their images' `values`."""
        if self._sides is None:
            sums = np.bincount(self.people, values)
            return float(sums.sum() ** 2 - sums @ sums) / 2
        one, other = (np.bincount(self.people, values * side) for side in (self._sides, ~self._sides))
        return float(one.sum() * other.sum() - one @ other)

    @functools.cached_property
    def edges(self) -> np.ndarray:  # type: ignore[override]
        return np.linspace(*self.metric.score_range(self.embeddings), BINS + 1)

    @functools.cached_property
    def genuine(self) -> ScoredPairs:
        return self.of_known_people(self.of_one_identity)

    def of_known_people(self, pairs: ScoredPairs) -> ScoredPairs:
        known = self.is_known
        return pairs if known.all() else pairs.take(known[pairs.first] & known[pairs.second])

    @functools.cached_property
    def of_one_identity(self) -> ScoredPairs:
        """The genuine pairs, with those of people whose identities were only inferred."""
        parts = []
        start = 0
        while start < len(self.people):
            stop = int(self._ends[min(start + _GENUINE_ROWS, len(self.people)) - 1])
            rows = np.arange(start, stop, dtype=np.int32)
            is_pair = (rows[:, None] < rows) & (rows < self._ends[rows, None])
            if self._sides is not None:
                is_pair &= self._sides[rows, None] != self._sides[rows]
            first, second = np.nonzero(is_pair)
            own = self.embeddings[start:stop]
            parts.append((rows[first], rows[second], self.metric.matrix(own, own)[first, second]))
            start = stop
        return ScoredPairs.joined(parts)

    def _tile(self, place: TilePlace) -> Tile:
        rows, columns, _ = place
        scores = self.metric.matrix(self.embeddings[rows], self.embeddings[columns])
        first = np.arange(rows.start, rows.stop)[:, None]
        second = np.arange(columns.start, columns.stop)[None]
        if self._adjust:
            scores = self._adjust(scores, first, second)
        skipped = None
        if columns.start < self._ends[rows.stop - 1] or self._sides is not None:
            skipped = second < self._ends[first]
            if self._sides is not None:
                skipped |= self._sides[first] == self._sides[second]
            scores[skipped] = -np.inf
        return Tile(place, scores, skipped, self._shares if self.by_people else None)

    def _each_tile(self, work: Callable[[Tile], T]) -> Iterator[T]:
        """One pass over the impostor pairs. Several tiles are worked on at once, and come in their order."""
        return on_blas_threads(lambda place: work(self._tile(place)), places(self._ends))

    def _tiles_reaching(self, threshold: float) -> Iterator[tuple[TilePlace, ScoredPairs]]:
        return self._each_tile(lambda tile: (tile.place, tile.reaching(threshold)))

    def _below_the_cut(self, fmr: float, images: int = _SAMPLED_IMAGES) -> float:
        """A guess from a sample of the images. If it is too high, that costs only time."""
        keys = np.random.default_rng(0).exponential(size=len(self.people))
        rows = np.sort(np.argsort(keys / self._shares if self.by_people else keys)[:images])
        scores = self.metric.matrix(self.embeddings[rows], self.embeddings[rows])
        if self._adjust:
            scores = self._adjust(scores, rows[:, None], rows[None])
        scores = scores[self._are_impostors(rows[:, None], rows)]
        if not len(scores):
            return np.inf
        share_above = _GUESS_MARGIN * fmr + 50 / len(scores)
        return float(np.quantile(scores, max(1 - share_above, 0)))

    def _are_impostors(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        differ = self.people[first] != self.people[second]
        return differ if self._sides is None else differ & (self._sides[first] != self._sides[second])

    def within(
        self, classes: Classes, share: float, most_images: int | None = None, lowest: float = np.inf
    ) -> list[ClassPairs]:
        """At least that `share` of each class's impostor pairs, and all from the score `lowest` up.

        Every two people count equally. Of more than `most_images`, a class keeps some of each person's.
        """
        found = []
        for code in range(len(classes.names)):
            rows = np.flatnonzero(classes.codes == code)
            if most_images is not None and len(rows) > most_images:
                kinds = 2 * self.people[rows] + (0 if self._sides is None else self._sides[rows])
                rows = rows[some_of_each(kinds, most_images)]
            own = self._of_rows(rows)._highest_share(share, lowest)
            first, second, scores = own.highest
            found.append(own._replace(highest=ScoredPairs(rows[first], rows[second], scores)))
        return found

    def _of_rows(self, rows: np.ndarray) -> "AllPairs":
        """Only for passes over the impostor pairs of these rising `rows`."""
        part = copy.copy(self)
        part.by_people = True
        part.embeddings = self.embeddings[rows]
        part.people = pd.factorize(self.people[rows])[0]
        part._sides = None if self._sides is None else self._sides[rows]
        if (adjust := self._adjust) is not None:
            part._adjust = lambda scores, first, second: adjust(scores, rows[first], rows[second])
        part._count()
        return part

    def _highest_share(self, share: float, lowest: float) -> ClassPairs:
        people = len(self._sizes)
        if not self.impostors:
            none = np.empty(0, int)
            return ClassPairs(ScoredPairs(none, none, np.empty(0)), np.empty(0), people, 0, 0)
        guess = share
        while True:
            images = min(round((_SAMPLED_ABOVE / guess) ** 0.5), _SAMPLED_IMAGES)
            floor = min(self._below_the_cut(guess, images), lowest) if _GUESS_MARGIN * guess < 1 else -np.inf
            highest = ScoredPairs.joined([pairs for _, pairs in self._tiles_reaching(floor)])
            weights = self._weights(highest) / self._weight
            if weights.sum() >= share or floor == -np.inf:
                return ClassPairs(highest, weights, people, max(round(self._weight), 1), self.impostors)
            guess *= 1.5

    def counted_thresholds(self, targets: Sequence[float]) -> list[float]:
        """It keeps the highest scores, which later calls and `false_matches` then use."""
        kept_fmr = _KEPT_MULTIPLE * max(targets)
        if self._kept is None and _GUESS_MARGIN * kept_fmr * self.impostors <= _MOST_KEPT:
            self._kept = FalseMatches(self._below_the_cut(kept_fmr))
            for place, pairs in self._tiles_reaching(self._kept.threshold):
                self._kept.add(place, pairs)
        return [cut.threshold for cut in self._cuts_from(self._kept, targets)]

    def survey(self, targets: Sequence[float] = (), counted_at: Sequence[float] | None = None) -> Survey:
        kept = self._worth_keeping(targets, counted_at)
        highest = self._highest(targets) if kept is None and targets else None
        rivals = np.full(len(self.people), -np.inf, self.embeddings.dtype)
        histograms = np.zeros((1 + len(self.groups.names), BINS), float if self.by_people else np.int64)
        keeping_from = np.inf if kept is None else kept.threshold

        def digest(tile: Tile) -> tuple[Tile, ScoredPairs, np.ndarray, list[np.ndarray]]:
            best = [tile.scores.max(axis=1), tile.scores.max(axis=0)]
            return tile, tile.reaching(keeping_from), self._histograms(tile), best

        for tile, false_matches, counts, (best_of_rows, best_of_columns) in self._each_tile(digest):
            rows, columns, _ = tile.place
            if highest is not None:
                highest.add(tile)
            if kept is not None:
                kept.add(tile.place, false_matches)
                if kept.size > _MOST_KEPT:
                    kept = None
                    keeping_from = np.inf
            histograms += counts
            rivals[rows] = np.maximum(rivals[rows], best_of_rows)
            rivals[columns] = np.maximum(rivals[columns], best_of_columns)
        self._kept = kept or self._kept
        cuts = highest.cuts() if highest else self._cuts_from(kept, targets)
        return Survey(cuts, histograms, rivals)

    def _worth_keeping(
        self, targets: Sequence[float], counted_at: Sequence[float] | None
    ) -> FalseMatches | None:
        """A place for the false matches that will be asked for, if they should fit in memory."""
        expected = _GUESS_MARGIN * max(targets, default=0) * self.impostors
        if counted_at is None or self._adjust or expected > _MOST_KEPT:
            return None
        below_targets = self._below_the_cut(max(targets)) if targets else np.inf
        return FalseMatches(min([*counted_at, below_targets]))

    def _histograms(self, tile: Tile) -> np.ndarray:
        bins = self.unrounded_bins(tile.scores)
        if self._adjust or tile.skipped is not None or not self.metric.is_geometric:
            bins.clip(0, BINS, out=bins)
        return tile.histograms(bins.astype(np.uint8), self.groups.codes, len(self.groups.names))

    def _allowed(self, targets: Sequence[float]) -> list[Any]:
        """The weight, or the number, of the false matches that each target allows."""
        return [
            fmr * self._weight if self.by_people else allowed_errors(fmr, self.impostors) for fmr in targets
        ]

    def _highest(self, targets: Sequence[float]) -> HighestByCount | HighestByWeight:
        allowed = self._allowed(targets)
        return HighestByWeight(allowed) if self.by_people else HighestByCount(allowed)

    def _cuts_from(self, kept: FalseMatches | None, targets: Sequence[float]) -> list[Cut]:
        """It takes another pass if too few false matches were kept, or none."""
        if not (allowed := self._allowed(targets)):
            return []
        if kept is not None:
            scores = np.concatenate([chunk.scores for chunk in kept.chunks])
            if not self.by_people and len(scores) > max(allowed):
                return cuts_by_count(scores, allowed)
            if self.by_people:
                weights = np.concatenate([self._weights(chunk) for chunk in kept.chunks])
                if weights.sum() > max(allowed) * (1 + 1e-6):  # Clear of rounding.
                    return cuts_by_weight(scores, weights, allowed)
        highest = self._highest(targets)
        for tile in self._each_tile(lambda tile: tile):
            highest.add(tile)
        return highest.cuts()

    def false_matches(self, threshold: float) -> Iterator[ScoredPairs]:
        if self._kept is not None and threshold >= self._kept.threshold:
            yield from (chunk.reaching(threshold) for chunk in self._kept.chunks)
            return
        found = FalseMatches(threshold)
        for place, pairs in self._tiles_reaching(threshold):
            found.add(place, pairs)
            if found.chunks:
                yield found.chunks.pop()

    def sample_impostors(self, most: int = SAMPLE) -> ScoredPairs:
        """The second image is drawn from the other people's, so even a dominant person is in some."""
        rng = np.random.default_rng(0)
        count = len(self.people)
        others = count - self._sizes[self.people]
        first = rng.choice(count, min(most, 10 * self.impostors), p=others / others.sum())
        second = (self._ends[first] + rng.integers(others[first])) % count
        are_impostors = self._are_impostors(first, second)
        first, second = first[are_impostors], second[are_impostors]
        scores = self.metric.of_pairs(self.embeddings, first, second)
        return ScoredPairs(first, second, self._adjust(scores, first, second) if self._adjust else scores)

    def highest_impostors(self, classes: Classes) -> np.ndarray:
        def of_tile(tile: Tile) -> np.ndarray:
            row_classes = classes.codes[tile.place.rows]
            is_within = row_classes[:, None] == classes.codes[tile.place.columns]
            return classes.maxima(row_classes, np.where(is_within, tile.scores, -np.inf).max(axis=1))

        return functools.reduce(np.maximum, self._each_tile(of_tile), np.full(len(classes.names), -np.inf))

    def impostors_between_groups(self) -> np.ndarray:
        def sizes_of(rows: np.ndarray | slice) -> np.ndarray:
            return np.bincount(self.groups.codes[rows] + 1, minlength=len(self.groups.names) + 1)[1:]

        if self._sides is None:
            sizes = sizes_of(slice(None))
            every = np.outer(sizes, sizes) - np.diag(sizes * (sizes + 1) // 2)
        else:
            across = np.outer(sizes_of(self._sides), sizes_of(~self._sides))
            every = across + across.T - np.diag(across.diagonal())
        return every - self.between_groups(self.of_one_identity)

    def adjusted(self, adjust: Adjust) -> "AllPairs":
        other = copy.copy(self)
        other.genuine = self.genuine.adjusted(adjust)
        other.of_one_identity = self.of_one_identity.adjusted(adjust)
        other._adjust = adjust
        other._kept = None
        return other

    def _impostor_design(self, classes: Classes) -> Design:
        return Design(self.people, classes, by_people=self.by_people, sides=self._sides)


def require_few_genuine_pairs(images: pd.DataFrame, description: str) -> None:
    """They are all held in memory."""
    sizes = np.bincount(pd.factorize(images["identity"])[0])
    if (pairs := int(np.sum(sizes * (sizes - 1))) // 2) > MOST_GENUINE_PAIRS:
        raise InputError(
            f"There are {pairs:,} genuine pairs in {description}, and the limit is {MOST_GENUINE_PAIRS:,}. "
            f"One person has {sizes.max():,} images. Check the identity column, or score fewer of each."
        )


def places_within(people: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Each row's place among its person's rows, when all are taken in this `order`."""
    by_person = order[np.argsort(people[order], kind="stable")]
    places = np.empty(len(people), int)
    places[by_person] = np.arange(len(people)) - np.searchsorted(people[by_person], people[by_person])
    return places


def some_of_each(people: np.ndarray, most: int, seed: int = 0) -> np.ndarray:
    """At most so many rising rows, drawn at random. Nobody has a further one before everyone has as many."""
    shuffled = np.random.default_rng(seed).permutation(len(people))
    turns = places_within(people, shuffled)
    return np.sort(shuffled[np.argsort(turns[shuffled], kind="stable")[:most]])
