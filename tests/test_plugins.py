import json
import shutil
import sys

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import tffair
from launch import export, train
from tests import harness
from tffair import InputError, discovery, plugins
from tffair.stack import keras
from tffair.training.recipe import Recipe

OUTSIDE = {
    "method": "centre,rlrbn,combined",
    "backbone": "plain",
    "centre_weight": 0.5,
    "combined_angle": 0.2,
}
MODULE = """
from tffair.plugins import Method, register_method
def register():
    register_method("mine")(type("Mine", (Method,), {}))
"""


@pytest.mark.long
def test_the_examples_go_through_train_resume_sweep_and_export(
    no_plugins, tiny, tmp_path, saved_state, capsys
):
    """The sweep's own processes resume the run, so nothing that this process registered can help them."""
    folder = shutil.copytree(harness.ROOT / "examples", tmp_path / "mine")
    files = [str(file) for file in folder.glob("*.py")]
    flags = {**tiny, **OUTSIDE, "rlrbn_control": "threshold", "rlrbn_grid": "0.3,0.4", "seed": 0}
    (tmp_path / "flags").write_text(f"--plugins={','.join(files)}")
    run, arguments = tmp_path / "run", [f"--{flag}={value}" for flag, value in flags.items()]
    assert train.main([f"--flagfile={tmp_path / 'flags'}", f"--out={run}", *arguments]) == 0
    settings = json.loads((run / "config.json").read_text())["settings"]
    assert (settings["method"], settings["margin"]) == (["combined", "rlrbn", "centre"], 0.15)
    history = pd.read_csv(run / "history.csv")
    np.testing.assert_allclose(
        history["loss"], history["identity_loss"] + 0.5 * history["centre_loss"], rtol=1e-5
    )
    assert history.filter(like="margin/").iloc[0].tolist() == [0.15, 0.3, 0.3, 0.3]
    assert (tffair.export(run=run, out=tmp_path / "models") / "saved_model.pb").exists()

    copy = tmp_path / "sweep/run-seed0"
    shutil.copytree(run, copy, ignore=shutil.ignore_patterns("epoch-2", "encoder", "report.json"))
    (copy.parent / "sweep.json").write_text('{"format": 1, "seconds": {}}')
    (spec := tmp_path / "spec.toml").write_text(
        f"seeds = [{flags.pop('seed')}]\n[flags]\nplugins = {json.dumps(files)}"
    )
    assert tffair.sweep(spec=spec, out=copy.parent, **flags)["runs"][0]["state"] == "finished"
    for name, value in saved_state(run).items():
        np.testing.assert_allclose(saved_state(copy)[name], value, atol=1e-4, err_msg=name)

    shutil.rmtree(folder)
    discovery.MODULES.clear()
    del sys.modules["combined_margin"]
    capsys.readouterr()
    assert export.main([f"--run={run}"]) == train.main([f"--out={run}", *arguments]) == 1
    assert (
        capsys.readouterr().err.count(
            "needs --method=combined from the plug-in combined_margin, which is missing"
        )
        == 2
    )


def test_the_examples_are_short(examples):
    assert [len(harness.ROOT.joinpath(file).read_text().splitlines()) < 60 for file in examples] == [True] * 3


def test_the_head_leads_whatever_the_order_of_names_or_of_registration(no_plugins):
    plugins.register_method("zeta")(type("Zeta", (plugins.Method,), {}))
    plugins.register_head("omega")(type("Omega", (plugins.CosineHead,), {"BASE_MARGIN": 0.4}))
    plugins.register_method("alpha")(type("Alpha", (plugins.Method,), {}))
    recipe = Recipe.from_flags({"method": "zeta,dal,alpha,mrbn,omega"})
    assert (recipe.run.method, recipe.as_flags()["margin"]) == (
        ("omega", "mrbn", "dal", "alpha", "zeta"),
        0.4,
    )
    with pytest.raises(InputError, match="arcface and omega, but a run has one identity loss"):
        Recipe.from_flags({"method": "omega,arcface"})


def test_a_module_in_the_working_folder_is_found(no_plugins, tmp_path, monkeypatch, capsys):
    (tmp_path / "my_plugin.py").write_text(MODULE + "register()")
    monkeypatch.chdir(tmp_path)
    assert train.main(["--plugins=my_plugin", "--help"]) == 0
    assert "distil, mine" in " ".join(capsys.readouterr().out.split())


def test_entry_points_are_found_and_a_broken_one_stops_nothing(no_plugins, tmp_path, capsys):
    (tmp_path / "my_plugin.py").write_text(MODULE)
    (info := tmp_path / "mine-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: mine\nVersion: 1")
    (info / "entry_points.txt").write_text("[tffair.plugins]\na = absent_plugin\nb = my_plugin:register")
    sys.path.append(str(tmp_path))
    tffair.discovery._load_installed.cache_clear()
    assert train.main(["--help"]) == 0
    assert discovery.MODULES == {"--method=mine": "my_plugin"}
    assert "absent_plugin is left out" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("absent", "No module named 'absent'"),
        ("absent.py", "no such file"),
        ("json.py", "rename the file"),
        (".x", "not the name"),
    ],
)
def test_a_plugin_that_cannot_be_imported_is_named(no_plugins, tmp_path, monkeypatch, name, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "json.py").touch()
    with pytest.raises(InputError, match=f"Cannot import the plug-in {name}: .*{message}"):
        tffair.train(plugins=name)


