import dataclasses

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg
from scipy.spatial.distance import cdist
from sklearn.linear_model import Ridge

from tffair.matching.metrics import COSINE, DOT, EUCLIDEAN, unit_rows
from tffair.matching.remedies import cohort, regression
from tffair.matching.remedies.base import Labels, RemediedFaces
from tffair.matching.remedies.centroids import alike_sets
from tffair.matching.remedies.geometry import LocalCentring, NuisanceRemoval, Whitening
from tffair.matching.remedies.quality import LengthOffset
from tffair.matching.remedies.remedy import Remedy, fit_parts
from tffair.matching.remedies.shifts import InferredShift


def labels_of(table, vectors=None):
    terms = np.log1p(table[["age"]].to_numpy(float))
    groups = (table["group"] == "b").to_numpy(int)
    people = pd.factorize(table["identity"])[0]
    alike = groups if vectors is None else alike_sets(vectors, people)
    return Labels(people, groups, 2, terms, alike)


def plain(vectors, is_distance=False):
    return RemediedFaces(vectors, vectors, is_distance)


def test_adaptive_s_norm_gives_the_worked_example():
    faces = plain(np.array([[1, 0], [0.6, 0.8]]))
    others = plain(np.array([[0.8, 0.6], [0, 1], [-0.6, 0.8], [0.28, -0.96]]))
    means, deviations = cohort.top_statistics(faces.scores(others), 2)
    np.testing.assert_allclose(np.c_[means, deviations], [[0.54, 0.26], [0.88, 0.08]])
    faces = cohort.normalised(faces, means, deviations)
    assert faces.scores(faces)[0, 1] == pytest.approx(-1.634615, abs=1e-6)


@given(st.booleans(), st.booleans(), st.booleans(), st.booleans(), st.integers(0, 99))
def test_the_two_sides_dot_product_is_the_score(is_distance, weighted, shifted, discounted, seed):
    rng = np.random.default_rng(seed)
    vectors, weight, offset = rng.normal(size=(5, 3)), rng.uniform(0.5, 2, (5, 1)), rng.normal(size=(5, 1))
    faces = RemediedFaces(
        vectors, vectors, is_distance, None, weight if weighted else None, offset if shifted else None
    )
    expected = -cdist(vectors, vectors, "sqeuclidean") / 2 if is_distance else vectors @ vectors.T
    expected = expected * ((weight + weight.T) / 2 if weighted else 1) - shifted * (offset + offset.T) / 2
    if discounted:
        faces = faces._replace(shared=rng.normal(size=(5, 2)))
        expected -= faces.shared @ faces.shared.T
    rows = np.hstack(faces.sides())
    np.testing.assert_allclose(DOT.matrix(rows, rows), expected, atol=1e-12)


def test_whitening_is_the_inverse_root_of_the_shrunk_scatter_within_people(planted):
    table, vectors = planted()
    scatter = np.mean(
        [np.cov(vectors[rows].T) for rows in table.groupby("identity").indices.values()], axis=0
    )
    expected = vectors @ linalg.inv(linalg.sqrtm(scatter / np.diag(scatter).mean() / 2 + np.eye(24)))
    faces = plain(vectors, is_distance=True)
    np.testing.assert_allclose(Whitening.fit(faces, labels_of(table))(faces).vector, expected, atol=1e-4)


def test_nuisance_removal_takes_the_planted_axis_and_no_other(planted):
    table, vectors = planted()
    labels = labels_of(table)
    labels.nuisance[::7] = np.nan
    part = NuisanceRemoval.fit(plain(vectors, True), labels)
    kept = np.linalg.norm(part(plain(np.eye(24), True)).vector, axis=1)
    assert kept[0] < 0.1 and kept[1:].min() > 0.99


def test_the_distilled_cohort_predicts_the_exact_ones_statistics_for_new_people(planted):
    table, vectors = planted(people=600, images=2)
    old, faces = (table["split"] == "train").to_numpy(), plain(unit_rows(vectors))
    labels = labels_of(table).take(old)
    rows, nearest = cohort.choose_cohort(labels)
    means, _ = cohort.top_statistics(faces.take(~old).scores(faces.take(old).take(rows)), nearest)
    found = cohort.CohortNormalisation.fit(faces.take(old), labels)(faces.take(~old))
    assert np.corrcoef(means[:, 0], (found.offset / found.weight)[:, 0])[0, 1] > 0.9


