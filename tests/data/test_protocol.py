from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tffair import InputError
from tffair.data.index import Index
from tffair.data.protocol import Protocol, SplitSettings, hold_out
from tffair.data.readers.image_sets.folders import read_folder
from tffair.data.readers.pairs.pair_lists import read_pairs
from tffair.data.splits import MAX_HELD_OUT, divide_people

PAIRS = "2\t1\nAl_B\t1\t2\nAl_B\t1\tm.0c\t2\nm.0c\t1\t2\nm.0c\t1\tAl_B\t2\n"


def index_of(people, **columns):
    return Index(pd.DataFrame({"path": "x", "identity": people, **columns}), Path(), "data", "table")


def division(index):
    return dict(zip(index.column("identity"), index.column("split"), strict=True))


@given(st.lists(st.integers(0, 40).map(str), min_size=1), st.randoms())
def test_people_are_divided_whole_whatever_the_row_order(people, random):
    divided = divide_people(index_of(people), 0.1, 0.25)
    assert divided.table.groupby("identity")["split"].nunique().max() == 1
    assert division(divide_people(index_of(random.sample(people, len(people))), 0.1, 0.25)) == division(
        divided
    )


def test_the_division_is_fixed_for_good():
    found = division(divide_people(index_of(list("abcdefgh")), 0.25, 0.25))
    # SHA-256 of d, f, c and b begins 18, 25, 2e and 3e; those of the others begin higher.
    assert {p: s for p, s in found.items() if s != "train"} == {
        "d": "test",
        "f": "test",
        "c": "val",
        "b": "val",
    }


def test_each_group_gives_its_share_up_to_the_limit():
    table = divide_people(
        index_of([str(n) for n in range(100)], group=["a"] * 80 + ["b"] * 20), 0.1, 0.25
    ).table
    assert pd.crosstab(table["group"], table["split"]).to_numpy().tolist() == [[20, 52, 8], [5, 13, 2]]
    assert (
        len(divide_people(index_of([str(n) for n in range(10_000)]), 0.1, 0.25).split("test")) == MAX_HELD_OUT
    )


@pytest.fixture
def faces(make_images):
    return read_folder(make_images([f"{p}/{p}_000{n}.png" for p in ("Al_B", "Cy", "m.0c") for n in (1, 2)]))


def pairs_from(text, faces, index="same"):
    (faces.root / "pairs.txt").write_bytes(text.encode())
    return read_pairs(faces.root / "pairs.txt", faces if index == "same" else index)


@pytest.mark.parametrize("index", ["same", None])
@pytest.mark.parametrize(
    "text",
    [
        PAIRS,
        "\ufeff" + PAIRS.replace("\n", "\t\r\n\r\n"),
        PAIRS.replace("\t", "  "),
        PAIRS.replace("\t", ";"),
        "Test pairs, 2026 edition\n" + PAIRS.replace("\t", ","),
    ],
)
def test_a_pair_list_reads_the_same_however_it_was_saved(faces, text, index):
    pairs = pairs_from(text, faces, index)
    stems = [Path(path).stem for path in pairs.images.column("path")]
    assert [stems[row] for row in pairs.first] == ["Al_B_0001", "Al_B_0001", "m.0c_0001", "m.0c_0001"]
    assert [stems[row] for row in pairs.second] == ["Al_B_0002", "m.0c_0002", "m.0c_0002", "Al_B_0002"]
    assert (pairs.same.tolist(), pairs.folds) == ([True, False, True, False], 2)


def test_a_list_without_a_header_has_ten_folds(faces):
    assert pairs_from(PAIRS.partition("\n")[2] * 3, faces).folds == 10


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (PAIRS.replace("Al_B\t1\t2", "Al_B\t1\t9"), "line 2: .* no image named Al_B_0009"),
        (PAIRS.replace("Al_B\t1\t2", "Al_B\t1\tx"), "line 2: .* is not a pair"),
        (PAIRS.replace("m.0c\t1\t2", "m.0c"), "line 4: .* is not a pair"),
        (PAIRS.replace("2\t1\n", "10\t300\n", 1), "4 pairs, but its header promises 6000"),
        (PAIRS.partition("\n")[2], "too few for 10 folds"),
        ("Al_B\t1\t2\n" * 10, "both kinds"),
        ("", "no pairs"),
    ],
)
def test_a_faulty_pair_list_is_refused(faces, text, message):
    with pytest.raises(InputError, match=message):
        pairs_from(text, faces)


def test_listed_people_are_held_out_or_the_list_is_refused(faces):
    pairs = pairs_from(PAIRS, faces)
    assert division(hold_out(faces, pairs, SplitSettings(0, 0))) == {
        "Al_B": "test",
        "Cy": "train",
        "m.0c": "test",
    }
    with pytest.raises(InputError, match="names 2 people of the train split, such as Al_B"):
        hold_out(divide_people(faces, 0, 0), pairs, SplitSettings())


@pytest.mark.parametrize("people", ["aab", "abc"])
def test_a_test_split_without_both_kinds_of_pair_is_refused(people):
    with pytest.raises(InputError, match="Scoring needs two people or more, and two images"):
        Protocol.of(index_of(list(people), split=["test", "test", "train"]), None, "test")


def test_lfws_official_list(real_data):
    pairs = read_pairs(real_data / "lfw/pairs.txt", None)
    assert (pairs.folds, len(pairs.images)) == (10, 7701)
    assert pairs.same.tolist() == ([True] * 300 + [False] * 300) * 10
