"""What a debias run does at the door: several enrolled photographs, retakes, and the meaning of a score."""

import json

import numpy as np
import pandas as pd
import pytest

import tffair
from launch import verify as launch_verify
from tests.debiasing.people import one_cluster
from tffair import InputError
from tffair.matching.metrics import unit_rows
from tffair.matching.score_curves import ScoreCurve

pytestmark = pytest.mark.slow

IMAGES = 8


@pytest.fixture(scope="module")
def door(planted, tmp_path_factory):
    """A fifth of the photographs are poor: noisy, and short. One test person's images are another's."""
    folder, rng = tmp_path_factory.mktemp("door"), np.random.default_rng(1)
    table, vectors = planted(people=280, images=IMAGES)
    vectors[6 * IMAGES : 6 * IMAGES + 3] = vectors[2 * IMAGES : 2 * IMAGES + 3] + 0.01
    is_poor = rng.random(len(table)) < 0.2
    is_poor[: 8 * IMAGES] = False
    vectors = unit_rows(vectors + is_poor[:, None] * 1.3 * rng.normal(size=vectors.shape))
    vectors = (vectors * (np.where(is_poor, 12, 20) + rng.normal(size=len(table)))[:, None]).astype("f")
    np.savez(folder / "e.npz", path=table["path"].to_numpy(str), embedding=vectors)
    flags = {"metric": "cosine", "fmr": 0.005, "remedies": "centre,cohort,length,inferred_shift"}
    with one_cluster():
        report = tffair.debias(
            embeddings=folder / "e.npz", data=table, post_hoc=False, out=folder / "run", **flags
        )
    test = (table["split"] == "test").to_numpy()
    return folder, report, table[test], vectors[test], is_poor[test]


def test_a_curve_gives_the_worked_example():
    curve = ScoreCurve([0.1, 0.01, 0.001, 0.00001], [1, 2, 4, 8], 0.001)
    assert [curve.threshold_for(each) for each in (0.5, 0.0001, 0.00001)] == [None, None, 8]
    assert curve.threshold_for(10**-2.5) == pytest.approx(3)
    rates, are_beyond = curve.rates_at(np.array([0.9, 1, 3, 4, 5, 9, np.nan]))
    np.testing.assert_allclose(rates, [1, 0.1, 10**-2.5, 0.001, 0.001, 0.001, np.nan])
    assert are_beyond.tolist() == [False] * 4 + [True, True, False]


@pytest.mark.parametrize("fmr", [0.1, 0.02, 0.005, 0.002])
def test_any_fmr_within_reach_holds_for_new_people_and_agrees_with_the_stated_rate(door, fmr):
    folder, _, table, vectors, _ = door
    model, people = tffair.load(folder / "run", fmr=fmr), table["identity"].to_numpy()
    arrays, fmrs = model.embed(vectors), []
    for rows in table.groupby("group").indices.values():
        scores = arrays["probe"][rows] @ arrays["gallery"][rows].T
        fmrs.append(np.mean(scores[people[rows, None] != people[rows]] >= model.threshold))
    assert 0.4 < max(fmrs) / fmr < 1.1
    found = model.compare(vectors[0], vectors)
    assert found["decision"].any() and (found["decision"] == (found["stranger_rate"] <= fmr)).all()


def test_an_fmr_past_the_data_is_refused_and_such_a_score_is_marked(door):
    folder, report, _, vectors, _ = door
    reach = report["debias"]["reach"][0]["lowest_fmr"]
    with pytest.raises(InputError, match=f"from {reach:g} to 0.3, where its data runs out"):
        tffair.load(folder / "run", fmr=reach / 2)
    found = tffair.load(folder / "run").compare_enrolled(vectors[0], vectors[0])
    assert (found["stranger_rate"], found["beyond_data"]) == (pytest.approx(reach), True)


@pytest.mark.parametrize("count", [3, 7])
def test_more_enrolled_photographs_reject_fewer_people_and_accept_no_more_impostors(door, count):
    folder, _, table, vectors, _ = door
    model, own = (
        tffair.load(folder / "run"),
        vectors[(table["group"] == "b").to_numpy()].reshape(-1, IMAGES, 24),
    )
    one, several = ([model.verify_enrolled(each[-1], each[:size]) for each in own] for size in (1, count))
    assert np.mean(several) > np.mean(one) + 0.05
    impostors = [
        model.verify_enrolled(other[0], each[:count])
        for n, each in enumerate(own)
        for other in own[n + 1 : n + 16]
    ]
    assert np.mean(impostors) < 0.012


def test_enrolled_photographs_are_pooled_before_the_remedy_and_have_their_own_threshold(door):
    folder, _, _, vectors, _ = door
    model = tffair.load(folder / "run")
    found = model.compare_enrolled(vectors[0], vectors[1:4])
    pooled = unit_rows(vectors[1:4].sum(axis=0, keepdims=True)) * np.linalg.norm(vectors[1:4], axis=1).mean()
    gallery = np.hsplit(model.model.fitted.for_pooled(3).rows(pooled), 2)[1]
    assert found["score"] == pytest.approx((model.embed(vectors[0])["probe"] @ gallery.T).item(), rel=1e-4)
    curves = json.loads((folder / "run/debias.json").read_text())["system"]["curves"]
    assert [each["photographs"] for each in curves] == [1, 2, 3, 4, 5]
    assert found["threshold"] == curves[2]["thresholds"][curves[2]["rates"].index(0.005)] != model.threshold
    assert model.compare_enrolled(vectors[0], vectors[[3, 1, 2, 1]]) == found
    assert model.compare_enrolled(vectors[0], vectors[[1, 1, 1]]) == model.compare_enrolled(
        vectors[0], vectors[1]
    )
    with pytest.raises(InputError, match="Give one probe"):
        model.verify_enrolled(vectors[:2], vectors[2:4])


