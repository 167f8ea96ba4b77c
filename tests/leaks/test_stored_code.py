"""Opening a stored thing never runs code that its files name. The user's own naming of it does."""

import importlib
import json
import shutil
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import tffair
from tests.test_plugins import REMEDY_AND_FORMAT
from tffair import InputError, discovery, stack
from tffair.inference.feed_check import synthetic_faces
from tffair.inference.python_models import read_keras
from tffair.inference.saved_models import load_saved_model
from tffair.matching.remedies.remedy import FITTED_PARTS
from tffair.methods import registry

MARKING = "import pathlib\npathlib.Path(__file__).with_name('imported').touch()\n"
HEAD = """
from tffair.plugins import CosineHead, register_head
from tffair.layers import CosFaceHead
register_head("theirs")(type("Theirs", (CosineHead,), {"LAYER": CosFaceHead}))
"""
MODEL = """
import importlib
keras = importlib.import_module({keras!r})
class Doubling(keras.Model):
    def call(self, inputs):
        return 2 * keras.layers.Flatten()(inputs)
"""


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch, no_plugins):
    monkeypatch.chdir(tmp_path)


def forget_the_plugin():
    """As in a new process."""
    discovery.MODULES.clear()
    discovery.LOADED.discard("theirs")
    registry.METHODS.pop("theirs", None)
    FITTED_PARTS.pop("scale", None)
    sys.modules.pop("theirs", None)
    Path("imported").unlink(missing_ok=True)


def assert_each_needs_the_flag(calls, part):
    for name, call in calls.items():
        forget_the_plugin()
        with pytest.raises(InputError, match=f"needs {part} from the plug-in theirs.* --plugins"):
            call()
        assert not Path("imported").exists(), name
        call(plugins="theirs.py")
        assert Path("imported").exists(), name


@pytest.mark.slow
def test_a_debias_runs_plugin_is_loaded_only_where_the_user_names_it(planted, without_pages, monkeypatch):
    Path("theirs.py").write_text(MARKING + REMEDY_AND_FORMAT.partition("@register_format")[0])
    table, vectors = planted(people=80)
    vectors[:, 0] *= 9  # So that the remedy has something to gain.
    np.savez("e.npz", path=table["path"].to_numpy(str), embedding=vectors)
    saved = {"embeddings": "e.npz", "data": table}
    flags = {"fmr": 0.05, "post_hoc": False, "max_ratio": 99, "metric": "cosine"}
    tffair.debias(out="run", plugins="theirs.py", remedies="scale", **saved, **flags)

    run = {"model": "run", "force": True}
    log = table.assign(time="2026-01-01 07:00")
    calls = {
        "load": lambda **more: tffair.load(**run, **more),
        "load_gallery": lambda **more: tffair.load_gallery("e.npz", **run, **more),
        "verify": lambda **more: tffair.verify(images=table["path"][:2], embeddings="e.npz", **run, **more),
        "embed": lambda **more: tffair.embed(**saved, **run, **more),
        "evaluate": lambda **more: tffair.evaluate(model="run", **saved, **more),
        "search": lambda **more: tffair.search(gallery="e.npz", probes="e.npz", **run, **more),
        "enrol": lambda **more: tffair.enrol(gallery="staff.faiss", **saved, **run, **more),
        "monitor": lambda **more: tffair.monitor(model="run", embeddings="e.npz", data=log, **more),
        "export": lambda **more: tffair.export(run="run", out="a.onnx", force=True, **more),
    }
    assert_each_needs_the_flag(calls, "--remedies=scale")

    # The record may also name a file, wherever that lies.
    record = json.loads(Path("run/debias.json").read_text())
    record["plugins"]["--remedies=scale"] = str(Path("theirs.py").absolute())
    Path("run/debias.json").write_text(json.dumps(record))
    forget_the_plugin()
    for call in [*calls.values(), lambda: tffair.debias(model="run", out="second", **saved, **flags)]:
        with pytest.raises(InputError, match="--plugins"):
            call()
    assert not Path("imported").exists()


@pytest.fixture
def trained_with_a_plugin(tiny, train_weights):
    Path("theirs.py").write_text(MARKING + HEAD)
    flags = {**tiny, "method": "theirs", "epochs": 1}
    train_weights(Path("run"), plugins="theirs.py", **flags)
    return flags


