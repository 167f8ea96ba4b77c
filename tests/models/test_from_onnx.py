import numpy as np
import onnxruntime
import pytest
import tensorflow as tf

from tests.models.onnx_graphs import Graph, iresnet
from tffair import InputError
from tffair.layers.substitutes import GroupedConv2D
from tffair.models import preprocessing
from tffair.training import loop
from tffair.training.architecture import with_architecture
from tffair.training.init import open_init
from tffair.training.recipe import Recipe


def mobile(g):
    x = g("Clip", g.norm(g.conv("image", 3, 8, stride=2), 8), 0.0, 6.0)
    x = g.prelu(g.conv(g.conv(x, 8, 8, group=4), 8, 16, 1), 16)
    x = g("Add", x, g.conv(g.conv(x, 16, 32, group=16), 32, 16, 1))
    x = g.conv(g.conv(x, 16, 16, stride=2, group=16), 16, 16, 5, group=16, pads=[0] * 4)
    g("MatMul", g("Reshape", x, [0, -1]), g.random(16, 16))


def scaled_inside(g):
    """Like SFace, it takes raw pixels."""
    x = g("Mul", g("Sub", "image", [127.5]), [1 / 128])
    x = g.prelu(g.norm(g.conv(x, 3, 8, stride=2, auto_pad="SAME_UPPER"), 8), 8)
    g.norm(g.dense(g("Dropout", g.conv(x, 8, 8, 2, stride=2, auto_pad="VALID")), 200), 16)


def squeeze_and_excite(g):
    x = g("HardSwish", g.conv("image", 3, 8, pads=[2] * 4, dilations=[2, 2]))
    x = g("Mul", x, g("Sigmoid", g.conv(g("Relu", g.conv(g("GlobalAveragePool", x), 8, 4, 1)), 4, 8, 1)))
    gate = g("HardSigmoid", g.dense(g("ReduceMean", x, axes=[2, 3], keepdims=0), 8, 8))
    x = g("Mul", x, g("Reshape", gate, [-1, 8, 1, 1]))
    x = g.dense(g("MaxPool", x, kernel_shape=[3, 3], strides=[4, 4], ceil_mode=1, pads=[1, 1, 0, 0]), 288)
    g("Div", x, g("Expand", g("Clip", g("ReduceL2", x, axes=[1]), 1e-12), g("Shape", x)))


