"""Counts false matches across accounts, in each slice of a log and in each stretch of its periods."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from tffair.audit.scoring.all_pairs import AllPairs
from tffair.audit.scoring.pairs import ScoredPairs
from tffair.audit.statistics.counts import ErrorCount
from tffair.deploy.monitor.log import Log
from tffair.deploy.monitor.rises import Couples, Rise, rise
from tffair.matching.metrics import Metric

SPANS = (1, 2, 6)  # A look covers the newest period, and so many up to it. Longer ones show smaller changes.
MOST_IMAGES = 2500
_NEAR = 10  # Near matches are so many times as common as the promised false ones, so they show a rise sooner.
_MOST_NEAR = 0.1
_REFERENCE_PERIODS = 6
_IMAGES_OF_EACH = 3  # At least, so that where there are many accounts, not all images go to a few.


class Slice(NamedTuple):
    """The attempts of a `group` whose `column` has a `value`. An empty text restricts nothing."""

    group: str = ""
    column: str = ""
    value: str = ""

    def describe(self) -> str:
        who = self.group or "all accounts"
        return f"{who} at {self.column} {self.value}" if self.column else who


class Look(NamedTuple):
    """At the `span` periods that end with the one numbered `period`.

    `rise` is that of near matches since the log's first periods, if it has earlier ones.
    """

    slice: Slice
    period: int
    span: int
    false_matches: ErrorCount
    rise: Rise | None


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


class _CrossAccountPairs:
    """All pairs of different people among some attempts. Every two people count equally."""

    def __init__(self, people: np.ndarray, prepared: np.ndarray, metric: Metric) -> None:
        order = np.argsort(people, kind="stable")
        self._people = people[order]
        images = pd.DataFrame({"identity": self._people, "group": ""})
        self.pairs = AllPairs(images, prepared[order], metric=metric, by_people=True)

    def reaching(self, score: float) -> ScoredPairs:
        return ScoredPairs.joined(list(self.pairs.false_matches(score)))

    def count(self, matches: ScoredPairs) -> ErrorCount:
        counter = self.pairs.impostor_design(self.pairs.whole).counter()
        (count,) = counter.add(matches.first, matches.second).counts().values()
        return count

    def couples(self, matches: ScoredPairs, everyone: int) -> Couples:
        return Couples.of(self._people, matches.first, matches.second, everyone)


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

    def looks(self, where: Slice, rows: np.ndarray) -> Iterator[Look]:
        own_periods = np.unique(self.log.periods.codes[rows]).tolist()
        baseline = [period for period in own_periods if period >= self.first_full][:_REFERENCE_PERIODS]
        everyone = int(self.people.max()) + 1

        @functools.cache
        def reference(periods: int) -> tuple[float, Couples] | None:
            """The score of a near match in so many of its first periods, and who reached it."""
            pairs = self._pairs(rows, baseline[0], baseline[periods - 1]) if periods else None
            if pairs is None:
                return None
            (level,) = pairs.pairs.counted_thresholds([min(_NEAR * self.fmr, _MOST_NEAR)])
            return level, pairs.couples(pairs.reaching(level), everyone)

        for end, period in enumerate(own_periods):
            for start in sorted({max(end + 1 - span, 0) for span in SPANS}, reverse=True):
                pairs = self._pairs(rows, own_periods[start], period)
                if pairs is None:
                    continue
                earlier = reference(sum(each < own_periods[start] for each in baseline))
                high = pairs.reaching(self.threshold if earlier is None else min(self.threshold, earlier[0]))
                risen = None
                if earlier is not None:
                    risen = rise(pairs.couples(high.reaching(earlier[0]), everyone), earlier[1])
                count = pairs.count(high.reaching(self.threshold))
                yield Look(where, period, period + 1 - own_periods[start], count, risen)

    def chosen(self, rows: np.ndarray, first: int, last: int) -> np.ndarray:
        """Those of the `rows` that stand for these periods. Of too many, it takes a few of each person."""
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

    def _pairs(self, rows: np.ndarray, first: int, last: int) -> _CrossAccountPairs | None:
        rows = self.chosen(rows, first, last)
        if len(np.unique(self.people[rows])) < 2:
            return None
        return _CrossAccountPairs(self.people[rows], self.log.scored(rows), self.metric)
