import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy import signal

from tffair.models.backbones import BACKBONES
from tffair.models.encoder import Encoder, EncoderSettings
from tffair.models.weights import named_weights

INSIGHTFACE = {
    "iresnet18": 24_025_600,
    "iresnet34": 34_139_328,
    "iresnet50": 43_590_848,
    "iresnet100": 65_156_160,
}


@pytest.mark.parametrize("name", BACKBONES)
def test_backbone(name):
    settings = EncoderSettings(backbone=name, embedding_size=512)
    encoder = Encoder(settings)
    weights = named_weights([encoder])
    assert len(weights) == len(encoder.weights)
    assert encoder(tf.zeros([1, *settings.input_size, 3]))["embedding"].shape == (1, 512)
    if name in INSIGHTFACE:
        assert (
            sum(w.shape.num_elements() for n, w in weights.items() if "moving" not in n) == INSIGHTFACE[name]
        )
        assert not weights["encoder/features/gamma"].trainable
    if name == "dal64":
        assert sum(isinstance(layer, keras.layers.Conv2D) for layer in encoder.backbone.layers) == 64
        assert encoder.backbone.input_shape == (None, 112, 96, 3)
        assert encoder.backbone.output_shape == (None, 7, 6, 512)


@pytest.fixture(scope="module")
def small():
    return Encoder(EncoderSettings(image_size=20, embedding_size=8, dropout=0.5))


def test_a_strided_convolution_pads_both_sides(small, rng):
    x = rng.normal(size=(20, 20, 16)).astype(np.float32)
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
    maps, expected = tf.ones([2, side, side, 16]), np.zeros([2, side, side, 16])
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
