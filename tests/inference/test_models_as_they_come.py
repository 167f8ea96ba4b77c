import importlib

import numpy as np
import onnx
import pytest
import tensorflow as tf
from onnx import TensorProto, helper, numpy_helper

import tffair
from tffair import InputError, stack
from tffair.inference.feed_check import synthetic_faces
from tffair.inference.feeding import fitted
from tffair.models import preprocessing

FACES = synthetic_faces(2, 2)
RNG = np.random.default_rng(0)
WEIGHTS = RNG.normal(size=(8 * 8 * 3, 32)).astype(np.float32)
BIAS = RNG.normal(size=32).astype(np.float32)


def write_onnx(file, first=(), dtype=np.float32, switch=False, **saving):
    """A linear encoder on 8 by 8 pixels. `first` is an operator with a constant that it begins with."""
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    constants = {"w": WEIGHTS, "b": BIAS, "zero": np.zeros(1), "by": np.array(first[1:] or [1])}
    nodes = [
        helper.make_node(first[0] if first else "Mul", ["x", "by"], ["scaled"]),
        helper.make_node("Flatten", ["scaled"], ["flat"]),
        helper.make_node("Gemm", ["flat", "w", "b"], ["y"]),
        helper.make_node("Where", ["phase_train", "zero", "y"], ["z"])
        if switch
        else helper.make_node("Add", ["y", "zero"], ["z"]),
    ]
    inputs = [helper.make_tensor_value_info("phase_train", TensorProto.BOOL, [])] * switch
    graph = helper.make_graph(
        nodes,
        "encoder",
        [*inputs, helper.make_tensor_value_info("x", kind, ["N", 3, 8, 8])],
        [helper.make_tensor_value_info("z", kind, ["N", 32])],
        [numpy_helper.from_array(each.astype(dtype), name) for name, each in constants.items()],
    )
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 16)], ir_version=8), file, **saving
    )
    return file


def embedded(model, **flags):
    return tffair.load(model, align=False, **flags).embed(FACES)["embedding"]


@pytest.mark.parametrize(("step", "by"), [("Mul", 1 / 255), ("Div", 128)])
def test_a_model_that_scales_its_own_pixels_stops_and_the_named_flags_mend_it(tmp_path, step, by):
    file = write_onnx(tmp_path / "a.onnx", (step, by))
    with pytest.raises(InputError, match=r"does not tell faces apart.*--input_mean=0 --input_std=1\b"):
        tffair.load(file)
    rows = embedded(file, input_mean=0, input_std=1)
    assert rows[0] @ rows[2] < 0.99
    unchecked = embedded(file, input_check=False)
    assert unchecked[0] @ unchecked[2] > 0.995


def test_a_model_that_ignores_its_input_stops():
    with pytest.raises(InputError, match="gives every face nearly the same vector"):
        tffair.load(lambda batch: np.tile(BIAS, (len(batch), 1)))


@pytest.mark.parametrize("name", ["dlib112", "mobilefacenet"])
@pytest.mark.parametrize(
    "scaling", [{"input_mean": 0, "input_std": 1}, {"input_mean": 16384, "input_std": 16256}]
)
@pytest.mark.slow
def test_real_encoders_stop_when_their_input_is_unscaled_or_scaled_twice(real_data, name, scaling):
    with pytest.raises(InputError, match=r"--input_mean=127\.5 --input_std=127\.5"):
        tffair.load(real_data / f"encoders/{name}.onnx", threads=1, **scaling)


