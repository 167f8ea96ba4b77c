"""How often a served threshold holds every group's true FMR to the target, on simulated people.

An impostor's score is its group's mean, plus a part for each person, each image and each pair of identities,
plus noise. A few identities are look-alikes, so the pairs' part has an exponential tail. The true rates are
those of an unlimited population.
"""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from benchmarks.command import Trials
from tffair.audit.scoring.pairs import ListedPairs, ScoredPairs
from tffair.audit.thresholds import safe_thresholds

CONFIDENCES = (0.8, 0.95)
_DEVIATIONS = {"person": 0.25, "image": 0.25, "pair": 0.3, "noise": 0.8}
_FMR = 0.001
_POPULATION = 20_000_000


def _power_law(people: int) -> np.ndarray:
    return np.maximum(40 // np.arange(1, people + 1) ** 0.8, 1).astype(int)


# Each person's number of images in a group, and each group's mean score.
DESIGNS: dict[str, tuple[np.ndarray, Sequence[float]]] = {
    "one group, 4 images each": (np.full(150, 4), [0]),
    "one group, 40 images down to 1": (_power_law(300), [0]),
    "one group, one person with 150": (np.r_[150, np.full(149, 3)], [0]),
    "three groups, one worst": (_power_law(250), [0, -0.5, -1]),
    "three equal groups": (_power_law(250), [0, 0, 0]),
    "too few people": (np.full(15, 8), [0]),
}


def _scores(
    first: np.ndarray, second: np.ndarray, people: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    count = people.max() + 1
    of_people = rng.normal(0, _DEVIATIONS["person"], count)
    of_images = of_people[people] + rng.normal(0, _DEVIATIONS["image"], len(people))
    of_pairs = rng.exponential(_DEVIATIONS["pair"], (count, count))[people[first], people[second]]
    return of_images[first] + of_images[second] + of_pairs + rng.normal(0, _DEVIATIONS["noise"], len(first))


def true_threshold(target: float, size: int = _POPULATION) -> float:
    """That of a group whose mean is 0."""
    rng = np.random.default_rng(1)
    variance = 2 * _DEVIATIONS["person"] ** 2 + 2 * _DEVIATIONS["image"] ** 2 + _DEVIATIONS["noise"] ** 2
    scores = rng.normal(0, variance**0.5, size) + rng.exponential(_DEVIATIONS["pair"], size)
    return float(np.quantile(scores, 1 - target))


def simulated_pairs(sizes: np.ndarray, means: Sequence[float]) -> Iterator[ListedPairs]:
    """Set after set, with every impostor pair within each group."""
    rng = np.random.default_rng(0)
    own_people = np.repeat(np.arange(len(sizes)), sizes)
    own_first, own_second = np.nonzero(own_people[:, None] < own_people)
    groups = np.arange(len(means))[:, None]
    people = (groups * len(sizes) + own_people).ravel()
    first = (groups * len(own_people) + own_first).ravel()
    second = (groups * len(own_people) + own_second).ravel()
    images = pd.DataFrame({"identity": people, "group": (people // len(sizes)).astype(str), "age": np.nan})
    listed = ScoredPairs(first, second, np.zeros(len(first)))
    blank = ListedPairs(images, listed, np.zeros(len(first), bool), "", by_people=True)
    while True:
        scores = np.concatenate([mean + _scores(own_first, own_second, own_people, rng) for mean in means])
        yield blank.adjusted(lambda *_, drawn=scores: drawn)


def coverage(design: str, target: float, truth: float, trials: int) -> dict[str, float]:
    """The share of trials in which each kind of threshold is at least the `truth`."""
    rows = []
    for pairs in itertools.islice(simulated_pairs(*DESIGNS[design]), trials):
        row = {"counted": pairs.survey([target]).thresholds[0]}
        for confidence in CONFIDENCES:
            row[str(confidence)] = safe_thresholds.for_pairs(pairs, [target], confidence)[0].threshold
        rows.append(row)
    return (pd.DataFrame(rows) >= truth).mean().to_dict()


def run(trials: Trials = 500) -> None:
    truth = true_threshold(_FMR)
    for design in DESIGNS:
        found = coverage(design, _FMR, truth, trials)
        figures = "; ".join(f"{name}: {share:.1%}" for name, share in found.items())
        print(f"{design}. {figures}", flush=True)
