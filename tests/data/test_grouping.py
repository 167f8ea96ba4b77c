import re

import pandas as pd
import pytest

import tffair
from tffair.data.readers.image_sets.manifest import read_manifest
from tffair.data.readers.labels.grouping import regroup


@pytest.fixture
def manifest(make_images):
    rows = [
        (f"{p}/{n}.png", p, ["NA", "south"][p % 2], "fm"[p // 2 % 2]) for p in range(32) for n in range(2)
    ]
    table = pd.DataFrame(rows, columns=["path", "identity", "Race", "gender"])
    table.loc[0, "gender"] = ""
    file = make_images(table["path"]) / "labels.csv"
    table.to_csv(file, index=False)
    return file


def test_groups_are_intersectional_and_an_empty_cell_gives_none(manifest):
    index = regroup(read_manifest(manifest), ["race", " Gender"])
    assert index.column("group")[:8].tolist() == [
        "",
        "NA & f",
        *["south & f"] * 2,
        *["NA & m"] * 2,
        *["south & m"] * 2,
    ]


def with_twin(manifest, twin):
    text = manifest.read_text().replace("south", "far south").replace("far south", twin, 1)
    manifest.write_text(text, encoding="utf-8")
    return regroup(read_manifest(manifest), ["race", "gender"])


@pytest.mark.parametrize(
    "twin", ["Far south", "far\xa0south", "far  south", "\N{FULLWIDTH LATIN SMALL LETTER F}ar south"]
)
def test_spellings_that_differ_in_case_form_or_spaces_are_one_value(manifest, twin):
    clean = regroup(read_manifest(manifest), ["race", "gender"]).column("group")
    assert list(with_twin(manifest, twin).column("group")) == [
        each.replace("south", "far south") for each in clean
    ]


def test_other_near_spellings_are_refused(manifest):
    with pytest.raises(tffair.InputError, match=re.escape("has both 'far south.' and 'far south'")):
        with_twin(manifest, "far south.")


@pytest.mark.slow
def test_evaluate_finds_the_runs_test_people_whatever_its_groups(manifest, tiny, tmp_path):
    flags = {flag: value for flag, value in tiny.items() if "synthetic" not in flag}
    report = tffair.train(out=tmp_path / "run", data=manifest, group_by="race,gender", **flags)
    same, coarse = (
        tffair.evaluate(model=tmp_path / "run", data=manifest, group_by=by) for by in (None, "race")
    )
    assert same["operating_points"] == report["operating_points"]
    assert len(same["operating_points"][0]["groups"]) == 4
    assert list(coarse["operating_points"][0]["groups"]) == ["NA", "south"]
    assert coarse["operating_points"][0]["threshold"] == report["operating_points"][0]["threshold"]
    assert {**coarse["identification"], "groups": 0} == {**report["identification"], "groups": 0}
