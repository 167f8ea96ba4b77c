"""The marks that programs write in place of a score, where they could not compare a pair."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from tffair.data.readers.tabular.cells import is_blank_number, number_problem, refuse_rows, to_numbers
from tffair.errors import InputError

# These are choices. A wrong suspicion only makes tffair ask.
_APART = 0.5  # A mark lies this far from the real scores, as a share of their range.
_RECURS = 4  # Or it recurs so many times as often as any real score.
_PERFECT = (0, 1, 100)  # What a copy of an image may really score.
_SAMPLE = 200_000  # Scores among which ties are counted.
_FEWEST_VALUES = 20  # With fewer different scores, nothing stands out.


def scores_in(name: str, cells: pd.Series, marks: Sequence[str] | None) -> np.ndarray:
    """The scores, with NaN wherever a cell has one of the `marks`. Anything else must be a number."""
    scores = to_numbers(cells)
    failed = pd.Series(False, cells.index)
    if marks:
        given = pd.Series([mark.lower() for mark in marks], dtype=object)
        failed |= scores.isin(to_numbers(given).dropna())
        if cells.dtype != float:  # A column of floats has only finite ones.
            failed |= cells.str.lower().isin(given) | (is_blank_number(cells) & is_blank_number(given).any())
    wrong = ~np.isfinite(scores) & ~failed
    if wrong.any():
        cell = cells[wrong].iloc[0]
        advice = f"if it marks a comparison that failed, add --failed={cell if cell != '' else 'nan'}"
        refuse_rows(name, cells, wrong, number_problem(cell, f"is not a finite number; {advice}"))
    return scores.mask(failed).to_numpy()


def refuse_unstated_marks(name: str, scores: np.ndarray, is_distance: bool) -> None:
    """Stops at a number that looks like a mark: a round one that lies apart, or that alone recurs."""
    mark = _suspect(scores, is_distance)
    if mark is not None:
        raise InputError(
            f"In {name}, {np.sum(scores == mark):,} pairs have the score {mark:g}, which may mark a "
            f"comparison that failed. If so, add --failed={mark!r}. If it is a real score, add --failed=."
        )


def _suspect(scores: np.ndarray, is_distance: bool) -> float | None:
    is_whole = scores == np.round(scores)
    wholes, counts = np.unique(scores[is_whole], return_counts=True)
    if is_distance and len(wholes) and wholes[0] < 0 < np.median(scores):
        return float(wholes[0])
    others = scores[~is_whole]
    if len(others) < len(scores) / 2:  # The scale itself has whole numbers, so only its ends can stand out.
        others = scores[(scores > scores.min()) & (scores < scores.max())]
        counts = np.zeros_like(counts)
    step = len(others) // _SAMPLE + 1
    values, ties = np.unique(others[::step], return_counts=True)
    if len(values) < _FEWEST_VALUES:
        return None
    low, high = others.min(), others.max()
    room = _APART * (high - low)
    for value, count in zip(wholes.tolist(), counts.tolist(), strict=True):
        is_best = value <= low if is_distance else value >= high
        if is_best and value in _PERFECT:
            continue
        lies_apart = not low - room <= value <= high + room
        alone_recurs = low < value < high and count > _RECURS * ties.max() * step
        is_lowest_cosine = value == -1 and count > 1 and value < low - room / 4
        if lies_apart or alone_recurs or is_lowest_cosine:
            return value
    return None
