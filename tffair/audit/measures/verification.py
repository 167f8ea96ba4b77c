"""Accuracy on a pair list, by the procedure of the field's tables."""

from typing import NamedTuple

import numpy as np

from tffair.audit.measures import inequality
from tffair.audit.scoring.pairs import ListedPairs
from tffair.audit.statistics import intervals
from tffair.audit.statistics.counting import ErrorCount, count
from tffair.data.report_schema import Accuracy, PairAccuracy
from tffair.notes import Note, listing

_DISTANCES = np.arange(400) * 0.01  # As in insightface.
_RANKS = 1024  # So many thresholds are tried on other scores. A choice, finer than that grid.
_FEWEST_TO_SHARE_OUT = 10  # Pairs of each kind, for each fold. A choice.


def stretches(size: int, folds: int) -> np.ndarray:
    """Each row's fold, when the rows are cut into consecutive stretches."""
    return np.repeat(np.arange(folds, dtype=np.int16), size // folds + (np.arange(folds) < size % folds))


def kfold_errors(
    scores: np.ndarray, same: np.ndarray, fold_of: np.ndarray, is_cosine: bool = True
) -> np.ndarray:
    """Marks the wrong pairs. Each fold has the threshold that is best on the others.

    Cosines follow insightface: a pair is accepted when its distance 2 - 2 cos is below one of 0, 0.01, ...,
    3.99, and ties go to the smallest. Other scores try their own values, so that only their order matters,
    and of equally good thresholds take the middle one.
    """
    if is_cosine:
        steps = len(_DISTANCES)
        first_accepting = np.searchsorted(_DISTANCES, 2 - 2 * scores.astype(float), "right")
    else:
        sample = np.sort(scores[:: len(scores) // (100 * _RANKS) + 1])
        values = np.unique(sample[np.linspace(0, len(sample) - 1, _RANKS).astype(int)])
        steps = len(values) + 1
        first_accepting = len(values) + 1 - np.searchsorted(values, scores, "right")
    folds = int(fold_of.max()) + 1
    cells = (fold_of.astype(np.int32) * 2 + same) * (steps + 1) + first_accepting
    accepted = np.bincount(cells, minlength=folds * 2 * (steps + 1)).reshape(folds, 2, -1).cumsum(axis=2)
    gains = (accepted[:, 1] - accepted[:, 0])[:, :steps]
    ties = [np.flatnonzero(others == others.max()) for others in gains.sum(axis=0) - gains]
    best = np.array([each[0 if is_cosine else len(each) // 2] for each in ties], np.int16)
    return (first_accepting <= best[fold_of]) != same


def _folds(same: np.ndarray, given: int | np.ndarray) -> tuple[np.ndarray | None, bool]:
    """Folds that each hold both kinds of pair, if there can be any, and whether they had to be made anew."""
    fold_of = stretches(len(same), given) if isinstance(given, int) else given
    folds = given if isinstance(given, int) else int(given.max(initial=1)) + 1
    if np.bincount(fold_of * 2 + same, minlength=2 * folds).all():
        return fold_of, False
    if min(same.sum(), np.sum(~same)) < _FEWEST_TO_SHARE_OUT * folds:
        return None, False
    fold_of = np.empty(len(same), np.int16)
    for kind in (same, ~same):
        fold_of[kind] = stretches(int(kind.sum()), folds)
    return fold_of, True


class Mistakes(NamedTuple):
    """1 for each wrong pair, when all are scored `together` and when each group is `apart`.

    `judged` lists what has an accuracy, with None for the whole list, and `refolded` what got new folds.
    """

    together: np.ndarray
    apart: np.ndarray
    judged: list[str | None]
    refolded: list[str | None]


def mistakes(pairs: ListedPairs) -> Mistakes:
    together, apart = np.zeros((2, len(pairs.same)), np.int8)
    found = Mistakes(together, apart, [], [])
    codes = pairs.groups.of_pairs(*pairs.listed[:2])
    order = np.argsort(codes, kind="stable")
    ends = np.searchsorted(codes[order], np.arange(len(pairs.groups.names) + 1))
    parts: dict[str | None, slice | np.ndarray] = {None: slice(None)}
    parts.update({name: order[ends[n] : ends[n + 1]] for n, name in enumerate(pairs.groups.names)})
    for name, rows in parts.items():
        same = pairs.same[rows]
        fold_of, is_new = _folds(same, pairs.folds if isinstance(pairs.folds, int) else pairs.folds[rows])
        if fold_of is not None:
            wrong = kfold_errors(pairs.listed.scores[rows], same, fold_of, pairs.is_cosine)
            (found.together if name is None else found.apart)[rows] = wrong
            found.judged.append(name)
            if is_new:
                found.refolded.append(name)
    return found


def count_mistakes(pairs: ListedPairs, found: Mistakes) -> tuple[ErrorCount | None, dict[str, ErrorCount]]:
    """The protocol counts pairs, so this never weighs people."""
    first, second, _ = pairs.listed
    overall = count(pairs.design(pairs.whole, pairs.listed, by_people=False), first, second, found.together)
    groups = count(pairs.design(pairs.groups, pairs.listed, by_people=False), first, second, found.apart)
    whole = overall["all"] if None in found.judged else None
    return whole, {name: groups[name] for name in found.judged if name}


def _entry(errors: ErrorCount) -> Accuracy:
    return {
        "accuracy": 1 - errors.rate,
        "accuracy_interval": intervals.complement(errors),
        "count": errors.pairs,
    }


def pair_accuracy(pairs: ListedPairs, ddof: int, notes: list[str]) -> PairAccuracy:
    """The report's `pairs` section."""
    found = mistakes(pairs)
    overall, groups = count_mistakes(pairs, found)

    def named(names: list[str | None]) -> str:
        return listing(["the whole list" if name is None else f"group {name}" for name in names])

    if found.refolded:
        text = (
            f"In the list's order, some folds of {named(found.refolded)} hold one kind of pair only. For the "
            "pair accuracy, each kind was shared out evenly among the folds."
        )
        notes.append(Note("folds_redealt", text))
    if lacking := [name for name in (None, *pairs.groups.names) if name not in found.judged]:
        text = (
            f"There is no pair accuracy for {named(lacking)}: too few pairs to put both kinds in every fold."
        )
        notes.append(Note("no_pair_accuracy", text))
    section = PairAccuracy(count=len(pairs.same)) if overall is None else PairAccuracy(**_entry(overall))
    section["folds"] = pairs.folds if isinstance(pairs.folds, int) else int(pairs.folds.max()) + 1
    section["thresholds"] = "grid" if pairs.is_cosine else "ranks"
    if groups:
        section["groups"] = {name: _entry(errors) for name, errors in groups.items()}
    if len(groups) > 1:
        section = {**section, **inequality.of_accuracies(list(groups.values()), ddof)}
        if "ser" not in section:
            text = "A group has no wrong pair, so the skewed error ratio is undefined."
            notes.append(Note("undefined_ratio", text))
    return section
