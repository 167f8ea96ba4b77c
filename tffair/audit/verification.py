"""Accuracy on a pair list, by the procedure of the field's tables."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tffair.audit.comparisons import Block

_DISTANCES = np.arange(400) * 0.01


def kfold_accuracy(scores: np.ndarray, same: np.ndarray, folds: int = 10) -> float:
    """Mean accuracy over contiguous folds, each at the threshold that is best on the others.

    As in insightface, a pair is accepted when its distance 2 - 2 cos is below one of 0, 0.01, ..., 3.99, and
    ties go to the smallest.
    """
    distances = 2 - 2 * np.asarray(scores, float)
    parts = np.array_split(np.arange(len(scores)), folds)
    right = np.array([_right(distances[part], same[part]) for part in parts])
    best = np.argmax(right.sum(axis=0) - right, axis=1)
    return float(np.mean(right[np.arange(folds), best] / [len(part) for part in parts]))


def _right(distances: np.ndarray, same: np.ndarray) -> np.ndarray:
    """How many pairs each threshold gets right."""
    genuine, impostor = (np.searchsorted(np.sort(distances[kind]), _DISTANCES) for kind in (same, ~same))
    return genuine + np.sum(~same) - impostor


def spread(accuracies: Sequence[float]) -> dict[str, float]:
    """The mean, the sample standard deviation and the skewed error ratio of groups' accuracies.

    The ratio is 1 when no group errs, and is left out when it is infinite.
    """
    errors = 1 - np.asarray(accuracies)
    summary = {"average": float(np.mean(accuracies)), "std": float(np.std(accuracies, ddof=1)), "std_ddof": 1}
    if errors.min() > 0:
        summary["ser"] = float(errors.max() / errors.min())
    elif errors.max() == 0:
        summary["ser"] = 1.0
    return summary


def pair_accuracy(pairs: Block, names: Sequence[str], folds: int, notes: list[str]) -> dict[str, Any]:
    """The report's `pairs` section. Each group is scored on its own pairs, with its own thresholds."""
    if any(part.all() or not part.any() for part in np.array_split(pairs.same, folds)):
        notes.append("Some folds of the pair list hold one kind of pair only, which distorts its accuracy.")
    groups = {}
    for code, name in enumerate(names):
        scores, same = pairs.scores[pairs.groups == code], pairs.same[pairs.groups == code]
        if len(same) >= folds and same.any() and not same.all():
            groups[name] = {"accuracy": kfold_accuracy(scores, same, folds), "count": len(same)}
        else:
            notes.append(f"Group {name} has too few pairs of both kinds in the list to be given an accuracy.")
    section: dict[str, Any] = {
        "accuracy": kfold_accuracy(pairs.scores, pairs.same, folds),
        "folds": folds,
        "count": len(pairs.same),
    }
    if groups:
        section["groups"] = groups
    if len(groups) > 1:
        section.update(spread([group["accuracy"] for group in groups.values()]))
    return section
