import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import text_format
from tensorflow_serving.config import model_server_config_pb2

import tffair
from tffair.deploy.exporting import versions
from tffair.layers import BatchNorm, winograd
from tffair.methods import registry
from tffair.models.backbones import BACKBONES
from tffair.models.weights import named_weights
from tffair.stack import keras
from tffair.training.exporting import trained
from tffair.training.exporting.folding import fold
from tffair.training.exporting.saved_model import release, writing
from tffair.training.exporting.saved_model.encoder_graph import write_saved_model
from tffair.training.recipe import Recipe

ROOT = Path(__file__).parents[3]
LABELS = {"group": ["a", "b"]}
DEEPER = ("iresnet34", "iresnet50", "iresnet100")  # These only repeat the blocks of IResNet-18 more often.


def encoder_of(method="cosface", **flags):
    """Every weight is random, so that no BatchNorm is close to doing nothing."""
    recipe = Recipe.from_flags({"method": method, "image_size": 20, "embedding_size": 8, **flags})
    encoder, rng = recipe.make_encoder(LABELS), np.random.default_rng(0)
    for name, weight in named_weights([encoder]).items():
        drawn = rng.normal(0, min(0.2, np.prod(weight.shape[:-1]) ** -0.5), weight.shape)
        weight.assign(np.exp(drawn) if name.endswith(("gamma", "variance")) else drawn)
    return encoder


@pytest.mark.long
def test_every_registered_methods_export_runs_in_the_servers_loader_without_tffair(examples, tmp_path):
    """Set TFFAIR_SERVER_PYTHON to load them in another TensorFlow."""
    kinds = {}
    for name in registry.METHODS:
        (method,) = Recipe.from_flags({"method": name}).make_methods()[-1:]
        kinds[(method.variant(LABELS), *map(type, method.refiners()))] = {"method": name}
    assert len(kinds) == 3  # Heads and margins leave the encoder as it is.
    samples = {}
    for number, flags in enumerate([*kinds.values(), {"method": "gac,rlrbn,dal"}, {"backbone": "plain"}]):
        encoder, folder = encoder_of(**flags), tmp_path / str(number)
        samples[folder] = release.CheckRequests.of(encoder, "sum")
        fold(encoder)
        write_saved_model(encoder, "sum", {}, folder)
        release.write_warm_up(folder, samples[folder].requests)
        assert release.unservable_ops(folder) == []
    command = [os.environ.get("TFFAIR_SERVER_PYTHON", sys.executable), ROOT / ".ci/replay.py", *samples]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    for replies, (requests, expected) in zip(json.loads(done.stdout), samples.values(), strict=True):
        assert replies.keys() == requests.keys()
        for name, reply in replies.items():
            np.testing.assert_allclose(reply["embedding"], expected[name]["embedding"], atol=1e-4)


def assert_folds(encoder, rng):
    images = rng.standard_normal((2, *encoder.settings.input_size, 3), "f")
    expected = encoder(images)["embedding"]
    fold(encoder)
    np.testing.assert_allclose(encoder(images)["embedding"], expected, atol=1e-4 * np.abs(expected).max())


@pytest.mark.slow
@pytest.mark.parametrize("name", [*(name for name in BACKBONES if name not in DEEPER), "plain"])
def test_every_registered_backbone_folds_to_the_same_embeddings(examples, real_small, rng, name):
    assert_folds(encoder_of(backbone=name), rng)


class Standardised(keras.layers.Conv2D):
    def convolution_op(self, inputs, kernel):
        return super().convolution_op(inputs, kernel / tf.math.reduce_std(kernel, [0, 1, 2]))


@pytest.mark.parametrize(
    "before",
    [
        lambda: keras.layers.Conv2D(3, 3),
        lambda: keras.layers.Conv2D(3, 3, activation="relu"),
        lambda: keras.layers.Conv2DTranspose(3, 3),
        lambda: keras.layers.DepthwiseConv2D(3),
        lambda: Standardised(3, 3),
        lambda: lambda x: (conv := keras.layers.Conv2D(3, 1))(conv(x)),
        lambda: lambda x: (norm := BatchNorm())(keras.layers.Conv2D(3, 1)(norm(x))),
        lambda: keras.Sequential([keras.layers.Conv2D(3, 3), keras.layers.BatchNormalization()]),
        lambda: keras.layers.GlobalAveragePooling2D(),
    ],
)
def test_folding_changes_nothing_whatever_comes_before_a_batch_norm(no_plugins, rng, before):
    registry.register_backbone("odd")(lambda images: BatchNorm()(before()(images)))
    assert_folds(encoder_of(backbone="odd"), rng)


