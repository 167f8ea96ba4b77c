import numpy as np
import pytest
import tensorflow as tf

from tffair.layers.activation import PReLU
from tffair.layers.switches import training_on_cpu
from tffair.stack import keras

SLOPES = [-0.5, 0, 2**-12, 0.25, 1.5]


@pytest.mark.usefixtures("with_onednn")
@pytest.mark.parametrize("on_cpu", [False, True])
@pytest.mark.parametrize(("policy", "rounding"), [("float32", 1e-6), ("mixed_bfloat16", 1e-2)])
@pytest.mark.parametrize(("shape", "shared"), [((2, 3, 3, 5), (1, 2)), ((4, 5), None)])
def test_prelu_and_its_gradients_follow_the_formula(rng, on_cpu, policy, rounding, shape, shared):
    layer = PReLU(keras.initializers.Constant(SLOPES), shared_axes=shared, dtype=policy)
    sizes = 10.0 ** rng.integers(-6, 4, shape)
    maps = tf.cast(sizes * rng.standard_normal(shape), layer.compute_dtype)
    upstream = tf.cast(rng.uniform(1, 2, shape), layer.compute_dtype)

    @tf.function(autograph=False)
    def differentiate(maps):
        with tf.GradientTape() as tape, training_on_cpu(on_cpu):
            tape.watch(maps)
            outputs = layer(maps)
        return outputs, *tape.gradient(outputs, [maps, layer.alpha], upstream)

    outputs, of_maps, of_alpha = (each.numpy().astype(float) for each in differentiate(maps))
    x, above = maps.numpy().astype(float), upstream.numpy().astype(float)
    slopes = np.where(x > 0, 1, SLOPES)
    spare = 2e-7  # float32 may subtract 1 - alpha.
    np.testing.assert_allclose(outputs / x, slopes, rtol=rounding, atol=spare)
    np.testing.assert_allclose(of_maps / above, slopes, rtol=rounding, atol=spare)
    expected = (above * np.minimum(x, 0)).reshape(-1, len(SLOPES)).sum(axis=0)
    np.testing.assert_allclose(of_alpha.ravel(), expected, rtol=2 * rounding)
    ops = {op.type for op in differentiate.get_concrete_function(maps).graph.get_operations()}
    assert ("DepthwiseConv2dNative" in ops) == (on_cpu and len(shape) == 4)
