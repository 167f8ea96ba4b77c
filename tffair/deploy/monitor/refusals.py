"""Refusals and retries in each slice of a log, and the slices that have more than their share."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from tffair.audit.statistics import intervals
from tffair.audit.statistics.classes import Classes
from tffair.audit.statistics.counting import count_images
from tffair.audit.statistics.counts import ErrorCount, pool
from tffair.deploy.monitor.looks import Slice
from tffair.deploy.monitor.periods import Periods

WHOLE_LOG = ""  # In the place of a period's name.


class Tally(NamedTuple):
    """For one kind of event, the `counts` of each slice by period. One person's attempts vary together."""

    counts: dict[Slice, dict[str, ErrorCount]]

    @classmethod
    def of(
        cls, events: np.ndarray, people: np.ndarray, periods: Periods, slices: Mapping[Slice, np.ndarray]
    ) -> "Tally":
        counts = {}
        for where, rows in slices.items():
            classes = Classes(periods.codes[rows], periods.names)
            whole, by_period = count_images(people[rows], classes, np.arange(len(rows)), events[rows])
            counts[where] = {WHOLE_LOG: whole, **by_period}
        return cls(counts)

    def significantly_higher(self, period: str) -> Iterator[Slice]:
        """The groups above the other groups together, and likewise the values of each column."""
        divisions: dict[str, dict[Slice, ErrorCount]] = {}
        for where, counts in self.counts.items():
            if period in counts and bool(where.group) != bool(where.column):
                divisions.setdefault(where.column, {})[where] = counts[period]
        for division in divisions.values():
            for where, own in division.items():
                others = [count for other, count in division.items() if other != where]
                if others and intervals.difference(own, pool(others), len(division))[0] > 0:
                    yield where
