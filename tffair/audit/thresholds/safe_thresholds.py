"""Thresholds that hold every group's rate of false accepts to a target, with a stated confidence.

A threshold that is counted on a sample exceeds its target on new people about half the time. Here each group
instead has a confidence that its true rate is at most the target. That is Clopper and Pearson's, on the
effective number of comparisons, which allows for those that share a person. The threshold is the lowest at
which the product of the groups' confidences reaches the one that was asked for. So the risk is divided among
the groups that are near the target, and a group far below it takes none. Every person counts equally.

Clusters of similar faces are too small for such a count, so `tails` gives their thresholds.
"""

import bisect
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from tffair.audit.scoring.all_pairs import AllPairs
from tffair.audit.scoring.pairs import Pairs, ScoredPairs
from tffair.audit.scoring.suspects import without_suspects
from tffair.audit.statistics.classes import WHOLE, Classes
from tffair.audit.statistics.clusters import clusters_of
from tffair.audit.statistics.counting import AnyDesign, Design, ErrorCount, pool
from tffair.audit.statistics.intervals import wilson
from tffair.audit.thresholds import tails
from tffair.data.report_schema import Shortfall, Threshold
from tffair.matching.metrics import Metric

# The constants are choices. docs/results.md measures the thresholds that they give together.
_ROOM_WITHIN_A_GROUP = 3.5  # A little above the two or three times that `room_of` explains.
_FEWEST_GROUPS = 3
_FOLLOWING = 0.65  # The clusters follow the groups if this share of people have their cluster's main one.
_MOST_IN_A_GROUP = 12  # A cluster is a large part of a group if it has at least a twelfth of its people.
_USUAL_CONFIDENCE = 0.8  # The default of --confidence.
_CLUSTERED_IMAGES = 500  # Of each cluster, for its tail. It bounds the time.
_TAIL_SHARE = 0.25  # Of the impostor scores, from which a threshold is extrapolated.
_MOST_OF_AN_IDENTITY_PAIR = 100  # Further comparisons of the same two people show nothing new.
_FEWEST_DEGREES = 4  # With fewer, one wrongly labelled pair of identities would set the threshold.


class SafeThreshold(NamedTuple):
    """The threshold is a score. `shortfall` is there if the people were too few to support the target."""

    threshold: float
    shortfall: Shortfall | None


class HeldClasses(NamedTuple):
    """The classes of one division of the images whose error rates a threshold keeps within the target.

    Attributes:
        pools: Sets of classes whose own pairs are counted together. A class that is not a pool by itself
            need not be shown to meet the target, but its rate must not be significantly above it.
        kin: For a pool, the classes whose people count when judging whether the data supports the target.
        room: Only for clusters, which `tails` holds: each one's factor on the target.
    """

    classes: Classes
    pools: Mapping[str, Sequence[str]]
    kin: Mapping[str, Sequence[str]] = {}
    room: np.ndarray | None = None

    @classmethod
    def each_of(cls, classes: Classes) -> "HeldClasses":
        return cls(classes, {name: [name] for name in classes.names})

    @classmethod
    def of_clusters(cls, clusters: Classes, room: np.ndarray) -> "HeldClasses":
        return cls(clusters, {WHOLE: list(clusters.names)}, room=room)

    def take(self, rows: np.ndarray) -> "HeldClasses":
        return self._replace(classes=self.classes.take(rows))

    def pooled(self, counts: Mapping[str, ErrorCount]) -> dict[str, ErrorCount]:
        return {name: pool(counts[each] for each in members) for name, members in self.pools.items()}

    @property
    def watched(self) -> list[str]:
        return [name for name in self.classes.names if list(self.pools.get(name, ())) != [name]]


