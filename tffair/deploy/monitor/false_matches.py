"""Counts false matches across accounts, in each slice of a log and in each window of its periods."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from tffair.audit.scoring.all_pairs import AllPairs
from tffair.audit.scoring.pairs import ScoredPairs
from tffair.audit.statistics.counting import ErrorCount
from tffair.deploy.monitor.log import Log
from tffair.deploy.monitor.rate_change import IdentityPairRates, Rise, rise
from tffair.deploy.monitor.report_schema import Slice
from tffair.matching.metrics import Metric

# These are choices. Only the monitor as a whole was measured.
SPANS = (1, 2, 6)  # The windows' lengths in periods. A longer one shows a smaller change.
MOST_IMAGES = 2500  # In a window. They make three million pairs.
_IMAGES_OF_EACH = 3  # Each person gives so many images before anybody gives more.
_BASELINE_PERIODS = max(SPANS)
_NEAR = 10  # Near matches are so many times as common as the target FMR, so they show a rise sooner.
_MOST_NEAR = 0.1  # Of the pairs, so that they stay in the tail of the impostor scores.


class Window(NamedTuple):
    """A slice from the period numbered `first` to the `last`.

    `rise` is that of near matches since the log's first periods, if it has earlier ones.
    """

    slice: Slice
    first: int
    last: int
    false_matches: ErrorCount
    rise: Rise | None

    @property
    def fmr(self) -> float:
        return self.false_matches.rate


def slices_of(table: pd.DataFrame, columns: Sequence[str]) -> dict[Slice, np.ndarray]:
    """Each one's rows. A camera's pairs mostly cross groups and are easy, so its groups are slices too."""
    found = {Slice(): np.arange(len(table))}
    found |= {Slice(group): rows for group, rows in table.groupby("group").indices.items() if group}
    for column in columns:
        for value, rows in table.groupby(column).indices.items():
            if value:
                found[Slice("", column, value)] = rows
        for (value, group), rows in table.groupby([column, "group"]).indices.items():
            if value and group:
                found[Slice(group, column, value)] = rows
    return found


@dataclasses.dataclass(frozen=True)
class FalseMatchCounter:
    """`people` has each attempt's person, or -1 if it takes no part. `threshold` is a score.

    No baseline reaches back before the period `first_full`.
    """

    log: Log
    people: np.ndarray
    metric: Metric
    threshold: float
    fmr: float
    first_full: int

    def windows(self, where: Slice, rows: np.ndarray) -> Iterator[Window]:
        periods = np.unique(self.log.periods.codes[rows]).tolist()
        early = [period for period in periods if period >= self.first_full][:_BASELINE_PERIODS]
        everyone = int(self.people.max()) + 1

        def by_identity_pair(pairs: AllPairs, matches: ScoredPairs) -> IdentityPairRates:
            return IdentityPairRates.of(pairs.images["identity"].to_numpy(), *matches[:2], everyone)

        @functools.cache
        def baseline(length: int) -> tuple[float, IdentityPairRates] | None:
            """The score of a near match in so many of the early periods, and who reached it."""
            pairs = self._pairs(rows, early[0], early[length - 1]) if length else None
            if pairs is None:
                return None
            (near,) = pairs.counted_thresholds([min(_NEAR * self.fmr, _MOST_NEAR)])
            return near, by_identity_pair(pairs, pairs.all_false_matches(near))

        for end, last in enumerate(periods):
            firsts = {periods[max(end + 1 - span, 0)] for span in SPANS}
            for first in sorted(firsts, reverse=True):
                pairs = self._pairs(rows, first, last)
                if pairs is None:
                    continue
                near, before = baseline(sum(period < first for period in early)) or (np.inf, None)
                high = pairs.all_false_matches(min(self.threshold, near))
                risen = None if before is None else rise(by_identity_pair(pairs, high.reaching(near)), before)
                (count,) = pairs.count_impostors(pairs.whole, high.reaching(self.threshold)).values()
                yield Window(where, first, last, count, risen)

    def chosen(self, rows: np.ndarray, first: int, last: int) -> np.ndarray:
        """Those of the `rows` that lie in these periods. Of too many, it takes a few of each person."""
        periods = self.log.periods.codes[rows]
        rows = rows[(periods >= first) & (periods <= last) & (self.people[rows] >= 0)]
        if len(rows) <= MOST_IMAGES:
            return rows
        rng = np.random.default_rng(0)
        rows = rng.permutation(rows)
        people = pd.Series(self.people[rows])
        rounds = people.groupby(people).cumcount() // _IMAGES_OF_EACH
        turns = rng.permutation(self.people.max() + 1)[people]
        return rows[np.lexsort([turns, rounds])[:MOST_IMAGES]]

    def pairs_among(self, rows: np.ndarray, order: np.ndarray | slice = slice(None)) -> AllPairs:
        """Those attempts' pairs, in this `order`. Each pair of identities has the same weight."""
        images = pd.DataFrame({"identity": self.people[rows][order], "group": ""})
        return AllPairs(images, self.log.scored(rows)[order], metric=self.metric, by_people=True)

    def _pairs(self, rows: np.ndarray, first: int, last: int) -> AllPairs | None:
        """The lower person comes first in each, as `IdentityPairRates` needs."""
        rows = self.chosen(rows, first, last)
        if len(np.unique(self.people[rows])) < 2:
            return None
        return self.pairs_among(rows, np.argsort(self.people[rows], kind="stable"))
