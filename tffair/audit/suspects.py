"""Finds people whose false matches look like wrong identity labels."""

import numpy as np
import pandas as pd

from tffair.audit.pairs import Scored

# Labels are doubted only where the model so seldom errs. Otherwise its worst errors, which often fall on one
# group, would be explained away.
_MOST_COUPLES = 0.05  # For each person of a group.


def lookalikes(
    people: np.ndarray, groups: np.ndarray, genuine: Scored, high: Scored, threshold: float
) -> pd.DataFrame:
    """Each `image` that matches most images of another `person`, as well as one person's usually match.

    `high` has every impostor pair that reaches the `threshold`, among all pairs. `groups` are codes from -1.
    """
    usual = pd.Series(genuine.scores).groupby([groups[genuine.first], people[genuine.first]]).median()
    of_groups = usual.groupby(level=0).median()
    # A group whose genuine pairs usually fail has no level, so nobody there is suspected.
    levels = of_groups[of_groups >= threshold].reindex(groups).to_numpy()

    images = np.r_[high.first, high.second]
    others = np.r_[high.second, high.first]
    is_close = np.tile(high.scores, 2) >= levels[others]
    close = pd.DataFrame({"image": images[is_close], "person": people[others[is_close]]})
    found = close.value_counts().rename("matches").reset_index()
    found = found[2 * found["matches"] > np.bincount(people)[found["person"]]]

    found = found.assign(
        group=groups[found["image"]], couple=couples_of(people[found["image"]], found["person"].to_numpy())
    )
    couples = found.groupby("group")["couple"].transform("nunique")
    sizes = pd.Series(people).groupby(groups).nunique()
    most_couples = np.maximum(_MOST_COUPLES * found["group"].map(sizes), 1)
    return found[couples <= most_couples].reset_index(drop=True)


def couples_of(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """One number for two people, whichever comes first."""
    return np.minimum(one, other).astype(np.int64) << 32 | np.maximum(one, other)