def test_ridge_equals_scikit_learns_at_one_of_its_penalties(planted, rng):
    table, features = planted(people=30)
    labels = labels_of(table).take(rng.random(len(table)) < 0.7)
    features = features[: len(labels.people)].astype(float)
    targets, weights = (
        features[:, :1] + rng.normal(size=(len(features), 1)),
        labels.weights / labels.weights.sum(),
    )
    found = regression.fit_ridge(features, targets, labels)
    variance = np.diag(np.cov(features.T, aweights=weights, ddof=0)).mean()
    fits = [Ridge(each * variance).fit(features, targets, weights) for each in regression._PENALTIES]
    assert any(
        np.allclose(np.c_[fit.predict(features)], features @ found.slopes + found.intercepts) for fit in fits
    )


@pytest.mark.parametrize("count", [2, 3])
def test_the_inferred_group_is_a_calibrated_probability(planted, count):
    """With three groups, one has nobody."""
    table, vectors = planted(people=800, images=1, alike=0.4)
    old, labels = (table["split"] == "train").to_numpy(), labels_of(table)._replace(group_count=count)
    found = InferredShift.fit(plain(vectors[old]), labels.take(old)).memberships(plain(vectors[~old]))
    variances = np.r_[1.3 + np.var(2 * labels.nuisance), np.full(23, 1.3)]
    truth = 1 / (1 + np.exp(-(vectors[~old] - 0.2) @ (0.4 / variances)))
    assert np.abs(found[:, 1] - truth).mean() < 0.1
    np.testing.assert_allclose(found[:, :2].sum(axis=1), 1, atol=1e-6)


def fitted(table, vectors, metric, names):
    remedy = Remedy(
        metric, np.average(vectors, axis=0, weights=labels_of(table).weights).astype("f"), ["a", "b"]
    )
    labels = labels_of(table, vectors)
    return dataclasses.replace(remedy, parts=fit_parts(names, remedy.faces(vectors), labels))


@pytest.mark.parametrize("scale", [1e-3, 1e3])
def test_the_encoders_scale_and_origin_do_not_matter_to_a_distance(planted, scale):
    table, vectors = planted(people=60)
    moved = scale * (vectors + 30)
    one, other = (
        fitted(table, each, EUCLIDEAN, ["whiten", "cohort"]).rows(each) for each in (vectors, moved)
    )
    np.testing.assert_allclose(DOT.matrix(one, one), DOT.matrix(other, other), atol=0.02)


def test_no_stored_array_holds_anyones_embedding(planted):
    """A person's own images have a cosine of about 0.9 with their mean, and everyone's mean up to 0.7."""
    table, vectors = planted(width=100)
    people = unit_rows(np.vstack([vectors, pd.DataFrame(vectors).groupby(table["identity"]).mean()]))
    parts = ["local", "whiten", "nuisance", "cohort", "inferred_shift"]
    for array in fitted(table, vectors, COSINE, parts).arrays().values():
        assert max(array.shape) < table["identity"].nunique()
        for rows in (each for each in (np.atleast_2d(array), np.atleast_2d(array).T) if each.shape[1] == 100):
            assert np.abs(unit_rows(rows) @ people.T).max() < 0.8


def test_local_centring_takes_from_a_small_minority_what_it_shares(planted):
    """Twenty among 420 fit it, and others of their kind are then no more alike than the majority."""
    table, vectors = planted(people=800, images=2, alike=1.5)
    number = pd.factorize(table["identity"])[0]
    is_minority = (table["group"] == "b").to_numpy()
    seen = ~is_minority | (number < 40)
    part, _ = LocalCentring.fit_and_apply(plain(vectors[seen]), labels_of(table[seen], vectors[seen]))
    before, after = unit_rows(vectors[~seen]), part(plain(vectors[~seen])).vector
    assert np.mean(before @ before.T) > 0.5 and np.mean(after @ after.T) < 0.15


@given(st.integers(1, 90), st.integers(0, 99))
def test_no_centroid_is_the_mean_of_fewer_than_eight_people(count, seed):
    people = np.arange(count).repeat(2)
    vectors = np.random.default_rng(seed).normal(size=(len(people), 6)).astype("f")
    vectors[:2] += 50
    sets = alike_sets(vectors, people)
    assert (sets[::2] == sets[1::2]).all()
    assert np.bincount(sets[::2]).min() >= min(count, 8)


def test_the_length_offset_gives_the_worked_example():
    """The allowance for a poor photograph has a limit, and a length of 1 says nothing."""
    faces = plain(np.eye(5))._replace(length=np.c_[[24.0, 20, 19, 4, 1]])
    part = LengthOffset(np.array([20, 0.5]), np.array([0.3]))
    np.testing.assert_allclose(part(faces).offset[:, 0], [0.6, 0, -0.15, -0.3, 0], atol=1e-6)
