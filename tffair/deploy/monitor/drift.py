"""Signs that a log's faces have changed. They need no false match, so they may come before an alarm."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from tffair.audit.scoring.all_pairs import some_of_each
from tffair.audit.statistics.classes import Classes
from tffair.audit.statistics.counting import count_images
from tffair.audit.statistics.intervals import mean_change, wilson
from tffair.deploy.monitor.log import Log
from tffair.deploy.monitor.report_schema import Drift, Slice
from tffair.deploy.monitor.times import FEWEST_PEOPLE
from tffair.inference.face_model import FaceModel
from tffair.matching.remedies.profile import UNUSUAL_SHARE

UNFAMILIAR = "unfamiliar"  # Its size is the share of faces unlike those that the run was fitted on.
OWN_SCORES_FELL = "own_scores_fell"  # Its size is the fall of the genuine scores, in standard deviations.
# Choices, so that a change which is significant but too small to matter is not reported.
_TIMES_THE_USUAL_SHARE = 3
_LEAST_FALL = 0.25
_MOST_ATTEMPTS = 60_000  # A choice, for time.


def drifts_in(
    log: Log, model: FaceModel, people: np.ndarray, slices: Mapping[Slice, np.ndarray], period: int
) -> list[Drift]:
    """In one `period`. `people` has each attempt's person, or -1 if it takes no part."""
    rows = np.flatnonzero((people >= 0) & (log.periods.codes <= period))
    person_and_period = people[rows] * (period + 1) + log.periods.codes[rows]
    rows = rows[some_of_each(person_and_period, _MOST_ATTEMPTS)]
    attempts = pd.DataFrame({"person": people[rows], "period": log.periods.codes[rows]}, rows)
    return [*_unfamiliar(log, model, attempts, slices, period), *_falls(log, model, attempts, slices, period)]


def _unfamiliar(
    log: Log, model: FaceModel, attempts: pd.DataFrame, slices: Mapping[Slice, np.ndarray], period: int
) -> Iterator[Drift]:
    newest = attempts[attempts["period"] == period]
    if model.profile is None or model.profile.usual is None or newest.empty:
        return
    newest = newest.assign(is_unusual=model.profile.are_unusual(log.encoded(newest.index.to_numpy())))
    for where, rows in slices.items():
        own = newest.loc[newest.index.intersection(rows)]
        if own["person"].nunique() < FEWEST_PEOPLE:
            continue
        people, is_unusual = own["person"].to_numpy(), own["is_unusual"].to_numpy()
        count, _ = count_images(
            people, Classes.whole(len(own)), np.arange(len(own)), is_unusual, by_people=True
        )
        if wilson(count, len(slices))[0] > _TIMES_THE_USUAL_SHARE * UNUSUAL_SHARE:
            place = where.during(log.periods.names[period])
            yield Drift(**place, kind=UNFAMILIAR, size=count.rate, interval=wilson(count))


def _falls(
    log: Log, model: FaceModel, attempts: pd.DataFrame, slices: Mapping[Slice, np.ndarray], period: int
) -> Iterator[Drift]:
    """An account's first attempt stands for its enrolled photograph. Each is compared with its own past."""
    by_time = attempts.sort_values("period", kind="stable").rename_axis("row").reset_index()
    firsts = by_time.groupby("person")[["row", "period"]].transform("first")
    is_later = by_time["period"] > firsts["period"]
    later = by_time[is_later].set_index("row")
    if not (later["period"] < period).any():
        return
    rows = (later.index.to_numpy(), firsts["row"][is_later].to_numpy())
    later["score"] = model.metric.rowwise(*map(log.scored, rows))
    earlier = later[later["period"] < period]
    usual = earlier.groupby("person")["score"].mean()
    newest = later[later["period"] == period]
    for where, own_rows in slices.items():
        own = newest.loc[newest.index.intersection(own_rows)].groupby("person")["score"].mean()
        falls = (usual - own).dropna() / (earlier["score"].std() or 1)
        if len(falls) < FEWEST_PEOPLE:
            continue
        fall = mean_change(falls.to_numpy(), len(slices))
        if fall["beyond_noise"] and fall["difference"] >= _LEAST_FALL:
            place = where.during(log.periods.names[period])
            yield Drift(**place, kind=OWN_SCORES_FELL, size=fall["difference"], interval=fall["interval"])
