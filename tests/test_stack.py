import itertools
import re
import sys

import numpy as np
import pytest
import tensorflow as tf
import tomli

import tffair
from tests.harness import ROOT
from tffair import stack
from tffair.methods.pair_losses import semihard_triplet_loss


def test_the_layers_and_tf_agents_share_keras_2():
    assert stack.keras.__version__.startswith("2.")
    assert issubclass(tffair.layers.BatchNorm, tf.keras.layers.Layer)
    assert tffair.plugins.keras is stack.keras


def test_a_process_that_chose_another_keras_is_told(prepared, monkeypatch):
    monkeypatch.setattr(tf.keras, "Model", object)
    with pytest.raises(tffair.TffairError, match="Import tffair before TensorFlow"):
        prepared(method="rlrbn")


def test_only_learning_a_policy_needs_tf_agents(prepared, monkeypatch):
    monkeypatch.setitem(sys.modules, "tf_agents", None)
    with pytest.raises(tffair.TffairError, match="pip install --no-deps tf-agents"):
        prepared(method="rlrbn")
    assert prepared(method="rlrbn", rlrbn_control="threshold")[1].heads


@pytest.mark.parametrize("has_addons", [False, True])
def test_the_triplet_loss_is_the_same_with_and_without_addons(has_addons, rng, monkeypatch):
    if not has_addons:
        monkeypatch.setattr(stack, "addons", lambda: None)
    people, points = rng.integers(4, size=12), rng.normal(size=(12, 3)).astype("f")
    distances, losses = ((points[:, None] - points) ** 2).sum(axis=2), []
    for anchor, mate in itertools.permutations(range(12), 2):
        if people[anchor] == people[mate]:
            own, others = distances[anchor, mate], distances[anchor, people != people[anchor]]
            losses.append(max(own - min(others[others > own], default=others.max()) + 0.7, 0))
    found = semihard_triplet_loss(tf.constant(people), tf.constant(points), 0.7)
    assert found.numpy() == pytest.approx(np.mean(losses), rel=1e-4)


def test_the_list_for_serving_has_every_dependency_but_tensorflows():
    def names(lines):
        return {re.match(r"[\w-]+", line)[0] for line in lines if not line.startswith("#")}

    project = tomli.loads((ROOT / "pyproject.toml").read_text())["project"]
    everything = names([*project["dependencies"], *project["optional-dependencies"]["server"]])
    light = {name for name in everything if not re.match("tensor|tf-|keras|gin-", name)}
    assert names((ROOT / "requirements-serving.txt").read_text().splitlines()) == light