@pytest.mark.parametrize(
    ("register", "name", "part", "message"),
    [
        (plugins.register_method, "dal", plugins.Method, "which tffair already has"),
        (plugins.register_backbone, "small", abs, "which tffair already has"),
        (plugins.register_method, "a,b", plugins.Method, "lower-case letters"),
        (plugins.register_head, "mine", plugins.Method, "must subclass Head"),
        (plugins.register_method, "mine", abs, "must subclass Method"),
    ],
)
def test_a_faulty_registration_is_refused(no_plugins, register, name, part, message):
    with pytest.raises(InputError, match=message):
        register(name)(part)


def test_what_a_plugin_cannot_do_is_said_before_training(examples, tiny, tmp_path):
    exec(MODULE + "register()", {"__name__": "__main__"})
    (spec := tmp_path / "spec.toml").write_text("seeds = [0]")
    with pytest.raises(InputError, match="--method=mine is registered by the running script"):
        tffair.sweep(spec=spec, method="mine", out=tmp_path / "out")
    with pytest.raises(InputError, match="GAC needs one of the backbones"):
        tffair.train(**tiny, method="gac", backbone="plain", out=tmp_path / "out")
    plugins.register_method("typo")(type("Typo", (plugins.Method,), {"PRESETS": {"small": {"margn": 0}}}))
    with pytest.raises(InputError, match="Did you mean --margin"):
        Recipe.from_flags({"method": "typo"})


def test_regularisers_count_and_unbuilt_layers_are_refused(no_plugins, trained, prepared):
    class Idle(plugins.Method):
        def build(self, embedding_size):
            self.layers = [keras.layers.Dense(2, kernel_regularizer=keras.regularizers.L2(3), name="idle")]
            self.layers[0](tf.zeros([1, 4]))

        def loss(self, features, batch):
            return tf.constant(0.0), {}

    plugins.register_method("idle")(Idle)
    before, after, _ = trained(method="idle", steps=1, warmup=0, weight_decay=0, learning_rate=0.1)
    np.testing.assert_allclose(after["idle/kernel"], (1 - 0.1 * 2 * 3) * before["idle/kernel"], atol=1e-6)
    Idle.build = lambda self, size: self.layers.append(keras.layers.Dense(2))
    with pytest.raises(InputError, match=r"Idle\.build must call each of its layers once"):
        prepared(method="idle")


REMEDY_AND_FORMAT = """
import dataclasses, shutil, tempfile
from pathlib import Path
import numpy as np
from tffair.plugins import Exported, Part, register_format, register_remedy

@register_remedy("scale")
@dataclasses.dataclass(frozen=True, eq=False)
class Scale(Part):
    factors: np.ndarray

    @classmethod
    def fit(cls, faces, labels):
        return cls(1 / faces.vector.std(axis=0))

    def __call__(self, faces, ops):
        return faces.with_vector(faces.vector * self.factors, ops)

@register_format("zip")
def write_zip(request):
    with tempfile.TemporaryDirectory() as folder:
        request.export_as("onnx", Path(folder, "model.onnx"))
        return Exported(Path(shutil.make_archive(str(request.out), "zip", folder)))
"""


def test_a_remedy_and_an_export_format_plug_in(no_plugins, planted, tmp_path, without_pages):
    (tmp_path / "mine.py").write_text(REMEDY_AND_FORMAT)
    table, vectors = planted(people=80)
    vectors[:, 0] *= 9  # So that the remedy has something to gain.
    flags = {"embeddings": vectors, "data": table, "fmr": 0.05, "post_hoc": False, "max_ratio": 99}
    report = tffair.debias(out=tmp_path / "run", plugins=tmp_path / "mine.py", remedies="scale", **flags)
    assert report["debias"]["parts"] == ["scale"]
    archive = tffair.export(run=tmp_path / "run", format="zip", out=tmp_path / "fair", force=True)
    shutil.unpack_archive(archive, tmp_path / "unpacked")
    expected = tffair.load(tmp_path / "run", force=True).score(vectors[0], vectors[:5])
    others = tffair.debias(out=tmp_path / "other", **flags)["debias"]["candidates"]
    assert not any("scale" in each["parts"] for each in others)

    discovery.MODULES.clear()
    del sys.modules["mine"]
    with pytest.raises(InputError, match="needs --remedies=scale from the plug-in mine"):
        tffair.load(tmp_path / "run")
    exported = tffair.load(tmp_path / "unpacked/model.onnx", force=True)
    assert exported.score(vectors[0], vectors[:5]) == pytest.approx(expected, abs=1e-5)
