"""`debias --effort=tune`."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tffair
from tests.models.onnx_graphs import Graph, iresnet
from tffair.audit.inputs.opening import read_saved
from tffair.audit.inputs.splits import DataSettings
from tffair.data.index import Index
from tffair.data.readers.sources import load_index
from tffair.data.synthetic.dataset import SyntheticSettings
from tffair.debiasing import tuning
from tffair.debiasing.inputs import Original
from tffair.debiasing.settings import DebiasSettings
from tffair.debiasing.splitting import split_people
from tffair.images.faces import FaceSettings

SETTINGS = DebiasSettings(fmr=(0.01,), remedies=("centre",))


def people(images=2, **sizes):
    rows = [(f"{group}{n}", group.strip("_")) for group, size in sizes.items() for n in range(size)]
    table = pd.DataFrame(rows * images, columns=["identity", "group"])
    return Index(table.assign(path=table.index.astype(str)), Path(), "the data", "")


def test_only_those_train_whom_the_thresholds_can_spare():
    """Each of four groups needs 77 people for an FMR of 0.1%, as the manual's table says."""
    spare = pd.Series(tuning.spare_people(people(a=100, b=400, c=77, d=30), DebiasSettings()))
    assert spare.str[0].value_counts().to_dict() == {"b": 200, "a": 23}
    assert len(tuning.spare_people(people(_=400), DebiasSettings())) == 400 - 4 * 77
    with pytest.raises(tffair.InputError, match=r"can spare 4\. .* takes 77 fitting people in each of 4"):
        tuning.spare_people(people(a=78, b=78, c=78, d=78), DebiasSettings())
    with pytest.raises(tffair.InputError, match="can spare 0"):
        tuning.spare_people(people(images=1, a=400, b=400), DebiasSettings())


@pytest.mark.parametrize(
    ("helps", "kept", "harmed"),
    [("everyone", True, []), ("its trainers", False, []), ("b at a's cost", False, ["a"])],
)
def test_a_tuned_encoder_is_kept_only_if_other_people_gain_and_no_group_pays(
    planted, rng, helps, kept, harmed
):
    table, vectors = planted(people=480, spread=0.6)
    centres = pd.DataFrame(vectors).groupby(table["identity"]).transform("mean").to_numpy()

    def opened(rows):
        return Original.of(None, read_saved(rows, None), table, DataSettings(), FaceSettings(), None)

    original, trainers = opened(vectors), []
    split = split_people(original, SETTINGS)

    def tune(given):
        trainers.extend(given.split("train").names("identity"))
        assert not set(given.names("identity")) & set(split.tested.rated.names("identity"))
        spreads = {
            "everyone": np.full(len(table), 0.7),
            "its trainers": np.where(table["identity"].isin(trainers), 0.1, 1),
            "b at a's cost": np.where(table["group"] == "b", 0.7, 1.2),
        }
        source = opened(centres + spreads[helps][:, None] * (vectors - centres)).source
        source.matches.reasons[given.column(Index.ROW)[0]] = "blank"  # The original has a vector for it.
        return source

    system, section = tuning.try_tuning(original, split, tune, SETTINGS)
    assert (section["kept"], section["harmed"], system is not None) == (kept, harmed, kept)
    if kept:
        assert len(system.sample) == len(split.fitting) - 1
        calibrating = system.sample.index.take(system.sample.sets_threshold).names("identity")
        assert sorted([*calibrating, *trainers]) == sorted(split.fitting.names("identity"))
    if harmed:
        assert section["worst_change"]["interval"][1] < 0


@pytest.mark.long
def test_a_tuned_run_serves_its_own_encoder_and_refuses_the_old_vectors(tmp_path, monkeypatch, capsys):
    """A few steps cannot win, so the rule, which has its own test, is made to ask for nothing."""
    monkeypatch.setattr(tuning, "is_lower", lambda _: True)
    monkeypatch.setattr(tuning, "is_higher", lambda _: False)
    monkeypatch.setattr("tffair.training.exporting.tuned._MOST_STEPS", 3)
    sizes = {"synthetic_people": 60, "synthetic_held_out": 4, "synthetic_images": 4, "synthetic_size": 24}
    index = load_index("synthetic", SyntheticSettings.from_flags(sizes))
    synthetic = {"data": index.table.assign(path=index.files())}
    theirs = {
        "model": iresnet(Graph()).save(tmp_path / "m.onnx"),
        "metric": "euclidean",
        "input_check": False,
    }
    asked = {"fmr": 0.1, "post_hoc": False, "remedies": "centre"}
    run = tmp_path / "run"
    report = tffair.debias(**theirs, **synthetic, **asked, effort="tune", out=run)

    assert "every gallery must be enrolled again" in capsys.readouterr().out
    assert "fine_tuned" in report["note_codes"]
    assert "tffair-" not in json.dumps(report).replace(str(tmp_path), "")
    plain = tffair.debias(**theirs, **synthetic, **asked, out=tmp_path / "plain")
    assert report["before"]["operating_points"] == plain["before"]["operating_points"]
    exported = tffair.export(run=run, out=tmp_path / "served.onnx", force=True)
    assert "a fine-tuned copy of" in exported.with_suffix(".card.html").read_text()
    again = tffair.evaluate(model=exported, **synthetic, weight="people", post_hoc=False)
    for rate in ("threshold", "fmr", "fnmr"):
        assert again["operating_points"][0][rate] == pytest.approx(
            report["operating_points"][0][rate], abs=1e-3
        )

    old = tffair.embed(**theirs, **synthetic, out=tmp_path / "old.npz")
    new = tffair.embed(**{**theirs, "model": run / "encoder.onnx"}, **synthetic, out=tmp_path / "new.npz")
    assert 0 < np.abs(new["embedding"] - old["embedding"]).mean() < 0.5 * old["embedding"].std()
    tffair.embed(model=run, embeddings=tmp_path / "new.npz", force=True)
    np.savez(tmp_path / "bare.npz", path=old["path"], embedding=old["embedding"])
    for file, cause in {"old.npz": "takes the vectors of", "bare.npz": "has a fine-tuned encoder"}.items():
        with pytest.raises(tffair.InputError, match=cause):
            tffair.embed(model=run, embeddings=tmp_path / file, force=True)


def test_tuning_needs_the_encoder(planted, tmp_path):
    table, vectors = planted()
    with pytest.raises(tffair.InputError, match=r"needs the images, and the encoder as an \.onnx file"):
        tffair.debias(embeddings=vectors, data=table, effort="tune", out=tmp_path / "run")