class ImpostorAttempts(NamedTuple):
    """Comparisons that should all be refused.

    Attributes:
        divisions: What is held, with who is compared in its classes. The last is everyone together.
        high: Every comparison that reaches the `floor`, below which no threshold can hold.
        highest: Gives the highest score in each of some classes.
        sample: Gives scores drawn from them all.
        people_for: How many people make so many independent attempts.
    """

    divisions: Sequence[tuple[HeldClasses, AnyDesign]]
    high: ScoredPairs
    floor: float
    highest: Callable[[Classes], np.ndarray]
    sample: Callable[[], np.ndarray]
    people_for: Callable[[float], float]


def _people_for_identity_pairs(identity_pairs: float) -> float:
    """The n for which n (n - 1) / 2 is so many."""
    return 0.5 + math.sqrt(0.25 + 2 * identity_pairs)


def attempts_needed(target: float, confidence: float, classes: int) -> float:
    """How many independent attempts without an error support the target in each of so many classes."""
    return math.log(_risk_of_each(confidence, classes)) / math.log1p(-target)


def people_for_fmr(target: float, confidence: float, classes: int) -> float:
    """How many people each class needs, to have so many pairs of identities."""
    return _people_for_identity_pairs(attempts_needed(target, confidence, classes))


def lowest_target(attempts: float, confidence: float, classes: int) -> float:
    """The inverse of `attempts_needed`."""
    return -math.expm1(math.log(_risk_of_each(confidence, classes)) / attempts)


def _risk_of_each(confidence: float, classes: int) -> float:
    return 1 - confidence ** (1 / max(classes, 1))


def as_served(safe: SafeThreshold, metric: Metric, facts: Threshold) -> Threshold:
    """As a run stores it, with the `facts` of how it was set."""
    entry: Threshold = {"threshold": metric.shown(safe.threshold), **facts}
    if safe.shortfall:
        entry["too_few_people"] = safe.shortfall
    return entry


def room_of(clusters: Classes, groups: Classes, people: np.ndarray, target: float) -> np.ndarray:
    """The factor by which each cluster's FMR may exceed the target.

    A group's FMR includes its easy pairs, such as a man with a woman, so that of its clusters is two or three
    times as high. A cluster has that room only if it is a large part of a group which a count holds, and if
    the clusters follow the groups. Two groups, such as the genders, are too coarse to stand for any cluster.
    """
    firsts = np.unique(people, return_index=True)[1]
    table = np.zeros((len(clusters.names) + 1, len(groups.names) + 1))
    np.add.at(table, (clusters.codes[firsts], groups.codes[firsts]), 1)
    of_groups = table.sum(axis=0)[:-1]
    is_counted = of_groups >= people_for_fmr(target, _USUAL_CONFIDENCE, len(of_groups))
    own = table[:-1, :-1]
    if is_counted.sum() < _FEWEST_GROUPS or own.max(axis=1).sum() < _FOLLOWING * table[:-1].sum():
        return np.ones(len(clusters.names))
    main = own.argmax(axis=1)
    is_large_part = table[:-1].sum(axis=1) * _MOST_IN_A_GROUP >= of_groups[main]
    is_labelled = own.sum(axis=1) >= _FOLLOWING * table[:-1].sum(axis=1)
    return np.where(is_counted[main] & is_large_part & is_labelled, _ROOM_WITHIN_A_GROUP, 1.0)


def held_by_default(pairs: Pairs, target: float) -> list[HeldClasses]:
    """The groups, and the clusters too if the faces' own vectors are known."""
    held = [HeldClasses.each_of(pairs.groups)]
    if isinstance(pairs, AllPairs) and pairs.metric.is_geometric:
        clusters = clusters_of(pairs.embeddings, pairs.people)
        if len(clusters.names) > 1:
            room = room_of(clusters, pairs.groups, pairs.people, target)
            held.insert(0, HeldClasses.of_clusters(without_suspects(pairs, clusters), room))
    return held


