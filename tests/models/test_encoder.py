import hashlib
import json

import numpy as np
import pytest
import tensorflow as tf
from scipy import signal

from tests import harness
from tffair.models.encoder import Encoder, EncoderSettings
from tffair.models.weights import named_weights
from tffair.stack import keras

INTERFACE = json.loads((harness.ROOT / "tests/released/interface-1.json").read_text())
INSIGHTFACE = {
    "iresnet18": 24_025_600,
    "iresnet34": 34_139_328,
    "iresnet50": 43_590_848,
    "iresnet100": 65_156_160,
}


@pytest.mark.slow
@pytest.mark.parametrize("name", INTERFACE["backbones"])
def test_a_backbone_has_its_released_weights_and_arithmetic(name, real_small):
    """Checkpoints store the weights by name, and the optimiser's state in their order."""
    encoder, released = Encoder(EncoderSettings(name, 32, 4)), INTERFACE["backbones"][name]
    weights = named_weights([encoder])
    names = {id(weight): key for key, weight in weights.items()}
    listing = [(names[id(weight)], weight.shape.as_list()) for weight in encoder.weights]
    assert hashlib.sha256(json.dumps(listing).encode()).hexdigest() == released["weights"]
    for key, weight in weights.items():
        drawn = np.random.default_rng(list(key.encode())).random(weight.shape, np.float32) - 0.5
        weight.assign(
            1 + drawn if key.endswith(("gamma", "variance")) else drawn / np.sqrt(np.prod(weight.shape[:-1]))
        )
    image = np.random.default_rng(0).random((1, *encoder.settings.input_size, 3), np.float32)
    np.testing.assert_allclose(encoder(image)["embedding"][0], released["embedding"], atol=1e-4)

    if name in INSIGHTFACE:
        inside = sum(
            w.shape.num_elements() for n, w in weights.items() if "backbone" in n and "moving" not in n
        )
        assert encoder.backbone.output_shape == (None, 2, 2, 512)
        assert inside + (7 * 7 * 512 + 3) * 512 == INSIGHTFACE[name]  # With the dense layer at 112x112.
        assert not weights["encoder/features/gamma"].trainable
    if name == "dal64":
        assert sum(isinstance(layer, keras.layers.Conv2D) for layer in encoder.backbone.layers) == 64
        assert EncoderSettings(name).input_size == (112, 96)
        assert encoder.backbone.compute_output_shape((None, 112, 96, 3)).as_list() == [None, 7, 6, 512]


@pytest.fixture(scope="module")
def small():
    return Encoder(EncoderSettings(image_size=20, embedding_size=8, dropout=0.5))


def test_a_strided_convolution_pads_both_sides(small, rng):
    x = rng.normal(size=(20, 20, 8)).astype(np.float32)
    pad, conv = (small.backbone.get_layer(name) for name in ("layer1.0.conv2.pad", "layer1.0.conv2"))
    kernel = conv.kernel.numpy()[..., 0]
    expected = signal.correlate(np.pad(x, [(1, 1), (1, 1), (0, 0)]), kernel, "valid")[::2, ::2, 0]
    np.testing.assert_allclose(conv(pad(x[None]))[0, ..., 0], expected, atol=1e-4)


def test_a_shortcut_takes_every_second_pixel_without_a_strided_kernel(small, rng):
    source, conv = (small.backbone.get_layer(name) for name in ("prelu", "layer1.0.downsample.0"))
    both = keras.Model(small.backbone.input, [source.output, conv.output])
    x, found = both(rng.normal(size=(2, 20, 20, 3)).astype(np.float32))
    np.testing.assert_allclose(found, x.numpy()[:, ::2, ::2] @ conv.kernel.numpy()[0, 0], atol=1e-5)
    assert conv.strides == (1, 1)


@pytest.mark.parametrize("side", [5, 6])
def test_a_shortcuts_gradient_is_zero_at_the_skipped_pixels(small, side):
    maps, expected = tf.ones([2, side, side, 8]), np.zeros([2, side, side, 8])
    with tf.GradientTape() as tape:
        tape.watch(maps)
        kept = small.backbone.get_layer("layer1.0.downsample.0.subsample")(maps)
    expected[:, ::2, ::2] = 1
    np.testing.assert_array_equal(tape.gradient(kept, maps), expected)


def test_dropout_follows_the_seed_and_only_in_training(small, rng):
    images = rng.normal(size=(4, 20, 20, 3)).astype(np.float32)

    def embed(seed, training):
        return small(images, training=training, seed=tf.constant([seed, 0]), slots=tf.range(4))["embedding"]

    np.testing.assert_array_equal(embed(1, True), embed(1, True))
    assert np.abs(embed(1, True) - embed(2, True)).max() > 0.1
    np.testing.assert_array_equal(embed(1, False), embed(2, False))
