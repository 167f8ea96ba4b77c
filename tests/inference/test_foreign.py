import numpy as np
import onnx
import pytest
import tensorflow as tf
from onnx import TensorProto, helper, numpy_helper
from PIL import Image

import tffair
from tffair import InputError
from tffair.images import conditions
from tffair.matching.metrics import unit_rows

PATHS = [f"p{person}/{image}.png" for person in range(3) for image in range(3)]
WEIGHTS = np.random.default_rng(0).normal(size=(8 * 6 * 3, 5)).astype(np.float32)


@pytest.fixture
def data(make_images):
    return make_images(PATHS, (8, 6))


@pytest.fixture
def pixels(data):
    return np.array([Image.open(data / path) for path in PATHS], float)


def projected(inputs):
    return inputs.reshape(len(inputs), -1) @ WEIGHTS


def write_onnx(path, shape=("batch", 3, 8, 6), outputs=("y",), first=("Identity", ["x"]), mean=100):
    graph = helper.make_graph(
        [helper.make_node(*first, ["fed"]), helper.make_node("Flatten", ["fed"], ["flat"])]
        + [helper.make_node("MatMul", ["flat", "w"], [name]) for name in outputs],
        "encoder",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs],
        [numpy_helper.from_array(WEIGHTS, "w"), numpy_helper.from_array(np.float32([mean]), "mean")],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8), path)
    return path


def assert_embeds(model, data, expected, **flags):
    found = tffair.embed(model=model, data=data, **flags)["embedding"]
    np.testing.assert_allclose(found, unit_rows(expected), atol=1e-5)


@pytest.mark.parametrize("batch", ["batch", 1, 4])
def test_onnx_is_fed_by_insightfaces_convention(data, pixels, tmp_path, batch):
    expected = projected((pixels.transpose(0, 3, 1, 2) - 127.5) / 127.5)
    assert_embeds(write_onnx(tmp_path / "a.onnx", (batch, 3, 8, 6)), data, expected)


def test_a_graph_that_scales_its_input_gets_grey_levels(data, pixels, tmp_path):
    model = write_onnx(tmp_path / "a.onnx", first=("Sub", ["x", "mean"]))
    assert_embeds(model, data, projected(pixels.transpose(0, 3, 1, 2) - 100))
    assert_embeds(model, data, projected(pixels.transpose(0, 3, 1, 2) - 120), input_mean=20)


def test_the_convention_can_be_changed(data, pixels, tmp_path):
    model = write_onnx(tmp_path / "a.ONNX", ("batch", "h", "w", 3), outputs=("y", "z"))
    flags = {"input_mean": "1,50,99", "input_std": "2,3,4", "input_order": "bgr", "input_size": "8,6"}
    inputs = (pixels[..., ::-1] - [1, 50, 99]) / [2, 3, 4]
    expected = projected(inputs) + projected(inputs[:, :, ::-1])
    assert_embeds(model, data, expected, mirror="sum", output_name="z", **flags)


@pytest.mark.parametrize("dtype", ["float32", "uint8", "string"])
def test_a_foreign_saved_model_gets_what_its_signature_takes(data, pixels, tmp_path, dtype):
    @tf.function(input_signature=[tf.TensorSpec([None] if dtype == "string" else [None, 8, 6, 3], dtype)])
    def serve(faces):
        if dtype == "string":
            faces = tf.map_fn(tf.io.decode_png, faces, fn_output_signature=tf.uint8)
        return {"vector": tf.reshape(tf.cast(faces, tf.float32), [-1, len(WEIGHTS)]) @ WEIGHTS}

    tf.saved_model.save(tf.Module(), str(tmp_path / "model/7"), serve)
    assert_embeds(
        tmp_path / "model", data, projected(pixels - 127.5 * (dtype == "float32")), input_size="8,6"
    )
    with pytest.raises(InputError, match="It has: serving_default"):
        tffair.embed(model=tmp_path / "model", data=data, signature="predict")


@pytest.mark.parametrize(
    ("made", "message"),
    [
        ({"outputs": ("y", "z")}, "outputs y, z. Name the embedding with --output_name"),
        ({"shape": ("batch", 144)}, "An encoder must take"),
        ({"shape": ("batch", 3, "h", "w")}, "fails on its input .112x112 RGB"),
    ],
)
def test_a_model_that_does_not_fit_is_explained(data, tmp_path, made, message):
    with pytest.raises(InputError, match=message):
        tffair.embed(model=write_onnx(tmp_path / "a.onnx", **made), data=data)


