"""How tightly each group's people cluster, and how far that is from an anchor group (Wang and Deng, 2020)."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from agents.space import Gaps, Similarity
from tffair.data.index import Index
from tffair.data.splits import by_hash
from tffair.errors import InputError
from tffair.matching.metrics import unit_rows

FEWEST_PEOPLE = 3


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
            raise InputError(
                f"RL-RBN needs {FEWEST_PEOPLE} val people or more in each group, with two images each, and "
                f"{validation.source} has {self.people} in the group {smallest!r}. Put more people in the "
                "val split (the split column, or --val_share), or use --method=mrbn, which needs none."
            )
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
