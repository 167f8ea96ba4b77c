"""False match and false non-match rates at one threshold that all groups share."""

import decimal
import functools
import itertools
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from tffair.audit.measures import inequality
from tffair.audit.scoring.pairs import ListedPairs, Pairs, ScoredPairs, allowed_errors, cuts_by_count
from tffair.audit.statistics import intervals
from tffair.audit.statistics.classes import Classes
from tffair.audit.statistics.counting import ErrorCount, count, pool
from tffair.cores import side_by_side
from tffair.data.report_schema import FMR, FNMR, AttributeRates, ErrorKind, FoldRates, OperatingPoint, Rates

MOST_MATRIX_GROUPS = 40  # A choice: a larger matrix cannot be read.
_AGE_GAPS = (0, 5, 10, 20, 30, np.inf)  # The edges of the bands, in years.

Counts = dict[ErrorKind, ErrorCount]


def _has_matrix(pairs: Pairs) -> bool:
    """The matrix counts pairs of images, so it would disagree with rates that weigh people."""
    return 1 < len(pairs.groups.names) <= MOST_MATRIX_GROUPS and not pairs.by_people


class _FalseMatchTally:
    """Counts the false matches at one threshold, in each of the `divisions` and between every two groups."""

    def __init__(self, pairs: Pairs, threshold: float, divisions: Sequence[Classes]) -> None:
        self._pairs = pairs
        self._threshold = threshold
        self.counters = [pairs.impostor_design(classes).counter() for classes in divisions]
        groups = len(pairs.groups.names) if _has_matrix(pairs) else 0
        self.between_groups = np.zeros((groups, groups), np.int64)
        self.lowest_score = np.inf

    def tasks(self, chunk: ScoredPairs) -> list[Callable[[], object]]:
        """The work on one chunk, in parts that may run at once."""
        wrong = chunk.reaching(self._threshold)
        counting = [functools.partial(counter.add, wrong.first, wrong.second) for counter in self.counters]
        return [*counting, functools.partial(self._note, wrong)]

    def _note(self, wrong: ScoredPairs) -> None:
        if len(wrong.scores):
            self.lowest_score = min(self.lowest_score, float(wrong.scores.min()))
        if self.between_groups.size:
            self.between_groups += self._pairs.between_groups(wrong)


