import json

import numpy as np
import pandas as pd
import pytest

import tffair
from launch import evaluate
from tffair.audit.measures.refusals import count_failures
from tffair.data.index import Index


def pairs(size, fnmrs=(0.1, 0.1)):
    """At the threshold 0.5 each group has an FMR of 10%."""
    parts = [
        pd.DataFrame({"group": group, "same": same, "score": (np.arange(size) < round(rate * size)) != same})
        for group, fnmr in zip("ab", fnmrs, strict=True)
        for same, rate in ((1, fnmr), (0, 0.1))
    ]
    return pd.concat(parts).astype({"score": float})


@pytest.mark.parametrize(
    ("size", "fnmrs", "limits", "outcome", "statuses"),
    [
        (5000, (0.1, 0.1), ["--max_ratio=1.25"], "met", (0, 0)),
        (50, (0.1, 0.1), ["--max_ratio=1.25"], "too_little_data", (4, 4)),
        (50, (0.1, 0.2), ["--max_ratio=1.25"], "too_little_data", (3, 4)),
        (5000, (0.1, 0.2), ["--max_ratio=1.25"], "not_met", (3, 3)),
        (5000, (0.1, 0.1), ["--max_fmr=0.11", "--max_fnmr=0.11"], "met", (0, 0)),
        (5000, (0.1, 0.1), ["--max_fmr=0.09", "--max_ratio=1.25"], "not_met", (3, 3)),
        (50, (0, 0), ["--max_fnmr=0.01"], "too_little_data", (4, 4)),
    ],
)
def test_the_three_outcomes_and_their_statuses(
    size, fnmrs, limits, outcome, statuses, tmp_path, without_pages
):
    pairs(size, fnmrs).to_csv(tmp_path / "s.csv", index=False)
    flags = [f"--scores={tmp_path / 's.csv'}", "--threshold=0.5", f"--out={tmp_path}", *limits]
    assert (evaluate.main(flags), evaluate.main([*flags, "--strict"])) == statuses
    assert json.loads((tmp_path / "report.json").read_text())["gate"]["outcome"] == outcome


@pytest.mark.parametrize(
    ("fnmrs", "limit"),
    [
        ((0.1, 0.1), {"max_ratio": 1.25}),
        ((0.1, 0.1), {"max_fnmr": 0.12}),
        ((0, 0), {"max_fnmr": 0.004}),
        ((0.1, 0.18), {"max_ratio": 1.25}),
    ],
)
def test_about_as_many_more_people_as_it_asks_for_settle_the_matter(fnmrs, limit):
    def gate(size):
        return tffair.evaluate(scores=pairs(size, fnmrs), threshold=0.5, **limit)["gate"]

    needed = 100 + gate(100)["more_people"] / 2
    assert gate(round(0.7 * needed))["outcome"] == "too_little_data" != gate(round(1.4 * needed))["outcome"]


@pytest.mark.slow
def test_equal_groups_are_seldom_said_not_to_meet_the_limit(rng):
    table, outcomes = pairs(60), []
    for _ in range(60):
        scores = table.assign(score=table["same"] + 0.4 * rng.normal(size=len(table)))
        outcomes.append(tffair.evaluate(scores=scores, threshold=0.5, max_ratio=1.05)["gate"]["outcome"])
    assert outcomes.count("too_little_data") >= 57


def test_searches_are_held_to_the_limits_when_they_are_asked_for(crowd):
    table, x = crowd(people=600)
    plain, asked = (
        tffair.evaluate(embeddings=x, data=table, max_ratio=1.25, **more)["gate"]
        for more in ({}, {"fpir": 0.1, "max_fnir": 0.01})
    )
    assert {each["measure"] for each in plain["checks"]} == {"fmr", "fnmr"}
    broken = {
        (each["measure"], each.get("group")) for each in asked["checks"] if each["outcome"] == "not_met"
    }
    assert {("fnir", None), ("fpir", "b")} <= broken


def test_failures_to_find_a_face_reach_the_report_and_the_outcome(crowd, tmp_path):
    table, x = crowd()
    failed = ((table["group"] == "c") & (table["age"] < 40)).to_numpy()
    stored = count_failures(Index(table, tmp_path, "", ""), np.where(failed, "no_face", ""))
    (tmp_path / "prepare.json").write_text(json.dumps({"format": 1, "size": "112x112", **stored}))
    table[~failed].to_csv(tmp_path / "labels.csv", index=False)
    report = tffair.evaluate(embeddings=x[~failed], data=tmp_path, max_ratio=2, out=tmp_path / "audit")
    assert report["enrolment"]["groups"]["c"]["failed"] == failed.sum()
    assert report["gate"]["outcome"] == "not_met"
    assert "rate of failures to find a face for group c" in (tmp_path / "audit/report.html").read_text()


def blocks(*rows):
    """Scores from rows of a group, a score, whether the pairs are genuine, and how many there are."""
    counts = [row[3] for row in rows]
    return {
        name: np.repeat([row[n] for row in rows], counts) for n, name in enumerate(("group", "score", "same"))
    }


GENUINE = [
    (group, score, 1, count) for group in ("big", "small") for score, count in ((0.9, 4500), (0.1, 500))
]


def test_a_group_with_most_of_the_pairs_is_compared_with_the_others():
    rows = [("big", 0.9, 0, 900), ("big", 0.1, 0, 8100), ("small", 0.9, 0, 5), ("small", 0.1, 0, 995)]
    found = tffair.evaluate(scores=blocks(*rows, *GENUINE), threshold=0.5, max_ratio=1.25)["gate"]
    assert (found["passed"], found["outcome"]) == (False, "not_met")
    (failure,) = found["failures"]
    assert (failure["group"], failure["measure"], failure["ratio"]) == ("big", "fmr", pytest.approx(20))


@pytest.mark.parametrize(("errors", "outcome"), [(0, "too_little_data"), (900, "not_met")])
def test_a_ratio_to_no_errors_at_all_never_passes(errors, outcome, tmp_path):
    rows = [("big", 0.9, 0, errors), ("big", 0.1, 0, 8100), ("small", 0.1, 0, 1000)]
    found = tffair.evaluate(scores=blocks(*rows, *GENUINE), threshold=0.5, max_ratio=9, out=tmp_path)["gate"]
    assert (found["passed"], found["outcome"]) == (False, outcome)


def test_the_limit_on_false_matches_holds_for_every_group():
    rows = [("big", 0.9, 0, 90), ("big", 0.1, 0, 90_000), ("small", 0.9, 0, 50), ("small", 0.1, 0, 950)]
    report = tffair.evaluate(scores=blocks(*rows, *GENUINE), threshold=0.5, max_fmr=0.01)
    outcomes = {each.get("group"): each["outcome"] for each in report["gate"]["checks"]}
    assert outcomes == {None: "met", "big": "met", "small": "not_met"}
    unmeasured = tffair.evaluate(scores=blocks(*rows[:2], *GENUINE), threshold=0.5, max_fmr=0.01)["gate"]
    assert not unmeasured["passed"]
    assert "no FMR for group small" in unmeasured["obstacles"][0]


def test_childrens_false_matches_on_fgnet_fail_the_gate(real_data):
    report = tffair.evaluate(
        embeddings=real_data / "encoders/dlib_fgnet.npz",
        data=real_data / "fgnet/images",
        metric="euclidean",
        group_by="age:12",
        fmr=0.01,
        max_ratio=2,
    )
    assert report["gate"]["outcome"] == "not_met"
    assert max(each["ratio"] for each in report["gate"]["failures"]) > 50