def test_a_model_without_such_thresholds_takes_the_mean_score(door, tmp_path):
    folder, _, _, vectors, _ = door
    export = tffair.export(run=folder / "run", format="onnx", out=tmp_path / "fair.onnx")
    for model in (tffair.load(export), tffair.load(folder / "run", threshold=1.0)):
        found = model.compare_enrolled(vectors[0], vectors[1:4])
        assert found["score"] == pytest.approx(model.score(vectors[0], vectors[1:4]).mean(), rel=1e-5)
        assert found["threshold"] == model.threshold
    assert tffair.load(export, fmr=0.02).threshold == tffair.load(folder / "run", fmr=0.02).threshold
    with pytest.raises(InputError, match="needs a new debias run"):
        tffair.load(export, retake=0.1)


def test_a_retake_is_asked_for_the_poor_photographs(door):
    folder, _, _, vectors, is_poor = door
    model, good = tffair.load(folder / "run", retake=0.1), vectors[0]
    found = model.compare(vectors, good)
    asked = np.array(found["reason"]) == "poor_quality"
    assert 0.06 < asked.mean() < 0.14 and is_poor[asked].mean() > 0.95
    assert not found["decision"][asked].any()
    assert model.compare_enrolled(good, [*vectors[asked][:2], vectors[1]])["photographs"] == 1
    assert model.compare_enrolled(good, vectors[asked][:2])["reason"] == "poor_quality"


def test_the_command_takes_several_photographs_and_says_what_the_score_means(door, capsys):
    folder = door[0]
    flags = [f"--model={folder / 'run'}", f"--embeddings={folder / 'e.npz'}"]
    assert launch_verify.main([*flags, "p3/24.png", "p3/25.png", "p3/26.png", "p3/26.png"]) == 0
    printed = capsys.readouterr().out
    assert printed.startswith("Enrolled: 2 of 3 photographs") and printed.endswith("Decision: match\n")
    assert "% in the worst group" in printed


def test_vectors_that_lost_their_lengths_count_as_average_ones_with_a_note(door, capsys):
    folder, report, _, vectors, _ = door
    assert "length" in report["debias"]["parts"]
    model = tffair.load(folder / "run")
    usual = model.model.fitted.parts[report["debias"]["parts"].index("length")].frame[0]
    units = unit_rows(vectors[:50])
    np.testing.assert_allclose(
        model.score(units[0], units), model.score(usual * units[0], usual * units), atol=1e-3
    )
    assert capsys.readouterr().err.count("[lengths_lost]") == 1


def test_the_levers_equal_what_the_run_does_and_each_helps(door):
    folder, report, table, vectors, _ = door
    levers = {(each["lever"], each.get("photographs")): each for each in report["debias"]["levers"]}
    worst = {key: each["worst_fnmr"] for key, each in levers.items()}
    assert worst["enrol", 1] > worst["enrol", 2] > worst["enrol", 3] > worst["enrol", 5]
    assert max(worst["second_attempt", None], worst["retake", None]) < 0.85 * worst["enrol", 1]
    assert worst["enrol", 1] == pytest.approx(report["debias"]["equal_security"]["worst_after"], abs=0.03)
    asked = pd.Series(tffair.load(folder / "run", retake=0.1).compare(vectors, vectors[0])["reason"]).notna()
    assert levers["retake", None]["asked"] == pytest.approx(
        asked.groupby(table["group"].to_numpy()).mean().to_dict()
    )
    assert all(each["fmr"] < 0.006 for each in levers["enrol", 3]["served"].values())
    assert "Retaking the worst 10%" in (folder / "run/report.html").read_text()


def test_a_wrong_label_is_listed_in_the_report_and_in_no_export(door, tmp_path):
    folder, report, table, vectors, _ = door
    suspects = report["debias"]["suspects"]
    first = suspects["test"][0]
    assert (first["identity"], first["looks_like"]) == ("p6", "p2")
    assert set(first["images"]) <= {"p6/48.png", "p6/49.png", "p6/50.png"}
    assert suspects["served"]["a"]["fmr"] < report["operating_points"][0]["groups"]["a"]["fmr"]
    assert first["images"][0] in (folder / "run/report.html").read_text()
    tffair.export(run=folder / "run", format="onnx", out=tmp_path / "fair.onnx")
    assert not any(b"p6/" in file.read_bytes() for file in tmp_path.iterdir())

    tffair.evaluate(embeddings=vectors, data=table, metric="cosine", worst_pairs=5, out=tmp_path / "audit")
    worst = pd.read_csv(tmp_path / "audit/worst_pairs.csv").query("kind == 'false match'")
    is_planted = worst["identity_a"] + worst["identity_b"] == "p2p6"
    assert is_planted.sum() > 2 and (worst["likely_wrong_label"].notna() == is_planted).all()
