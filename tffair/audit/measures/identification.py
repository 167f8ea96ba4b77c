"""Rank-1 identification. A tie with another person's image is a miss."""

from typing import cast

import numpy as np

from tffair.audit.scoring.all_pairs import AllPairs
from tffair.audit.scoring.pairs import ScoredPairs
from tffair.audit.scoring.searches import rivals_in
from tffair.audit.statistics import intervals
from tffair.audit.statistics.counting import ErrorCount, count_images
from tffair.data.report_schema import Identification, SearchChange
from tffair.matching.nearest import nearest

CROSS_AGE_YEARS = 20  # A choice: a long gap that sets such as FG-NET still have pairs for.


def _search(
    pairs: AllPairs, probes: np.ndarray, mates: np.ndarray, rivals: np.ndarray, prefix: str = ""
) -> Identification:
    """Each of the images `probes` scores `mates` against its own person, and `rivals` against others."""
    if not len(probes):
        return {}
    missed = _missed(pairs, mates, rivals)
    overall, groups = count_images(pairs.people, pairs.groups, probes, missed, pairs.by_people)

    def entry(count: ErrorCount) -> dict[str, object]:
        figures = {
            "rank1": 1 - count.rate,
            "rank1_interval": intervals.complement(count),
            "probes": count.pairs,
        }
        return {prefix + key: value for key, value in figures.items()}

    section = entry(overall)
    if groups:
        section[f"{prefix}groups"] = {name: entry(count) for name, count in groups.items()}
    return cast(Identification, section)


def rank1(pairs: AllPairs, rivals: np.ndarray, distractors: np.ndarray | None) -> Identification:
    """The report's section, with each protocol that the data allows."""
    section = leave_one_out(pairs, rivals)
    if section and (across_ages := youngest_against_oldest(pairs)):
        section["youngest_against_oldest"] = across_ages
    if section and distractors is not None:
        section["among_distractors"] = among_distractors(pairs, distractors)
    return section


def leave_one_out(pairs: AllPairs, rivals: np.ndarray) -> Identification:
    """Searches for each image among all the others. `rivals` come from the pairs' survey.

    `rank1` counts the probes whose person has another image. `cross_age_rank1` first removes the person's own
    images that are less than `CROSS_AGE_YEARS` away from the probe, and keeps everyone else's.
    """
    section = Identification()
    for prefix, genuine in (("", pairs.genuine), ("cross_age_", _across_ages(pairs))):
        probes, mates = _best_mates(pairs, genuine)
        section.update(_search(pairs, probes, mates, rivals[probes], prefix))
    return section


def cross_age_gain(
    one: AllPairs, rivals: np.ndarray, other: AllPairs, other_rivals: np.ndarray
) -> SearchChange:
    """The `cross_age_rank1` of `other` less that of `one`, on the same probes. There must be some."""
    probes, mates = _best_mates(one, _across_ages(one))
    _, other_mates = _best_mates(other, _across_ages(other))
    missed = _missed(one, mates, rivals[probes])
    other_missed = _missed(other, other_mates, other_rivals[probes])
    gains, _ = count_images(one.people, one.groups, probes, missed.astype(int) - other_missed, one.by_people)
    return {**intervals.change_of(gains), "people": gains.people}


def _across_ages(pairs: AllPairs) -> ScoredPairs:
    ages = pairs.images["age"].to_numpy()
    genuine = pairs.genuine
    return genuine.take(np.abs(ages[genuine.first] - ages[genuine.second]) >= CROSS_AGE_YEARS)


def _best_mates(pairs: AllPairs, genuine: ScoredPairs) -> tuple[np.ndarray, np.ndarray]:
    """The images that are in one of the `genuine` pairs, and each one's best score among those."""
    mates = np.full(len(pairs.people), -np.inf, genuine.scores.dtype)
    np.maximum.at(mates, genuine.first, genuine.scores)
    np.maximum.at(mates, genuine.second, genuine.scores)
    probes = np.flatnonzero(mates > -np.inf)
    return probes, mates[probes]


def _missed(pairs: AllPairs, mates: np.ndarray, rivals: np.ndarray) -> np.ndarray:
    return mates <= rivals + pairs.metric.tie(pairs.embeddings)


def youngest_against_oldest(pairs: AllPairs) -> Identification:
    """MORPH's protocol: the gallery is each person's youngest image, and the probes are their oldest."""
    ages = pairs.images["age"].dropna()
    people = ages.groupby(pairs.people[ages.index])
    aged = people.max() > people.min()
    gallery, probes = (rows[aged].to_numpy(int) for rows in (people.idxmin(), people.idxmax()))
    if len(gallery) < 2:
        return {}
    rivals = rivals_in(pairs, gallery, None, pairs.embeddings[probes], pairs.people[probes], 1)
    mates = pairs.metric.of_pairs(pairs.embeddings, probes, gallery)
    return _search(pairs, probes, mates, rivals.scores[:, 0])


def among_distractors(pairs: AllPairs, distractors: np.ndarray) -> Identification:
    """MegaFace's protocol: in each ordered genuine pair, one image joins the distractors, and one probes.

    `distractors` [M, D] are read a block at a time, so they may be mapped from a file.
    """
    embeddings = pairs.embeddings
    first, second, scores = pairs.genuine
    used = np.union1d(first, second)
    rivals = np.full(len(embeddings), -np.inf)
    rivals[used] = nearest(pairs.metric, embeddings[used], distractors, 1).scores[:, 0]
    probes = np.r_[first, second]
    section = _search(pairs, probes, np.r_[scores, scores], rivals[probes])
    return {**section, "distractors": len(distractors)} if section else {}
