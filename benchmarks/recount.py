"""Error rates within groups, counted from whole matrices of scores. It shares no code with the audit.

Every pair of identities counts equally in an FMR, and every person in an FNMR.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

# The matrix of scores for two lists of places in a table.
Score = Callable[[np.ndarray, np.ndarray], np.ndarray]
_KEPT = 0.2  # Only this share of the highest scores is sorted. No threshold here has so high an FMR.
_SAMPLED_ROWS = slice(None, None, 7)  # Enough to estimate where that share begins.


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


def by_group(score: Score, table: pd.DataFrame) -> dict[str, GroupScores]:
    everyone = pd.factorize(table["identity"])[0]
    groups = table["group"].to_numpy()
    found = {}
    for group in sorted(set(groups) - {""}):
        members = np.flatnonzero(groups == group)
        people = everyone[members]
        scores = score(members, members)
        same = people[:, None] == people
        shares = 1 / np.bincount(people)[people]
        weights = np.outer(shares, shares) * ~same
        high = (scores >= np.quantile(scores[_SAMPLED_ROWS], 1 - _KEPT)) & ~same
        order = np.argsort(-scores[high])
        fmrs = weights[high][order].cumsum() / weights.sum()

        np.fill_diagonal(same, False)
        rows, columns = np.nonzero(same)
        genuine = pd.Series(scores[rows, columns], people[rows], float)
        found[group] = GroupScores(scores[high][order].astype(float), fmrs, genuine)
    return found


def figures(
    system: str, groups: Mapping[str, GroupScores], fmr: float, **thresholds: float
) -> Iterator[dict[str, Any]]:
    """Each group's rates at a worst-group FMR of `fmr`, and at the other named `thresholds`."""
    strictest = max(each.threshold_for(fmr) for each in groups.values())
    for rule, threshold in {"worst-group": strictest, **thresholds}.items():
        for group, scores in groups.items():
            yield {"system": system, "rule": rule, "group": group, **scores.rates(threshold)}


def of_sides(probes: Mapping[str, Any], enrolled: Mapping[str, Any] | None = None) -> Score:
    """A remedy's scores, from what `embed` gives."""
    return lambda first, second: probes["probe"][first] @ (enrolled or probes)["gallery"][second].T


def of_embeddings(embeddings: np.ndarray, metric: str) -> Score:
    """The cosine, or minus the distance."""
    vectors = embeddings.astype(np.float32)
    if metric == "cosine":
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        return lambda first, second: vectors[first] @ vectors[second].T
    vectors -= vectors.mean(axis=0)
    squares = np.sum(vectors**2, axis=1)

    def minus_distance(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        squared = squares[first, None] + squares[second] - 2 * vectors[first] @ vectors[second].T
        return -np.sqrt(np.maximum(squared, 0))

    return minus_distance
