import numpy as np
import pandas as pd
import pytest
from scipy import stats

import tffair
from benchmarks.coverage import thresholds as threshold_coverage
from tests.debiasing.people import one_cluster
from tffair.audit.scoring.all_pairs import AllPairs
from tffair.audit.scoring.pairs import ListedPairs, ScoredPairs
from tffair.audit.statistics.classes import Classes
from tffair.audit.thresholds import safe_thresholds


def independent_pairs(**scores):
    """Each group's impostor pairs, of people who are all different."""
    groups = np.repeat(list(scores), [len(each) for each in scores.values()])
    rows = np.arange(len(groups))
    images = pd.DataFrame({"identity": rows, "group": groups, "age": np.nan})
    listed = ScoredPairs(rows, rows, np.concatenate(list(scores.values())).astype(float))
    return ListedPairs(images, listed, np.zeros(len(rows), bool), "", identified=False)


def threshold(pairs, target=0.001, confidence=0.8):
    return safe_thresholds.for_pairs(pairs, [target], confidence)[0]


@pytest.mark.parametrize(("confidence", "allowed"), [(0.8, 6), (0.95, 4)])
def test_independent_pairs_get_clopper_and_pearsons_limit(confidence, allowed):
    scores = np.arange(10_000)
    found = threshold(independent_pairs(a=scores), confidence=confidence)
    assert np.sum(scores >= found.threshold) == allowed
    assert (
        stats.binom.cdf(allowed, 10_000, 0.001)
        <= 1 - confidence
        < stats.binom.cdf(allowed + 1, 10_000, 0.001)
    )
    assert found.shortfall is None


def test_the_risk_is_divided_only_among_the_groups_near_the_target():
    scores = np.arange(100_000)
    alone, beside_easy, beside_equal = (
        np.sum(scores >= threshold(independent_pairs(a=scores, **others)).threshold)
        for others in ({}, {"b": scores - 5000}, {"b": scores})
    )
    assert alone == beside_easy == stats.binom.ppf(0.2, 100_000, 0.001) - 1
    assert beside_equal == stats.binom.ppf(1 - 0.8**0.5, 100_000, 0.001) - 1


def test_searches_by_different_impostors_get_the_order_statistic():
    scores = np.arange(1000.0)
    no_groups = Classes(np.full(1000, -1), [])
    found = safe_thresholds.for_searches(
        scores, np.arange(1000), [safe_thresholds.HeldClasses.each_of(no_groups)], 0.02, 0.8
    )
    assert np.sum(scores >= found.threshold) == pytest.approx(stats.binom.ppf(0.2, 1000, 0.02) - 1, abs=1)


@pytest.mark.slow
def test_the_stated_confidence_holds_with_uneven_people(monkeypatch):
    monkeypatch.setitem(threshold_coverage.DESIGNS, "small", (np.maximum(12 // np.arange(1, 81), 2), [0, -1]))
    truth = threshold_coverage.true_threshold(0.01, 2_000_000)
    found = threshold_coverage.coverage("small", 0.01, truth, 100)
    assert found["counted"] < 0.1
    assert 0.7 < found["0.8"] < 0.9 <= found["0.95"]


def test_a_small_group_is_named_with_how_many_would_do_and_makes_the_threshold_stricter(crowd):
    table, x = crowd(people=600, images=2)
    is_kept = (table["group"] != "b") | (table["identity"].str[1:].astype(int) < 30)
    whole, thin = (threshold(AllPairs(table[rows], x[rows])) for rows in (slice(None), is_kept.to_numpy()))
    assert whole.shortfall is None
    needed = thin.shortfall["needed"]
    assert thin.shortfall["people"] == {"b": 10}
    assert (
        0.999 ** (needed * (needed - 1) / 2)
        <= 1 - 0.8 ** (1 / 3)
        < 0.999 ** ((needed - 1) * (needed - 2) / 2)
    )
    assert thin.threshold > whole.threshold


def test_one_wrongly_labelled_pair_of_identities_does_not_set_the_threshold(crowd):
    table, x = crowd(people=300, images=8)
    split_in_two = table["identity"].mask((table["identity"] == "p1") & (table.index % 2 == 0), "twin")
    clean, faulty = (
        threshold(AllPairs(each, x)).threshold for each in (table, table.assign(identity=split_in_two))
    )
    assert faulty == pytest.approx(clean, abs=0.01)


def worst_fmr(table, scores, threshold):
    people, groups = (table[column].to_numpy() for column in ("identity", "group"))
    impostors = people[:, None] != people
    return max(
        np.mean(scores[impostors & (groups[:, None] == name) & (groups == name)] >= threshold)
        for name in set(groups)
    )


@pytest.mark.parametrize("command", ["debias", pytest.param("train", marks=pytest.mark.slow)])
def test_a_runs_threshold_holds_every_group_on_new_people(command, planted, tmp_path, without_pages):
    table, x = planted(people=600)
    table.loc[table.index % 48 < 8, "split"] = "val"
    table.to_csv(tmp_path / "labels.csv", index=False)
    np.save(tmp_path / "x.npy", x)
    own = {"remedies": "whiten", "max_ratio": 99} if command == "debias" else {"epochs": 1}
    flags = {"embeddings": str(tmp_path / "x.npy"), "data": str(tmp_path / "labels.csv"), "metric": "cosine"}
    with one_cluster():
        report = getattr(tffair, command)(
            **flags, **own, fmr=0.01, confidence=0.9, post_hoc=False, out=tmp_path / "run"
        )
    model = tffair.load(tmp_path / "run")
    assert model.threshold == report["operating_points"][0]["threshold"]
    assert report["operating_points"][0]["confidence"] == report["open_set"][0]["confidence"] == 0.9
    assert max(part["fpir"] for part in report["open_set"][0]["groups"].values()) < 0.015

    table, x = planted(people=400, seed=1)
    vectors = model.embed(x)
    scores = (
        vectors.get("probe", vectors.get("embedding")) @ vectors.get("gallery", vectors.get("embedding")).T
    )
    assert 0.004 < worst_fmr(table, scores, model.threshold) < 0.011
    assert worst_fmr(table, scores, report["all_pairs_points"][0]["threshold"]) > 0.015


@pytest.mark.parametrize(
    ("split", "source"), [("test", "all pairs of the val people"), ("val", "the pair list")]
)
def test_the_page_names_the_pairs_that_set_the_pooled_threshold(dal_run, split, source, tmp_path):
    tffair.evaluate(model=dal_run, data="synthetic", split=split, out=tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert ("The val people set the threshold, and are not scored." in page) == (split == "test")
    section = page.partition("At the pooled threshold")[2]
    assert f"on {source}</h3>" in section.partition("<table>")[0]