def test_folding_leaves_only_the_batch_norms_before_a_convolution():
    encoder = encoder_of("cosface")
    fold(encoder)
    assert [name for name in named_weights([encoder]) if "variance" in name] == [
        "encoder/backbone/layer1.0.bn1/moving_variance"
    ]


@pytest.mark.parametrize("slope", [-0.5, 1.5])
def test_folding_keeps_any_slope_of_prelu(rng, slope):
    encoder = encoder_of("cosface")
    encoder.backbone.get_layer("prelu").alpha[0, 0, 3].assign(slope)
    images = rng.standard_normal((2, 20, 20, 3), "f")
    expected = encoder(images)["embedding"]
    fold(encoder)
    np.testing.assert_allclose(encoder(images)["embedding"], expected, atol=1e-4)


def test_only_an_export_that_asks_for_it_has_winograds_products(dal_run, tmp_path, monkeypatch):
    """The export checks its own embeddings."""
    monkeypatch.setattr(winograd, "_FEWEST_CHANNELS", 8)
    monkeypatch.setattr(winograd, "_HIGHEST_COST", 99)
    graphs = (dal_run / "encoder", tffair.export(run=dal_run, out=tmp_path, winograd=True))
    assert [b"BatchMatMul" in (graph / "saved_model.pb").read_bytes() for graph in graphs] == [False, True]


def test_ops_that_the_server_lacks_are_found_inside_functions(tmp_path):
    compiled = tf.function(lambda x: x * 2, jit_compile=True, autograph=False)
    serve = tf.function(lambda x: tf.numpy_function(np.sin, [compiled(x)], tf.float32), autograph=False)
    tf.saved_model.save(tf.Module(), str(tmp_path), serve.get_concrete_function(tf.TensorSpec([None])))
    assert release.unservable_ops(tmp_path) == ["PyFunc", "forced XLA"]


def test_an_export_that_fails_its_check_is_neither_kept_nor_audited(dal_run, tiny, tmp_path, monkeypatch):
    for module in (writing, trained):
        monkeypatch.setattr(module, "fold", lambda encoder: encoder.fc.kernel.assign(-encoder.fc.kernel))
    with pytest.raises(tffair.TffairError, match="differs from the run's encoder"):
        tffair.export(run=dal_run, out=tmp_path)
    assert not list(tmp_path.iterdir())
    run = shutil.copytree(dal_run, tmp_path / "run", ignore=shutil.ignore_patterns("encoder", "report.*"))
    with pytest.raises(tffair.TffairError, match="differs from the run's encoder"):
        tffair.train(out=run, method="dal", **tiny)
    assert not [*run.glob("encoder"), *run.glob("report.*"), *run.glob(".partial*")]


def test_a_version_that_appears_meanwhile_is_not_overwritten(tmp_path, monkeypatch):
    (tmp_path / "1").mkdir()
    (tmp_path / "1/theirs").touch()
    monkeypatch.setattr(versions, "newest_version", lambda base, prefix, seen=iter([0, 1]): next(seen))  # noqa: B008
    with versions.next_version(tmp_path) as draft:
        draft.path.mkdir()
        (draft.path / "ours").touch()
        assert not draft.path.name.isdecimal()
    assert sorted(str(file.relative_to(tmp_path)) for file in tmp_path.glob("*/*")) == ["1/theirs", "2/ours"]


def test_the_example_configuration_parses():
    text = (ROOT / "saved_models/models.config").read_text()
    (model,) = text_format.Parse(text, model_server_config_pb2.ModelServerConfig()).model_config_list.config
    assert list(model.model_version_policy.specific.versions) == [1]
