"""The linear algebra that the parts are fitted with. Every person weighs the same."""

from typing import NamedTuple

import numpy as np

from tffair.matching.remedies.base import Labels

# These are choices, for speed.
_MOST_AXES = 256
_WIDEST_EXACT = 512  # Wider embeddings get a randomised SVD.
_FOLDS = 3
_PENALTIES = np.array([1e-4, 1e-3, 0.01, 0.03, 0.1, 0.3, 1, 3, 30])  # In the features' mean variance.
TINY = 1e-20


def principal_axes(
    rows: np.ndarray, weights: np.ndarray, most: int = _MOST_AXES
) -> tuple[np.ndarray, np.ndarray]:
    """The leading axes [D, K] of the rows' second moments, and those moments over the mean of all D."""
    scaled = rows * np.sqrt(weights)[:, None].astype(rows.dtype)
    count = min(most, *rows.shape)
    if rows.shape[1] <= _WIDEST_EXACT:
        moments, axes = np.linalg.eigh((scaled.T @ scaled).astype(float))
        moments = moments[::-1][:count].clip(0)
        axes = axes[:, ::-1][:, :count]
    else:
        from sklearn.utils.extmath import randomized_svd  # scikit-learn is slow to import.

        _, values, across = randomized_svd(scaled, count, n_iter=2, random_state=0)
        moments = values**2
        axes = across.T
    return axes.astype(np.float32), moments * rows.shape[1] / max(float(np.sum(scaled**2)), TINY)


def centre_and_radius(rows: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, float]:
    """The rows' mean, and their root mean square distance from it."""
    centre = np.average(rows, axis=0, weights=weights).astype(np.float32)
    return centre, max(np.average(np.sum((rows - centre) ** 2, axis=1), weights=weights), TINY) ** 0.5


def means_by(rows: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """The mean of the rows with each code, from 0."""
    from scipy import sparse  # Serving a remedy does not need it, and it is slow to import.

    shares = (1 / np.bincount(codes)[codes]).astype(rows.dtype)
    return sparse.csr_array((shares, (codes, np.arange(len(codes))))) @ rows


def within_people(rows: np.ndarray, people: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row less its person's mean, and weights that give each person's scatter the same say."""
    sizes = np.bincount(people)[people]
    return rows - means_by(rows, people)[people], 1 / np.maximum(sizes - 1, 1)


class Ridge(NamedTuple):
    """`held_out` has each row's prediction by a fit that left its person out."""

    slopes: np.ndarray
    intercepts: np.ndarray
    held_out: np.ndarray


def fit_ridge(features: np.ndarray, targets: np.ndarray, labels: Labels) -> Ridge:
    """Each target's penalty is chosen by cross-validation over people."""
    weights = (labels.weights / labels.weights.sum()).astype(features.dtype)
    centre, level = weights @ features, weights @ targets
    features = features - centre
    targets = targets - level
    folds = [labels.people % _FOLDS == fold for fold in range(_FOLDS)]
    grams, products = (
        np.array([(features[rows].T * weights[rows]) @ other[rows] for rows in folds])
        for other in (features, targets)
    )
    penalties = _PENALTIES * max(np.trace(grams.sum(axis=0)) / features.shape[1], TINY)

    def solve(used: np.ndarray) -> np.ndarray:
        """Slopes [penalties, features, targets] on the folds that are `used`."""
        values, axes = np.linalg.eigh(grams[used].sum(axis=0, dtype=float))
        return axes @ (axes.T @ products[used].sum(axis=0) / (values + penalties[:, None])[..., None])

    held_out = np.empty((len(penalties), *targets.shape))
    for fold, rows in enumerate(folds):
        held_out[:, rows] = features[rows] @ solve(np.arange(_FOLDS) != fold).astype(features.dtype)
    best = (weights @ (held_out - targets) ** 2).argmin(axis=0)
    each = np.arange(targets.shape[1])
    slopes = solve(np.arange(_FOLDS))[best, :, each].T
    return Ridge(slopes, level - centre @ slopes, held_out[best, :, each].T + level)