def test_a_trained_runs_plugin_is_loaded_only_where_the_user_names_it(
    trained_with_a_plugin, tiny, train_weights
):
    faces = {flag: value for flag, value in tiny.items() if flag.startswith("synthetic_")}
    calls = {
        "resume": lambda **more: train_weights(Path("run"), **trained_with_a_plugin, **more),
        "init": lambda **more: train_weights(Path("heir"), **{**tiny, "epochs": 0}, init="run", **more),
        "load": lambda **more: tffair.load("run", **more),
        "export": lambda **more: tffair.export(run="run", out="models", **more),
        "gradcam": lambda **more: tffair.gradcam(
            runs="run", data="synthetic", out="maps.png", **faces, **more
        ),
    }
    assert_each_needs_the_flag(calls, "--method=theirs")


@pytest.mark.long
def test_a_sweeps_workers_have_the_plugins_of_its_command_and_no_others(trained_with_a_plugin, tiny):
    # Python finds an installed plug-in by a folder such as this one, anywhere on its path.
    (installed := Path("theirs-1.dist-info")).mkdir()
    (installed / "METADATA").write_text("Name: theirs\nVersion: 1")
    (installed / "entry_points.txt").write_text("[tffair.plugins]\ntheirs = theirs")
    Path("plugins").mkdir()
    shutil.copy("theirs.py", "plugins")
    Path("spec.toml").write_text('seeds = [0]\n[flags]\ninit = "run"')
    forget_the_plugin()
    sys.path.remove(str(Path.cwd()))

    with pytest.raises(InputError, match="needs --method=theirs from the plug-in theirs"):
        tffair.sweep(spec="spec.toml", dry_run=True, **tiny)
    assert not Path("imported").exists()
    (run,) = tffair.sweep(spec="spec.toml", dry_run=True, plugins="plugins/theirs.py", **tiny)["runs"]
    assert run["state"] == "new"


@pytest.fixture(params=[2, 3])
def keras(request):
    if request.param == 3 and not stack.IS_CURRENT:
        pytest.skip("Keras 3 is on the second stack")
    return stack.keras if request.param == 2 else importlib.import_module("keras")


def save_with(keras, layer):
    layers = keras.layers
    keras.Sequential([keras.Input((8, 8, 3)), layers.Flatten(), layers.Dense(32), layer]).save("a.keras")


def rewrite(change):
    """`change` alters the members of a.keras, whose configuration it gets as a mapping."""
    with zipfile.ZipFile("a.keras") as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    config = json.loads(members["config.json"])
    change(members, config["config"]["layers"][-1])
    with zipfile.ZipFile("a.keras", "w") as archive:
        for name, content in {**members, "config.json": json.dumps(config)}.items():
            archive.writestr(name, content)


def function(module, name):
    return {"module": module, "class_name": "function", "config": name, "registered_name": name}


def with_activation(activation):
    return lambda members, layer: layer["config"].update(activation=activation)


def as_layer(name, module="keras.layers", **config):
    return lambda members, layer: layer.update(class_name=name, module=module, config=config)


