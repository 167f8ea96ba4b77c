import numpy as np
import pytest
from scipy import special

import tffair
from tffair.audit.scoring import faircal
from tffair.audit.scoring.all_pairs import AllPairs


@pytest.fixture(scope="module")
def halves(crowd):
    table, x = crowd(people=480)
    return table.assign(split=np.where(table["gender"] == "f", "val", "test")), x


@pytest.fixture(scope="module")
def report(halves):
    return tffair.evaluate(embeddings=halves[1], data=halves[0], fmr=0.01, post_hoc=True)


def test_a_shift_is_the_groups_own_threshold_less_the_shared_one(halves, report):
    table, x = halves
    rows = (table["split"] == "val") & (table["group"] == "b")
    (own,) = tffair.evaluate(embeddings=x[rows], data=table[rows], split="all", fmr=0.01)["operating_points"]
    shift = report["post_hoc"]["group_shifts"]["shifts"]["b"]
    assert shift == pytest.approx(own["threshold"] - report["operating_points"][0]["threshold"], abs=1e-6)


@pytest.mark.parametrize("name", ["group_shifts", "faircal"])
def test_a_remedy_evens_the_false_matches_of_unseen_people(report, name):
    (before,), after = report["operating_points"], report["post_hoc"][name]
    assert after["fmr_max_over_geomean"] < before["fmr_max_over_geomean"] / 2
    assert after["fmr"] == pytest.approx(0.01, rel=0.3)
    assert after["change"]["groups"]["b"]["fmr"]["interval"][1] < 0


def test_nothing_is_fitted_on_the_test_people(halves, report, rng):
    table, x = halves
    moved = np.where((table["split"] == "test").to_numpy()[:, None], x + rng.normal(size=x.shape) / 9, x)
    other = tffair.evaluate(embeddings=moved, data=table, fmr=0.01, post_hoc=True)
    for name, remedy in other["post_hoc"].items():
        assert remedy["threshold"] == report["post_hoc"][name]["threshold"]
        assert remedy["fnmr"] != report["post_hoc"][name]["fnmr"]


def test_beta_calibration_recovers_its_own_model(rng):
    u = rng.uniform(0.05, 0.95, 200_000)
    same = rng.random(len(u)) < special.expit(3 * np.log(u) - 1.5 * np.log(1 - u) + 0.5)
    assert faircal.fit_beta(u, same, np.ones(len(u))) == pytest.approx([3, 1.5, 0.5], abs=0.1)
    same = rng.random(len(u)) < special.expit(4 * np.log(u) + np.log(1 - u) + 3)
    a, b, _ = faircal.fit_beta(u, same, np.ones(len(u)))
    assert a > b == 0


def test_faircal_weighs_a_pairs_two_clusters_by_their_sizes(crowd):
    pairs = AllPairs(*crowd())
    model = faircal.FairCal(pairs, clusters=3)
    first, second = (np.flatnonzero(model._means.labels_ == cluster)[:1] for cluster in (0, 2))
    a, b, c, sizes = model._table[[0, 2]].T
    expected = np.average(special.expit(a * np.log(0.8) - b * np.log(0.2) + c), weights=sizes)
    assert 1 + model.adjustment(pairs)(np.array([0.6]), first, second) == pytest.approx(expected, rel=1e-5)


def test_faircal_does_not_learn_how_many_images_a_val_person_has(crowd):
    table, x = crowd(people=120)
    rows = np.r_[np.arange(len(table)), np.repeat(np.flatnonzero(table["identity"] == "p0"), 30)]
    models = [faircal.FairCal(AllPairs(table.iloc[each], x[each]), 1) for each in (rows[: len(table)], rows)]
    first = np.array([0])
    even, uneven = (1 + each.adjustment(AllPairs(table, x))(np.array([0.5]), first, first) for each in models)
    assert uneven == pytest.approx(even, abs=0.1)