class PairThresholds:
    """Holds the FMR over all `pairs` to a target up to the `highest`, and that in what is `held`."""

    def __init__(self, pairs: Pairs, held: Sequence[HeldClasses], highest: float, confidence: float) -> None:
        self._pairs = pairs.weighing_people()
        self._confidence = confidence
        divisions = [*held, HeldClasses.each_of(pairs.whole)]
        self._divisions = [(each, self._pairs.impostor_design(each.classes)) for each in divisions]
        self._tails = []
        for each in held:
            if each.room is not None:
                assert isinstance(pairs, AllPairs)
                own = tails.ClassTails(tails.highest_within(pairs, each.classes, highest, _CLUSTERED_IMAGES))
                self._tails.append((own, each.room))
        self._floor = self._of_clusters(highest)
        if self._floor == -np.inf:
            (self._floor,) = self._pairs.counted_thresholds([highest])
        self._high = self._pairs.all_false_matches(self._floor)
        self.safe = functools.cache(self._safe)
        self._sample = functools.cache(lambda: self._pairs.sample_impostors().scores)

    def _of_clusters(self, target: float) -> float:
        threshold = max(
            (own.threshold(target, self._confidence, room) for own, room in self._tails), default=-np.inf
        )
        return _just_above(threshold) if threshold > -np.inf else threshold

    def _safe(self, target: float) -> SafeThreshold:
        attempts = ImpostorAttempts(
            divisions=self._divisions,
            high=self._high,
            floor=max(self._floor, self._of_clusters(target)),
            highest=self._pairs.highest_impostors,
            sample=self._sample,
            people_for=_people_for_identity_pairs,
        )
        return _solve(attempts, target, self._confidence)


def for_pairs(
    pairs: Pairs, targets: Sequence[float], confidence: float, held: Sequence[HeldClasses] = ()
) -> list[SafeThreshold]:
    """One for each target. Unless told what is `held`, it holds the groups alone."""
    if not targets:
        return []
    thresholds = PairThresholds(pairs, held or [HeldClasses.each_of(pairs.groups)], max(targets), confidence)
    return [thresholds.safe(target) for target in targets]


def held_in_searches(clusters: Classes, groups: Classes) -> list[HeldClasses]:
    """A cluster has too few searches to be held, but its FPIR must not be significantly above the target."""
    return [HeldClasses(clusters, {}), HeldClasses.each_of(groups)]


def for_searches(
    best_scores: np.ndarray, people: np.ndarray, held: Sequence[HeldClasses], target: float, confidence: float
) -> SafeThreshold:
    """Holds the FPIR to the target, over all searches and in what is `held`. Each search has a best score."""
    rows = np.arange(len(best_scores))
    divisions = [*held, HeldClasses.each_of(Classes.whole(len(rows)))]
    attempts = ImpostorAttempts(
        divisions=[(each, Design(people, each.classes, (rows, rows), by_people=True)) for each in divisions],
        high=ScoredPairs(rows, rows, best_scores),
        floor=float(best_scores.min()),
        highest=lambda classes: classes.maxima(classes.codes, best_scores),
        sample=lambda: best_scores,
        people_for=lambda attempts: attempts,
    )
    return _solve(attempts, target, confidence)


def _solve(attempts: ImpostorAttempts, target: float, confidence: float) -> SafeThreshold:
    """Each division raises the threshold as far as it needs to."""
    threshold = attempts.floor
    shortfall = None
    for held, design in attempts.divisions:
        if held.classes.names:
            own_target = target if held.room is None else min(target * held.room.max(), (1 + target) / 2)
            threshold, own = _hold(attempts._replace(floor=threshold), held, design, own_target, confidence)
            shortfall = shortfall or own
    return SafeThreshold(threshold, shortfall)


