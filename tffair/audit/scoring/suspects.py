"""Finds people whose false matches look like wrong identity labels."""

import numpy as np
import pandas as pd

from tffair.audit.scoring.all_pairs import AllPairs
from tffair.audit.scoring.pairs import ScoredPairs
from tffair.audit.statistics.classes import Classes
from tffair.data.index import Index

# The constants are choices. Labels are doubted only where the model so seldom errs. Otherwise its worst
# errors, which often fall on one group, would be explained away.
_MOST_SUSPECTS = 0.05  # Pairs of identities, for each person of a group.
_FEW_SUSPECTS = 2  # So many may be left out of any cluster.
_OF_LIKELY_PEOPLE = 3  # So many times as many, since one person's faces may not all have been joined.
_USUAL_GENUINE = 0.3  # The quantile of people's genuine scores that two names of one person should reach.
_SEARCHED_SHARE = 0.05  # Of a cluster's impostor pairs, from the highest down.
_SEARCHED_IMAGES = 600  # Of a cluster, to bound the time.


def lookalikes(pairs: AllPairs, high: ScoredPairs, threshold: float) -> pd.DataFrame:
    """Each `image` that matches most images of another `person`, as strongly as genuine pairs usually do.

    `high` has every impostor pair that reaches the `threshold`.
    """
    people, groups, genuine = pairs.people, pairs.groups.codes, pairs.genuine
    usual = pd.Series(genuine.scores).groupby([groups[genuine.first], people[genuine.first]]).median()
    of_groups = usual.groupby(level=0).median()
    # A group whose genuine pairs usually fail has no level, so nobody there is suspected.
    levels = of_groups[of_groups >= threshold].reindex(groups).to_numpy()

    images = np.r_[high.first, high.second]
    others = np.r_[high.second, high.first]
    is_close = np.tile(high.scores, 2) >= levels[others]
    close = pd.DataFrame({"image": images[is_close], "person": people[others[is_close]]})
    close["identity_pair"] = np.tile(pairs.identity_pairs(high), 2)[is_close]
    found = close.value_counts().rename("matches").reset_index()
    found = found[2 * found["matches"] > np.bincount(people)[found["person"]]]

    found = found.assign(group=groups[found["image"]])
    suspected = found.groupby("group")["identity_pair"].transform("nunique")
    sizes = pd.Series(people).groupby(groups).nunique()
    most = np.maximum(_MOST_SUSPECTS * found["group"].map(sizes), 1)
    return found[suspected <= most].reset_index(drop=True)


def without_suspects(pairs: AllPairs, clusters: Classes) -> Classes:
    """The same clusters, less one of each two people who look like one.

    One such pair of identities would decide a small cluster's threshold. Most of their images' pairs score
    as high as most genuine pairs do. Nobody is left out of a cluster in which that is common.
    """
    genuine = pairs.of_one_identity
    if not len(genuine.scores):
        return clusters
    of_people = pd.Series(genuine.scores).groupby(pairs.people[genuine.first])
    level = float(of_people.median().quantile(_USUAL_GENUINE))
    most = _MOST_SUSPECTS * (_OF_LIKELY_PEOPLE if Index.LIKELY in pairs.images else 1)
    left_out = []
    for own in pairs.within(clusters, _SEARCHED_SHARE, _SEARCHED_IMAGES):
        close = own.take(own.highest.accepted(level))
        numbers = pairs.identity_pairs(close.highest)
        shares = pd.Series(close.weights * own.identity_pairs).groupby(numbers).sum()
        suspected = shares.index[shares > 0.5].to_numpy(np.int64)
        if len(suspected) <= max(most * own.people, _FEW_SUSPECTS):
            left_out += (suspected // len(pairs.people)).tolist()  # The first of each two.
    return Classes(np.where(np.isin(pairs.people, left_out), -1, clusters.codes), clusters.names)
