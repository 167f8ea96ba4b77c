import json

import numpy as np
import pandas as pd
import pytest

import tffair
from launch import evaluate
from tffair.audit.enrolment import count_failures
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
        (50, (0.1, 0.1), ["--max_ratio=1.25"], "too_little_data", (0, 4)),
        (50, (0.1, 0.2), ["--max_ratio=1.25"], "too_little_data", (3, 4)),
        (5000, (0.1, 0.2), ["--max_ratio=1.25"], "not_met", (3, 3)),
        (5000, (0.1, 0.1), ["--max_fmr=0.11", "--max_fnmr=0.11"], "met", (0, 0)),
        (5000, (0.1, 0.1), ["--max_fmr=0.09", "--max_ratio=1.25"], "not_met", (3, 3)),
        (50, (0, 0), ["--max_fnmr=0.01"], "too_little_data", (0, 4)),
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
        ((0.1, 0.24), {"max_ratio": 1.25}),
    ],
)
def test_about_as_many_more_people_as_it_asks_for_settle_the_matter(fnmrs, limit):
    def gate(size):
        return tffair.evaluate(scores=pairs(size, fnmrs), threshold=0.5, **limit)["gate"]

    needed = 100 + gate(100)["more_people"] / 2
    assert gate(round(0.7 * needed))["outcome"] == "too_little_data" != gate(round(1.4 * needed))["outcome"]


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
    stored = count_failures(Index(table, tmp_path, "", ""), failed)
    (tmp_path / "prepare.json").write_text(json.dumps({"format": 1, "size": "112x112", **stored}))
    table[~failed].to_csv(tmp_path / "labels.csv", index=False)
    report = tffair.evaluate(embeddings=x[~failed], data=tmp_path, max_ratio=2, out=tmp_path / "audit")
    assert report["enrolment"]["groups"]["c"]["failed"] == failed.sum()
    assert report["gate"]["outcome"] == "not_met"
    assert "rate of failures to find a face for group c" in (tmp_path / "audit/report.html").read_text()
