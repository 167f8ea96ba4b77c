"""How far each group is from an anchor group: in how its people cluster, as in the paper, or in errors."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.special import expit

from tffair.agents.space import Gaps, Similarity
from tffair.audit.scoring.all_pairs import AllPairs
from tffair.data.index import Index
from tffair.data.splits import by_hash
from tffair.errors import InputError
from tffair.matching.metrics import Metric, unit_rows

FEWEST_PEOPLE = 3
_FEWEST_ERRORS = 50
_HIGHEST_FMR = 0.2
_SOFTNESS = 0.1
FMR_FLOOR = 1e-3  # As a share of the target. It keeps the logarithm finite.
_IMAGES_OF_A_GROUP = 200
_Scores = dict[str, np.ndarray]  # By group.


def similarity(embeddings: np.ndarray, people: np.ndarray) -> Similarity:
    """The mean cosine of a person's centre to the nearest other centre, and to their own images."""
    means = pd.DataFrame(unit_rows(embeddings.astype(float))).groupby(people).mean().to_numpy()
    centres = unit_rows(means)
    cosines = centres @ centres.T
    np.fill_diagonal(cosines, -np.inf)
    # The mean cosine of unit vectors to their own mean is that mean's length.
    return Similarity(float(cosines.max(axis=1).mean()), float(np.linalg.norm(means, axis=1).mean()))


class Panel:
    """The validation people on whom gaps are measured.

    d_inter is a maximum, so it rises with the number of people: every group gives equally many. Each has two
    images or more, without which d_intra is 1.
    """

    def __init__(
        self, validation: Index, groups: Sequence[str], anchor: str, people: int, images: int
    ) -> None:
        self._anchor = anchor
        table = validation.table
        group_of = validation.person_groups()
        usable = group_of[table.groupby("identity").size() > 1]
        members = {group: by_hash(usable.index[usable == group]) for group in groups}
        smallest = min(groups, key=lambda group: len(members[group]))
        self.people = min(people, len(members[smallest]))
        if self.people < FEWEST_PEOPLE:
            raise _too_few(validation, self.people, smallest, " with two images each,")
        chosen = table["identity"].isin([name for group in groups for name in members[group][: self.people]])
        self.index = validation.take((chosen & (shuffled_ranks(table) < images)).to_numpy())
        row_groups = self.index.table["identity"].map(group_of).to_numpy()
        self._rows = {group: row_groups == group for group in groups}

    def similarities(self, embeddings: np.ndarray) -> dict[str, Similarity]:
        """`embeddings` has a row for each of `index`."""
        people = self.index.column("identity")
        return {group: similarity(embeddings[rows], people[rows]) for group, rows in self._rows.items()}

    def gaps(self, embeddings: np.ndarray) -> Gaps:
        """Each group's similarities less the anchor's, with their signs."""
        found = self.similarities(embeddings)
        anchor = found[self._anchor]
        return {g: Similarity(own.inter - anchor.inter, own.intra - anchor.intra) for g, own in found.items()}


