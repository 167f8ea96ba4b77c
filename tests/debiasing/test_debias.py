import json
import re

import faiss
import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

import tffair
from launch import debias as launch_debias
from launch import evaluate as launch_evaluate
from launch import verify as launch_verify
from tests.debiasing.people import one_cluster
from tffair import InputError
from tffair.audit.pages import outcome
from tffair.debiasing import fitting_set

pytestmark = pytest.mark.slow

NAME = "<i>$b$</i>"


@pytest.fixture(scope="module")
def fair(planted, tmp_path_factory):
    """A folder with the inputs and the run, and its report. The data has no split."""
    folder, (table, vectors) = tmp_path_factory.mktemp("fair"), planted(people=400, images=3, spread=0.8)
    table.drop(columns="split").replace({"group": {"b": NAME}}).to_csv(folder / "labels.csv", index=False)
    np.savez(folder / "e.npz", path=table["path"].to_numpy(str), embedding=vectors)
    inputs = {"embeddings": folder / "e.npz", "data": folder / "labels.csv"}
    flags = {"metric": "euclidean", "fmr": [0.01, 0.05], "max_ratio": 1.6, "test_share": 0.5, "seed": 3}
    with one_cluster():
        return folder, inputs, tffair.debias(**inputs, **flags, post_hoc=True, out=folder / "run")


@pytest.fixture
def by_groups():
    with one_cluster():
        yield


@pytest.fixture
def run(tmp_path, without_pages):
    def debias(table, vectors, **flags):
        out = tmp_path / str(len(list(tmp_path.iterdir())))
        flags = {"fmr": 0.01, "metric": "cosine", "post_hoc": False, **flags}
        return tffair.debias(embeddings=vectors, data=table, out=out, **flags), out

    return debias


def by_people(table, accepted):
    """The FMR and the FNMR, with each pair of identities and each person counting once."""
    a, b = np.triu_indices(len(table), 1)
    people = table["identity"].to_numpy()
    means = pd.Series(accepted[a, b]).groupby([people[a], people[b]]).mean()
    same = np.array([one == other for one, other in means.index])
    return means[~same].mean(), 1 - means[same].mean()


def test_a_planted_gap_is_closed_and_both_audits_equal_a_recount(fair):
    _, inputs, report = fair
    assert report["debias"]["gap"]["fmr"]["verdict"] == "closed"
    assert report["debias"]["operating_points"][0]["fnmr_at_equal_fmr"]["difference"] < 0
    arrays = tffair.embed(model=fair[0] / "run", **inputs)
    test = arrays["split"] == "test"
    table, vectors = pd.read_csv(inputs["data"])[test], np.load(inputs["embeddings"])["embedding"][test]
    scores = arrays["probe"][test] @ arrays["gallery"][test].T
    for was, now in zip(report["before"]["operating_points"], report["operating_points"], strict=True):
        for point, accepted in (
            (was, cdist(vectors, vectors) <= was["threshold"]),
            (now, scores >= now["threshold"]),
        ):
            assert (point["fmr"], point["fnmr"]) == pytest.approx(by_people(table, accepted))
            worst = max(part["fmr"] for part in point["groups"].values())
            assert 0.5 < worst / point["target_fmr"] < 1.15
            own = (table["group"] == "a").to_numpy()
            assert point["groups"]["a"]["fmr"] == pytest.approx(
                by_people(table[own], accepted[own][:, own])[0]
            )


def test_the_appendix_has_the_outcome_and_lists_every_candidate(fair):
    folder, _, report = fair
    page = (folder / "run/report.html").read_text()
    assert json.loads((folder / "run/report.json").read_text()) == report
    assert (
        page.index("rose significantly") < page.index("FairCal") < page.index("Audit of the remedied system")
    )
    assert NAME not in page and "&lt;i&gt;$b$&lt;/i&gt;" in page
    assert len(report["debias"]["candidates"]) >= 7
    assert all(f">{outcome.name(each['parts'])}</th>" in page for each in report["debias"]["candidates"])
    assert (folder / "run/before_after.png").read_bytes().startswith(b"\x89PNG")