def pooled_and_padded(g):
    x = g(
        "Pad",
        g("Resize", "image", "", [1.0, 1, 1.5, 1.5], mode="linear"),
        [0, 0, 1, 2, 0, 0, 1, 0],
        mode="edge",
    )
    x = g("LeakyRelu", g.conv(g("Slice", x, [-1], [-9], [1], [-1]), 3, 4, 7, 2, pads=[0] * 4), alpha=0.1)
    y = g("Pad", g("AveragePool", x, kernel_shape=[2, 2], strides=[2, 2]), [0, 0, 0, 0, 0, 4, 1, 1])
    x = g("AveragePool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    g.dense(g("Transpose", g("Add", y, g("Concat", x, g("Neg", x), axis=1)), perm=[0, 2, 3, 1]), 392)


def transformer(g):
    """As PyTorch exports one: q, k and v are stacked in front of the batch, and picked in three ways."""
    x = g("Transpose", g("Reshape", g.conv("image", 3, 8, 5, 5, pads=[0] * 4), [0, 8, 16]), perm=[0, 2, 1])
    x = g("Add", x, g.random(1, 16, 8))
    y = g("MatMul", g("LayerNormalization", x, 1 + g.random(8) / 4, g.random(8)), g.random(8, 24))
    y = g("Transpose", g("Reshape", y, [0, 16, 3, 2, 4]), perm=[2, 0, 3, 1, 4])
    q, k = g("Gather", y, 0), g("Gather", y, -2)
    v = g("Squeeze", g("Slice", y, [2], [3], [0]), [0])
    y = g("MatMul", g("Softmax", g("MatMul", q, g("Transpose", k, perm=[0, 1, 3, 2]))), v)
    x = g("Add", x, g("Reshape", g("Transpose", y, perm=[0, 2, 1, 3]), [0, 16, 8]))
    g.dense(g("Gelu", x), 128)


def channels_last(g):
    """Like ConvNeXt, it normalises and multiplies maps whose channels come last. It ends with a Squeeze."""
    x = g("Transpose", g.conv("image", 3, 6, 4, 4, pads=[0] * 4), perm=[0, 2, 3, 1])
    x = g("MatMul", g("LayerNormalization", x, 1 + g.random(6) / 4, epsilon=1e-6), g.random(6, 8))
    x = g("Softmax", g("Transpose", g("Gelu", x, approximate="tanh"), perm=[0, 3, 1, 2]), axis=1)
    g("Squeeze", g.conv(x, 8, 16, 5, pads=[0] * 4), [2, 3])


def encoder_of(file, **flags):
    recipe = Recipe.from_flags({"init": str(file), **flags})
    start = open_init(recipe)
    return with_architecture(recipe, start.architecture(), file).make_encoder({})


def by_runtime(file, inputs):
    session = onnxruntime.InferenceSession(str(file))
    name, inputs = session.get_inputs()[0].name, inputs.transpose(0, 3, 1, 2).astype(np.float32)
    return np.vstack([session.run(None, {name: each[None]})[0] for each in inputs])


@pytest.mark.parametrize("batch", ["N", 1])
@pytest.mark.parametrize(
    "design",
    [iresnet, mobile, scaled_inside, squeeze_and_excite, pooled_and_padded, transformer, channels_last],
)
def test_an_imported_graph_equals_onnx_runtime_and_every_weight_trains(design, batch, rng, tmp_path):
    design(graph := Graph(batch=batch, opset=20 if design in (transformer, channels_last) else 14))
    file, pixels = graph.save(tmp_path / "m.onnx"), rng.integers(256, size=(3, 20, 20, 3), dtype=np.uint8)
    encoder = encoder_of(file, **({"input_mean": (0,), "input_std": (1,)} if design is scaled_inside else {}))
    with tf.GradientTape() as tape:
        found = encoder(preprocessing.fit_and_scale(pixels, (20, 20)))["embedding"]
        loss = found[:, 0]
    expected = by_runtime(file, pixels if design is scaled_inside else pixels / 127.5 - 1)
    np.testing.assert_allclose(found, expected, atol=2e-5)
    assert all(np.any(each) for each in tape.gradient(loss, encoder.trainable_variables))


def test_a_last_squeeze_may_drop_a_batch_of_one_and_an_old_softmax_spans_the_later_axes(rng, tmp_path):
    g = Graph(batch=1, opset=11)
    x = g("Softmax", g.conv("image", 3, 4, 4, 4, pads=[0] * 4), axis=2)
    g("Squeeze", g.conv(g("Mul", x, [20.0]), 4, 16, 5, pads=[0] * 4))
    file, pixels = g.save(tmp_path / "m.onnx"), rng.integers(256, size=(3, 20, 20, 3), dtype=np.uint8)
    found = encoder_of(file)(preprocessing.fit_and_scale(pixels, (20, 20)))["embedding"]
    np.testing.assert_allclose(found, by_runtime(file, pixels / 127.5 - 1), atol=2e-5)


def test_dlibs_encoder_equals_onnx_runtime(real_data):
    file = real_data / "encoders" / "dlib112.onnx"
    files = sorted((real_data / "fgnet" / "images").iterdir())[:3]
    pixels = np.stack([tf.io.decode_jpeg(each.read_bytes(), channels=3) for each in files])
    found = encoder_of(file, metric="euclidean")(preprocessing.fit_and_scale(pixels, (112, 112)))["embedding"]
    np.testing.assert_allclose(found, by_runtime(file, pixels / 127.5 - 1), atol=1e-5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda g, x: g("Selu", g("Softplus", x)), "does not convert its operators Selu, Softplus"),
        (
            lambda g, x: g("Sub", x, g("ReduceMean", x, axes=[0])),
            "ReduceMean node 'n1': it works along the batch",
        ),
        (
            lambda g, x: g("Transpose", g("Relu", g("Transpose", x, perm=[1, 0, 2, 3])), perm=[1, 0, 2, 3]),
            "Relu node 'n2': its input has the batch on its second axis",
        ),
    ],
)
def test_what_cannot_be_converted_is_named(change, message, tmp_path):
    graph = Graph()
    graph.dense(change(graph, graph.conv("image", 3, 2)), 800)
    with pytest.raises(InputError, match=message):
        encoder_of(graph.save(tmp_path / "m.onnx"))


@pytest.mark.parametrize(
    "flags",
    [{"method": "gac"}, {"method": "gac,dal", "freeze_stages": 1}, {"method": "gac,dal", "freeze": True}],
)
@pytest.mark.parametrize("metric", [pytest.param("cosine", marks=pytest.mark.long), "euclidean"])
def test_every_method_starts_with_the_files_embeddings(flags, metric, prepared, rng, tmp_path):
    file, pixels = (
        iresnet(Graph()).save(tmp_path / "m.onnx"),
        rng.integers(256, size=(3, 20, 20, 3), dtype=np.uint8),
    )
    job, trainer = prepared(init=str(file), metric=metric, preset="tune", mirror="none", **flags)
    loop.start(trainer, job) if metric == "cosine" else trainer.encoder.standardiser.fit(
        rng.normal(3, 2, (9, 16))
    )
    expected = by_runtime(file, pixels / 127.5 - 1)
    expected /= np.linalg.norm(expected, axis=1, keepdims=True) if metric == "cosine" else 1
    found = trainer.encoder.fused(preprocessing.fit_and_scale(pixels, (20, 20)), "none")
    np.testing.assert_allclose(found, expected, atol=2e-5)


@pytest.mark.parametrize(("groups", "filters"), [(2, 4), (3, 12), (6, 6), (6, 12)])
def test_a_grouped_convolution_is_a_plain_one_for_each_group(groups, filters, rng):
    maps, layer = rng.normal(size=(2, 7, 7, 6)).astype(np.float32), GroupedConv2D(filters, groups, (3, 3), 2)
    found = layer(maps)
    kernels = np.split(layer.kernel.numpy().reshape(3, 3, 6 // groups, filters), groups, axis=3)
    parts = [
        tf.nn.conv2d(*each, 2, "VALID") for each in zip(np.split(maps, groups, axis=3), kernels, strict=True)
    ]
    np.testing.assert_allclose(found, np.concatenate(parts, axis=3), atol=1e-5)
