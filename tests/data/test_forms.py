"""The same labels, scores and pairs in the several forms that people keep them in."""

import numpy as np
import pandas as pd
import pytest

import tffair
from tffair import InputError
from tffair.data.readers.image_sets.folders import read_folder
from tffair.data.readers.image_sets.manifest import read_manifest
from tffair.data.readers.tabular.cells import to_numbers

PEOPLE = np.repeat(np.arange(12), 3)
X = np.random.default_rng(0).normal(size=(12, 6))[PEOPLE] + np.random.default_rng(1).normal(size=(36, 6))
LABELS = pd.DataFrame(
    {"path": [f"p{p}/{n}.jpg" for n, p in enumerate(PEOPLE)], "identity": PEOPLE, "group": PEOPLE % 2 + 1}
)
FIRST, SECOND = np.triu_indices(36, 1)
SAVERS = {
    "t.csv.gz": lambda table, path: table.to_csv(path, index=False),
    "t.txt": lambda table, path: table.to_csv(path, index=False, sep=" "),
    "t.parquet": lambda table, path: table.to_parquet(path),
    "t.xlsx": lambda table, path: table.to_excel(path, index=False, startrow=2),
}


def errors(**flags):
    (point,) = tffair.evaluate(threshold=0.3, **flags)["operating_points"]
    return {name: (each["fmr"], each["fnmr"]) for name, each in point["groups"].items()}


@pytest.fixture(scope="module")
def clean():
    return errors(embeddings=X, data=LABELS)


@pytest.fixture(params=SAVERS)
def save(request, tmp_path):
    def write(table):
        SAVERS[request.param](table, tmp_path / request.param)
        return tmp_path / request.param

    return write


def test_a_manifest_in_any_container(save, clean):
    assert errors(embeddings=X, data=save(LABELS.assign(age="adult", note="x"))) == clean


def test_columns_chosen_by_number_keep_every_row(tmp_path):
    table = LABELS.set_axis(["file", "who", "race"], axis=1)
    table.to_parquet(tmp_path / "t.parquet")
    table.to_excel(tmp_path / "t.xlsx", header=False, index=False)
    for source in (table, tmp_path / "t.parquet", tmp_path / "t.xlsx"):
        index = read_manifest(source, labels_only=True, renames={"1": "path", "2": "identity"})
        assert list(index.column("path")) == list(LABELS["path"])


def test_a_frame_without_column_names_keeps_every_identity():
    assert len(read_manifest(pd.DataFrame(PEOPLE), labels_only=True)) == len(PEOPLE)


def test_scores_in_any_container_take_same_from_the_identities(save, clean):
    unit = X / np.linalg.norm(X, axis=1, keepdims=True)
    table = pd.DataFrame({"score": np.sum(unit[FIRST] * unit[SECOND], axis=1)})
    for side, rows in (("a", FIRST), ("b", SECOND)):
        table[[f"identity_{side}", f"group_{side}"]] = LABELS[["identity", "group"]].to_numpy()[rows]
    assert errors(scores=save(table)) == clean


def test_pairs_by_name_in_any_container(save, clean):
    paths, same = LABELS["path"].to_numpy(), np.where(PEOPLE[FIRST] == PEOPLE[SECOND], "Yes", "No")
    table = pd.DataFrame({"one": paths[FIRST], "two": paths[SECOND], "label": same})
    assert errors(embeddings=X, data=LABELS, pairs=save(table)) == clean
    table.loc[5, "label"] = "Yes"
    with pytest.raises(InputError, match="1 of the 630 pairs disagree with the data"):
        errors(embeddings=X, data=LABELS, pairs=save(table))


def test_embeddings_as_a_table_are_matched_by_their_paths(save, clean):
    table = pd.DataFrame(X).add_prefix("e").assign(path=LABELS["path"])[::-1].reset_index(drop=True)
    assert errors(embeddings=save(table), data=LABELS) == clean


@pytest.mark.parametrize(("column", "twin"), [("group", "1.0"), ("group", "01"), ("identity", "0.0")])
def test_two_spellings_of_a_number_make_no_new_label(column, twin):
    table = LABELS.astype(str)
    table.loc[0, column] = twin
    with pytest.raises(InputError, match="has both"):
        errors(embeddings=X, data=table)


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["1,060.5", "2,000"], [1060.5, 2000]),
        (["1.060,5", "0,25"], [1060.5, 0.25]),
        (["1 060", "7"], [1060, 7]),
        (["0,125", "1,060"], [0.125, 1.06]),
        (["1,060", "880"], [np.nan, 880]),
    ],
)
def test_a_separator_is_read_only_where_its_column_settles_it(cells, numbers):
    np.testing.assert_array_equal(to_numbers(pd.Series(cells)), numbers)


@pytest.mark.parametrize("age", ["forty", "-1", "inf"])
def test_a_faulty_age_stops_only_what_needs_it(age, clean):
    table = LABELS.assign(age=["30"] * 35 + [age])
    assert errors(embeddings=X, data=table) == clean
    with pytest.raises(InputError, match=f"the age '{age}' does not fit"):
        errors(embeddings=X, data=table, attributes="age")


def test_ages_in_bands_make_groups(clean):
    table = LABELS.assign(age=np.where(PEOPLE % 2, "more than 70", "3-9")).drop(columns="group")
    assert errors(embeddings=X, data=table, group_by="age") == {"3-9": clean["1"], "more than 70": clean["2"]}


def test_poses_under_a_person_are_no_groups(make_images):
    root = make_images([f"p{person}/{pose}/1.jpg" for person in range(3) for pose in ("a", "b")])
    with pytest.raises(InputError, match="--layout=person/pose"):
        read_folder(root)
    index = read_folder(root, "person/pose")
    assert (index.names("identity"), index.names("group")) == (["p0", "p1", "p2"], [])


@pytest.mark.parametrize(
    ("outer", "inner", "are_groups"),
    [(4, 1, True), (5, 2, False), (5, 3, True), (12, 3, True), (13, 3, False)],
)
def test_outer_folders_are_groups_only_if_they_are_few_or_well_filled(make_images, outer, inner, are_groups):
    root = make_images([f"g{group}/p{group}-{n}/1.jpg" for group in range(outer) for n in range(inner)])
    if are_groups:
        assert len(read_folder(root).names("group")) == outer
    else:
        with pytest.raises(InputError, match="more like people than like groups"):
            read_folder(root)


def test_folders_of_splits_give_the_splits(make_images):
    root = make_images(
        [f"{split}/{split}{person}/1.jpg" for split in ("Train", "valid") for person in range(2)]
    )
    assert list(read_folder(root).table["split"]) == ["train", "train", "val", "val"]


@pytest.mark.parametrize("cell", ["", "n/a", "#DIV/0!"])
@pytest.mark.parametrize("row", [1, 30])
def test_a_faulty_cell_does_not_drop_its_dimension(tmp_path, cell, row):
    table = pd.DataFrame(X).add_prefix("e").astype(object)
    table.loc[row, "e2"] = cell
    table.to_csv(tmp_path / "e.csv", index=False)
    for source in (table, tmp_path / "e.csv"):
        with pytest.raises(InputError, match=r"column e2 .* is not a number"):
            errors(embeddings=source, data=LABELS)


def test_embeddings_with_decimal_commas(tmp_path, clean):
    pd.DataFrame(X).to_csv(tmp_path / "e.csv", index=False, header=False, sep=";", decimal=",")
    assert errors(embeddings=tmp_path / "e.csv", data=LABELS) == clean