def test_evaluate_and_its_gate_find_the_runs_people_and_thresholds(fair, tmp_path):
    folder, inputs, report = fair
    again = tffair.evaluate(model=folder / "run", **inputs)
    assert again["operating_points"] == report["operating_points"]
    assert again["notes"] == [note for note in report["notes"] if "a mask" not in note]
    assert "too good" in " ".join(tffair.evaluate(model=folder / "run", **inputs, split="all")["notes"])
    fewer = {**inputs, "data": pd.read_csv(inputs["data"])[4:]}
    assert "was fitted on" in " ".join(tffair.evaluate(model=folder / "run", **fewer)["notes"])

    flags = [f"--{flag}={value}" for flag, value in {"model": folder / "run", **inputs}.items()]
    assert [launch_evaluate.main([*flags, f"--max_fmr={limit}"]) for limit in (0.002, 0.02)] == [3, 0]

    tffair.embed(model=folder / "run", **inputs, out=tmp_path / "fixed.npz")
    point = report["operating_points"][0]
    stored = tffair.evaluate(
        embeddings=tmp_path / "fixed.npz", data=inputs["data"], threshold=point["threshold"], weight="people"
    )
    assert stored["operating_points"][0]["groups"] == point["groups"]


def test_faiss_finds_the_same_matches_by_inner_product(fair):
    folder, inputs, report = fair
    arrays, matcher = (
        tffair.embed(model=folder / "run", embeddings=inputs["embeddings"]),
        tffair.load(folder / "run"),
    )
    assert list(arrays["path"]) == list(pd.read_csv(inputs["data"])["path"])
    vectors, index = np.load(inputs["embeddings"])["embedding"], faiss.IndexFlatIP(arrays["gallery"].shape[1])
    index.add(arrays["gallery"])
    assert matcher.threshold == report["operating_points"][0]["threshold"]
    ends, _, found = index.range_search(arrays["probe"][:20], matcher.threshold)
    for n in range(20):
        assert set(found[ends[n] : ends[n + 1]]) == set(np.flatnonzero(matcher.verify(vectors[n], vectors)))
    assert 50 < len(found) < 400


def test_verify_looks_two_images_up_in_the_embeddings(fair, capsys):
    folder, inputs, _ = fair
    flags = [f"--model={folder / 'run'}", f"--embeddings={inputs['embeddings']}"]
    for other, decision in (("p0/1.png", "match"), ("p1/3.png", "no match")):
        assert launch_verify.main([*flags, "p0/0.png", other]) == 0
        assert capsys.readouterr().out.endswith(f"Decision: {decision}\n")
    assert launch_verify.main([*flags, "p0/0.png"]) == 1
    assert "Give two images" in capsys.readouterr().err


@pytest.mark.long
def test_nothing_of_the_test_people_reaches_the_remedy(planted, run, rng):
    table, vectors = planted(people=80)
    test = (table["split"] == "test").to_numpy()
    other = np.where(test[:, None], rng.normal(5, 3, vectors.shape), vectors).astype("f")
    relabelled = table.assign(group=table["group"].mask(test, "c"), age=table["age"].mask(test, 5))
    (one, first), (two, second) = run(table, vectors), run(relabelled, other)
    assert one["debias"]["parts"] and one["debias"]["candidates"] == two["debias"]["candidates"]
    assert one["operating_points"][0]["threshold"] == two["operating_points"][0]["threshold"]
    np.testing.assert_equal(dict(np.load(first / "remedy.npz")), dict(np.load(second / "remedy.npz")))


def test_the_order_of_the_rows_does_not_matter(planted, run, rng):
    table, vectors = planted(people=80)
    order = rng.permutation(len(table))
    (one, _), (two, _) = (
        run(table.iloc[rows].drop(columns="split"), vectors[rows], remedies="cohort")
        for rows in (slice(None), order)
    )
    assert one["debias"]["candidates"] == two["debias"]["candidates"]


