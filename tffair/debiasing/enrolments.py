"""Draws sets of one person's photographs, as they might enrol them, and pairs those with probes."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from tffair.audit.scoring.all_pairs import AllPairs, some_of_each
from tffair.audit.thresholds.tails import FEWEST_PEOPLE
from tffair.data.index import Index
from tffair.debiasing.cross_fitting import HeldOut, RowsAndMetric
from tffair.debiasing.fitting_set import FittingSet, ranks_within
from tffair.matching.remedies.shifts import MOST_POOLED

# These are choices that bound the time, since every probe is scored against every set.
_SETS_OF_A_PERSON = 3
_MOST_SETS = 1200
_MOST_PROBES = 2000


def first_faces(people: np.ndarray, ranks: np.ndarray, count: int) -> np.ndarray:
    """[people, count]: the rows of the lowest ranks, for each person who has so many."""
    enough = np.bincount(people)[people] >= count
    rows = np.flatnonzero(enough & (ranks < count))
    return rows[np.lexsort([ranks[rows], people[rows]])].reshape(-1, count)


def draw_sets(people: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """[sets, count], with a few different sets of each person."""
    draws = [first_faces(people, ranks_within(people, rng), count) for _ in range(_SETS_OF_A_PERSON)]
    sets = np.vstack(draws)
    _, distinct = np.unique(np.sort(sets, axis=1), axis=0, return_index=True)
    return sets[distinct]


def enrolment_pairs(
    images: pd.DataFrame, probes: np.ndarray, sets: np.ndarray, scored: RowsAndMetric
) -> tuple[AllPairs, np.ndarray]:
    """All pairs of one of the `probes` with one of the enrolled `sets`. Both are rows of the `images`.

    `scored` has a row for each probe, and then for each set. Also gives the image that labels each row.
    """
    rows, metric = scored
    firsts = np.r_[probes, sets[:, 0]]
    order = np.argsort(firsts, kind="stable")  # That keeps a person's faces together, as `AllPairs` has them.
    table = images.iloc[firsts[order]].assign(**{Index.SIDE: order >= len(probes)})
    return AllPairs(table, rows[order], metric=metric, by_people=True), firsts[order]


def pooled_enrolments(held_out: HeldOut, seed: int) -> Iterator[tuple[AllPairs, np.ndarray]]:
    """The `enrolment_pairs` for sets of 2, 3 and more photographs, while enough people have so many."""
    sample = held_out.sample
    people = sample.labels.people
    if Index.SIDE in sample.index.table:
        return
    rng = np.random.default_rng(seed)
    for count in range(2, MOST_POOLED + 1):
        sets = draw_sets(people, count, rng)
        sets = sets[some_of_each(people[sets[:, 0]], _MOST_SETS)]
        if not _has_enough_people(sample, sets[:, 0]):
            return
        probes = np.flatnonzero(np.isin(people, people[sets[:, 0]]))
        probes = probes[some_of_each(people[probes], _MOST_PROBES)]
        yield enrolment_pairs(sample.index.table, probes, sets, held_out.scored(probes[:, None], sets))


def _has_enough_people(sample: FittingSet, rows: np.ndarray) -> bool:
    """In all, and in each group that the threshold holds."""
    people = sample.labels.people[rows]
    groups = sample.index.column("group")[rows]
    pools = [people, *(people[np.isin(groups, pool)] for pool in sample.groups.named.pools.values())]
    return min(len(np.unique(each)) for each in pools) >= FEWEST_PEOPLE
