"""Thresholds that hold every group's rate of false accepts to a target, with a stated confidence.

A threshold that is counted on a sample exceeds its target on new people about half the time. Here each group
instead has a confidence that its true rate is at most the target. That is Clopper and Pearson's, on the
effective number of comparisons, which allows for those that share a person. The threshold is the lowest at
which the product of the groups' confidences reaches the one that was asked for. So the risk is divided among
the groups that can bind, and a group far below the target takes none of it. Every person counts equally.
"""

import bisect
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from tffair.audit.pairs import Pairs, Scored
from tffair.audit.sections import Shortfall, Threshold
from tffair.audit.statistics.classes import Classes
from tffair.audit.statistics.counting import Design, IndependentDesign
from tffair.audit.statistics.counts import ErrorCount

_TAIL_SHARE = 0.25
_MOST_OF_A_COUPLE = 100  # Further comparisons of the same two people show nothing new.
_FEWEST_DEGREES = 4  # With fewer, one wrongly labelled couple would set the threshold.


class SafeThreshold(NamedTuple):
    """The threshold is a score. `shortfall` is there if the people were too few to support the target."""

    threshold: float
    shortfall: Shortfall | None


class _Attempts(NamedTuple):
    """Comparisons that should all be refused.

    Attributes:
        designs: Who is compared within each group, and then among everyone.
        high: Every comparison that reaches the `floor`, below which no threshold can hold.
        highest: Gives the highest score in each of some classes.
        sample: Gives scores drawn from them all.
        people_for: How many people make so many independent attempts.
    """

    designs: Sequence[Design | IndependentDesign]
    high: Scored
    floor: float
    highest: Callable[[Classes], np.ndarray]
    sample: Callable[[], np.ndarray]
    people_for: Callable[[float], float]


def served_thresholds(
    pairs: Pairs, targets: Sequence[float], confidence: float, source: str
) -> list[Threshold]:
    """One for each target FMR, as a run stores it. `source` says in words who the `pairs` are."""
    served = []
    for target, safe in zip(targets, for_pairs(pairs, targets, confidence), strict=True):
        entry = Threshold(
            threshold=pairs.metric.shown(safe.threshold),
            target_fmr=target,
            confidence=confidence,
            threshold_from=source,
        )
        if safe.shortfall:
            entry["too_few_people"] = safe.shortfall
        served.append(entry)
    return served


def for_pairs(pairs: Pairs, targets: Sequence[float], confidence: float) -> list[SafeThreshold]:
    """Holds the FMR within each group, and that over all pairs, to each target."""
    if not targets:
        return []
    pairs = pairs.weighing_people()
    counted = pairs.survey(targets, counted_at=()).thresholds
    high = Scored.joined(list(pairs.false_matches(min(counted))))
    found = []
    for target, floor in zip(targets, counted, strict=True):
        attempts = _Attempts(
            designs=[pairs.impostor_design(classes) for classes in (pairs.groups, pairs.whole)],
            high=high.take(high.accepted(floor)),
            floor=floor,
            highest=pairs.highest_impostors,
            sample=lambda: pairs.sample_impostors().scores,
            people_for=lambda couples: 0.5 + math.sqrt(0.25 + 2 * couples),
        )
        found.append(_solve(attempts, target, confidence))
    return found


def for_searches(
    best_scores: np.ndarray,
    people: np.ndarray,
    groups: Classes,
    target: float,
    confidence: float,
) -> SafeThreshold:
    """Holds each group's FPIR to the target. Each search has a best score, a person and a group."""
    rows = np.arange(len(best_scores))

    def highest(classes: Classes) -> np.ndarray:
        return classes.maxima(classes.codes, best_scores)

    attempts = _Attempts(
        designs=[
            Design(people, each, (rows, rows), by_people=True) for each in (groups, Classes.whole(len(rows)))
        ],
        high=Scored(rows, rows, best_scores),
        floor=float(best_scores.min()),
        highest=highest,
        sample=lambda: best_scores,
        people_for=lambda strangers: strangers,
    )
    return _solve(attempts, target, confidence)


def _solve(attempts: _Attempts, target: float, confidence: float) -> SafeThreshold:
    held = [
        _hold(attempts, design, target, confidence) for design in attempts.designs if design.classes.names
    ]
    shortfall = next((each.shortfall for each in held if each.shortfall), None)
    return SafeThreshold(max(each.threshold for each in held), shortfall)


def _hold(
    attempts: _Attempts, design: Design | IndependentDesign, target: float, confidence: float
) -> SafeThreshold:
    """The threshold for one division into classes.

    A few look-alikes make most false accepts, and a small class may have none of them. So a class supports
    the target only if it would do so with one attempt for each couple of people, or each stranger. A class
    with a quarter of those is held to half the target.
    """
    counts = design.counter().counts()
    compared = {name: count for name, count in counts.items() if count.pairs}
    risk = 1 - confidence ** (1 / max(len(compared), 1))
    needed = math.log(risk) / math.log1p(-target)
    support = {name: count.weight / needed for name, count in counts.items()}
    targets = {name: target * math.sqrt(min(support[name], 1)) for name in compared}

    reachable = {
        name: each for name, each in targets.items() if _confidence(counts[name], each, confidence) > 1 - risk
    }
    threshold = _lowest_threshold(attempts, design, reachable, confidence)
    if unreachable := compared.keys() - reachable.keys():
        highest = dict(zip(design.classes.names, attempts.highest(design.classes), strict=True))
        scale = _tail_scale(attempts.sample())
        for name in unreachable:
            # Past the highest score, the rate is taken to fall by a factor of e in each `scale`.
            comparisons = min(_comparisons(counts[name]), _MOST_OF_A_COUPLE * counts[name].weight)
            margin = scale * math.log(max(needed / comparisons, 1))
            threshold = max(threshold, _just_above(highest[name]) + margin)

    thin = {name: counts[name].people for name in counts if support[name] < 1}
    shortfall = Shortfall(people=thin, needed=math.ceil(attempts.people_for(needed)))
    return SafeThreshold(threshold, shortfall if thin else None)


def _lowest_threshold(
    attempts: _Attempts, design: Design | IndependentDesign, targets: dict[str, float], confidence: float
) -> float:
    first, second, _ = attempts.high
    own = attempts.high.take(design.classes.of_pairs(first, second) >= 0)
    steps = np.unique(own.scores)

    def threshold_at(step: int) -> float:
        return _just_above(steps[step - 1]) if step else attempts.floor

    def holds(step: int) -> bool:
        wrong = own.take(own.accepted(threshold_at(step)))
        counts = design.counter().add(wrong.first, wrong.second).counts()
        each = [_confidence(counts[name], target, confidence) for name, target in targets.items()]
        return math.prod(each) >= confidence

    return threshold_at(bisect.bisect_left(range(len(steps)), True, key=holds))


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
