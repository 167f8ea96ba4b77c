"""Draws sets of one person's photographs, as they might enrol them."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from tffair.audit.scoring.all_pairs import AllPairs, places_within
from tffair.data.index import Index
from tffair.matching.metrics import Metric

Rows = tuple[np.ndarray, Metric]


class Enrolment(NamedTuple):
    """Each row of the `pairs` has the labels of the image `like`."""

    pairs: AllPairs
    like: np.ndarray


def ranks_within(people: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each face's place among its person's faces, in a random order."""
    return places_within(people, np.argsort(rng.random(len(people))))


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


def enrolment_pairs(images: pd.DataFrame, probes: np.ndarray, sets: np.ndarray, scored: Rows) -> Enrolment:
    """All pairs of one of the `probes` with one of the enrolled `sets`. Both are rows of the `images`.

    `scored` has a row for each probe, and then for each set.
    """
    rows, metric = scored
    firsts = np.r_[probes, sets[:, 0]]
    order = np.argsort(firsts, kind="stable")  # That keeps a person's faces together, as `AllPairs` has them.
    table = images.iloc[firsts[order]].assign(**{Index.SIDE: order >= len(probes)})
    return Enrolment(AllPairs(table, rows[order], metric=metric, by_people=True), firsts[order])
