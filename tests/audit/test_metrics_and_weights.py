"""Euclidean scoring and equal weights for people, against plain loops."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import pdist, squareform

import tffair
from tffair import InputError
from tffair.audit.pages.findings import worst_served


@pytest.fixture(scope="module")
def uneven(crowd):
    """People have from one to six images, and the vectors have many lengths."""
    table, x = crowd(people=60, images=6)
    rng = np.random.default_rng(0)
    rows = table.groupby("identity").cumcount() <= table["identity"].str[1:].astype(int) % 6
    return table[rows].reset_index(drop=True), (x * rng.uniform(1, 1.4, (len(x), 1)))[rows]


def pair_table(table, x):
    first, second = np.triu_indices(len(x), 1)
    sides = {
        f"{column}_{side}": table[column].to_numpy()[rows]
        for column in ("identity", "group")
        for side, rows in (("a", first), ("b", second))
    }
    return pd.DataFrame({"score": pdist(x), **sides})


def both_ways(table, x, **flags):
    flags = {"metric": "euclidean", **flags}
    return tffair.evaluate(embeddings=x, data=table, **flags), tffair.evaluate(
        scores=pair_table(table, x), **flags
    )


@pytest.mark.parametrize("weight", ["pairs", "people"])
def test_rates_at_a_distance_equal_a_table_of_pairs(uneven, weight):
    pairs = pair_table(*uneven)
    same = pairs["identity_a"] == pairs["identity_b"]
    wrong = (pairs["score"] <= 1.2) != same
    unit = [frozenset(two) for two in zip(pairs["identity_a"], pairs["identity_b"], strict=True)]
    units = pd.Series(pd.factorize(pd.Series(unit))[0] if weight == "people" else pairs.index)
    for report in both_ways(*uneven, threshold=1.2, weight=weight):
        (point,) = report["operating_points"]
        assert (report["metric"], report["weight"], point["threshold"]) == ("euclidean", weight, 1.2)
        for (group, part), (kind, rows) in itertools.product(
            point["groups"].items(), {"fnmr": same, "fmr": ~same}.items()
        ):
            rows = rows & (pairs["group_a"] == group) & (pairs["group_b"] == group)
            assert part[kind] == pytest.approx(wrong[rows].groupby(units[rows]).mean().mean())


@pytest.mark.parametrize("weight", ["pairs", "people"])
def test_a_target_is_met_and_its_printed_threshold_repeats_it(uneven, weight):
    for number, report in enumerate(both_ways(*uneven, fmr=0.02, weight=weight)):
        (point,) = report["operating_points"]
        assert 0.019 < point["fmr"] <= 0.02
        again = both_ways(*uneven, threshold=point["printed_threshold"], weight=weight)[number]
        assert [again["operating_points"][0][kind] for kind in ("fmr", "fnmr")] == [
            point["fmr"],
            point["fnmr"],
        ]


def test_rank_1_takes_the_nearest_by_distance(uneven):
    table, x = uneven
    people = table["identity"].to_numpy()
    nearest = (squareform(pdist(x)) + np.diag(np.full(len(x), np.inf))).argmin(axis=1)
    hits = (people[nearest] == people)[table["identity"].duplicated(keep=False)]
    found = tffair.evaluate(embeddings=x, data=table, metric="euclidean")["identification"]
    assert found["rank1"] == pytest.approx(hits.mean())


def test_each_compared_system_has_its_own_metric_name_and_threshold(uneven):
    table, x = uneven
    flags = {"embeddings": [x, x], "data": table, "metric": "euclidean,cosine", "names": "old,new"}
    report = tffair.evaluate(**flags, model_flags="--threshold=1.2;--threshold=0.5")
    (other,) = report["comparisons"]
    assert (report["model"]["name"], other["name"], other["report"]["metric"]) == ("old", "new", "cosine")
    alone = tffair.evaluate(embeddings=x, data=table, threshold=0.5)["operating_points"][0]
    change = other["operating_points"][0]["fnmr"]["difference"]
    assert change == pytest.approx(alone["fnmr"] - report["operating_points"][0]["fnmr"])
    with pytest.raises(InputError, match="two metrics"):
        tffair.evaluate(**flags, threshold=0.5)


def test_val_share_sets_thresholds_on_other_people_and_fits_remedies(crowd):
    table, x = crowd(people=150)
    report = tffair.evaluate(
        embeddings=x, data=table, val_share=0.4, metric="euclidean", fmr=0.01, post_hoc=True
    )
    assert report["data"]["people"] == 90
    assert "val people" in report["operating_points"][0]["threshold_from"]
    for remedy in report["post_hoc"].values():
        assert remedy["fmr_max_over_geomean"] < report["operating_points"][0]["fmr_max_over_geomean"]
    assert len(report["post_hoc"]) == 2


def test_an_attribute_alone_makes_the_headline_and_the_gate(crowd):
    table, x = crowd()
    table = table.assign(age=np.where(table["group"] == "b", 5, 30)).drop(columns="group")
    report = tffair.evaluate(embeddings=x, data=table, attributes="age:12", max_ratio=1.5, fmr=0.01)
    (point,) = report["operating_points"]
    assert "age" in {failure["attribute"] for failure in report["gate"]["failures"]}
    assert any(
        "wrongly accepted most" in line and "is statistically significant" in line
        for line in worst_served(point)
    )


def test_a_person_may_move_between_bands(crowd):
    table, x = crowd()
    groups = tffair.evaluate(embeddings=x, data=table, group_by="age:40")["operating_points"][0]["groups"]
    young = table[table["age"] <= 40].groupby("identity").size()
    assert (young * (young - 1) // 2).sum() in [each["genuine_pairs"] for each in groups.values()]
    assert sum(each["people"] for each in groups.values()) > 90


def test_shuffled_embeddings_are_called_near_chance(crowd):
    table, x = crowd()
    for rows, said in ((slice(None), False), (slice(None, None, -1), True)):
        assert ("near chance" in " ".join(tffair.evaluate(embeddings=x[rows], data=table)["notes"])) == said


def test_too_many_groups_are_refused():
    scores = {"score": np.arange(2400) % 2, "same": np.arange(2400) % 2, "group": np.arange(2400) // 2}
    with pytest.raises(InputError, match="the limit is 1,000"):
        tffair.evaluate(scores=scores)


@pytest.mark.slow
def test_dlibs_rates_at_its_own_threshold(real_data):
    report = tffair.evaluate(
        embeddings=real_data / "encoders/dlib_lfw.npz",
        data=real_data / "lfw",
        metric="euclidean",
        threshold=0.6,
    )
    groups = report["operating_points"][0]["groups"]
    found = [100 * groups[name][kind] for name in ("female", "male") for kind in ("fmr", "fnmr")]
    assert found == pytest.approx([1.4637, 1.9451, 1.0727, 0.5600], abs=5e-5)


def test_a_person_in_two_groups_weighs_as_one_in_each_groups_histogram(crowd):
    table, x = crowd(images=6)
    report = tffair.evaluate(embeddings=x, data=table, group_by="age:40", weight="people", threshold=0.5)
    for name, part in report["operating_points"][0]["groups"].items():
        bins = report["distributions"]["groups"][name]["genuine"]
        assert sum(bins[:150]) / sum(bins) == pytest.approx(part["fnmr"])
