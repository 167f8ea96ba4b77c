import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import text_format
from tensorflow_serving.config import model_server_config_pb2

import tffair
from tffair import methods
from tffair.models.weights import named_weights
from tffair.serving import release, versions
from tffair.serving.folding import fold
from tffair.serving.saved_model import fused_embedding, write_saved_model
from tffair.training import run_folder
from tffair.training.recipe import Recipe

ROOT = Path(__file__).parents[2]


def encoder_of(method, **flags):
    """Every weight is random, so that no BatchNorm is close to doing nothing."""
    recipe = Recipe.from_flags({"method": method, "image_size": 20, "embedding_size": 8, **flags})
    encoder, rng = recipe.make_encoder({"group": ["a", "b"]}), np.random.default_rng(0)
    for name, weight in named_weights([encoder]).items():
        drawn = rng.normal(0, 0.2, weight.shape)
        weight.assign(np.exp(drawn) if name.endswith(("gamma", "variance")) else drawn)
    return encoder


def test_every_methods_export_runs_in_the_servers_loader_without_tffair(one_block, tmp_path):
    """Set TFFAIR_SERVER_PYTHON to load them in another TensorFlow."""
    with one_block():
        kinds = {tuple(named_weights([encoder_of(name)])): name for name in methods.METHODS}
        assert len(kinds) == 3  # Heads and margins leave the encoder as it is.
        expected = {}
        for method in (*kinds.values(), "gac,rlrbn,dal"):
            encoder = encoder_of(method)
            requests, scaled = release.sample_requests(encoder)
            expected[tmp_path / method] = fused_embedding(encoder, scaled, "sum").numpy(), set(requests)
            fold(encoder)
            write_saved_model(encoder, "sum", {}, tmp_path / method)
            release.write_warm_up(tmp_path / method, requests)
            assert release.unservable_ops(tmp_path / method) == []
    command = [os.environ.get("TFFAIR_SERVER_PYTHON", sys.executable), ROOT / ".ci/replay.py", *expected]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    for replies, (embeddings, signatures) in zip(json.loads(done.stdout), expected.values(), strict=True):
        assert set(replies) == signatures
        for name, reply in replies.items():
            np.testing.assert_allclose(reply, embeddings[1:] if name == "pixels" else embeddings, atol=1e-4)


def test_folding_leaves_only_the_batch_norms_before_a_convolution(one_block):
    with one_block():
        encoder = encoder_of("cosface")
    fold(encoder)
    assert [name for name in named_weights([encoder]) if "variance" in name] == [
        "encoder/backbone/layer1.0.bn1/moving_variance"
    ]


@pytest.mark.parametrize("slope", [-0.5, 1.5])
def test_folding_keeps_any_slope_of_prelu(one_block, rng, slope):
    with one_block():
        encoder = encoder_of("cosface")
    encoder.backbone.get_layer("prelu").alpha[0, 0, 3].assign(slope)
    images = rng.standard_normal((2, 20, 20, 3), "f")
    expected = encoder(images)["embedding"]
    fold(encoder)
    np.testing.assert_allclose(encoder(images)["embedding"], expected, atol=1e-4)


def test_only_an_export_that_asks_for_it_has_winograds_products(dal_run, tmp_path):
    """The export checks its own embeddings."""
    graphs = (dal_run / "encoder", tffair.export(run=dal_run, out=tmp_path, winograd=True))
    assert [b"BatchMatMul" in (graph / "saved_model.pb").read_bytes() for graph in graphs] == [False, True]


def test_ops_that_the_server_lacks_are_found_inside_functions(tmp_path):
    compiled = tf.function(lambda x: x * 2, jit_compile=True, autograph=False)
    serve = tf.function(lambda x: tf.numpy_function(np.sin, [compiled(x)], tf.float32), autograph=False)
    tf.saved_model.save(tf.Module(), str(tmp_path), serve.get_concrete_function(tf.TensorSpec([None])))
    assert release.unservable_ops(tmp_path) == ["PyFunc", "forced XLA"]


def test_an_export_that_fails_its_check_leaves_nothing(dal_run, tmp_path, monkeypatch):
    monkeypatch.setattr(run_folder, "fold", lambda encoder: encoder.fc.kernel.assign(-encoder.fc.kernel))
    with pytest.raises(tffair.TffairError, match="differs from the run's encoder"):
        tffair.export(run=dal_run, out=tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_version_that_appears_meanwhile_is_not_overwritten(tmp_path, monkeypatch):
    (tmp_path / "1").mkdir()
    (tmp_path / "1/theirs").touch()
    monkeypatch.setattr(versions, "newest_version", lambda base, seen=iter([0, 1]): next(seen))  # noqa: B008
    with versions.next_version(tmp_path) as draft:
        draft.path.mkdir()
        (draft.path / "ours").touch()
        assert not draft.path.name.isdecimal()
    assert sorted(str(file.relative_to(tmp_path)) for file in tmp_path.glob("*/*")) == ["1/theirs", "2/ours"]


def test_the_example_configuration_parses():
    text = (ROOT / "saved_models/models.config").read_text()
    (model,) = text_format.Parse(text, model_server_config_pb2.ModelServerConfig()).model_config_list.config
    assert list(model.model_version_policy.specific.versions) == [1]
