"""False match and false non-match rates at one threshold. A pair is accepted when score >= threshold."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tffair.audit.comparisons import Block


def allowed_errors(fmr: float, impostors: int) -> int:
    return min(math.floor(round(fmr * impostors, 9)), impostors - 1)


def thresholds_at(blocks: Iterable[Block], errors: Sequence[int]) -> list[float]:
    """For each k in `errors`, the lowest threshold that accepts at most k impostor pairs."""
    keep = max(errors) + 1
    top = np.empty(0, np.float32)
    for block in blocks:
        top = np.concatenate([top, block.scores[~block.same]])
        if len(top) > 2 * keep:
            top = np.partition(top, -keep)[-keep:]
    descending = np.sort(top)[::-1]
    return [float(np.nextafter(descending[k], descending.dtype.type(np.inf))) for k in errors]


def operating_points(
    blocks: Iterable[Block], thresholds: Sequence[float], names: Sequence[str]
) -> list[dict[str, Any]]:
    """The rates over all pairs, and over the pairs that lie within each group."""
    # Axes: threshold, group (the first is "none"), genuine or not, accepted or not.
    counts = np.zeros((len(thresholds), len(names) + 1, 2, 2), np.int64)
    for block in blocks:
        cells = (block.groups + 1) * 4 + block.same * 2
        for table, threshold in zip(counts, thresholds, strict=True):
            accepted = block.scores.astype(float) >= threshold
            table += np.bincount(cells + accepted, minlength=table.size).reshape(table.shape)
    points = []
    for table, threshold in zip(counts, thresholds, strict=True):
        point = {"threshold": threshold, **_rates(table.sum(axis=0))}
        if names:
            point["groups"] = {name: _rates(cells) for name, cells in zip(names, table[1:], strict=True)}
            rated = [group for group in point["groups"].values() if "fmr" in group and "fnmr" in group]
            if len(rated) > 1:
                point.update(inequality([g["fmr"] for g in rated], [g["fnmr"] for g in rated]))
        points.append(point)
    return points


def _rates(cells: np.ndarray) -> dict[str, Any]:
    (true_non_matches, false_matches), (false_non_matches, true_matches) = cells.tolist()
    impostor, genuine = true_non_matches + false_matches, false_non_matches + true_matches
    return {
        **({"fmr": false_matches / impostor} if impostor else {}),
        **({"fnmr": false_non_matches / genuine} if genuine else {}),
        "false_matches": false_matches,
        "impostor_pairs": impostor,
        "false_non_matches": false_non_matches,
        "genuine_pairs": genuine,
    }


def inequality(fmr: Sequence[float], fnmr: Sequence[float]) -> dict[str, float]:
    """FDR, GARBE and the inequity rate, weighing both errors equally. An undefined one is left out."""
    rates = np.array([fmr, fnmr])
    summary = {"fdr": float(1 - np.ptp(rates, axis=1).mean())}
    if rates.any(axis=1).all():
        gaps = np.abs(rates[:, :, None] - rates[:, None, :]).sum(axis=(1, 2))
        summary["garbe"] = float(np.mean(gaps / (2 * (len(fmr) - 1) * rates.sum(axis=1))))
    if rates.all():
        summary["inequity_rate"] = float(np.sqrt(np.prod(rates.max(axis=1) / rates.min(axis=1))))
    return summary
