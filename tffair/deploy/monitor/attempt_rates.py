"""The rates of refusals and retries in each slice of a log, and the slices where those are higher."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from tffair.audit.measures.inequality import gaps
from tffair.audit.statistics import intervals
from tffair.audit.statistics.classes import Classes
from tffair.audit.statistics.counting import ErrorCount, count_images
from tffair.deploy.monitor.log import Log
from tffair.deploy.monitor.report_schema import WHOLE_LOG, Disparity, Slice


class AttemptRates:
    """The intervals allow for one person's many attempts."""

    def __init__(self, log: Log, slices: Mapping[Slice, np.ndarray], retry_seconds: float) -> None:
        events = {"refusal_rate": ~log.usable}
        if (retries := log.are_retries(retry_seconds)) is not None:
            events["retry_rate"] = retries
        people = log.people()
        self._counts: dict[str, dict[tuple[Slice, str], ErrorCount]] = {measure: {} for measure in events}
        for where, rows in slices.items():
            periods = Classes(log.periods.codes[rows], log.periods.names)
            for measure, marks in events.items():
                whole, by_period = count_images(people[rows], periods, np.arange(len(rows)), marks[rows])
                for period, count in {WHOLE_LOG: whole, **by_period}.items():
                    self._counts[measure][where, period] = count

    def rows(self) -> dict[tuple[Slice, str], Any]:
        """The `SliceRates` of each slice in the whole log, and in each period in which it has attempts."""
        rows: dict[tuple[Slice, str], Any] = {}
        for measure, counts in self._counts.items():
            for (where, period), count in counts.items():
                row = rows.setdefault((where, period), {**where.during(period), "attempts": count.pairs})
                row |= with_interval(measure, count)
        return rows

    def disparities(self, newest: str) -> Iterator[Disparity]:
        """The groups that are significantly above the other groups together, and likewise columns' values."""
        for measure, counts in self._counts.items():
            for period in (newest, WHOLE_LOG):
                own = {where: count for (where, when), count in counts.items() if when == period}
                for column in dict.fromkeys(where.column for where in own):
                    levels = {where: count for where, count in own.items() if where.is_level_of(column)}
                    for where, gap in gaps(levels, len(levels)).items():
                        if intervals.is_higher(gap):
                            yield Disparity(**where.during(period), measure=measure)


def with_interval(measure: str, count: ErrorCount) -> dict[str, float]:
    low, high = intervals.wilson(count)
    return {measure: count.rate, f"{measure}_low": low, f"{measure}_high": high}