def test_a_damaged_onnx_file_is_explained(data, tmp_path):
    (tmp_path / "a.onnx").write_text("half a download")
    with pytest.raises(InputError, match="as an ONNX model"):
        tffair.embed(model=tmp_path / "a.onnx", data=data)


def test_blur_and_noise_have_their_stated_deviations():
    spot = np.zeros((41, 41, 3))
    spot[20, 20, 0] = 1
    blurred = conditions.gaussian_blur(2)(spot)
    assert blurred[..., 1:].sum() == 0
    assert blurred.sum(axis=(1, 2)) @ (np.arange(41) - 20) ** 2 == pytest.approx(4, rel=0.01)
    assert conditions.gaussian_noise(10)(spot).std() == pytest.approx(10, rel=0.03)


def test_a_run_is_compared_with_a_foreign_model_under_blur_and_noise(dal_run, data, tmp_path):
    models = f"{dal_run},{write_onnx(tmp_path / 'a.onnx')}"
    flags = {"blur": "2,0.01", "noise": 200, "distractors": data, "split": "all", "out": tmp_path / "audit"}
    report = tffair.evaluate(model=models, data="synthetic", **flags)
    theirs = report["comparisons"][0]["report"]
    assert "was trained on some of the scored people" in " ".join(report["notes"])
    assert (theirs["model"]["kind"], theirs["identification"]["among_distractors"]["distractors"]) == (
        "ONNX",
        9,
    )
    clean, faint, strong = theirs["robustness"]["blur"]
    assert clean["groups"] == faint["groups"] != strong["groups"]
    assert theirs["robustness"]["noise"][1]["fnmr"] > clean["fnmr"] == theirs["operating_points"][0]["fnmr"]
    assert "Blur and noise" in (tmp_path / "audit/report.html").read_text()


def test_the_euclidean_metric_keeps_lengths_and_the_file_remembers_it(data, pixels, tmp_path):
    model, out = write_onnx(tmp_path / "a.onnx"), tmp_path / "e.npz"
    found = tffair.embed(model=model, data=data, metric="euclidean", out=out)["embedding"]
    np.testing.assert_allclose(found, projected((pixels.transpose(0, 3, 1, 2) - 127.5) / 127.5), atol=1e-4)
    assert tffair.evaluate(embeddings=out, data=data)["metric"] == "euclidean"


def test_each_image_can_be_standardised(data, pixels, tmp_path):
    expected = projected(tf.image.per_image_standardization(pixels).numpy().transpose(0, 3, 1, 2))
    assert_embeds(write_onnx(tmp_path / "a.onnx"), data, expected, input_standardise=True)


def test_a_keras_model_and_a_function_are_audited_like_their_embeddings(data, pixels):
    dense = tf.keras.layers.Dense(5, use_bias=False, kernel_initializer=tf.constant_initializer(WEIGHTS))
    model = tf.keras.Sequential([tf.keras.Input((8, 6, 3)), tf.keras.layers.Flatten(), dense])
    report = tffair.evaluate(model=[model, projected], data=data, input_size="8,6", threshold=0.1)
    table = {"identity": [path[:2] for path in PATHS]}
    wanted = tffair.evaluate(embeddings=projected(pixels - 127.5), data=table, threshold=0.1)
    for found in (report, report["comparisons"][0]["report"]):
        assert found["distributions"] == wanted["distributions"]


def test_compared_models_take_their_own_preprocessing(data, tmp_path):
    model = write_onnx(tmp_path / "a.onnx")
    report = tffair.evaluate(model=[model, model], data=data, model_flags=";--input_order=bgr")
    alone = tffair.evaluate(model=model, data=data, input_order="bgr")
    assert (
        report["comparisons"][0]["report"]["distributions"]
        == alone["distributions"]
        != report["distributions"]
    )


def test_a_set_of_photographs_is_never_taken_for_crops(make_images, tmp_path):
    data = make_images([f"p{n // 2}/{n}.png" for n in range(24)], (200, 250))
    with pytest.raises(InputError, match=r"do not look like aligned crops.*--aligned"):
        tffair.train(data=data, out=tmp_path / "run")
    model = write_onnx(tmp_path / "a.onnx")
    for command in (tffair.evaluate, tffair.embed):
        with pytest.raises(InputError, match="can be used: in "):
            command(data=data, model=model)
    assert len(tffair.embed(data=data, aligned=True, model=model)["embedding"]) == 24