def test_a_gap_that_remains_is_in_the_verdict(planted, run, capsys, by_groups):
    report, _ = run(*planted(), remedies="whiten,local_shift")
    assert "could not be tried: local_shift." in " ".join(report["notes"])
    assert report["debias"]["gap"]["fmr"]["verdict"] == "remains"
    errors = "impostors accepted and genuine users rejected"
    sentence = f"In {errors}, the ratio between groups exceeds the limit of 1.25."
    assert sentence in capsys.readouterr().out
    as_served = " ".join(outcome.sentences(report))
    assert re.search(r"FMR as served: \S+ in group b, \S+ times the \S+ in group a", as_served)


def test_with_few_labels_the_remedy_is_that_without_any_and_both_help_the_worst_group(planted, run):
    table, vectors = planted(people=300, images=3, alike=0.9)
    is_test, number = table["split"] == "test", pd.factorize(table["identity"])[0]
    (few, first), (none, second) = (
        run(
            table.assign(group=table["group"].where(is_test | (number < labelled), "")),
            vectors,
            remedies="local,local_shift",
        )
        for labelled in (45, 0)
    )
    np.testing.assert_equal(dict(np.load(first / "remedy.npz")), dict(np.load(second / "remedy.npz")))
    assert few["operating_points"][0]["threshold"] == none["operating_points"][0]["threshold"]
    assert "Only 23 of the 150" in few["notes"][few["note_codes"].index("missing_labels")]
    equal = none["debias"]["equal_security"]
    assert equal["worst_after"] < 0.7 * equal["worst_before"]
    assert all(part["fmr"] < 0.013 for part in none["operating_points"][0]["groups"].values())


def test_every_intersectional_group_is_held(planted, run, by_groups):
    table, vectors = planted(people=400, images=3)
    is_y = pd.factorize(table["identity"])[0] % 8 < 4
    vectors[is_y, 1] += 2
    report, _ = run(
        table.assign(kind=np.where(is_y, "y", "x")),
        vectors,
        group_by="group,kind",
        remedies="centre,inferred_shift",
    )
    fmrs = [part["fmr"] for part in report["operating_points"][0]["groups"].values()]
    assert len(fmrs) == 4 and 0.002 < min(fmrs) < max(fmrs) < 0.013 and "do_not_deploy" not in report


def test_searches_are_held_at_a_threshold_that_the_test_people_did_not_set(planted, run, by_groups):
    table, vectors = planted(people=600, images=2)
    flags = {"fpir": 0.1, "remedies": "inferred_shift"}
    report, out = run(table, vectors, **flags)
    point = report["open_set"][0]
    assert tffair.load(out).search_threshold == point["threshold"]
    assert all(0.01 < part["fpir"] < 0.1 for part in point["groups"].values())
    assert (
        report["debias"]["gap"]["fpir"]["ratio_after"]
        < 2
        < (report["debias"]["gap"]["fpir"]["ratio_before"] or np.inf)
    )
    others = np.where((table["split"] == "test").to_numpy()[:, None], vectors[::-1], vectors)
    assert run(table, others, **flags)[0]["open_set"][0]["threshold"] == point["threshold"]


@pytest.mark.parametrize("metric", ["cosine", "euclidean"])
def test_it_says_so_when_nothing_beats_the_original_and_then_decides_alike(planted, run, capsys, metric):
    table, vectors = planted(alike=0)
    report, _ = run(table, vectors[:, 1:], remedies="whiten,inferred_shift", metric=metric, max_ratio=2)
    assert report["debias"]["parts"] == []
    assert "No remedy beats the original" in capsys.readouterr().out
    assert report["operating_points"][0]["groups"] == report["before"]["operating_points"][0]["groups"]


