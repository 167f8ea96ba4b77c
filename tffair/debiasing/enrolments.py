"""Draws sets of one person's photographs, as they might enrol them."""

import numpy as np
import pandas as pd


def ranks_within(people: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each face's place among its person's faces, in a random order."""
    draws = pd.Series(rng.random(len(people)))
    return draws.groupby(people).rank(method="first").to_numpy(int) - 1


def first_faces(people: np.ndarray, ranks: np.ndarray, count: int) -> np.ndarray:
    """[people, count]: the rows of the lowest ranks, for each person who has so many."""
    enough = np.bincount(people)[people] >= count
    rows = np.flatnonzero(enough & (ranks < count))
    return rows[np.lexsort([ranks[rows], people[rows]])].reshape(-1, count)


def draw_sets(people: np.ndarray, count: int, draws: int, rng: np.random.Generator) -> np.ndarray:
    """[sets, count], with up to so many different `draws` of each person."""
    sets = np.vstack([first_faces(people, ranks_within(people, rng), count) for _ in range(draws)])
    _, distinct = np.unique(np.sort(sets, axis=1), axis=0, return_index=True)
    return sets[distinct]
