"""Projective dictionary pair learning (Gu, Zhang, Zuo and Feng, NIPS 2014).

With class k's samples as the columns of X_k and all others in Xbar_k, it minimises over the dictionaries D_k
and P_k and the codes A_k

    ||X_k - D_k A_k||^2 + tau ||P_k X_k - A_k||^2 + lam ||P_k Xbar_k||^2 + gamma ||P_k||^2

with no column of D_k longer than 1, and gives y the class that minimises ||y - D_k P_k y||. The
constants are those of the paper's run on Extended YaleB, and of the authors' code.
"""

import dataclasses

import numpy as np

from tffair.matching.metrics import unit_rows

_TAU = 0.05
_LAM = 0.003
_GAMMA = 1e-4


@dataclasses.dataclass(frozen=True, eq=False)
class DictionaryPairs:
    """For each of `classes`, the synthesis dictionary D [p, m] and the analysis dictionary P [m, p]."""

    classes: np.ndarray
    synthesis: list[np.ndarray]
    analysis: list[np.ndarray]

    def predict(self, features: np.ndarray) -> np.ndarray:
        y = unit_rows(features.astype(float)).T
        pairs = zip(self.synthesis, self.analysis, strict=True)
        residuals = [np.linalg.norm(y - d @ (p @ y), axis=0) for d, p in pairs]
        return self.classes[np.argmin(residuals, axis=0)]


def fit_dictionary_pairs(
    features: np.ndarray, labels: np.ndarray, *, atoms: int = 30, rounds: int = 20
) -> DictionaryPairs:
    """Fits on the rows of `features` [N, p], scaled to unit length. A class has at most one atom a sample."""
    rng = np.random.default_rng(0)
    samples = unit_rows(features.astype(float))
    size = samples.shape[1]
    shared = _LAM * samples.T @ samples + _GAMMA * np.eye(size)
    model = DictionaryPairs(np.unique(labels), [], [])
    for label in model.classes:
        x = samples[labels == label].T
        count = min(atoms, x.shape[1])
        to_analysis = _TAU * np.linalg.solve(shared + (_TAU - _LAM) * x @ x.T, x).T
        d = unit_rows(rng.standard_normal((count, size))).T
        p = unit_rows(rng.standard_normal((count, size)))
        for _ in range(rounds):
            codes = np.linalg.solve(d.T @ d + _TAU * np.eye(count), (d.T + _TAU * p) @ x)
            p = codes @ to_analysis
            d = _update_synthesis(x, codes, d)
        model.synthesis.append(d)
        model.analysis.append(p)
    return model


def _update_synthesis(x: np.ndarray, codes: np.ndarray, start: np.ndarray) -> np.ndarray:
    """Minimises ||x - D codes||^2 by ADMM. It returns the projected copy, so the constraint holds exactly."""
    target = x @ codes.T
    values, vectors = np.linalg.eigh(codes @ codes.T)
    free = start
    bounded = start
    dual = np.zeros_like(start)
    for weight in 1.2 ** np.arange(99):
        previous = free
        free = (target + weight * (bounded - dual)) @ (vectors / (values + weight)) @ vectors.T
        bounded = (free + dual) / np.maximum(np.linalg.norm(free + dual, axis=0), 1)
        dual = dual + free - bounded
        if np.mean(np.square(free - previous)) <= 1e-8:
            break
    return bounded