def operating_points(
    pairs: Pairs, thresholds: Sequence[float], attributes: Mapping[str, Classes] = {}
) -> list[OperatingPoint]:
    """The rates over all pairs, within each group, and within each class of further `attributes`.

    `thresholds` are scores. The points have them as the user sees them.
    """
    divisions = [pairs.whole, pairs.groups, *attributes.values()]
    tallies = [_FalseMatchTally(pairs, threshold, divisions) for threshold in thresholds]
    for chunk in pairs.false_matches(min(thresholds)):
        tasks = [task for tally in tallies for task in tally.tasks(chunk)]
        side_by_side(lambda task: task(), tasks)

    # Significance is corrected for every gap in a point. Two classes have one gap between them.
    sizes = [len(classes.names) for classes in divisions]
    comparisons = len((FMR, FNMR)) * sum(size if size > 2 else size // 2 for size in sizes)
    between = pairs.impostors_between_groups() if _has_matrix(pairs) else None
    points = []
    for threshold, tally in zip(thresholds, tallies, strict=True):
        rejected = ~pairs.genuine.accepted(threshold)
        overall, groups, *others = (
            _division(pairs, classes, counter.counts(), rejected, comparisons)
            for counter, classes in zip(tally.counters, divisions, strict=True)
        )
        limit = float(pairs.genuine.scores[~rejected].astype(float).min(initial=tally.lowest_score))
        point: OperatingPoint = {
            "threshold": pairs.metric.shown(threshold),
            "printed_threshold": pairs.metric.shown(short_threshold(threshold, limit)),
            **overall["groups"]["all"],
            **groups,
        }
        if between is not None:
            point["fmr_matrix"] = _matrix(pairs.groups.names, tally.between_groups, between)
        if attributes:
            point["crossings"] = dict(zip(attributes, others, strict=True))
        if gaps := _by_age_gap(pairs, rejected):
            point["age_gaps"] = gaps
        points.append(point)
    return points


def short_threshold(threshold: float, lowest_accepted: float) -> float:
    """The threshold rounded up to four decimals or four digits, or to as many as decide every pair alike."""
    exact = decimal.Decimal(repr(float(threshold)))
    leading = exact.adjusted() if abs(exact) > 1e-30 else 0
    for places in range(max(4, 3 - leading), 18 - leading):
        rounded = float(exact.scaleb(places).to_integral_value(decimal.ROUND_CEILING).scaleb(-places))
        if threshold <= rounded <= lowest_accepted:
            return rounded
    return threshold


def entry_of(counts: Counts) -> Rates:
    entry = Rates(people=max(each.people for each in counts.values()))
    for kind, each in counts.items():
        if each.pairs:
            entry[kind.rate] = each.rate
            entry[kind.interval] = intervals.wilson(each)
        entry[kind.errors] = each.errors
        entry[kind.pairs] = each.pairs
    return entry


def with_gaps(by_class: Mapping[str, Counts], comparisons: int) -> AttributeRates:
    """Each class's rates and its gaps to the others, and the rates of all of them together."""
    entries = {name: entry_of(counts) for name, counts in by_class.items()}
    if len(entries) < 2:
        return AttributeRates(groups=entries)
    pooled = {}
    extremes = {}
    for kind in next(iter(by_class.values())):
        own = {name: counts[kind] for name, counts in by_class.items()}
        pooled[kind] = pool(own.values())
        rated = {name: each for name, each in own.items() if each.pairs}
        if len(rated) > 1:
            extremes[str(kind.rate)] = inequality.worst_against_best(rated)
            for name, gap in inequality.gaps(rated, comparisons).items():
                entries[name][kind.gap] = gap
    return AttributeRates(groups=entries, within_groups=entry_of(pooled), worst_against_best=extremes)


def of_folds(pairs: ListedPairs, targets: Sequence[float]) -> list[FoldRates]:
    """Nothing unless the list names its folds, and each has both kinds of pair."""
    if isinstance(pairs.folds, int) or not targets:
        return []
    fnmrs = []
    for fold in range(pairs.folds.max() + 1):
        genuine = pairs.listed.scores[(pairs.folds == fold) & pairs.same]
        impostor = pairs.listed.scores[(pairs.folds == fold) & ~pairs.same]
        if not (len(genuine) and len(impostor)):
            return []
        cuts = cuts_by_count(impostor, [allowed_errors(fmr, len(impostor)) for fmr in targets])
        fnmrs.append([np.mean(genuine <= cut.score) for cut in cuts])
    return [
        FoldRates(target_fmr=fmr, folds=len(own), fnmr=float(own.mean()), fnmr_std=float(own.std(ddof=1)))
        for fmr, own in zip(targets, np.transpose(fnmrs), strict=True)
        if len(own) > 1
    ]


def _division(
    pairs: Pairs, classes: Classes, impostor: Mapping[str, ErrorCount], rejected: np.ndarray, comparisons: int
) -> AttributeRates:
    if not classes.names:
        return {}
    genuine = pairs.count_genuine(classes, rejected)
    by_class = {name: {FMR: impostor[name], FNMR: genuine[name]} for name in classes.names}
    division = with_gaps(by_class, comparisons)
    for kind, design in ((FMR, pairs.impostor_design(classes)), (FNMR, pairs.genuine_design(classes))):
        for name, share in design.largest_shares().items():
            if by_class[name][kind].pairs:
                division["groups"][name][kind.largest_share] = share
    both = [counts.values() for counts in by_class.values() if all(each.pairs for each in counts.values())]
    return {**division, **inequality.at_threshold(*zip(*both, strict=True))} if len(both) > 1 else division


def _matrix(names: Sequence[str], wrong: np.ndarray, impostors: np.ndarray) -> dict[str, dict[str, Rates]]:
    return {
        one: {
            other: {"fmr": errors / pairs, "false_matches": errors, "impostor_pairs": pairs}
            for other, errors, pairs in zip(names, wrong[row].tolist(), impostors[row].tolist(), strict=True)
            if pairs
        }
        for row, one in enumerate(names)
    }


def _by_age_gap(pairs: Pairs, rejected: np.ndarray) -> dict[str, Rates]:
    ages = pairs.images["age"].to_numpy()
    if np.isnan(ages).all():
        return {}
    gaps = np.abs(ages[pairs.genuine.first] - ages[pairs.genuine.second])
    section = {}
    for low, high in itertools.pairwise(_AGE_GAPS):
        if (rows := (gaps >= low) & (gaps < high)).any():
            part = pairs.genuine.take(rows)
            design = pairs.design(pairs.whole, part, pairs.by_people)
            found = count(design, part.first, part.second, rejected[rows])["all"]
            section[f"{low} to under {high}" if high < np.inf else f"{low} or more"] = entry_of({FNMR: found})
    return section
