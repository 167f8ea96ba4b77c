"""Gives each face that has no identity a likely person, since a threshold needs only impostor pairs.

A face's scores are first measured against those of its nearest impostors, so that one cut suits every kind of
face. Average linkage then joins them. Joining two people would hide their false matches, so the cut is strict
unless most faces plainly have a second photograph.
"""

import dataclasses

import numpy as np
import pandas as pd
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform

from tffair.audit.inputs.sources import Source
from tffair.audit.measures.warnings import area_under_roc
from tffair.audit.scoring.all_pairs import AllPairs, some_of_each
from tffair.data.index import Index
from tffair.errors import InputError
from tffair.images.guards import describe_reasons
from tffair.matching.metrics import unit_rows
from tffair.notes import Note

LIKELY_PERSON = " likely person "  # No identity begins so, since cells are stripped.
# If a person has more photographs, scores jump when the impostors are taken from further down. They rose by
# 0.2 at most with one photograph of each of BFW's or LFW's people, and by 0.29 or more with 5 to 25 people.
_WIDE_SHARE = 1 / 12
_FEWEST_WIDE = 25
_SIGN_OF_FEW_PEOPLE = 0.26
# The rest are choices. In a trial on BFW, the FMRs hardly depended on where the clustering was cut.
_MOST_UNIDENTIFIED = 5000  # With the next, it keeps a matrix of all scores to 225 MB.
_MOST_KNOWN = 2500
# A face's nearest impostors come after some others, which may be its own person's. Those must be fewer than
# a small minority's faces, or its people would be taken for one.
_FEWEST_OWN = 3
_USUAL_OWN = 20
_OWN_SHARES = (0.012, 0.02)  # Of all the faces: the least and the most.
_COHORT_RANKS = 5  # So many impostors' scores are averaged.
_PLAINLY_ONE_PERSON = 0.5  # Halfway from those impostors, who score 0, to a copy, which scores 1.
_REPEATED_SHARES = (0.06, 0.3)  # Of the faces that have such a score. Between these, the cut falls.
_CUTS = (0.6, 0.08)  # From joining only plain repeats, to joining whatever beats the nearest impostors.
_MANY_IN_A_FOLDER = 30  # Smaller folders are taken for people without a check.
_CHECKED_FOLDERS = 40
_CHECKED_IMAGES = 400
_NEAR_CHANCE = 0.62  # An area under the ROC curve. Chance gives 0.5, and a working encoder nearly 1.


def with_likely_people(index: Index, source: Source) -> tuple[Index, list[str]]:
    """Of too many faces without an identity, it keeps a sample. The `index` is `numbered`."""
    notes: list[str] = []
    if _has_other_folders(index, source):
        index = index.assign(identity="")
        text = (
            f"The faces within each folder of {index.source} are no more alike than any others, so the "
            "folders are not taken for people."
        )
        notes.append(Note("folders_are_not_people", text))
    is_unknown = index.column("identity") == ""
    if not is_unknown.any():
        return index, notes

    in_order = index.table.sort_values("path", kind="stable").index.to_numpy()
    unknown = np.random.default_rng(0).permutation(in_order[is_unknown[in_order]])[:_MOST_UNIDENTIFIED]
    known = in_order[~is_unknown[in_order]]
    some_known = known[some_of_each(pd.factorize(index.column("identity")[known])[0], _MOST_KNOWN)]
    rows = np.r_[unknown, some_known]
    reasons = source.reasons(index.take(rows))
    usable = rows[reasons == ""]
    if len(usable) < 2:
        raise InputError(f"Too few faces of {index.source} can be used: {describe_reasons(reasons)}.")

    table = index.table.astype({"identity": object}).assign(**{Index.LIKELY: is_unknown})
    faces = table.loc[usable].assign(person=likely_people(source.prepared(index.take(usable))))
    table.loc[unknown, "identity"] = [f"{LIKELY_PERSON}without a face {row}" for row in range(len(unknown))]
    guessed = faces[faces[Index.LIKELY]]
    table.loc[guessed.index, "identity"] = guessed["person"].map(_names(faces))
    table = table.loc[np.sort(np.r_[unknown, known])]
    # A likely person's faces may lie in two splits. Those of a known one decide.
    table["split"] = table.sort_values(Index.LIKELY).groupby("identity")["split"].transform("first")

    sampled = f" A sample of {len(unknown):,} was used." if len(unknown) < is_unknown.sum() else ""
    text = (
        f"{is_unknown.sum():,} of the {len(index):,} faces have no identity.{sampled} Clustering them gave "
        f"{guessed['person'].nunique():,} likely people, which is enough for an FMR and a threshold. They "
        "are left out of the FNMR, since faces that were clustered for being alike would make it too low."
    )
    return dataclasses.replace(index, table=table), [*notes, Note("likely_people", text)]


