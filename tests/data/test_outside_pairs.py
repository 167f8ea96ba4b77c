"""A pair list whose images are not in --data."""

import pandas as pd
import pytest

import tffair
from tffair import InputError, formats, storage
from tffair.data.readers.sources import SourceSettings, load_pairs
from tffair.training.request import TrainRequest

RACES = ("African", "Asian")
FAST = {"image_size": 20, "embedding_size": 8, "batch_size": 8, "epochs": 1, "discount": False}


@pytest.fixture
def flags(make_images):
    """Twenty people of each race to train on, and two to test. The list names them without their race."""
    people = [(race, f"m.{race}{n}") for race in RACES for n in range(20)]
    root = make_images([f"train/{race}/{name}/{n}.jpg" for race, name in people for n in (1, 2)])
    make_images(
        [f"test/{race}/t{race}{p}/t{race}{p}_000{n}.jpg" for race in RACES for p in "ab" for n in (1, 2)]
    )
    lines = [f"t{race}a\t1\t2\nt{race}a\t1\tt{race}b\t2\n" for race in RACES]
    (root / "pairs.txt").write_text("".join(lines) * 10)
    return {"data": root / "train", "pairs": root / "pairs.txt", "pair_images": root / "test"}


def pairs_of(flags, missing=None, **more):
    return load_pairs(SourceSettings.from_flags({**flags, **more}), None, "test", missing)


def write_manifest(folder, **columns):
    paths = sorted(str(file.relative_to(folder)) for file in folder.rglob("*.jpg"))
    pd.DataFrame({"path": paths, **columns})[::-1].to_csv(folder / "labels.csv", index=False)


def test_the_groups_come_from_the_folders_or_their_manifest(flags):
    assert list(pairs_of(flags).images.column("group")) == ["African"] * 3 + ["Asian"] * 3
    write_manifest(flags["pair_images"], group=["x"] * 4 + ["NA"] * 4, gender=list("ffmm") * 2)
    assert list(pairs_of(flags).images.column("group")) == ["x"] * 3 + ["NA"] * 3
    assert [note.code for note in pairs_of(flags).images.notes] == ["marker_as_class"]
    assert pairs_of(flags, missing=["NA"]).images.names("group") == ["x"]
    assert list(pairs_of(flags, group_by="gender").images.column("group")) == list("ffm") * 2
    assert pairs_of(flags, group_by="camera").images.names("group") == ["NA", "x"]


def test_a_faulty_manifest_is_named_and_the_list_is_still_scored(flags):
    write_manifest(flags["pair_images"], split="later")
    notes = {note.code: note for note in TrainRequest.of(flags["data"] / "run", flags).job().notes}
    assert "is not train, val or test" in notes["pair_labels_unread"]
    assert "not given by group" in notes["pairs_without_groups"]


def test_in_a_flat_folder_rfws_lists_name_the_groups(flags, tmp_path):
    (flat := tmp_path / "flat").mkdir()
    for file in flags["pair_images"].rglob("*.jpg"):
        file.rename(flat / file.name)
    for race, lines in zip(RACES, (slice(0, 2), slice(2, 4)), strict=True):
        text = "".join(flags["pairs"].read_text().splitlines(keepends=True)[lines])
        (flat / f"{race}_pairs.txt").write_text(text * 10)
    pairs = pairs_of(flags, pairs=flat, pair_images=flat)
    assert list(pairs.images.column("group")[pairs.first]) == ["African"] * 20 + ["Asian"] * 20


def people_of(request):
    data = request.job().config["data"]
    return [data[split]["people"] for split in ("train", "val", "test")]


def test_all_but_the_val_people_train_unless_a_share_is_given(flags, tmp_path):
    assert people_of(TrainRequest.of(tmp_path / "run", flags)) == [36, 4, 0]
    assert people_of(TrainRequest.of(tmp_path / "run", {**flags, "test_share": 0.25})) == [26, 4, 10]


def test_someone_whom_the_list_names_without_their_race_is_not_trained_on(flags, tmp_path):
    (flags["data"] / "Asian/m.Asian0").rename(flags["data"] / "Asian/tAsiana")
    job = TrainRequest.of(tmp_path / "run", flags).job()
    assert job.index.split("test").names("identity") == ["Asian/tAsiana"]


def test_a_run_that_began_with_test_people_and_without_the_groups_keeps_its_split(flags, tmp_path):
    (flags["data"] / "Asian/m.Asian0").rename(flags["data"] / "Asian/tAsiana")
    run = tmp_path / "run"
    earlier = TrainRequest.of(run, {**flags, "test_share": 0.25})
    config = {**earlier.job().config, "flags": TrainRequest.of(run, flags).given}
    config["data"]["listed_people"] = []
    storage.write_json(run / "config.json", formats.RUN, config)
    write_manifest(flags["pair_images"], group="other")
    moved = {**flags, "data": flags["data"].rename(tmp_path / "moved")}
    assert people_of(TrainRequest.of(run, moved)) == [26, 4, 10]


def test_photographs_that_are_not_aligned_are_refused_before_training(flags, make_images, tmp_path):
    root = flags["pair_images"].parent
    make_images([file.relative_to(root) for file in flags["pair_images"].rglob("*.jpg")], (400, 400))
    with pytest.raises(InputError, match="test do not look like aligned crops"):
        TrainRequest.of(tmp_path / "run", flags).job()


@pytest.mark.slow
def test_a_run_is_reported_by_race_and_evaluate_repeats_that(flags, tmp_path, without_pages):
    report = tffair.train(out=tmp_path / "run", **flags, **FAST, guards=False)
    assert tuple(report["pairs"]["groups"]) == RACES
    again = tffair.evaluate(model=tmp_path / "run", **flags, guards=False)
    assert (again["pairs"], again["data"]) == (report["pairs"], report["data"])


@pytest.mark.long
def test_without_test_people_the_diagnostics_take_the_lists_and_debias_cross_fits(
    flags, tmp_path, without_pages
):
    run = tmp_path / "run"
    report = tffair.train(out=run, **flags, **FAST, method="gac", guards=False, val_share=0.4)
    assert report["group_classifier"]["groups"]["Asian"]["images"] == 3
    fair = tffair.debias(
        model=run, data=flags["data"], out=tmp_path / "fair", guards=False, remedies="cohort"
    )
    assert not fair["debias"]["has_test_people"]
