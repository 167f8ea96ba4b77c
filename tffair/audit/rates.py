"""False match and false non-match rates at one threshold that all groups share."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tffair.audit import inequality, intervals
from tffair.audit.comparisons import Pairs
from tffair.audit.tally import Classes, Count, count_listed

KINDS = {
    "fmr": ("false_matches", "impostor_pairs"),
    "fnmr": ("false_non_matches", "genuine_pairs"),
}
MOST_MATRIX_GROUPS = 40
_AGE_GAPS = (0, 5, 10, 20, 30, np.inf)

Counts = dict[str, Count]  # By kind of error.


def operating_points(
    pairs: Pairs, thresholds: Sequence[float], crossings: Mapping[str, Classes] = {}
) -> list[dict[str, Any]]:
    """The rates over all pairs, within each group, and within each class of the `crossings`."""
    divisions = [Classes.whole(len(pairs.people)), pairs.groups, *crossings.values()]
    tallies = [[pairs.impostor_tally(classes) for classes in divisions] for _ in thresholds]
    with_matrix = 1 < len(pairs.groups.names) <= MOST_MATRIX_GROUPS
    matrices: list[Any] = [0] * len(thresholds)
    for chunk in pairs.false_matches(min(thresholds)):
        for n, threshold in enumerate(thresholds):
            wrong = chunk.take(chunk.accepted(threshold))
            matrices[n] += pairs.between_groups(wrong) if with_matrix else 0
            for tally in tallies[n]:
                tally.add(wrong.first, wrong.second)

    points = []
    for threshold, impostors, matrix in zip(thresholds, tallies, matrices, strict=True):
        rejected = ~pairs.genuine.accepted(threshold)
        overall, groups, *crossed = (
            by_class(tally.counts(), count_listed(pairs.people, classes, *pairs.genuine[:2], rejected))
            for tally, classes in zip(impostors, divisions, strict=True)
        )
        point = {"threshold": threshold, **_entry(overall["all"]), **_division(groups)}
        if with_matrix:
            point["fmr_matrix"] = _matrix(pairs.groups.names, matrix, pairs.impostors_between_groups())
        if crossings:
            point["crossings"] = dict(zip(crossings, map(_division, crossed), strict=True))
        if gaps := _by_age_gap(pairs, rejected):
            point["age_gaps"] = gaps
        points.append(point)
    return points


def by_class(impostor: Mapping[str, Count], genuine: Mapping[str, Count]) -> dict[str, Counts]:
    return {name: {"fmr": impostor[name], "fnmr": genuine[name]} for name in impostor}


def _entry(counts: Counts) -> dict[str, Any]:
    entry: dict[str, Any] = {"people": max(count.people for count in counts.values())}
    for kind, count in counts.items():
        if count.pairs:
            entry.update({kind: count.rate, f"{kind}_interval": intervals.wilson(count)})
        entry.update(zip(KINDS[kind], (count.errors, count.pairs), strict=True))
    return entry


def _division(classes: Mapping[str, Counts]) -> dict[str, Any]:
    """Each class's rates and its gaps to the others, and the summaries."""
    if not classes:
        return {}
    entries = {name: _entry(counts) for name, counts in classes.items()}
    for kind in KINDS:
        rated = {name: counts[kind] for name, counts in classes.items() if counts[kind].pairs}
        if len(rated) > 1:
            # Two groups have one gap between them.
            looks = len(KINDS) * (len(rated) if len(rated) > 2 else 1)
            for name, gap in inequality.gaps(rated, looks).items():
                entries[name][f"{kind}_gap"] = gap
    both = [counts.values() for counts in classes.values() if all(count.pairs for count in counts.values())]
    summaries = inequality.at_threshold(*zip(*both, strict=True)) if len(both) > 1 else {}
    return {"groups": entries, **summaries}


def _matrix(names: Sequence[str], wrong: np.ndarray, impostors: np.ndarray) -> dict[str, Any]:
    return {
        one: {
            other: {"fmr": errors / pairs, "false_matches": errors, "impostor_pairs": pairs}
            for other, errors, pairs in zip(names, wrong[row].tolist(), impostors[row].tolist(), strict=True)
            if pairs
        }
        for row, one in enumerate(names)
    }


def _by_age_gap(pairs: Pairs, rejected: np.ndarray) -> dict[str, Any]:
    ages, (first, second, _) = pairs.images["age"].to_numpy(), pairs.genuine
    gaps, whole, section = np.abs(ages[first] - ages[second]), Classes.whole(len(ages)), {}
    for low, high in itertools.pairwise(_AGE_GAPS):
        if (rows := (gaps >= low) & (gaps < high)).any():
            (count,) = count_listed(pairs.people, whole, first[rows], second[rows], rejected[rows]).values()
            section[f"{low} to under {high}" if high < np.inf else f"{low} or more"] = _entry({"fnmr": count})
    return section
