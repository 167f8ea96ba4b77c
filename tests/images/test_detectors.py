import re

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from PIL import Image

import tffair
from tffair import InputError, storage
from tffair.data.readers.image_sets.manifest import read_manifest
from tffair.data.readers.labels import landmarks
from tffair.images import default_detector
from tffair.images.default_detector import YUNET
from tffair.images.detection import YuNet, distinct_boxes, read_detector
from tffair.images.locating import locate
from tffair.runtime import RuntimeSettings, open_session

ONE_THREAD = RuntimeSettings(threads=1)
PINNED = f"/{YUNET.repository}/resolve/{YUNET.revision}/{YUNET.name}"


def write_constant(file, outputs, shape):
    """A network that gives these `outputs` for any image."""
    tensors = {name: numpy_helper.from_array(values.astype(np.float32)) for name, values in outputs.items()}
    graph = helper.make_graph(
        [helper.make_node("Constant", [], [name], value=tensor) for name, tensor in tensors.items()],
        "detector",
        [helper.make_tensor_value_info("image", TensorProto.FLOAT, shape)],
        [
            helper.make_tensor_value_info(name, TensorProto.FLOAT, each.shape)
            for name, each in outputs.items()
        ],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8), file)
    return file


def blank_yunet_outputs():
    """Those of 64 by 64 pixels without a face."""
    widths = {"cls": 1, "obj": 1, "bbox": 4, "kps": 10}
    return {
        f"{kind}_{stride}": np.zeros((1, (64 // stride) ** 2, width))
        for stride in (8, 16, 32)
        for kind, width in widths.items()
    }


def yunet_with_one_face(file):
    """On 64 by 64 pixels, in the cell at x = 32 and y = 16 of the stride 16."""
    outputs = blank_yunet_outputs()
    outputs["cls_16"][0, 6], outputs["obj_16"][0, 6] = 0.81, 1
    outputs["bbox_16"][0, 6] = [0.5, 0.25, np.log(2), 0]
    outputs["kps_16"][0, 6] = np.arange(10) / 4
    return write_constant(file, outputs, [1, 3, 64, 64])


def test_yunets_outputs_are_decoded_and_a_fixed_size_is_undone(tmp_path):
    detector = read_detector(yunet_with_one_face(tmp_path / "a.onnx"), ONE_THREAD)
    for side in (64, 128):
        found, scale = detector(Image.new("RGB", (side, side // 2))), side / 64
        assert found.scores.tolist() == pytest.approx([0.9])
        assert found.boxes[0] / scale == pytest.approx([24, 12, 56, 28])
        assert found.points[0, :2].ravel() / scale == pytest.approx([32, 20, 40, 28])


def test_scrfds_outputs_are_decoded_with_two_anchors_a_cell(tmp_path):
    outputs = {
        f"{width}/{s}": np.zeros((2 * (64 // s) ** 2, width)) for width in (1, 4, 10) for s in (8, 16, 32)
    }
    anchor = 2 * 6 + 1  # The second of the cell at x = 32 and y = 16.
    outputs["1/16"][anchor] = 0.7
    outputs["4/16"][anchor] = [1, 0.5, 1.5, 2]
    outputs["10/16"][anchor] = np.arange(10) / 4
    file = write_constant(tmp_path / "a.onnx", outputs, [1, 3, "h", "w"])
    found = read_detector(file, ONE_THREAD)(Image.new("RGB", (60, 50)))
    assert found.boxes.tolist() == [[16, 8, 56, 48]]
    assert found.points[0, :2].ravel().tolist() == [32, 20, 40, 28]


def test_the_default_runs_at_a_photographs_own_size_and_finds_what_it_found_when_padded(real_data):
    file = real_data / "encoders/yunet_2023mar.onnx"
    resizable, padded = read_detector(file, ONE_THREAD), YuNet(open_session(file))
    assert (resizable.fixed_size, padded.fixed_size) == ([0, 0], [640, 640])
    for photograph in sorted((real_data / "raw/lfw").glob("*/*"))[::12]:
        image = Image.open(photograph).convert("RGB")
        assert locate(image, resizable).points == pytest.approx(locate(image, padded).points, abs=2)


def test_a_box_that_lies_mostly_in_a_better_one_is_dropped():
    boxes = np.array([[2, 2, 6, 6], [0, 0, 10, 10], [9, 0, 19, 10]])
    assert distinct_boxes(boxes, np.array([0.7, 0.9, 0.8]), 0.3).tolist() == [1, 2]


def test_what_is_no_detector_is_named_at_once(tmp_path):
    file = write_constant(tmp_path / "a.onnx", {"embedding": np.ones((1, 8))}, [1, 3, 8, 8])
    for detector, message in {file: "neither YuNet.*embedding", tmp_path / "b.onnx": "is not a file"}.items():
        with pytest.raises(InputError, match=message):
            tffair.prepare(data={"path": [file], "identity": "a"}, out=tmp_path / "crops", detector=detector)


def test_the_provider_and_the_threads_are_obeyed_or_refused(tmp_path):
    file = yunet_with_one_face(tmp_path / "a.onnx")
    session = open_session(file, RuntimeSettings(provider="cpu", threads=3))
    assert session.get_providers() == ["CPUExecutionProvider"]
    assert session.get_session_options().intra_op_num_threads == 3
    with pytest.raises(
        InputError, match=r"--provider=abacus is not in this ONNX Runtime.*CPUExecutionProvider"
    ):
        tffair.load(file, provider="abacus")


@pytest.fixture
def hub(hub, tmp_path):
    hub.address = PINNED
    hub.content = yunet_with_one_face(tmp_path / "a.onnx").read_bytes()
    return hub


def test_the_default_is_downloaded_once_and_only_if_it_is_the_known_file(hub, tmp_path, monkeypatch):
    content, hub.content = hub.content, None
    with pytest.raises(InputError, match=r"could not be downloaded.*--detector=.*mtcnn.*--aligned"):
        default_detector.open_detector(None, ONE_THREAD)
    hub.content = content
    with pytest.raises(InputError, match="not have the expected digest"):
        default_detector.open_detector(None, ONE_THREAD)
    assert list((tmp_path / "cache/tffair").iterdir()) == []
    monkeypatch.setattr(default_detector, "YUNET", YUNET._replace(sha256=storage.digest([content])))
    for _ in range(2):
        assert len(default_detector.open_detector(None, ONE_THREAD)(Image.new("RGB", (64, 64))).scores) == 1
        hub.content = None


def test_the_download_asks_for_one_commit_tells_nothing_and_leaves_one_file(hub, tmp_path, monkeypatch):
    from huggingface_hub import constants  # As a user's program may have done, with the client's defaults.

    monkeypatch.setattr(default_detector, "YUNET", YUNET._replace(sha256=storage.digest([hub.content])))
    before = set(tmp_path.rglob("*"))
    file = default_detector.detector_file(None)
    assert re.fullmatch("[0-9a-f]{40}", YUNET.revision)
    assert {path for path, _ in hub.requests} == {PINNED}
    for _, headers in hub.requests:
        assert "Authorization" not in headers
        assert set(re.findall(r"(\w+)/", headers["User-Agent"])) <= {"unknown", "hf_hub", "python"}
    assert set(tmp_path.rglob("*")) - before == {tmp_path / "cache", tmp_path / "cache/tffair", file}
    assert not constants.HF_HUB_DISABLE_TELEMETRY


def test_the_variable_names_the_default(tmp_path, monkeypatch):
    monkeypatch.setenv("TFFAIR_DETECTOR", str(yunet_with_one_face(tmp_path / "a.onnx")))
    assert type(default_detector.open_detector(None, ONE_THREAD)).__name__ == "YuNet"


@pytest.mark.parametrize("name", ["encoders/yunet.onnx", None])
def test_real_landmarks_lie_near_fgnets_own(real_data, name):
    index = read_manifest(real_data / "raw/fgnet/labels.csv").take(np.arange(0, 38, 8))
    detector = default_detector.open_detector(name and str(real_data / name), ONE_THREAD)
    for file, known in zip(index.files(), landmarks.given(index), strict=True):
        found = locate(Image.open(file).convert("RGB"), detector).points
        assert np.linalg.norm(found - known, axis=1).mean() < 0.12 * np.linalg.norm(known[0] - known[1])
