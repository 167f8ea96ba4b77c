"""How far a face belongs to each of some classes, by a linear discriminant on its embedding."""

import numpy as np

from tffair.matching.remedies.base import Ops, Rows
from tffair.matching.remedies.regression import TINY, principal_axes

_LARGEST_LOGIT = 40.0


def class_means(rows: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """`shares` [rows, classes] has each row's weight in each class."""
    return shares.T @ rows / np.maximum(shares.sum(axis=0), TINY)[:, None]


def fit_discriminant(
    embeddings: np.ndarray, codes: np.ndarray, count: int, weights: np.ndarray, shrinkage: float
) -> tuple[np.ndarray, np.ndarray]:
    """The slopes and the intercepts of `count` classes' logits. Rows with the code -1 are left out.

    The `shrinkage` is in the mean variance within the classes. More of it makes the memberships softer.
    """
    known = codes >= 0
    embeddings = embeddings[known]
    codes = codes[known]
    weights = weights[known]
    if not known.any():
        return np.zeros((embeddings.shape[1], count)), np.zeros(count)
    shares = ((codes[:, None] == np.arange(count)) * weights[:, None]).astype(np.float32)
    means = class_means(embeddings, shares)
    residuals = embeddings - means[codes]
    axes, variances = principal_axes(residuals, weights)
    mean_variance = max(float(np.average(np.mean(residuals**2, axis=1), weights=weights)), TINY)

    centre = np.average(embeddings, axis=0, weights=weights)
    apart = means - centre
    damped = apart - (apart @ axes * (variances / (variances + shrinkage))) @ axes.T
    slopes = damped.T / (shrinkage * mean_variance)
    priors = shares.sum(axis=0) / weights.sum()
    intercepts = np.log(np.maximum(priors, TINY)) - np.sum((centre + apart / 2) * slopes.T, axis=1)
    return slopes * (priors > 0), np.where(priors > 0, intercepts, -_LARGEST_LOGIT)


def memberships(embeddings: Rows, slopes: np.ndarray, intercepts: np.ndarray, ops: Ops) -> Rows:
    odds = ops.exp(ops.clip(embeddings @ slopes + intercepts, -_LARGEST_LOGIT, _LARGEST_LOGIT))
    return odds / ops.row_sum(odds)