CHANGES = {
    "a module's layer": as_layer("Doubling", "theirs"),
    "a module's function": with_activation(function("theirs", "double")),
    "a loaded module's function": with_activation(function("os", "getcwd")),
    "a function of Python's": with_activation(function("builtins", "print")),
    "a utility of Keras's": with_activation(function("keras.utils", "set_random_seed")),
    "what Keras has imported": with_activation(function("keras.src.activations", "sys.getsizeof")),
    "a type of a module's": with_activation(
        {"class_name": "__typespec__", "module": "theirs", "spec_name": "TensorSpec", "config": []}
    ),
    "a function of TensorFlow's": as_layer("TFOpLambda", None, function="io.write_file"),
    "a method": as_layer("InstanceMethod", None, attr_name="numpy"),
    "pickled weights": lambda members, _: members.update(
        {"model.weights.npz": members.pop("model.weights.h5")}
    ),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_keras_file_that_names_code_is_refused(keras, change, monkeypatch):
    Path("theirs.py").write_text(MARKING)
    monkeypatch.syspath_prepend(Path.cwd())
    save_with(keras, keras.layers.Activation("tanh"))
    tffair.load("a.keras")
    rewrite(CHANGES[change])
    with pytest.raises(InputError, match="runs no code that a file names"):
        tffair.load("a.keras")
    assert not Path("imported").exists()


def test_a_keras_file_with_a_lambda_is_refused(keras):
    save_with(keras, keras.layers.Lambda(lambda inputs: 2 * inputs))
    with pytest.raises(InputError, match="needs a Python lambda"):
        tffair.load("a.keras")


def test_a_keras_files_own_class_is_loaded_where_the_user_names_it(keras):
    registering = "keras.saving.register_keras_serializable('theirs')(Doubling)" * (keras is not stack.keras)
    Path("theirs.py").write_text(MARKING + MODEL.format(keras=keras.__name__) + registering)
    discovery.load_plugins("theirs.py")
    model = sys.modules["theirs"].Doubling()
    model(np.zeros((1, 112, 112, 3), "f"))
    model.save("a.keras")
    forget_the_plugin()
    keras.saving.get_custom_objects().pop("theirs>Doubling", None)
    with pytest.raises(InputError, match=r"needs theirs\.Doubling.*--plugins"):
        tffair.load("a.keras")
    assert not Path("imported").exists()
    faces = synthetic_faces(1, 2)
    found = tffair.load("a.keras", plugins="theirs.py", aligned=True).embed(faces)["embedding"]
    np.testing.assert_allclose(found, tffair.load(model, aligned=True).embed(faces)["embedding"], atol=1e-6)


def test_a_keras_file_with_arithmetic_and_our_layers_still_opens(keras):
    is_keras_2 = keras is stack.keras
    ours = importlib.import_module("tffair.layers" if is_keras_2 else "tffair.layers.keras3")
    ops = tf if is_keras_2 else keras.ops
    images = keras.Input((8, 8, 3))
    maps = keras.layers.Conv2D(4, 3, activation="swish", kernel_regularizer="l2")(
        images[:, :, :, ::-1] / 255 - 0.5
    )
    rows = ops.reshape(ops.transpose(ours.BatchNorm()(maps), (0, 3, 1, 2)), (-1, 144))
    model = keras.Model(images, rows / ops.sqrt(ops.square(rows) + 1))
    model.compile("adam", "mse")
    model.save("a.keras")
    batch = np.random.default_rng(0).uniform(0, 255, (2, 8, 8, 3)).astype("f")
    np.testing.assert_allclose(read_keras(Path("a.keras"), None).run(batch), model(batch), atol=1e-5)


EFFECTS = {
    "WriteFile": lambda: tf.io.write_file("written", "text"),
    "SaveV2": lambda: tf.raw_ops.SaveV2(
        prefix="written", tensor_names=["a"], shape_and_slices=[""], tensors=[1]
    ),
    "PrintV2": lambda: tf.print("text", output_stream="file://written"),
    "ReadFile": lambda: tf.io.read_file("written"),
}


@pytest.mark.parametrize("operation", EFFECTS)
def test_a_saved_model_that_reaches_outside_is_refused(operation):
    @tf.function(input_signature=[tf.TensorSpec([None, 8, 8, 3])], autograph=False)
    def embed(images):
        def with_effect():
            with tf.control_dependencies([each for each in [EFFECTS[operation]()] if each is not None]):
                return tf.identity(images)

        return tf.reshape(tf.cond(tf.size(images) > 0, with_effect, lambda: images), [-1, 192])

    tf.saved_model.save(tf.Module(), "model", embed)
    with pytest.raises(InputError, match=f"has the operation {operation}"):
        tffair.load("model")
    assert list(Path().glob("written*")) == []


@pytest.mark.parametrize("writes_on_loading", [False, True])
def test_a_first_version_saved_model_is_judged_by_what_it_would_run(writes_on_loading):
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        images = v1.placeholder(tf.float32, [None, 4])
        embedding = images * v1.Variable(tf.ones([4]), use_resource=False)
        writing = tf.io.write_file("written", "text")
        session.run(v1.global_variables_initializer())
        on_loading = writing if writes_on_loading else None
        v1.saved_model.simple_save(session, "model", {"images": images}, {"embedding": embedding}, on_loading)
    if writes_on_loading:
        with pytest.raises(InputError, match="has the operation WriteFile"):
            load_saved_model(Path("model"))
    else:
        assert list(load_saved_model(Path("model")).signatures) == ["serving_default"]
    assert not Path("written").exists()
