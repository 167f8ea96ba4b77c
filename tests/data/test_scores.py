import numpy as np
import pandas as pd
import pytest

import tffair
from tffair import InputError

CLEAN = "score,same,group\n0.75,1,a\n0.25,0,a\n0.5,1,b\n-0.5,0,b\n"


def points(**flags):
    return tffair.evaluate(**{"threshold": 0.6, **flags})["operating_points"]


@pytest.fixture
def file(tmp_path):
    def write(text):
        (tmp_path / "scores.csv").write_text(text, newline="")
        return tmp_path / "scores.csv"

    return write


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffMy scores\r\n\r\nScore;SAME;Group\r\n"
        "0,75;TRUE;a\r\n;;\r\n0,25;FALSE;a\r\n0,5;true;b\r\n-0,5;no;b",
        "\tgroup\tsame\tscore\n"
        "0\ta\tgenuine\t7.5e-1\n1\ta\timpostor\t.25\n2\tb\t1.0\t0.5\n3\tb\t-1\t\u22120.5\n",
        "score,same,Group A,group-b,identity_a,identity_b\n"
        ".75,1,a,a,,\n.25,0,a,a,,\n.5,1,b,b,,\n-.5,0,b,b,,\n",
    ],
)
def test_a_file_as_people_save_it_gives_the_clean_result(file, text):
    clean = points(scores=file(CLEAN))
    assert points(scores=pd.read_csv(file(CLEAN))) == clean == points(scores=file(text))
    assert [group["fnmr"] for group in clean[0]["groups"].values()] == [0, 1]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("0.25", "NaN", "line 3: the score 'NaN' is not a finite number"),
        ("0.25", "", "line 3: the score '' is not a finite number"),
        ("0.25", "inf", "not a finite number"),
        (",0,", ",1,", "single class: all 4 pairs to score are genuine"),
        (",1,", ",0,", "single class: all 4 pairs to score are impostor"),
        ("0.5,1", "0.5,2", "'2' is not 1 .genuine. or 0"),
        ("\n0.", "\n-9.", "look like distances. Add --distances"),
        ("0,b", "0,b.", "both 'b' and 'b.'"),
        ("same", "verdict", "needs a header with the columns score and same"),
        ("group", "group_a", "Fill in group_b too"),
    ],
)
def test_a_fault_is_named(file, old, new, message):
    with pytest.raises(InputError, match=message):
        points(scores=file(CLEAN.replace(old, new)))


def test_nan_in_an_array_is_named():
    with pytest.raises(InputError, match=r"row 1: the score .* not a finite number"):
        points(scores={"score": np.array([0.5, np.nan]), "same": np.array([True, False])})


def test_distances_give_the_errors_of_their_similarities(file):
    table = pd.read_csv(file(CLEAN))
    (found,) = points(scores=table.assign(score=1 - table["score"]), distances=True, threshold=0.4)
    assert found["groups"] == points(scores=table)[0]["groups"]
    with pytest.raises(InputError, match="Leave out --distances"):
        points(scores=table, distances=True)


def test_identities_widen_the_intervals_and_their_absence_is_said():
    people = np.repeat(np.arange(40), 20)
    same = np.arange(800) % 2 == 0
    table = pd.DataFrame({"score": 0.9 * same - 0.5 * (people < 8), "same": same})
    named = table.assign(identity_a=people, identity_b=np.where(same, people, people + 40))
    naive, aware = (tffair.evaluate(scores=each, threshold=0.6) for each in (table, named))
    assert ["independent pairs" in " ".join(each["notes"]) for each in (naive, aware)] == [True, False]
    narrow, wide = (np.ptp(each["operating_points"][0]["fnmr_interval"]) for each in (naive, aware))
    assert wide > 3 * narrow
    with pytest.raises(InputError, match="contradicts identity_a and identity_b"):
        points(scores=named.assign(identity_b=people))


def test_val_rows_set_the_threshold():
    table = {"score": [0.9, 0.5, 0.8, 0.6], "same": [1, 0, 1, 0], "split": ["val", "val", "test", "test"]}
    (point,) = points(scores=table, threshold=(), fmr=0.1)
    assert (point["threshold"], point["threshold_from"], point["fmr"]) == (
        pytest.approx(0.5),
        "the val pairs",
        1,
    )


@pytest.mark.parametrize(
    ("flags", "message"),
    [({"blur": 1}, "--blur does not apply to --scores"), ({"model": "run"}, "Give one of")],
)
def test_flags_of_another_input_are_refused(file, flags, message):
    with pytest.raises(InputError, match=message):
        points(scores=file(CLEAN), **flags)
