"""Signs that a log's faces have changed. They need no false match, so they may come before an alarm."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from tffair.audit.scoring.all_pairs import some_of_each
from tffair.audit.statistics.classes import Classes
from tffair.audit.statistics.counting import count_images
from tffair.audit.statistics.intervals import wilson
from tffair.deploy.monitor.log import Log
from tffair.deploy.monitor.looks import Slice
from tffair.inference.face_model import FaceModel
from tffair.matching.remedies.profile import UNUSUAL_SHARE

UNFAMILIAR = "unfamiliar"
OWN_SCORES_FELL = "own_scores_fell"
_TIMES_THE_USUAL_SHARE = 3
_LEAST_FALL = 0.25  # In the deviation of attempts' scores against their own account.
_FEWEST_ACCOUNTS = 10
_MOST_ATTEMPTS = 60_000
_TAIL = 0.025


class Drift(NamedTuple):
    """Its `kind` is one of these, and its `interval` is that of the `size`:

    UNFAMILIAR: That share of the attempts are unlike the faces that the run was fitted on.
    OWN_SCORES_FELL: Their scores against their own accounts have fallen by so many standard deviations.
    """

    kind: str
    slice: Slice
    size: float
    interval: list[float]


def drifts_in(
    log: Log, model: FaceModel, people: np.ndarray, slices: Mapping[Slice, np.ndarray], period: int
) -> list[Drift]:
    """In one `period`. `people` has each attempt's person, or -1 if it takes no part."""
    rows = np.flatnonzero(people >= 0)
    periods = log.periods.codes[rows]
    rows = rows[periods <= period]
    rows = rows[some_of_each(people[rows] * (period + 1) + log.periods.codes[rows], _MOST_ATTEMPTS)]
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
        if own["person"].nunique() < _FEWEST_ACCOUNTS:
            continue
        count, _ = count_images(
            own["person"].to_numpy(),
            Classes.whole(len(own)),
            np.arange(len(own)),
            own["is_unusual"].to_numpy(),
            by_people=True,
        )
        if wilson(count, len(slices))[0] > _TIMES_THE_USUAL_SHARE * UNUSUAL_SHARE:
            yield Drift(UNFAMILIAR, where, count.rate, wilson(count))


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
        if len(falls) < _FEWEST_ACCOUNTS:
            continue
        fall, error = float(falls.mean()), float(falls.sem())
        usual_half, adjusted_half = (
            special.stdtrit(len(falls) - 1, 1 - _TAIL / np.array([1, len(slices)])) * error
        )
        if fall >= _LEAST_FALL and fall > adjusted_half:
            yield Drift(OWN_SCORES_FELL, where, fall, [fall - float(usual_half), fall + float(usual_half)])