class FmrPanel:
    """People whom no step trains on. A gap is the log of a group's FMR over the anchor's.

    The threshold gives the anchor the target `fmr`, or a rate at which the smallest group has some errors. A
    pair near it counts in part, so that the gap moves smoothly with the weights. Many people give an image
    each, and few people give several.
    """

    FEWEST_IMAGES = 1

    def __init__(
        self,
        parts: Sequence[Index],
        groups: Sequence[str],
        anchor: str,
        people: int,
        metric: Metric,
        fmr: float,
    ) -> None:
        everyone = dataclasses.replace(
            parts[0], table=pd.concat([part.table for part in parts], ignore_index=True)
        )
        table = everyone.table
        group_of = everyone.person_groups()
        usable = group_of[table.groupby("identity").size() >= self.FEWEST_IMAGES]
        members = {group: by_hash(usable.index[usable == group])[:people] for group in groups}
        smallest = min(groups, key=lambda group: len(members[group]))
        self.people = len(members[smallest])
        self._anchor = anchor
        self._metric = metric
        if self.people < FEWEST_PEOPLE:
            condition = " with two images each," if self.FEWEST_IMAGES > 1 else ""
            raise _too_few(everyone, self.people, smallest, condition)

        images = max(_IMAGES_OF_A_GROUP // self.people, self.FEWEST_IMAGES)
        chosen = table["identity"].isin([name for names in members.values() for name in names])
        ranks = shuffled_ranks(table) if images > 1 else table.groupby("identity").cumcount()
        self.index = everyone.take((chosen & (ranks < images)).to_numpy())
        self._groups = self.index.table["identity"].map(group_of).to_numpy()
        self._order = groups
        self._fmr = countable_fmr(fmr, self.people, int(np.sum(self._groups == smallest)))

    def gaps(self, embeddings: np.ndarray) -> Gaps:
        """`embeddings` has a row for each of `index`."""
        impostors, _ = self._scores(embeddings)
        return self._fmr_gaps(impostors)

    def _fmr_gaps(self, impostors: _Scores) -> Gaps:
        threshold = np.quantile(impostors[self._anchor], 1 - self._fmr)
        width = band_width(impostors[self._anchor])
        rates = {
            group: expit((own - threshold) / width).mean(dtype=float) + FMR_FLOOR * self._fmr
            for group, own in impostors.items()
        }
        return {group: Similarity(math.log(rate / rates[self._anchor]), 0.0) for group, rate in rates.items()}

    def _scores(self, embeddings: np.ndarray) -> tuple[_Scores, _Scores]:
        """Those of the impostor pairs, and of the genuine ones."""
        images = self.index.table[["identity"]].assign(group=self._groups)
        pairs = AllPairs(images, self._metric.prepare(embeddings), metric=self._metric)
        names = pairs.groups.names
        impostors = {
            name: own.highest.scores for name, own in zip(names, pairs.within(pairs.groups, 1), strict=True)
        }
        codes = pairs.groups.of_pairs(pairs.genuine.first, pairs.genuine.second)
        genuine = {name: pairs.genuine.scores[codes == code] for code, name in enumerate(names)}
        return {group: impostors[group] for group in self._order}, genuine


class FnmrPanel(FmrPanel):
    """Beside each gap in FMR, it gives the worst group's FNMR at equal security."""

    FEWEST_IMAGES = 2

    def gaps(self, embeddings: np.ndarray) -> Gaps:
        impostors, genuine = self._scores(embeddings)
        threshold = max(np.quantile(own, 1 - self._fmr) for own in impostors.values())
        width = band_width(impostors[self._anchor])
        worst = max(float(expit((threshold - own) / width).mean()) for own in genuine.values())
        return {group: gap._replace(intra=worst) for group, gap in self._fmr_gaps(impostors).items()}


def countable_fmr(target: float, people: int, images: int) -> float:
    """The `target`, or a higher FMR at which a group of that size has some errors."""
    # The pairs of two people's images are far from independent, so they count as one for each image.
    trials = math.comb(people, 2) * images / people
    return min(max(target, _FEWEST_ERRORS / trials), _HIGHEST_FMR)


def band_width(impostors: np.ndarray) -> float:
    """Of the band around a threshold in which a pair counts in part."""
    return _SOFTNESS * float(impostors.std()) or 1


def shuffled_ranks(table: pd.DataFrame) -> pd.Series:
    """Numbers each person's images at random, since the first ones are often the easiest."""
    shuffled = table.loc[np.random.default_rng(0).permutation(len(table))]
    return shuffled.groupby("identity").cumcount().sort_index()


def _too_few(people: Index, count: int, group: str, condition: str) -> InputError:
    return InputError(
        f"RL-RBN needs {FEWEST_PEOPLE} val people or more in each group,{condition} and "
        f"{people.source} has {count} in the group {group!r}. Put more people in the "
        "val split (the split column, or --val_share), or use --method=mrbn, which needs none. With "
        f"--missing={group}, that group's people train as if they had no group."
    )