def _hold(
    attempts: ImpostorAttempts, held: HeldClasses, design: AnyDesign, target: float, confidence: float
) -> SafeThreshold:
    """The threshold for one division into classes.

    A few look-alikes make most false accepts, and a small class may have none of them. So a class supports
    the target only if it would do so with one attempt for each pair of identities, or each non-mated
    probe's person. A class with a quarter of those is held to half the target.
    """
    of_classes = design.counter().counts()
    counts = held.pooled(of_classes)
    compared = {name: count for name, count in counts.items() if count.pairs}
    risk = _risk_of_each(confidence, len(compared))
    needed = attempts_needed(target, confidence, len(compared))
    support = {
        name: sum(of_classes[each].weight for each in held.kin.get(name, members)) / needed
        for name, members in held.pools.items()
    }
    targets = {name: target * math.sqrt(min(support[name], 1)) for name in compared}
    reachable = {
        name: each for name, each in targets.items() if _confidence(counts[name], each, confidence) > 1 - risk
    }

    def holds(errors: Mapping[str, ErrorCount]) -> bool:
        if any(errors[name].errors and wilson(errors[name])[0] > target for name in held.watched):
            return False
        pooled = held.pooled(errors)
        confidences = [_confidence(pooled[name], each, confidence) for name, each in reachable.items()]
        return math.prod(confidences) >= confidence

    threshold = _lowest_threshold(attempts, design, holds)
    unreachable = compared.keys() - reachable.keys()
    if unreachable:
        highest = dict(zip(design.classes.names, attempts.highest(design.classes), strict=True))
        scale = _tail_scale(attempts.sample())
        for name in unreachable:
            # Past the highest score, the rate is taken to fall by a factor of e in each `scale`.
            comparisons = min(_comparisons(counts[name]), _MOST_OF_AN_IDENTITY_PAIR * counts[name].weight)
            margin = scale * math.log(max(needed / comparisons, 1))
            own_highest = max(highest[each] for each in held.pools[name])
            threshold = max(threshold, _just_above(own_highest) + margin)

    too_small = {name: counts[name].people for name in counts if support[name] < 1 or name in unreachable}
    sharing = len(held.classes.names) if held.room is not None else 1
    shortfall = Shortfall(people=too_small, needed=math.ceil(sharing * attempts.people_for(needed / sharing)))
    if unreachable:
        shortfall["extrapolated"] = True
    return SafeThreshold(threshold, shortfall if too_small else None)


def _lowest_threshold(
    attempts: ImpostorAttempts, design: AnyDesign, holds: Callable[[Mapping[str, ErrorCount]], bool]
) -> float:
    own = attempts.high.reaching(attempts.floor)
    own = own.take(design.classes.of_pairs(own.first, own.second) >= 0)
    steps = np.unique(own.scores)

    def threshold_at(step: int) -> float:
        return _just_above(steps[step - 1]) if step else attempts.floor

    def holds_at(step: int) -> bool:
        wrong = own.reaching(threshold_at(step))
        return holds(design.counter().add(wrong.first, wrong.second).counts())

    if holds_at(0):
        return attempts.floor
    return threshold_at(bisect.bisect_left(range(len(steps)), True, key=holds_at))


def _confidence(count: ErrorCount, target: float, asked: float) -> float:
    """That the true rate is at most the `target`. It is most exact near the confidence that was `asked`."""
    if count.errors == count.pairs:
        return 0.0
    size = _comparisons(count)
    if count.errors:
        # Korn and Graubard's allowance for a variance that was estimated from a few people.
        level = (1 + asked) / 2
        student = special.stdtrit(max(count.degrees_of_freedom, _FEWEST_DEGREES), level)
        size = count.effective_size * (special.ndtri(level) / student) ** 2
    errors = count.rate * size
    return float(special.betainc(errors + 1, size - errors, target))


def _comparisons(count: ErrorCount) -> float:
    """Their number, or less if they are weighted unevenly."""
    return count.weight**2 / count.squared_weight


def _tail_scale(scores: np.ndarray) -> float:
    """The mean excess of the highest scores, or if few tie there, about that of a normal distribution.

    Rarer scores thin out faster, so it errs on the strict side.
    """
    start = np.quantile(scores, 1 - _TAIL_SHARE)
    return float(max(np.mean(scores[scores >= start] - start), scores.std() / 2))


def _just_above(score: float | np.floating) -> float:
    """Also in float32, in which exports compare."""
    return float(np.nextafter(np.float32(score), np.float32(np.inf)))
