"""The worst false matches and false non-matches, for an engineer to look at."""

import numpy as np
import pandas as pd

from tffair.audit.scoring.all_pairs import AllPairs
from tffair.audit.scoring.pairs import ListedPairs, Pairs, ScoredPairs
from tffair.audit.scoring.suspects import lookalikes

# The constants and the quantiles are choices. A label is doubted only where the model itself so seldom errs.
# Otherwise its worst errors, which often fall on one group, would be explained away.
_RARE_IDENTITY_PAIRS = 0.02  # For each person.
_RARE_GENUINE = 0.02


def _first(pairs: ScoredPairs, keys: np.ndarray, count: int) -> ScoredPairs:
    return pairs.take(np.argsort(keys, kind="stable")[:count])


def worst_pairs(pairs: Pairs, threshold: float, count: int) -> pd.DataFrame:
    """At most `count` of each kind, worst first. The `threshold` is a score."""

    genuine = pairs.genuine
    usual, copied = np.quantile(genuine.scores, [0.25, 0.999])
    matches = genuine.take(np.arange(0))
    close_chunks = []  # The false matches that score as genuine pairs usually do.
    for chunk in pairs.false_matches(threshold):
        both = ScoredPairs.joined([matches, chunk])
        matches = _first(both, -both.scores, count)
        close_chunks.append(chunk.take(chunk.scores >= usual))
    close = ScoredPairs.joined(close_chunks)
    are_few = len(np.unique(pairs.identity_pairs(close))) <= _RARE_IDENTITY_PAIRS * (pairs.people.max() + 1)
    alike = matches.scores >= (usual if pairs.identified and usual >= threshold and are_few else copied)
    if isinstance(pairs, AllPairs):
        suspects = lookalikes(pairs, close, threshold)["identity_pair"]
        alike |= np.isin(pairs.identity_pairs(matches), suspects)

    rejected = genuine.take(~genuine.accepted(threshold))
    rejected = _first(rejected, rejected.scores, count)
    typical, high_impostor = np.quantile(pairs.sample_impostors().scores, [0.75, 0.95])
    is_rare = np.mean(genuine.scores <= high_impostor) < _RARE_GENUINE
    unlike = (rejected.scores <= typical) & is_rare
    odd = _odd_ones_out(pairs, high_impostor) & is_rare

    def doubts(errors: ScoredPairs, doubted: np.ndarray, reason: str) -> np.ndarray:
        blame = [f"image {side} is unlike its person's other images" for side in "ab"]
        return np.select([odd[errors.first], odd[errors.second], doubted], [*blame, reason], "")

    tables = [
        _table(pairs, matches, "false match", doubts(matches, alike, "they score as one person does")),
        _table(pairs, rejected, "false non-match", doubts(rejected, unlike, "they score as impostors do")),
    ]
    return pd.concat(tables, ignore_index=True)


def _odd_ones_out(pairs: Pairs, high_impostor: float) -> np.ndarray:
    """Marks the images that score as impostors against their own person, unlike that person's others."""
    first, second, scores = pairs.genuine
    medians = pd.Series(np.r_[scores, scores]).groupby(np.r_[first, second]).median()
    of_people = medians.groupby(pairs.people[medians.index]).transform("max")
    is_odd = (medians <= high_impostor) & (of_people > high_impostor)
    return np.isin(np.arange(len(pairs.people)), medians.index[is_odd])


def _table(pairs: Pairs, errors: ScoredPairs, kind: str, doubts: np.ndarray) -> pd.DataFrame:
    table = pd.DataFrame({"kind": kind, "score": pairs.metric.shown(errors.scores)})
    if isinstance(pairs, ListedPairs) and pairs.embeddings is None:  # A score file names no images.
        table["pair"] = _places(pairs.listed, errors) + 1
    for column in ("path", "identity", "group"):
        if column in pairs.images and (column != "identity" or pairs.identified):
            cells = pairs.images[column].to_numpy()
            table[f"{column}_a"] = cells[errors.first]
            table[f"{column}_b"] = cells[errors.second]
    return table.assign(likely_wrong_label=doubts)


def _places(listed: ScoredPairs, some: ScoredPairs) -> np.ndarray:
    near = np.flatnonzero(np.isin(listed.scores, some.scores))
    ours = pd.DataFrame(some._asdict())
    theirs = pd.DataFrame(listed.take(near)._asdict())
    ours, theirs = (each.assign(copy=each.groupby(list(each)).cumcount()) for each in (ours, theirs))
    return ours.merge(theirs.assign(place=near), how="left")["place"].to_numpy()