@pytest.mark.long
def test_random_groups_are_not_called_a_closed_gap(planted, run):
    verdicts = [
        run(*planted(people=100, alike=0, seed=seed), remedies="inferred_shift,whiten", max_ratio=1.05)[0][
            "debias"
        ]["gap"]["verdict"]
        for seed in range(10)
    ]
    assert verdicts.count("no_gap") >= 9


def test_the_use_of_groups_is_as_the_flag_allows(planted, run, by_groups):
    table, vectors = planted(people=120)
    for use, shifts in {
        "none": set(),
        "inferred": {"inferred_shift"},
        "known": {"inferred_shift", "known_shift"},
    }.items():
        report, _ = run(table.drop(columns="age"), vectors[:, :8], group_use=use)
        assert {
            part for each in report["debias"]["candidates"] for part in each["parts"] if "shift" in part
        } == shifts


def test_a_known_shift_is_told_the_groups(planted, run, by_groups):
    table, vectors = planted()
    report, out = run(
        table.rename(columns={"group": "kind"}),
        vectors,
        group_use="known",
        remedies="known_shift",
        group_by="kind",
    )
    assert report["debias"]["group_use"] == "known"
    again = tffair.evaluate(model=out, embeddings=vectors, data=table.rename(columns={"group": "kind"}))
    assert again["operating_points"] == report["operating_points"]
    matcher = tffair.load(out)
    assert matcher.score(vectors[0], vectors[1], "b", "b") < matcher.score(vectors[0], vectors[1], "a", "a")
    assert (matcher.embed(vectors, "B")["probe"] == matcher.embed(vectors, "b")["probe"]).all()


@pytest.mark.parametrize("groups", [[""], ["a"], ["a"] * 39 + ["b"]])
def test_without_two_groups_to_judge_it_only_lowers_the_fnmr(planted, tmp_path, groups):
    table, vectors = planted(people=160)
    table["group"] = np.resize(np.repeat(groups, 4), len(table))
    report = tffair.debias(
        embeddings=vectors, data=table, fmr=0.01, remedies="nuisance,local_shift", out=tmp_path / "run"
    )
    assert report["debias"]["gap"]["verdict"] == "no_groups" and report["debias"]["parts"]
    assert "says nothing about a gap" in (tmp_path / "run/report.html").read_text()
    assert "a" in groups or "cluster 1" in report["debias"]["equal_security"]["after"]


def test_a_nuisance_may_be_any_column(planted, run):
    table, vectors = planted(people=160, alike=0)
    table = table.assign(light=np.where(table["age"] < 15, "dim", "bright")).drop(columns="age")
    report, _ = run(table, vectors, nuisance="Light", remedies="nuisance", max_ratio=9)
    assert report["debias"]["parts"] == ["nuisance"]


def test_a_large_set_gives_up_images_before_people(planted, run, monkeypatch):
    monkeypatch.setattr(fitting_set, "MOST_IMAGES", 150)
    for people, expected in ((80, (40, 120)), (200, (75, 150))):
        counts = run(*planted(people, images=6), remedies="centre")[0]["debias"]["fitted_on"]
        assert (counts["people"], counts["images"]) == expected


@pytest.mark.parametrize(
    ("change", "flags", "message"),
    [
        (lambda table: table[:80], {}, "10 people outside the test split"),
        (lambda table: table.assign(split="train"), {}, "has 0 test people"),
        (lambda table: table.assign(group=table["identity"]), {}, "at most 50"),
        (lambda table: table.drop(columns="age"), {"remedies": "nuisance"}, "--nuisance=age varies"),
        (None, {"nuisance": "pose"}, "but not 'pose'"),
        (None, {"remedies": "inferred_shift", "group_use": "none"}, "needs --group_use=inferred"),
        (None, {"test_share": 0.3}, "divided already"),
        (None, {"input_order": "bgr"}, "does not apply to --embeddings"),
        (None, {"model": "a.onnx"}, "--model=a.onnx does not exist"),
        (None, {"attributes": "colour"}, "but not 'colour'"),
    ],
)
def test_bad_input_is_refused_and_leaves_nothing(planted, run, tmp_path, change, flags, message):
    table, vectors = planted()
    table = change(table) if change else table
    with pytest.raises(InputError, match=message):
        run(table, vectors[: len(table)], **flags)
    assert list(tmp_path.iterdir()) == []


