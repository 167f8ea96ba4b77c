"""How far each group is from an anchor group: in how its people cluster, as in the paper, or in its FMR."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.special import expit

from agents.space import Gaps, Similarity
from tffair.data.index import Index
from tffair.data.splits import by_hash
from tffair.errors import InputError
from tffair.matching.metrics import Metric, unit_rows

FEWEST_PEOPLE = 3
_FEWEST_ERRORS, _HIGHEST_FMR = 50, 0.2
_SOFTNESS, _FLOOR = 0.1, 1e-3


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
        table, group_of = validation.table, validation.person_groups()
        usable = group_of[table.groupby("identity").size() > 1]
        members = {group: by_hash(usable.index[usable == group]) for group in groups}
        smallest = min(groups, key=lambda group: len(members[group]))
        self.people = min(people, len(members[smallest]))
        if self.people < FEWEST_PEOPLE:
            raise _too_few(validation, self.people, smallest, " with two images each,")
        chosen = table["identity"].isin([name for group in groups for name in members[group][: self.people]])
        rank = table.loc[np.random.default_rng(0).permutation(len(table))].groupby("identity").cumcount()
        self.index = validation.take((chosen & (rank.sort_index() < images)).to_numpy())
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
    """People whom no step trains on, with an image each. A gap is the log of a group's FMR over the anchor's.

    The threshold gives the anchor the target `fmr`, or a rate at which the smallest group has some errors. A
    pair near it counts in part, so that the gap moves smoothly with the weights.
    """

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
        table, group_of = everyone.table, everyone.person_groups()
        members = {group: by_hash(group_of.index[group_of == group])[:people] for group in groups}
        smallest = min(groups, key=lambda group: len(members[group]))
        self.people, self._anchor, self._metric = len(members[smallest]), anchor, metric
        if self.people < FEWEST_PEOPLE:
            raise _too_few(everyone, self.people, smallest, "")
        chosen = table["identity"].isin([name for names in members.values() for name in names])
        self.index = everyone.take((chosen & ~table["identity"].duplicated()).to_numpy())
        self._rows = {
            group: self.index.table["identity"].map(group_of).to_numpy() == group for group in groups
        }
        self._fmr = min(max(fmr, _FEWEST_ERRORS / math.comb(self.people, 2)), _HIGHEST_FMR)

    def gaps(self, embeddings: np.ndarray) -> Gaps:
        """`embeddings` has a row for each of `index`."""
        prepared, scores = self._metric.prepare(embeddings), {}
        for group, rows in self._rows.items():
            scores[group] = self._metric.matrix(prepared[rows], prepared[rows])[
                ~np.tri(rows.sum(), dtype=bool)
            ]
        threshold, width = (
            np.quantile(scores[self._anchor], 1 - self._fmr),
            _SOFTNESS * scores[self._anchor].std() or 1,
        )
        rates = {
            group: expit((own - threshold) / width).mean(dtype=float) + _FLOOR * self._fmr
            for group, own in scores.items()
        }
        return {group: Similarity(math.log(rate / rates[self._anchor]), 0.0) for group, rate in rates.items()}


def _too_few(people: Index, count: int, group: str, condition: str) -> InputError:
    return InputError(
        f"RL-RBN needs {FEWEST_PEOPLE} val people or more in each group,{condition} and "
        f"{people.source} has {count} in the group {group!r}. Put more people in the "
        "val split (the split column, or --val_share), or use --method=mrbn, which needs none."
    )
