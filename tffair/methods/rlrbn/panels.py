"""The people on whom RL-RBN compares the groups, and what it measures on them. No step trains on them."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

from tffair.agents.space import AnchorGap, Gaps
from tffair.data.index import Index
from tffair.data.splits import by_hash
from tffair.errors import InputError
from tffair.matching.metrics import unit_rows
from tffair.methods.base import Setup
from tffair.methods.rlrbn.settings import FEWEST_PEOPLE, RlRbnSettings

# Each of these is a choice, for the reason given.
_FEWEST_ERRORS = 50  # They give an FMR to within about 15%.
_HIGHEST_FMR = 0.2  # Beyond it, a threshold says little about one that would be deployed.
_SOFTNESS = 0.1  # The width of the band around a threshold, in standard deviations of the impostor scores.
_FMR_FLOOR = 1e-3  # As a share of the target. It keeps the logarithm finite.
_IMAGES_FOR_A_GAP = 200  # Of a group. They are embedded after every rollout and epoch.
_IMAGES_FOR_RATES = 2000  # Of a group. All their pairs are scored at once.
_RESAMPLES = 200  # They give a standard error to within 5%.
_QUANTILES = 201  # One in every half percent.
_PASSES_IN_A_STEP = 3  # The usual rule: a training step costs as much as three forward passes.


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
    """All pairs of a group's images, which come person by person.

    A pair near a threshold counts in part, so that a rate moves smoothly with the encoder's weights.
    """

    def __init__(self, scores: np.ndarray, people: np.ndarray) -> None:
        self._scores = scores.astype(np.float32)
        self._sizes = np.bincount(people)
        is_pair = np.triu(np.full(scores.shape, True), 1)
        same = people[:, None] == people
        genuine = self._scores[is_pair & same]
        order = genuine.argsort()
        self.genuine = genuine[order]
        self._genuine_people = people[np.nonzero(is_pair & same)[0]][order]
        self.impostors = np.sort(self._scores[is_pair & ~same])
        self.band_width = _SOFTNESS * float(self.impostors.std()) or 1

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

    def rates(self, threshold: float, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The FMR and the FNMR for each row of `weights` [resamples, people]. An unknown FNMR is 0."""
        sizes = self._sizes
        accepted = expit((self._scores - threshold) / self.band_width)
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


class Panel:
    """Some images of each group's people out of the `parts`, in an `index` sorted by group and person.

    `sizes` has each group's number of people, and `cost` is that of one measurement in training steps.
    A subclass chooses the people, and measures them.
    """

    FEWEST_IMAGES = 1  # Of a person.

    def __init__(
        self,
        parts: Sequence[Index],
        groups: Sequence[str],
        anchor: str,
        settings: RlRbnSettings,
        setup: Setup,
    ) -> None:
        self._anchor = anchor
        self._settings = settings
        self._metric = setup.encoder.metric
        table = pd.concat([part.table for part in parts], ignore_index=True)
        everyone = dataclasses.replace(parts[0], table=table)
        counts = table.groupby("identity").size()
        usable = everyone.person_groups()[counts >= self.FEWEST_IMAGES]
        members = {group: counts.loc[by_hash(usable.index[usable == group])] for group in groups}
        available = {group: min(len(members[group]), settings.val_people) for group in groups}
        smallest = min(groups, key=available.__getitem__)
        fewest = available[smallest]
        if fewest < FEWEST_PEOPLE:
            condition = " with two images each," if self.FEWEST_IMAGES > 1 else ""
            raise InputError(
                f"RL-RBN needs {FEWEST_PEOPLE} val people or more in each group,{condition} and "
                f"{everyone.source} has {fewest} in the group {smallest!r}. Put more people in the "
                "val split (the split column, or --val_share), or use --method=mrbn, which needs none. With "
                f"--missing={smallest}, that group's people train as if they had no group."
            )

        # Several images are drawn at random, since a person's first ones are often the easiest.
        shuffled = table.loc[np.random.default_rng(0).permutation(len(table))]
        chosen = {}
        for group in groups:
            people, images = self._choose(members[group], fewest)
            source = shuffled if images > 1 else table
            rows = source[source["identity"].isin(people)].groupby("identity").head(images)
            chosen[group] = rows.sort_index().sort_values("identity")
        self.index = everyone.take(np.concatenate([rows.index for rows in chosen.values()]))
        self._people = {group: pd.factorize(rows["identity"])[0] for group, rows in chosen.items()}
        self.sizes = np.array([people.max() + 1 for people in self._people.values()])
        self.cost = math.ceil(len(self.index) / (_PASSES_IN_A_STEP * setup.sampler.batch_size))

        # The FMR is raised until the smallest group has some errors. The pairs of two people's images are
        # far from independent, so they count as one for each image.
        trials = math.comb(fewest, 2) * len(chosen[smallest]) / fewest
        self._fmr = min(max(setup.fmr, _FEWEST_ERRORS / trials), _HIGHEST_FMR)

    def _choose(self, counts: pd.Series, fewest: int) -> tuple[pd.Index, int]:
        """Which of a group's people to take, and the most images of each.

        `counts` has their numbers of images, in an arbitrary order. The smallest group gives `fewest` people.
        """
        raise NotImplementedError

    def _by_group(self, embeddings: np.ndarray) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
        """Each group, its rows of the `embeddings` of `index`, and those rows' people."""
        ends = np.cumsum([len(people) for people in self._people.values()])
        return zip(self._people, np.split(embeddings, ends[:-1]), self._people.values(), strict=True)

    def _scores(self, embeddings: np.ndarray) -> dict[str, _GroupScores]:
        prepared = self._by_group(self._metric.prepare(embeddings))
        return {group: _GroupScores(self._metric.matrix(x, x), people) for group, x, people in prepared}


