import numpy as np
import onnxruntime
import pytest
import tensorflow as tf

from tffair.methods.gac import routing
from tffair.training.exporting.onnx_encoder import convert_function
from tffair.training.recipe import Recipe

SHARES = np.array([[0, 0.25, 0.75, 0], [1, 0, 0, 0], [0.5, 0.25, 0.25, 0], [0, 0, 1, 0]], "f")


def times_the_group(inputs, groups):
    return {"embedding": inputs * tf.cast(groups + 1, tf.float32)[:, None]}


def test_shares_of_worked_examples():
    odds = np.array([[1, 1, 0.04], [0.01, 1, 0.05], [1, 0.55, 0.25]], "f")
    shares = routing.probable_shares(np.log(odds) / routing.LOGIT_SCALE + 7).numpy()
    expected = [[0.5, 0.5, 0], [0, 1, 0], np.array([0.95, 0.5, 0.2]) / 1.65]
    np.testing.assert_allclose(shares, expected, atol=1e-5)
    assert shares[0, 2] == shares[1, 0] == 0


def test_only_the_groups_with_a_share_take_a_pass_and_they_come_sorted(rng):
    inputs = rng.normal(size=(4, 3)).astype("f")
    passes = []

    def noting(inputs, groups):
        passes.extend(groups.numpy())
        return times_the_group(inputs, groups)

    blended = routing.blend(noting, inputs, tf.constant(SHARES))["embedding"]
    assert passes == [0, 0, 1, 1, 2, 2, 2]
    np.testing.assert_allclose(blended, inputs * [[2.75], [1], [1.75], [3]], rtol=1e-6)


@pytest.mark.parametrize("row", range(4))
def test_a_nan_stays_in_its_row(row):
    inputs = np.ones((4, 1), "f")
    inputs[row] = np.nan
    blended = routing.blend(times_the_group, inputs, tf.constant(SHARES))["embedding"]
    assert np.flatnonzero(np.isnan(blended)).tolist() == [row]


@pytest.mark.slow
def test_onnx_blends_alike(rng):
    def embed(scores):
        return routing.blend(times_the_group, scores, routing.probable_shares(scores))["embedding"]

    scores = rng.normal(size=(20, 4)).astype("f")
    model = convert_function(embed, tf.TensorSpec([None, 4], name="scores"))
    (found,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"scores": scores})
    np.testing.assert_allclose(found, embed(scores), atol=1e-5)


@pytest.mark.parametrize("flags", [{"gac_routing": "likeliest"}, {"preset": "paper"}])
def test_the_likeliest_group_can_decide_alone(flags, rng):
    small = {"backbone": "small", "gac_classifier": "small", "gac_start": "neutral", "image_size": 20}
    encoder = Recipe.from_flags({"method": "gac", **small, **flags}).make_encoder({"group": ["a", "b"]})
    gate = encoder.backbone.get_layer("image.channel")
    gate.table.assign(rng.normal(size=gate.table.shape))
    encoder.group_scores = lambda held: tf.constant([[0, 0.1], [0.1, 0]])
    images = rng.normal(size=(2, 20, 20, 3)).astype("f")
    expected = encoder.fused(images, "sum", group=tf.constant(["b", "a"]))
    np.testing.assert_allclose(encoder.fused(images, "sum"), expected, atol=1e-6)
