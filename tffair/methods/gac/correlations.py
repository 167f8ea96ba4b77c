"""How alike the embeddings of different groups' faces are."""

import itertools

import numpy as np
import pandas as pd

from tffair.matching.metrics import unit_rows

_MOST_GROUPS = 4
_MOST_IMAGES = 500


def between_groups(embeddings: np.ndarray, table: pd.DataFrame) -> dict[tuple[str, str], np.ndarray]:
    """For every two of the largest groups, Pearson's correlation of each pair of different people's faces."""
    standard = unit_rows(embeddings - embeddings.mean(axis=1, keepdims=True))
    people = pd.factorize(table["identity"])[0]
    groups = table["group"].to_numpy()
    largest = sorted(pd.Series(groups).value_counts().index[:_MOST_GROUPS])
    rng = np.random.default_rng(0)
    rows = {group: rng.permutation(np.flatnonzero(groups == group))[:_MOST_IMAGES] for group in largest}
    found = {}
    for one, other in itertools.combinations(largest, 2):
        are_strangers = people[rows[one], None] != people[rows[other]]
        if are_strangers.any():
            found[one, other] = (standard[rows[one]] @ standard[rows[other]].T)[are_strangers]
    return found
