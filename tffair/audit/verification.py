"""Accuracy on a pair list, by the procedure of the field's tables."""

import numpy as np

from tffair.audit import inequality
from tffair.audit.pairs import ListedPairs
from tffair.audit.sections import Accuracy, PairAccuracy
from tffair.audit.statistics import intervals
from tffair.audit.statistics.counts import Classes, ErrorCount, count_listed

_DISTANCES = np.arange(400) * 0.01


def kfold_errors(scores: np.ndarray, same: np.ndarray, folds: int, is_cosine: bool = True) -> np.ndarray:
    """Marks the wrong pairs. Each contiguous fold has the threshold that is best on the others.

    As in insightface, a pair is accepted when its distance 2 - 2 cos is below one of 0, 0.01, ..., 3.99, and
    ties go to the smallest. Scores of another scale take as many of their own quantiles.
    """
    distances = 2 - 2 * np.asarray(scores, float)
    grid = _DISTANCES if is_cosine else np.quantile(distances, np.linspace(0, 1, len(_DISTANCES)))
    parts = np.array_split(np.arange(len(scores)), folds)
    right = np.array([_right(distances[part], same[part], grid) for part in parts])
    best = grid[np.argmax(right.sum(axis=0) - right, axis=1)]
    return (distances < np.repeat(best, [len(part) for part in parts])) != same


def _right(distances: np.ndarray, same: np.ndarray, grid: np.ndarray) -> np.ndarray:
    """How many pairs each threshold gets right."""
    genuine, impostor = (np.searchsorted(np.sort(distances[kind]), grid) for kind in (same, ~same))
    return genuine + np.sum(~same) - impostor


def mistakes(pairs: ListedPairs) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """The wrong pairs when all are scored together, and when each group is alone; and those groups."""
    scores, same, folds = pairs.listed.scores, pairs.same, pairs.folds
    codes, apart, names = pairs.groups.of_pairs(*pairs.listed[:2]), np.zeros(len(same), bool), []
    for code, name in enumerate(pairs.groups.names):
        rows = np.flatnonzero(codes == code)
        if len(rows) >= folds and same[rows].any() and not same[rows].all():
            apart[rows] = kfold_errors(scores[rows], same[rows], folds, pairs.is_cosine)
            names.append(name)
    return kfold_errors(scores, same, folds, pairs.is_cosine), apart, names


def count_mistakes(
    pairs: ListedPairs, together: np.ndarray, apart: np.ndarray, names: list[str]
) -> tuple[ErrorCount, dict[str, ErrorCount]]:
    people, listed = pairs.people, pairs.listed[:2]
    groups = count_listed(people, pairs.groups, *listed, apart)
    overall = count_listed(people, Classes.whole(len(people)), *listed, together)["all"]
    return overall, {name: groups[name] for name in names}


def _entry(count: ErrorCount) -> Accuracy:
    return {
        "accuracy": 1 - count.rate,
        "accuracy_interval": intervals.complement(count),
        "count": count.pairs,
    }


def pair_accuracy(pairs: ListedPairs, ddof: int, notes: list[str]) -> PairAccuracy:
    """The report's `pairs` section."""
    if any(part.all() or not part.any() for part in np.array_split(pairs.same, pairs.folds)):
        notes.append("Some folds of the pair list hold one kind of pair only, which distorts its accuracy.")
    overall, groups = count_mistakes(pairs, *mistakes(pairs))
    for name in pairs.groups.names:
        if name not in groups:
            notes.append(f"Group {name} has too few pairs of both kinds in the list to be given an accuracy.")
    section: PairAccuracy = {**_entry(overall), "folds": pairs.folds}
    if groups:
        section["groups"] = {name: _entry(count) for name, count in groups.items()}
    if len(groups) > 1:
        section = {**section, **inequality.of_accuracies(list(groups.values()), ddof)}
        if "ser" not in section:
            notes.append("A group has no wrong pair, so the skewed error ratio is undefined.")
    return section