def is_likely_person(identity: str) -> bool:
    return identity.startswith(LIKELY_PERSON)


def _names(faces: pd.DataFrame) -> pd.Series:
    """Each likely person's. One who has known faces takes their commonest identity."""
    known = faces[~faces[Index.LIKELY]].value_counts(["person", "identity"]).reset_index()
    taken = known.drop_duplicates("person").set_index("person")["identity"]
    numbers = faces["person"].unique()
    return taken.combine_first(pd.Series([f"{LIKELY_PERSON}{number}" for number in numbers], numbers))


def _has_other_folders(index: Index, source: Source) -> bool:
    """Whether its folders, which were read as people, are days or cameras."""
    sizes = index.table["identity"].value_counts()
    if not index.in_folder_order or "" in sizes or sizes.median() < _MANY_IN_A_FOLDER:
        return False
    largest = index.take(index.table["identity"].isin(sizes.index[:_CHECKED_FOLDERS]).to_numpy())
    some = largest.take(some_of_each(pd.factorize(largest.column("identity"))[0], _CHECKED_IMAGES))
    some = some.take(source.reasons(some) == "")
    if len(sizes) < 2 or not 2 <= some.counts()["people"] < len(some):
        return len(sizes) < 2
    pairs = AllPairs(some.table, source.prepared(some), metric=source.model.metric)
    return area_under_roc(pairs.genuine.scores, pairs.sample_impostors().scores) < _NEAR_CHANCE


def likely_people(vectors: np.ndarray) -> np.ndarray:
    """The number of each face's likely person."""
    directions = unit_rows(np.asarray(vectors - vectors.mean(axis=0), np.float32))
    cosines = directions @ directions.T
    np.fill_diagonal(cosines, -1)
    size = len(cosines)
    most_own = max(round(np.clip(_USUAL_OWN, *np.multiply(_OWN_SHARES, size))), _FEWEST_OWN)
    if size <= most_own + _COHORT_RANKS:
        return np.arange(size)
    wide = max(round(_WIDE_SHARE * size), min(size // 6, _FEWEST_WIDE), most_own)
    ranks = wide + _COHORT_RANKS
    nearest = -np.sort(-np.partition(cosines, -ranks, axis=1)[:, -ranks:], axis=1)

    def measured(scores: np.ndarray, own: int) -> np.ndarray:
        level = nearest[:, own : own + _COHORT_RANKS].mean(axis=1, keepdims=True)
        return (scores - level) / np.maximum(1 - level, 1e-6)

    as_many, as_few = (np.median(measured(nearest[:, :1], own)) for own in (most_own, wide))
    if as_few > _PLAINLY_ONE_PERSON and as_few - as_many > _SIGN_OF_FEW_PEOPLE:
        raise InputError(
            "The faces without an identity look like many photographs of a few people. Clustering cannot "
            "tell that from a few groups of similar people. Put each person's photographs in a folder of "
            "their own, or give a table with an identity for each."
        )

    repeated = np.mean(measured(nearest[:, :1], most_own) > _PLAINLY_ONE_PERSON)
    cut = np.interp(repeated, _REPEATED_SHARES, _CUTS)
    scores = measured(cosines, round(float(np.interp(repeated, _REPEATED_SHARES, (_FEWEST_OWN, most_own)))))
    scores = (scores + scores.T) / 2
    tree, top = average_linkage(scores)
    return hierarchy.fcluster(tree, top - cut, "distance")


def average_linkage(scores: np.ndarray) -> tuple[np.ndarray, float]:
    """The tree for a matrix of `scores`, and their highest. The tree's distances are measured from that."""
    pairs = squareform(scores, checks=False).astype(float)
    top = pairs.max()
    return hierarchy.linkage(top - pairs, "average"), top
