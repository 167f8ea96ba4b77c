import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import tffair
from launch import evaluate
from tffair.audit.measures.warnings import count_duplicates
from tffair.audit.pages import findings
from tffair.audit.report.gate import gate
from tffair.audit.scoring.all_pairs import AllPairs
from tffair.audit.settings import GateSettings

TEST = "aabb", [0, 10, 40, 100]  # Genuine pairs are 10 and 60 degrees apart; impostors 30, 40, 90 and 100.


def notes(report):
    return "\n".join(report["notes"])


def test_the_threshold_comes_from_validation_people_where_there_are_any(on_circle):
    table, x = on_circle(*TEST)
    own, given = tffair.evaluate(embeddings=x, data=table, fmr=0.25, threshold=0.6)["operating_points"]
    assert own["threshold"] == pytest.approx(np.cos(np.radians(40)))
    assert (own["fmr"], own["fnmr"], given["fmr"], given["threshold_from"]) == (0.25, 0.5, 0.5, "the user")
    table, x = on_circle("aabbccdd", [*TEST[1], 0, 5, 75, 85])
    table["split"] = ["test"] * 4 + ["val"] * 4
    (point,) = tffair.evaluate(embeddings=x, data=table, fmr=0.25)["operating_points"]
    assert point["threshold"] == pytest.approx(np.cos(np.radians(75)))
    assert (point["fmr"], point["fnmr"]) == (0.5, 0)
    assert "val" in point["threshold_from"]


def test_little_data_and_an_unreachable_target_are_said_in_words(on_circle, crowd):
    table, x = on_circle(*TEST)
    said = notes(tffair.evaluate(embeddings=x, data=table, fmr=0.01))
    assert "An FMR of 0.01 is too low to measure on 4 impostor pairs." in said
    assert "Under 30 people were scored in g" in said
    table, x = crowd(people=300)
    assert notes(tffair.evaluate(embeddings=x, data=table, threshold=0.75)) == ""
    assert "leaves ratios such as the inequity rate undefined" in notes(
        tffair.evaluate(embeddings=x, data=table, threshold=0.9)
    )
    assert "it rejects every pair" in notes(tffair.evaluate(embeddings=x, data=table, threshold=0.99))


def test_a_missed_target_is_said_in_words(crowd):
    table, x = crowd()
    easy, hard = (table.assign(split=np.where(table["group"] == val, "val", "test")) for val in "ab")
    assert "impostors are harder" in notes(tffair.evaluate(embeddings=x, data=easy, fmr=0.01))
    assert "impostors are harder" not in notes(tffair.evaluate(embeddings=x, data=hard, fmr=0.01))


def test_people_of_the_train_split_are_said_in_words(crowd):
    table, x = crowd(people=30)
    table["split"] = np.where(table["gender"] == "f", "train", "test")
    assert "train split" not in notes(tffair.evaluate(embeddings=x, data=table))
    assert "15 scored people are in the train split" in notes(
        tffair.evaluate(embeddings=x, data=table, split="all")
    )


def test_with_a_list_the_rates_are_the_lists(on_circle, tmp_path):
    table, x = on_circle(*TEST)
    table["path"] = ["a/a_0001.jpg", "a/a_0002.jpg", "b/b_0001.jpg", "b/b_0002.jpg"]
    (tmp_path / "pairs.txt").write_text("2 1\na 1 2\na 1 b 2\nb 1 2\na 2 b 2\n")
    report = tffair.evaluate(embeddings=x, data=table, pairs=str(tmp_path / "pairs.txt"), threshold=0.6)
    (point,) = report["operating_points"]
    assert (point["fmr"], point["fnmr"], point["groups"]["g"]["impostor_pairs"]) == (0, 0.5, 2)
    assert report["pairs"]["accuracy"] == 0.75


def test_the_summary_is_the_table_the_verdict_and_the_next_step(crowd, capsys):
    table, x = crowd()
    tffair.evaluate(embeddings=x, data=table)
    lines = capsys.readouterr().out.splitlines()
    assert [line.split()[:2] for line in lines[3:6]] == [["group", name] for name in "abc"]
    threshold, secure, rejected, step = lines[6:]
    assert threshold.startswith("FMR and FNMR at threshold")
    assert "target? No." in secure
    assert "significantly above it for group b." in secure
    assert "Group c is rejected significantly more than the others: in 66.11%" in rejected
    assert step.startswith("Next: Before you deploy, set a threshold that holds every group")
    (point,) = tffair.evaluate(embeddings=x, data=table, group_by="gender", fmr=0.01)["operating_points"]
    assert all(sentence.endswith("not significant.") for sentence in findings.worst_served(point))


def test_the_gate_fails_only_past_its_multiple():
    scores = np.r_[np.arange(100) >= 10, np.arange(100) >= 30, np.zeros(20)].astype(float)
    groups = np.repeat(list("abab"), [100, 100, 10, 10])
    table = {"score": scores, "same": np.arange(220) < 200, "group": groups}
    report = tffair.evaluate(scores=table, threshold=0.5)
    assert not gate(report, GateSettings(3))["failures"]
    (failure,) = gate(report, GateSettings(2.99))["failures"]
    assert (failure["group"], failure["ratio"], failure["overall"]) == ("b", pytest.approx(3), 0.2)


def test_the_gate_sets_the_status_and_still_writes_the_report(crowd, tmp_path):
    table, x = crowd()
    table.to_csv(tmp_path / "labels.csv", index=False)
    np.save(tmp_path / "x.npy", x)
    flags = [f"--embeddings={tmp_path / 'x.npy'}", f"--data={tmp_path / 'labels.csv'}"]
    assert evaluate.main([*flags, "--max_fmr=0.2"]) == 0
    assert evaluate.main([*flags, "--max_ratio=1.25", f"--out={tmp_path}"]) == 3
    assert "Gate failed" in (tmp_path / "report.html").read_text()
    with pytest.raises(tffair.InputError, match="fewer than two"):
        tffair.evaluate(embeddings=x, data=table.drop(columns="group"), max_ratio=2)


@pytest.mark.slow
def test_scores_and_embeddings_are_audited_without_tensorflow(crowd, tmp_path):
    table, x = crowd()
    table.assign(split=np.where(table["gender"] == "f", "val", "test")).to_csv(
        tmp_path / "labels.csv", index=False
    )
    np.save(tmp_path / "x.npy", x)
    pd.DataFrame({"score": [0.9, 0.1], "same": [1, 0]}).to_csv(tmp_path / "scores.csv", index=False)
    program = (
        "import sys; from launch.__main__ import main; sys.argv[1:] = ['evaluate', '--scores=scores.csv'];"
        "print(main()); sys.argv[2:] = ['--embeddings=x.npy', '--data=labels.csv', '--out=audit'];"
        "sys.argv.append('--post_hoc'); print(main(), 'tensorflow' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, cwd=tmp_path)
    assert "0" in done.stdout.splitlines(), done.stderr
    assert done.stdout.endswith("0 False\n"), done.stderr
    assert "FairCal" in (tmp_path / "audit/report.html").read_text()


def test_a_collapsed_encoders_rows_of_zeros_count_as_duplicates(crowd):
    table, x = crowd(people=4, images=3)
    assert count_duplicates(AllPairs(table, 0 * x))[0] == 11
