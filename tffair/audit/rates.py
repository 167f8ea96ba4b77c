"""False match and false non-match rates at one threshold that all groups share."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tffair.audit import inequality
from tffair.audit.pairs import Pairs
from tffair.audit.sections import FMR, FNMR, KINDS, Division, ErrorKind, Inequality, OperatingPoint, Rates
from tffair.audit.statistics import intervals
from tffair.audit.statistics.counts import Classes, ErrorCount, count_listed

MOST_MATRIX_GROUPS = 40
_AGE_GAPS = (0, 5, 10, 20, 30, np.inf)

Counts = dict[ErrorKind, ErrorCount]


def operating_points(
    pairs: Pairs, thresholds: Sequence[float], crossings: Mapping[str, Classes] = {}
) -> list[OperatingPoint]:
    """The rates over all pairs, within each group, and within each class of the `crossings`."""
    divisions = [Classes.whole(len(pairs.people)), pairs.groups, *crossings.values()]
    counters = [[pairs.impostor_counter(classes) for classes in divisions] for _ in thresholds]
    with_matrix = 1 < len(pairs.groups.names) <= MOST_MATRIX_GROUPS
    matrices: list[Any] = [0] * len(thresholds)
    for chunk in pairs.false_matches(min(thresholds)):
        for n, threshold in enumerate(thresholds):
            wrong = chunk.take(chunk.accepted(threshold))
            matrices[n] += pairs.between_groups(wrong) if with_matrix else 0
            for counter in counters[n]:
                counter.add(wrong.first, wrong.second)

    points = []
    for threshold, impostors, matrix in zip(thresholds, counters, matrices, strict=True):
        rejected = ~pairs.genuine.accepted(threshold)
        overall, groups, *crossed = (
            _by_kind(counter.counts(), count_listed(pairs.people, classes, *pairs.genuine[:2], rejected))
            for counter, classes in zip(impostors, divisions, strict=True)
        )
        point: OperatingPoint = {"threshold": threshold, **_entry(overall["all"]), **_division(groups)}
        if with_matrix:
            point["fmr_matrix"] = _matrix(pairs.groups.names, matrix, pairs.impostors_between_groups())
        if crossings:
            point["crossings"] = dict(zip(crossings, map(_division, crossed), strict=True))
        if gaps := _by_age_gap(pairs, rejected):
            point["age_gaps"] = gaps
        points.append(point)
    return points


def _by_kind(impostor: Mapping[str, ErrorCount], genuine: Mapping[str, ErrorCount]) -> dict[str, Counts]:
    return {name: {FMR: impostor[name], FNMR: genuine[name]} for name in impostor}


def _entry(counts: Counts) -> Rates:
    entry = Rates(people=max(count.people for count in counts.values()))
    for kind, count in counts.items():
        if count.pairs:
            entry[kind.rate], entry[kind.interval] = count.rate, intervals.wilson(count)
        entry[kind.errors], entry[kind.pairs] = count.errors, count.pairs
    return entry


def _division(classes: Mapping[str, Counts]) -> Division:
    """Each class's rates and its gaps to the others, and the summaries."""
    if not classes:
        return {}
    entries = {name: _entry(counts) for name, counts in classes.items()}
    for kind in KINDS:
        rated = {name: counts[kind] for name, counts in classes.items() if counts[kind].pairs}
        if len(rated) > 1:
            # Two groups have one gap between them.
            comparisons = len(KINDS) * (len(rated) if len(rated) > 2 else 1)
            for name, gap in inequality.gaps(rated, comparisons).items():
                entries[name][kind.gap] = gap
    both = [counts.values() for counts in classes.values() if all(count.pairs for count in counts.values())]
    summaries: Inequality = inequality.at_threshold(*zip(*both, strict=True)) if len(both) > 1 else {}
    return {"groups": entries, **summaries}


def _matrix(names: Sequence[str], wrong: np.ndarray, impostors: np.ndarray) -> dict[str, dict[str, Rates]]:
    return {
        one: {
            other: {"fmr": errors / pairs, "false_matches": errors, "impostor_pairs": pairs}
            for other, errors, pairs in zip(names, wrong[row].tolist(), impostors[row].tolist(), strict=True)
            if pairs
        }
        for row, one in enumerate(names)
    }


def _by_age_gap(pairs: Pairs, rejected: np.ndarray) -> dict[str, Rates]:
    ages, (first, second, _) = pairs.images["age"].to_numpy(), pairs.genuine
    gaps, whole, section = np.abs(ages[first] - ages[second]), Classes.whole(len(ages)), {}
    for low, high in itertools.pairwise(_AGE_GAPS):
        if (rows := (gaps >= low) & (gaps < high)).any():
            (count,) = count_listed(pairs.people, whole, first[rows], second[rows], rejected[rows]).values()
            section[f"{low} to under {high}" if high < np.inf else f"{low} or more"] = _entry({FNMR: count})
    return section
