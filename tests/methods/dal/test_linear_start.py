from pathlib import Path

import numpy as np

from tffair.data.index import Index
from tffair.layers.decorrelation import ResidualFactorisation
from tffair.methods.dal.nuisance import Nuisance, nuisance_axes, project_out


def axes_of(planted, column):
    table, vectors = planted(people=400)
    index = Index(table, Path(), "", "")
    return nuisance_axes(vectors, index, Nuisance.fit(index, column))


def test_the_first_axis_of_age_is_the_planted_one(planted):
    assert abs(axes_of(planted, "age")[0, 0]) > 0.99


def test_a_nuisance_that_no_person_changes_follows_the_differences_between_people(planted):
    (axis,) = axes_of(planted, "group").T
    assert abs(axis.sum()) / len(axis) ** 0.5 > 0.95


def test_the_factorisation_then_is_the_projection(rng):
    axes = np.linalg.qr(rng.normal(size=(128, 2)))[0].astype("f")
    x = rng.normal(size=(50, 128)).astype("f")
    layer = ResidualFactorisation(neutral=True)
    layer(x)
    project_out(layer, axes)
    np.testing.assert_allclose(layer(x)[0], x - x @ axes @ axes.T, atol=1e-5)
