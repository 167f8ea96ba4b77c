"""How often the 95% intervals hold the truth, when a few people have most of the images.

Two groups come from one population, so every gap that is found is false. A score is a mean plus unit normal
noise, which has a part for each person, each image and each identity pair. Every genuine pair is scored, and
a random sample of the impostor pairs. "Residuals" leaves out the allowance for uneven counts.
"""

from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd
from scipy import special

from benchmarks.command import Trials
from tffair.audit.measures import differences, inequality
from tffair.audit.scoring.pairs import ListedPairs, ScoredPairs
from tffair.audit.statistics import intervals
from tffair.audit.statistics.counting import ErrorCount, count, count_images

FMR = 0.01
FNMR = 0.1
MISSES = 0.1
_IMPOSTORS = 40_000  # In each group.
# Shares of the variance. In an impostor's score, each of the two people has a quarter of a person's share.
_OF_PERSON = 0.4
_OF_IMAGE = 0.1
_OF_IDENTITY_PAIR = 0.2
# The second system's correlation with the first, and its higher genuine mean.
_CORRELATION = 0.7
_GAIN = 0.1
# How many of LFW's people have each number of images.
_LFW = {
    1: 4069, 2: 779, 3: 291, 4: 187, 5: 112, 6: 55, 7: 39, 8: 33, 9: 26, 10: 15, 11: 16, 12: 10, 13: 11,
    14: 10, 15: 11, 16: 3, 17: 8, 18: 5, 19: 7, 20: 5, 21: 4, 22: 5, 23: 3, 24: 3, 25: 1, 26: 2, 27: 1,
    28: 2, 29: 2, 30: 2, 31: 2, 32: 3, 33: 3, 35: 1, 36: 1, 37: 1, 39: 2, 41: 2, 42: 2, 44: 1, 48: 1, 49: 1,
    52: 2, 53: 1, 55: 1, 60: 1, 71: 1, 77: 1, 109: 1, 121: 1, 144: 1, 236: 1, 530: 1,
}  # fmt: skip

Counts = Callable[[np.random.Generator], np.ndarray]
DESIGNS: dict[str, Counts] = {
    "lfw": lambda rng: rng.permutation(np.repeat(list(_LFW), list(_LFW.values()))),
    "power law": lambda rng: rng.permutation(np.maximum(200 // np.arange(1, 401) ** 0.8, 2).astype(int)),
    "one dominant": lambda rng: np.r_[300, np.full(199, 5)],
    "even": lambda rng: np.full(200, 5),
}


def _pairs(sizes: np.ndarray, rng: np.random.Generator) -> ListedPairs:
    """The people are dealt to the two groups in turn."""
    people = np.repeat(np.arange(len(sizes)), sizes)
    starts = np.cumsum(sizes) - sizes
    genuine = [np.add(np.triu_indices(size, 1), start) for size, start in zip(sizes, starts, strict=True)]
    drawn = np.hstack([rng.choice(np.flatnonzero(people % 2 == n), (2, _IMPOSTORS)) for n in (0, 1)])
    first, second = np.hstack([*genuine, drawn[:, people[drawn[0]] != people[drawn[1]]]])
    images = pd.DataFrame({"identity": people, "group": (people % 2).astype(str), "age": np.nan})
    return ListedPairs(
        images, ScoredPairs(first, second, np.zeros(len(first))), people[first] == people[second], ""
    )


def _claims(name: str, counts: dict[str, ErrorCount], truth: float) -> Iterator[tuple[str, str, bool]]:
    plain = {group: each._replace(uneven_factor=0) for group, each in counts.items()}
    for view, found in (("ours", counts), ("residuals", plain)):
        for group, each in found.items():
            low, high = intervals.wilson(each)
            yield f"{name} of group {group} is covered", view, low <= truth <= high
        yield f"false {name} gap", view, inequality.gaps(found, 1)["0"]["beyond_noise"]


def coverage(design: Counts, trials: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    pairs = _pairs(design(rng), rng)
    people = pairs.people
    same = pairs.same
    first, second, _ = pairs.listed
    a, b = people[first], people[second]
    identity_pair = pd.factorize(np.minimum(a, b) * len(people) + np.maximum(a, b))[0]
    mean = np.where(same, -special.ndtri(FNMR), special.ndtri(FMR))
    probes = np.flatnonzero(np.r_[False, people[1:] == people[:-1]])

    def noise() -> np.ndarray:
        own, likeness, quality = rng.standard_normal((3, len(people)))
        of_pair, rest = rng.standard_normal((2, len(a)))
        genuine = _OF_PERSON**0.5 * own[a] + _OF_IMAGE**0.5 * (quality[first] + quality[second])
        genuine += (1 - 2 * _OF_IMAGE - _OF_PERSON) ** 0.5 * rest
        impostor = (_OF_PERSON / 4) ** 0.5 * (likeness[a] + likeness[b])
        impostor += _OF_IDENTITY_PAIR**0.5 * of_pair[identity_pair]
        impostor += (1 - _OF_IDENTITY_PAIR - _OF_PERSON / 2) ** 0.5 * rest
        return np.where(same, genuine, impostor)

    def system(scores: np.ndarray) -> ListedPairs:
        return pairs.adjusted(lambda *_: scores)

    found: list[tuple[str, str, bool]] = []
    for _ in range(trials):
        ours = noise()
        one = system(mean + ours)
        other = system(mean + _CORRELATION * ours + np.sqrt(1 - _CORRELATION**2) * noise() + _GAIN * same)
        found += _claims("FNMR", one.count_genuine(one.groups, ~one.genuine.accepted(0)), FNMR)
        impostors = one.listed.take(~same)
        false_matches = count(one.impostor_design(one.groups), *impostors[:2], impostors.accepted(0))
        found += _claims("FMR", false_matches, FMR)

        own, rest = rng.standard_normal((2, len(people)))
        missed = _OF_PERSON**0.5 * own[people] + (1 - _OF_PERSON) ** 0.5 * rest < special.ndtri(MISSES)
        found += _claims("rank-1", count_images(people, one.groups, probes, missed[probes])[1], MISSES)

        change = differences.of_rates(one, 0, other, 0)
        gain = special.ndtr(special.ndtri(FNMR) - _GAIN) - FNMR
        for name, (low, high), truth in (
            ("FNMR", change["fnmr"]["interval"], gain),
            ("FMR", change["fmr"]["interval"], 0),
        ):
            found.append((f"paired {name} is covered", "ours", low <= truth <= high))
    table = pd.DataFrame(found, columns=["claim", "view", "holds"])
    return 100 * table.pivot_table("holds", "claim", "view", sort=False)


def run(trials: Trials = 1000) -> None:
    for name, design in DESIGNS.items():
        print(f"\n{name}\n{coverage(design, trials).round(1)}", flush=True)
