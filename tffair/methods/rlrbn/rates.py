"""Each group's error rates on people whom a rollout did not train on, and on resamples of those people."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

from tffair.data.index import Index
from tffair.data.splits import by_hash
from tffair.matching.metrics import Metric
from tffair.methods.rlrbn.gaps import FMR_FLOOR, band_width, countable_fmr, shuffled_ranks

_RESAMPLES = 200  # They give a standard error to within 5%.
_QUANTILES = 201
_IMAGES_OF_A_GROUP = 2000  # All their pairs are scored at once.


class ResampledRates(NamedTuple):
    """Each has a row for each group. A rate's first column is for the people as they are, then for resamples.

    Attributes:
        error: The mean of the FMR and the FNMR, at the group's own best threshold. It is the papers' measure.
        log_fmr: At the threshold that gives the anchor the target FMR.
        fnmr: At the threshold that gives the worst group the target FMR.
        threshold: That which gives the group the target FMR, less the anchor's.
        genuine: Evenly spaced quantiles of the genuine scores, less the anchor's threshold.
    """

    error: np.ndarray
    log_fmr: np.ndarray
    fnmr: np.ndarray
    threshold: np.ndarray
    genuine: np.ndarray


class _GroupScores:
    """All pairs of a group's images, which come person by person. `weights` is [resamples, people].

    A pair near a threshold counts in part, so that a rate moves smoothly with the encoder's weights.
    """

    def __init__(self, scores: np.ndarray, people: np.ndarray, weights: np.ndarray) -> None:
        self._scores = scores.astype(np.float32)
        self._sizes = np.bincount(people)
        self._weights = weights
        is_pair = np.triu(np.full(scores.shape, True), 1)
        same = people[:, None] == people
        genuine = self._scores[is_pair & same]
        order = genuine.argsort()
        self.genuine = genuine[order]
        self._genuine_people = people[np.nonzero(is_pair & same)[0]][order]
        self.impostors = np.sort(self._scores[is_pair & ~same])
        self._band_width = band_width(self.impostors)

    def threshold_for(self, fmr: float) -> float:
        return float(self.impostors[int((1 - fmr) * len(self.impostors))])

    def best_threshold(self) -> float:
        if not len(self.genuine):
            return self.threshold_for(0.5)
        fnmrs = np.arange(len(self.genuine)) / len(self.genuine)
        fmrs = 1 - np.searchsorted(self.impostors, self.genuine) / len(self.impostors)
        return float(self.genuine[np.argmin(fnmrs + fmrs)])

    def genuine_quantiles(self) -> np.ndarray:
        """People count equally. Without a genuine pair, they lie above any threshold."""
        if not len(self.genuine):
            return np.full(_QUANTILES, np.finfo(np.float32).max)
        shares = np.cumsum(1 / np.bincount(self._genuine_people)[self._genuine_people])
        return np.interp(np.linspace(0, shares[-1], _QUANTILES), shares, self.genuine)

    def rates(self, threshold: float) -> tuple[np.ndarray, np.ndarray]:
        """The FMR and the FNMR, in which people count equally. Without a genuine pair, the FNMR is 0."""
        sizes = self._sizes
        weights = self._weights
        accepted = expit((self._scores - threshold) / self._band_width)
        np.fill_diagonal(accepted, 0)
        starts = np.cumsum(sizes) - sizes
        by_people = np.add.reduceat(np.add.reduceat(accepted, starts, axis=0), starts, axis=1)

        has_pairs = sizes > 1
        rejected = has_pairs - by_people.diagonal() / np.maximum(sizes * (sizes - 1), 1)
        fnmr = weights @ rejected / (weights @ has_pairs) if has_pairs.any() else np.zeros(len(weights))

        matched = by_people / np.outer(sizes, sizes)
        np.fill_diagonal(matched, 0)
        pairs = weights.sum(axis=1) ** 2 - np.sum(weights**2, axis=1)
        return np.sum(weights @ matched * weights, axis=1) / pairs, fnmr


class RatePanel:
    """The people on whom rollouts are compared. The first of the `groups` is the anchor.

    Every measurement has the same resamples, so that two rollouts can be compared person by person.
    """

    def __init__(
        self,
        parts: Sequence[Index],
        groups: Sequence[str],
        people: int,
        images: int,
        metric: Metric,
        fmr: float,
    ) -> None:
        table = pd.concat([part.table for part in parts], ignore_index=True)
        everyone = dataclasses.replace(parts[0], table=table)
        group_of = everyone.person_groups()
        is_single = table.groupby("identity").size() == 1
        ranks = shuffled_ranks(table)
        chosen = []
        for group in groups:
            names = by_hash(group_of.index[group_of == group])
            names = sorted(names, key=is_single.get)[:people]
            most = np.clip(_IMAGES_OF_A_GROUP // len(names), 2, images)
            chosen.append(table[table["identity"].isin(names) & (ranks < most)].sort_values("identity"))

        self.index = everyone.take(np.concatenate([rows.index for rows in chosen]))
        self._people = [pd.factorize(rows["identity"])[0] for rows in chosen]
        self.sizes = np.array([own.max() + 1 for own in self._people])
        self._metric = metric
        smallest = self.sizes.argmin()
        self._fmr = countable_fmr(fmr, self.sizes[smallest], len(self._people[smallest]))

    def measure(self, embeddings: np.ndarray) -> ResampledRates:
        """`embeddings` has a row for each of `index`."""
        rng = np.random.default_rng(0)
        ends = np.cumsum([len(people) for people in self._people])
        groups = []
        for people, rows in zip(self._people, np.split(embeddings, ends[:-1]), strict=True):
            weights = rng.exponential(size=(1 + _RESAMPLES, people.max() + 1))
            weights[0] = 1
            prepared = self._metric.prepare(rows)
            groups.append(_GroupScores(self._metric.matrix(prepared, prepared), people, weights))

        thresholds = [group.threshold_for(self._fmr) for group in groups]
        fmrs = np.array([group.rates(thresholds[0])[0] for group in groups])
        return ResampledRates(
            error=np.array([np.mean(group.rates(group.best_threshold()), axis=0) for group in groups]),
            log_fmr=np.log(fmrs + FMR_FLOOR * self._fmr),
            fnmr=np.array([group.rates(max(thresholds))[1] for group in groups]),
            threshold=np.subtract(thresholds, thresholds[0]),
            genuine=np.array([group.genuine_quantiles() for group in groups]) - thresholds[0],
        )
