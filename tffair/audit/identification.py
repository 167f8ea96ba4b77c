"""Leave-one-out identification."""

from typing import Any

import numpy as np

from tffair.audit.comparisons import row_blocks

CROSS_AGE_YEARS = 20


def leave_one_out(embeddings: np.ndarray, people: np.ndarray, ages: np.ndarray) -> dict[str, Any]:
    """Searches for each image among all the others. A tie with another person's image is a miss.

    `rank1` counts the probes whose person has another image. `cross_age_rank1` first removes the person's own
    images that are less than `CROSS_AGE_YEARS` away from the probe, and keeps everyone else's.

    Args:
        embeddings: Unit rows [N, D].
        people: Codes [N].
        ages: Years [N], NaN where unknown.
    """
    hits: dict[str, list[np.ndarray]] = {"": [], "cross_age_": []}
    for rows in row_blocks(len(embeddings)):
        scores = embeddings[rows] @ embeddings.T
        same = people[rows, None] == people
        rival = np.where(same, -np.inf, scores).max(axis=1)
        same[np.arange(len(rows)), rows] = False
        distant = same & (np.abs(ages[rows, None] - ages) >= CROSS_AGE_YEARS)
        for prefix, mates in (("", same), ("cross_age_", distant)):
            hits[prefix].append((np.where(mates, scores, -np.inf).max(axis=1) > rival)[mates.any(axis=1)])
    section: dict[str, Any] = {}
    for prefix, parts in hits.items():
        right = np.concatenate(parts)
        if len(right):
            section.update({f"{prefix}rank1": float(right.mean()), f"{prefix}probes": len(right)})
    return section