def similarity(embeddings: np.ndarray, people: np.ndarray) -> np.ndarray:
    """d_inter and d_intra: the mean cosine of a person's centre to the nearest other, and to their images."""
    means = pd.DataFrame(unit_rows(embeddings.astype(float))).groupby(people).mean().to_numpy()
    centres = unit_rows(means)
    cosines = centres @ centres.T
    np.fill_diagonal(cosines, -np.inf)
    # The mean cosine of unit vectors to their own mean is that mean's length.
    return np.array([cosines.max(axis=1).mean(), np.linalg.norm(means, axis=1).mean()])


class SimilarityPanel(Panel):
    """Measures the paper's gaps. d_inter rises with the number of people, so all groups give equally many."""

    FEWEST_IMAGES = 2  # With one, d_intra is 1.

    def _choose(self, counts: pd.Series, fewest: int) -> tuple[pd.Index, int]:
        return counts.index[:fewest], self._settings.val_images

    def gaps(self, embeddings: np.ndarray) -> Gaps:
        found = {group: similarity(rows, people) for group, rows, people in self._by_group(embeddings)}
        return {group: AnchorGap(*(own - found[self._anchor]).tolist()) for group, own in found.items()}


class FmrPanel(Panel):
    """Measures the log of each group's FMR over the anchor's, where the anchor has the target FMR."""

    def _choose(self, counts: pd.Series, fewest: int) -> tuple[pd.Index, int]:
        """Many people give an image each, and few people give several."""
        return counts.index[: self._settings.val_people], max(_IMAGES_FOR_A_GAP // fewest, self.FEWEST_IMAGES)

    def gaps(self, embeddings: np.ndarray) -> Gaps:
        scores = self._scores(embeddings)
        anchor = scores[self._anchor]
        threshold = np.quantile(anchor.impostors, 1 - self._fmr)
        fmrs = {}
        for group, own in scores.items():
            accepted = expit((own.impostors - threshold) / anchor.band_width)
            fmrs[group] = accepted.mean(dtype=float) + _FMR_FLOOR * self._fmr
        worst = self._worst_fnmr(scores) if self.FEWEST_IMAGES > 1 else 0.0
        return {g: AnchorGap(math.log(fmr / fmrs[self._anchor]), worst_fnmr=worst) for g, fmr in fmrs.items()}

    def _worst_fnmr(self, scores: dict[str, _GroupScores]) -> float:
        threshold = max(np.quantile(own.impostors, 1 - self._fmr) for own in scores.values())
        width = scores[self._anchor].band_width
        return max(float(expit((threshold - own.genuine) / width).mean()) for own in scores.values())


class FnmrPanel(FmrPanel):
    """Everybody has a genuine pair, so it also measures the worst group's FNMR."""

    FEWEST_IMAGES = 2


class RatePanel(Panel):
    """Measures the error rates by which short runs are compared. The anchor must be the first group.

    Every measurement has the same resamples, so that two rollouts can be compared person by person.
    """

    def _choose(self, counts: pd.Series, fewest: int) -> tuple[pd.Index, int]:
        """Those who have a genuine pair come first."""
        people = counts.index[counts > 1].append(counts.index[counts == 1])[: self._settings.val_people]
        return people, np.clip(_IMAGES_FOR_RATES // len(people), 2, self._settings.val_images)

    def measure(self, embeddings: np.ndarray) -> ResampledRates:
        groups = self._scores(embeddings).values()
        thresholds = [group.threshold_for(self._fmr) for group in groups]
        rng = np.random.default_rng(0)
        errors, fmrs, fnmrs = [], [], []
        for group, size in zip(groups, self.sizes, strict=True):
            weights = rng.exponential(size=(1 + _RESAMPLES, size))
            weights[0] = 1
            errors.append(np.mean(group.rates(group.best_threshold(), weights), axis=0))
            fmrs.append(group.rates(thresholds[0], weights)[0])
            fnmrs.append(group.rates(max(thresholds), weights)[1])
        return ResampledRates(
            error=np.array(errors),
            log_fmr=np.log(np.array(fmrs) + _FMR_FLOOR * self._fmr),
            fnmr=np.array(fnmrs),
            threshold=np.subtract(thresholds, thresholds[0]),
            genuine=np.array([group.genuine_quantiles() for group in groups]) - thresholds[0],
        )


GapPanel = SimilarityPanel | FmrPanel
