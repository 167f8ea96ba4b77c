"""Error rates within groups, counted from whole matrices of scores. It shares no code with the audit.

Every two people count equally in an FMR, and every person in an FNMR.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

Score = Callable[[np.ndarray, np.ndarray], np.ndarray]
_KEPT = 0.2  # Of the impostor pairs.


class GroupScores(NamedTuple):
    """The highest impostor scores in falling order with the FMR that each gives, and the genuine scores."""

    impostor: np.ndarray
    fmrs: np.ndarray
    genuine: pd.Series

    def threshold_for(self, fmr: float) -> float:
        return float(np.nextafter(self.impostor[np.searchsorted(self.fmrs, fmr, side="right")], np.inf))

    def rates(self, threshold: float) -> dict[str, float]:
        return {
            "fmr": float(np.r_[0, self.fmrs][np.sum(self.impostor >= threshold)]),
            "fnmr": float((self.genuine < threshold).groupby(level=0).mean().mean()),
        }


def by_group(score: Score, table: pd.DataFrame, sets: np.ndarray | None = None) -> dict[str, GroupScores]:
    """`score` takes places in the `table`, or for its second argument among the enrolled `sets` of those."""
    sets = np.c_[: len(table)] if sets is None else sets
    people = pd.factorize(table["identity"])[0]
    groups = table["group"].to_numpy()
    found = {}
    for group in sorted(set(groups) - {""}):
        probes = np.flatnonzero(groups == group)
        enrolled = np.flatnonzero(groups[sets[:, 0]] == group)
        first = people[probes]
        second = people[sets[enrolled, 0]]
        scores = score(probes, enrolled)
        same = first[:, None] == second
        weights = np.outer(1 / np.bincount(first)[first], 1 / np.bincount(second)[second]) * ~same
        high = (scores >= np.quantile(scores[::7], 1 - _KEPT)) & ~same
        order = np.argsort(-scores[high])
        rows, columns = np.nonzero(same)
        apart = (probes[rows, None] != sets[enrolled[columns]]).all(axis=1)
        genuine = pd.Series(scores[rows, columns][apart], first[rows[apart]], float)
        found[group] = GroupScores(
            scores[high][order].astype(float), weights[high][order].cumsum() / weights.sum(), genuine
        )
    return found


def figures(
    system: str, groups: Mapping[str, GroupScores], fmr: float, thresholds: Mapping[str, float]
) -> Iterator[dict[str, Any]]:
    """Each group's rates at equal security, and at the other named `thresholds`."""
    equal = max(each.threshold_for(fmr) for each in groups.values())
    for rule, threshold in {"equal": equal, **thresholds}.items():
        for group, scores in groups.items():
            yield {"system": system, "rule": rule, "group": group, **scores.rates(threshold)}


def of_sides(probes: Mapping[str, Any], enrolled: Mapping[str, Any] | None = None) -> Score:
    return lambda first, second: probes["probe"][first] @ (enrolled or probes)["gallery"][second].T


def of_embeddings(embeddings: np.ndarray, metric: str) -> Score:
    """The cosine, or minus the distance."""
    vectors = embeddings.astype(np.float32)
    if metric == "cosine":
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        return lambda first, second: vectors[first] @ vectors[second].T
    vectors -= vectors.mean(axis=0)
    squares = np.sum(vectors**2, axis=1)
    return lambda first, second: (
        -np.sqrt(
            np.maximum(squares[first, None] + squares[second] - 2 * vectors[first] @ vectors[second].T, 0)
        )
    )
