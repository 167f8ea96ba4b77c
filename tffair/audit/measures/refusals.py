"""Faces that could not be used, by group. The error rates never see them, and a guard can be unfair too."""

import collections
from collections.abc import Sequence

import numpy as np
import pandas as pd

from tffair.audit.measures.inequality import gaps
from tffair.audit.scoring.pairs import Pairs
from tffair.audit.statistics import intervals
from tffair.audit.statistics.classes import Classes
from tffair.audit.statistics.counting import ErrorCount, count_images
from tffair.data.index import Index
from tffair.data.report_schema import FailureRate, Failures, OperatingPoint, Rates

_KEYS = ["identity", "group"]


def count_failures(index: Index, reasons: np.ndarray) -> Failures:
    """`reasons` has an entry for each image, which is empty if its face could be used."""
    failed = reasons != ""

    def entry(count: ErrorCount, among: np.ndarray) -> FailureRate:
        return FailureRate(
            images=count.pairs,
            failed=count.errors,
            rate=count.rate,
            rate_interval=intervals.wilson(count),
            reasons=dict(collections.Counter(reasons[among]).most_common()),
        )

    rows = np.arange(len(index))
    people = pd.factorize(index.table["identity"])[0] if index.names("identity") else rows
    overall, groups = count_images(people, Classes.of(index.table["group"]), rows, failed)
    entries = {name: entry(count, failed & (index.column("group") == name)) for name, count in groups.items()}
    for name, gap in gaps(groups, len(groups)).items():
        entries[name]["gap"] = gap
    return {**entry(overall, failed), "groups": entries}


def count_listed(images: pd.DataFrame, first: np.ndarray, second: np.ndarray) -> pd.Series:
    """The number of these genuine pairs, by person and group. A pair across groups has an empty group."""
    groups = images["group"].to_numpy(object)
    shared_group = np.where(groups[first] == groups[second], groups[first], "")
    pairs = pd.DataFrame({"identity": images["identity"].to_numpy(object)[first], "group": shared_group})
    return pairs.groupby(_KEYS).size()


def count_among(images: pd.DataFrame) -> pd.Series:
    """The same for every two images of one person."""
    sizes = images[_KEYS].astype(object).groupby(_KEYS).size()
    within = sizes * (sizes - 1) // 2
    totals = sizes.groupby("identity").sum()
    across = totals * (totals - 1) // 2 - within.groupby("identity").sum()
    across.index = pd.MultiIndex.from_product([across.index, [""]], names=_KEYS)
    return within.add(across, fill_value=0)


def add_rejections(points: Sequence[OperatingPoint], scored: Pairs, attempted: pd.Series) -> None:
    """Adds `fnmr_with_refusals`. `attempted` counts the genuine pairs, the unscored ones too."""
    attempted = attempted[attempted > 0]
    for point in points:
        matched = scored.genuine.take(scored.genuine.accepted(scored.metric.shown(point["threshold"])))
        accepted = count_listed(scored.images, matched.first, matched.second)
        accepted = accepted.reindex(attempted.index, fill_value=0)
        counts = pd.DataFrame({"attempted": attempted, "accepted": accepted})
        _add_rate(point, counts, scored.by_people)
        for name, part in point.get("groups", {}).items():
            _add_rate(part, counts[counts.index.get_level_values("group") == name], scored.by_people)


def _add_rate(part: Rates, counts: pd.DataFrame, by_people: bool) -> None:
    if len(counts):
        people = counts.groupby("identity").sum()
        weights = None if by_people else people["attempted"]
        rejected = 1 - people["accepted"] / people["attempted"]
        part["fnmr_with_refusals"] = float(np.average(rejected, weights=weights))
