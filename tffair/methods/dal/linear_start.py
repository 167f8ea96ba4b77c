"""Starts DAL's factorisation at the linear projection that `debias` has as its part `nuisance`."""

import numpy as np
import pandas as pd

from tffair.data.index import Index
from tffair.layers.decorrelation import ResidualFactorisation
from tffair.matching.remedies.base import Labels, RemediedFaces
from tffair.matching.remedies.geometry import NuisanceRemoval
from tffair.methods.dal.nuisance import Nuisance


def nuisance_axes(vectors: np.ndarray, index: Index, nuisance: Nuisance) -> np.ndarray:
    """Orthonormal columns. They follow each person's changes, or everyone's if nobody's nuisance varies."""
    numbers = nuisance.targets(index)
    codes = nuisance.codes(index)
    if numbers is None:
        terms = np.where(codes[:, None] < 0, np.nan, codes[:, None] == np.arange(len(nuisance.classes)))
    else:
        terms = ((numbers - np.nanmean(numbers)) / np.nanstd(numbers))[:, None] ** [1, 2, 3]
    people = pd.factorize(index.column("identity"))[0]
    if not (pd.DataFrame(terms).groupby(people).nunique() > 1).any(axis=None):
        people = np.zeros_like(people)
    labels = Labels(people, codes, len(nuisance.classes), terms, np.zeros_like(people))
    removal = NuisanceRemoval.fit(RemediedFaces(vectors, vectors, False), labels)
    return removal.axes[:, removal.shares > 0]


def project_out(layer: ResidualFactorisation, axes: np.ndarray) -> None:
    """For a neutral `layer`. Two hidden units carry each axis, since u = ReLU(u) - ReLU(-u)."""
    axes = axes[:, : len(axes) // 2]
    both = np.hstack([axes, -axes])
    first, second = layer.kernel1.numpy(), layer.kernel2.numpy()
    first[:, : both.shape[1]] = both
    second[: both.shape[1]] = both.T
    layer.kernel1.assign(first)
    layer.kernel2.assign(second)