def test_a_run_is_never_overwritten_or_given_the_wrong_embeddings(fair, capsys):
    folder, inputs, _ = fair
    model, vectors = folder / "run", np.load(inputs["embeddings"])["embedding"]
    assert launch_debias.main([f"--embeddings={inputs['embeddings']}", f"--out={model}"]) == 1
    assert "has files in it" in capsys.readouterr().err
    fixed = tffair.embed(model=model, embeddings=vectors)
    for message, call in {
        "own report would be lost": lambda: tffair.evaluate(model=model, **inputs, out=model),
        "24 dimensions, not 5": lambda: tffair.embed(model=model, embeddings=vectors[:, :5]),
        "have length 1": lambda: tffair.embed(
            model=model, embeddings=vectors / np.linalg.norm(vectors, axis=1)[:, None]
        ),
        "a remedy's vectors already": lambda: tffair.embed(model=model, embeddings=fixed),
        "holds no encoder": lambda: tffair.load(model).embed("a.jpg"),
        "fitted with --metric=euclidean": lambda: tffair.load(model, metric="cosine"),
        "only for 0.01, 0.05": lambda: tffair.load(model, fmr=1e-6),
        "its encoder's --embeddings": lambda: tffair.debias(
            model=model, data=inputs["data"], out=folder / "new"
        ),
    }.items():
        with pytest.raises(InputError, match=message):
            call()


@pytest.mark.parametrize(
    ("encoder", "metric"),
    [("dlib", "euclidean"), pytest.param("mobilefacenet", "cosine", marks=pytest.mark.long)],
)
def test_childrens_gap_on_fgnet_closes_and_fewer_are_rejected(real_data, run, encoder, metric):
    vectors = real_data / f"encoders/{encoder}_fgnet.npz"
    report, _ = run(real_data / "fgnet/images", vectors, group_by="age:12", metric=metric, test_share=0.5)
    was, now = (each["operating_points"][0] for each in (report["before"], report))
    assert was["groups"]["up to 12"]["fmr"] > 50 * min(part["fmr"] for part in was["groups"].values())
    assert 1 / 3 < now["groups"]["up to 12"]["fmr_gap"]["ratio"] < 3
    assert all(part["fmr"] < 0.01 for part in now["groups"].values())
    assert now["fnmr"] < was["fnmr"] * 0.85


def test_a_failure_while_writing_leaves_a_folder_that_can_be_used_again(
    planted, tmp_path, without_pages, monkeypatch
):
    table, vectors = planted(people=40)
    flags = {"embeddings": vectors, "data": table, "remedies": "centre", "out": tmp_path}
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("tffair.debiasing.reporting.judge_all", lambda *_: 1 / 0)
        tffair.debias(**flags)
    assert list(tmp_path.iterdir()) == []
    node = tmp_path.stat().st_ino
    tffair.debias(**flags)
    assert tffair.load(tmp_path).verify(vectors[0], vectors[0]) and tmp_path.stat().st_ino == node


@pytest.mark.parametrize("flags", [{"fpir": 0.1}, {}])
def test_each_missed_target_forbids_deploying(planted, run, flags):
    """The test people have no groups, and are more alike than the fitting ones."""
    table, vectors = planted(people=300, images=4, alike=0)
    vectors[table["split"] == "test"] += 0.8
    report, out = run(table.assign(group=""), vectors, remedies="centre", **flags)
    said = " ".join(report["do_not_deploy"])
    assert "for cluster" in said and "3 enrolled photographs" in said
    assert ("FPIR 0.1" in said) == bool(flags)
    with pytest.raises(InputError, match="Do not deploy it"):
        tffair.load(out)