@pytest.mark.parametrize(
    "made",
    [
        {"dtype": np.float16},
        {"switch": True},
        {"save_as_external_data": True, "size_threshold": 0, "location": "w"},
    ],
)
def test_other_forms_of_onnx_give_the_same_vectors_and_can_be_exported(tmp_path, made, without_pages):
    file = write_onnx(tmp_path / "a.onnx", **made)
    np.testing.assert_allclose(embedded(file), embedded(write_onnx(tmp_path / "plain.onnx")), atol=2e-3)
    synthetic = {"synthetic_people": 16, "synthetic_held_out": 3, "synthetic_images": 6, "synthetic_size": 24}
    tffair.debias(
        model=file,
        data="synthetic",
        out=tmp_path / "run",
        fmr=0.1,
        remedies="centre",
        post_hoc=False,
        **synthetic,
    )
    exported = tffair.export(run=tmp_path / "run", out=tmp_path / "fair.onnx", force=True)
    scores = [tffair.load(each, force=True).score(FACES[0], FACES) for each in (exported, tmp_path / "run")]
    np.testing.assert_allclose(*scores, atol=5e-3)


def test_the_fingerprint_covers_weights_in_a_file_of_their_own(tmp_path):
    file = write_onnx(tmp_path / "a.onnx", save_as_external_data=True, size_threshold=0, location="w")
    before = tffair.load(file).model.origin
    (tmp_path / "w").write_bytes(b"\1" + (tmp_path / "w").read_bytes()[1:])
    assert tffair.load(file).model.origin != before


def test_a_saved_models_phase_train_stays_off(tmp_path):
    @tf.function(input_signature=[tf.TensorSpec([None, 3, 8, 8]), tf.TensorSpec([], tf.bool)])
    def serve(faces, phase_train):
        return {"embedding": tf.where(phase_train, 0.0, tf.reshape(faces, [-1, 192]) @ WEIGHTS + BIAS)}

    tf.saved_model.save(tf.Module(), str(tmp_path / "model"), serve)
    np.testing.assert_allclose(
        embedded(tmp_path / "model"), embedded(write_onnx(tmp_path / "a.onnx")), atol=1e-5
    )


@pytest.mark.parametrize("version", [2, 3])
def test_a_keras_model_is_taken_in_memory_and_as_a_file(tmp_path, version):
    if version == 3 and not stack.IS_CURRENT:
        pytest.skip("Keras 3 is on the second stack")
    keras = stack.keras if version == 2 else importlib.import_module("keras")
    layers = keras.layers
    model = keras.Sequential(
        [keras.Input((8, 8, 3)), layers.Permute((3, 1, 2)), layers.Flatten(), layers.Dense(32)]
    )
    model.set_weights([WEIGHTS, BIAS])
    model.save(tmp_path / "a.keras")
    for given in (model, tmp_path / "a.keras"):
        np.testing.assert_allclose(embedded(given), embedded(write_onnx(tmp_path / "a.onnx")), atol=1e-5)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.tflite", b"\0\0\0\0TFL3", "is a TFLite file"),
        ("a.h5", b"\x89HDF", "is an HDF5 file, which may hold weights alone"),
        ("a.onnx", b"version https://git-lfs.github.com/spec/v1", "is a Git LFS pointer"),
        ("a.keras", b"version https://git-lfs.github.com/spec/v1", "is a Git LFS pointer"),
        ("a.keras", b"PK", "is damaged"),
    ],
)
def test_a_file_that_cannot_be_run_is_named_for_what_it_is(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        tffair.load(tmp_path / name)


def test_a_mistyped_path_gets_a_suggestion(tmp_path):
    write_onnx(tmp_path / "arcface.onnx")
    with pytest.raises(InputError, match=r"does not exist. Did you mean .*arcface\.onnx\?"):
        tffair.load(tmp_path / "arcfce.onnx")


@pytest.mark.parametrize(
    ("shape", "size"), [((112, 112), (112, 96)), ((24, 24), (112, 112)), ((150, 131), (20, 20))]
)
def test_faces_are_resized_as_in_training(shape, size, rng):
    pixels = rng.integers(256, size=(*shape, 3), dtype=np.uint8)
    expected = preprocessing.grey_levels(preprocessing.fit_and_scale(pixels[None], size))[0]
    np.testing.assert_allclose(fitted(pixels, size), expected, atol=0.01)
