import importlib.metadata
import json
import shutil

import numpy as np
import pandas as pd
import pytest

import tffair
from tffair.audit.report.assembling import ScoredSet, audit
from tffair.audit.settings import AuditSettings
from tffair.matching.metrics import unit_rows
from tffair.models.weights import named_weights
from tffair.training.job import prepare_job
from tffair.training.recipe import Recipe
from tffair.training.run_folder import RunFolder

FAST = {"image_size": 20, "embedding_size": 16, "batch_size": 8, "epochs": 1}


@pytest.fixture
def people(make_images):
    return make_images([f"p{person}/p{person}_000{n}.png" for person in range(12) for n in (1, 2, 3)])


def test_a_run_folder_has_its_parts(dal_run):
    config, report = (json.loads((dal_run / name).read_text()) for name in ("config.json", "report.json"))
    assert (config["format"], report["format"]) == (2, 1)
    assert config["label_maps"]["group"] == list("ABCD")
    assert config["versions"]["tensorflow"] == importlib.metadata.version("tensorflow")
    assert report["data"]["synthetic"]
    assert report["data"]["people"] == 12
    assert {"accuracy", "groups", "average", "std", "ser"} <= report["pairs"].keys()
    assert {"canonical_correlation", "probe", "dpl", "active_units"} <= report["dal"].keys()
    history = pd.read_csv(dal_run / "history.csv")
    assert history["step"].tolist() == [3, 6]
    assert history[["loss", "rho", "adversary_rho", "nuisance_variance", "val_rank1"]].notna().all(axis=None)
    assert list((dal_run / "logs").glob("events.*"))


@pytest.mark.long
def test_training_learns_to_tell_unseen_people_apart(optimised, tmp_path):
    data = {"synthetic_people": 100, "synthetic_held_out": 10, "synthetic_size": 24, "image_size": 20}
    job = prepare_job(Recipe.from_flags(data))
    untrained = job.inputs.extractor(job.recipe.make_encoder({}))
    blind = audit(
        ScoredSet.of(job.protocol, lambda index: unit_rows(untrained(index)["embedding"])),
        AuditSettings(post_hoc=False),
    )
    taught = tffair.train(out=tmp_path, epochs=14, **data)
    assert taught["pairs"]["accuracy"] > blind["pairs"]["accuracy"] + 0.1


@pytest.mark.slow
def test_a_manifest_with_gaps_trains_and_its_export_finds_the_same_test_people(people, tmp_path, capsys):
    files = sorted(path.relative_to(people) for path in people.glob("*/*"))
    table = pd.DataFrame({"path": files, "identity": [file.parent for file in files]})
    table.assign(age=[10, 50, None] * 12, group=["x", "x", None] * 12).to_csv(
        people / "list.csv", index=False
    )
    (people / "pairs.txt").write_text("p1\t1\t2\np1\t1\tp2\t3\n" * 10)
    flags = {"data": people / "list.csv", "pairs": people / "pairs.txt"}
    # TensorFlow reads brackets in a path as a pattern.
    run = tmp_path / "über run [1]"
    report = tffair.train(out=run, method="dal", **flags, **FAST)
    rows = report["training"]["images"] // 3
    assert report["training"] == {
        "images": 3 * rows,
        "people": rows,
        "without_group": rows,
        "without_age": rows,
    }
    assert f"without a group: {rows}; without an age: {rows}" in capsys.readouterr().err
    assert not {"p1", "p2"} & set(RunFolder(run).config["label_maps"]["identity"])
    again = tffair.evaluate(model=run / "encoder", data=flags["data"])
    assert (again["identification"], again["data"]["people"]) == (
        report["identification"],
        report["data"]["searched_people"],
    )
    assert (
        tffair.evaluate(model=run, pairs=flags["pairs"])["pairs"]["accuracy"] == report["pairs"]["accuracy"]
    )
    assert "trained on" in tffair.evaluate(model=run, data=flags["data"], split="all")["notes"][0]
    assert "trained on" in tffair.evaluate(model=run, data=people)["notes"][0]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"method": "dal"}, "DAL needs 2 to 1000 classes of 'age'"),
        ({"test_share": 0}, "Scoring needs two people"),
        ({"min_images": 4}, "0 people to train on"),
        ({"pairs": "absent.txt"}, "Cannot read absent.txt"),
        ({"method": "triplet", "images_per_person": 1}, "--images_per_person=2"),
        ({"devices": 4}, "--devices=4"),
        ({"init": "."}, "not a run folder"),
    ],
)
def test_what_would_fail_later_is_refused_before_anything_is_written(people, tmp_path, flags, message):
    with pytest.raises(tffair.InputError, match=message):
        tffair.train(out=tmp_path / "run", data=people, **FAST, **flags)
    assert not (tmp_path / "run").exists()


def test_a_broken_image_in_any_split_is_named_before_anything_is_written(people, tmp_path):
    for folder in people.iterdir():
        (folder / "bad.jpg").write_text("not an image")
    with pytest.raises(tffair.InputError, match=r"bad.jpg: it is damaged.* Nor 9 more"):
        tffair.train(out=tmp_path / "run", data=people, **FAST)
    assert not (tmp_path / "run").exists()


def test_init_starts_from_another_runs_encoder(dal_run, people, train_weights, tmp_path):
    with pytest.raises(tffair.InputError, match="--image_size=20 --embedding_size=16"):
        tffair.train(out=tmp_path / "run", data=people, init=dal_run, embedding_size=32)
    train_weights(tmp_path / "run", data=people, init=dal_run, learning_rate=1e-12, seed=5, **FAST)
    source, tuned = (named_weights([RunFolder(run).load_encoder()]) for run in (dal_run, tmp_path / "run"))
    for name in ("encoder/fc/kernel", "encoder/backbone/conv1/kernel"):
        np.testing.assert_allclose(tuned[name], source[name], atol=1e-6)


def test_a_newer_format_is_refused(dal_run, tmp_path):
    run = shutil.copytree(dal_run, tmp_path / "run")
    (run / "config.json").write_text('{"format": 99}')
    with pytest.raises(tffair.InputError, match=r"format 99.*Upgrade tffair"):
        tffair.export(run=run, out=tmp_path / "models")


@pytest.mark.long
def test_fgnet_trains_and_its_export_reproduces_the_report(real_data, tmp_path):
    report = tffair.train(
        out=tmp_path, data=real_data / "fgnet/images", method="dal", steps_per_epoch=2, **FAST
    )
    again = tffair.evaluate(model=tmp_path, data=real_data / "fgnet/images")
    assert report["data"]["people"] == 20
    del again["model"]["name"]
    assert report["about"].pop("discount_sha256") and report["conditions"]
    assert again == {key: report[key] for key in again}
