"""What a server answers, without the server. tests/deploy/server runs the real one."""

import base64
import io
import json
import shutil
from unittest import mock

import numpy as np
import onnx
import onnxruntime
import pytest
from PIL import Image

import tffair
from tests.inference.test_models_as_they_come import write_onnx
from tffair.deploy.server.inputs import Inputs
from tffair.deploy.server.protocol import Tensor
from tffair.deploy.server.service import Service
from tffair.errors import InputError
from tffair.inference.feed_check import synthetic_faces
from tffair.inference.feeding import Feed

pytestmark = pytest.mark.usefixtures("without_pages")


def png(pixels):
    with io.BytesIO() as file:
        Image.fromarray(pixels).save(file, "PNG")
        return file.getvalue()


FACES = [png(face) for face in synthetic_faces(2, 2)]
BLANK = png(np.full((48, 48, 3), 128, np.uint8))


def files(name, *contents):
    return Tensor(name, "BYTES", [len(contents)], list(contents))


def vectors(name, rows):
    return Tensor(name, "FP32", list(rows.shape), rows.ravel().tolist())


def answer(service, model, tensors):
    return service.answer(model, Inputs(tensors, service.signatures[model]))


def debiased(folder, tiny, remedies, metric="cosine", **more):
    """It takes the `remedies`, whatever their figures."""

    def choose(trial, *_):
        return trial.candidate(remedies.split(","))

    drawn = {flag: value for flag, value in tiny.items() if "synthetic" in flag}
    flags = {"metric": metric, "fmr": 0.1, "remedies": remedies, "post_hoc": False, **drawn, **more}
    with mock.patch("tffair.debiasing.fitting.choose", choose):
        tffair.debias(model=write_onnx(folder / "a.onnx"), data="synthetic", out=folder / "run", **flags)
    return folder / "run"


@pytest.fixture(scope="module")
def run(tmp_path_factory, tiny):
    return debiased(tmp_path_factory.mktemp("service"), tiny, "centre,cohort")


@pytest.fixture(scope="module")
def exported(run):
    return tffair.export(run=run, out=run.parent / "models", format="server", aligned=True, force=True)


@pytest.fixture(scope="module")
def service(exported):
    return Service(tffair.load(exported, force=True))


def test_its_answers_are_those_of_the_run(run, service):
    model = tffair.load(run, aligned=True, force=True)
    expected = model.compare_enrolled(FACES[0], FACES[1:3])
    found = answer(service, "verify", [files("probe", FACES[0]), files("enrolled", *FACES[1:3], BLANK)])
    assert (found["score"], found["decision"]) == (expected["score"], expected["decision"])

    embedded = answer(
        service, "embed", [files("image", BLANK, *(base64.b64encode(f).decode() for f in FACES))]
    )
    assert embedded["reason"].tolist() == ["flat", "", "", "", ""]
    rows, digest = embedded["embedding"][1:], files("model_digest", embedded["model_digest"][0])
    found = answer(service, "verify", [files("probe", FACES[0]), vectors("enrolled", rows[1:3]), digest])
    assert found["score"] == pytest.approx(expected["score"], rel=1e-4)
    found = answer(service, "rescore", [vectors("probe", rows[0]), vectors("candidates", rows), digest])
    np.testing.assert_allclose(found["score"], model.score(FACES[0], FACES), rtol=1e-4)

    found = answer(service, "verify", [files("probe", BLANK), files("enrolled", BLANK)])
    assert (found["decision"], found["reason"]) == (False, "flat")
    with pytest.raises(InputError, match="all zeros"):
        answer(service, "verify", [files("probe", FACES[0]), vectors("enrolled", embedded["embedding"][:1])])


ROW = np.arange(32, dtype=np.float32)[None]


@pytest.mark.parametrize(
    ("enrolled", "message"),
    [
        ([], "one input each named probe and enrolled"),
        ([files("enrolled", BLANK), files("enrolled", BLANK)], "one input each"),
        ([files("enrolled", BLANK), files("threshold", "0")], "one input each"),
        ([files("enrolled", b"secret")], "entry 1 of enrolled: it is damaged"),
        ([files("enrolled", FACES[0][:-200])], "it is damaged"),
        ([files("enrolled", __file__)], "a file in base64"),
        ([files("enrolled")], r"BYTES of shape \[N\]"),
        ([Tensor("enrolled", "BYTES", [2], [BLANK])], r"BYTES of shape \[N\]"),
        ([Tensor("enrolled", "BYTES", [1], [[7]])], r"BYTES of shape \[N\]"),
        ([files("enrolled", *[BLANK] * 65)], "65 images, and the limit is 64"),
        ([Tensor("enrolled", "FP32", [1, 32], ["secret"] * 32)], "must be FP32"),
        ([Tensor("enrolled", "FP32", [2, 32], [1.0] * 32)], "must be FP32"),
        ([Tensor("enrolled", "FP32", [-1, 32], [1.0] * 32)], "must be FP32"),
        ([Tensor("enrolled", "FP32", [5000, 32], [])], "more than 4,096 vectors"),
        ([Tensor("enrolled", "FP32", [32], [1e300] * 32)], "NaN, infinite"),
        ([vectors("enrolled", ROW[:, :9])], "9 dimensions. The encoder gives 32"),
        ([vectors("enrolled", ROW), files("model_digest", "secret")], "is not this server's"),
    ],
)
def test_a_bad_request_is_refused_without_being_repeated(service, enrolled, message):
    with pytest.raises(InputError, match=message) as error:
        answer(service, "verify", [files("probe", FACES[0]), *enrolled])
    assert "secret" not in str(error.value)


def test_a_small_file_of_very_many_pixels_is_refused_before_it_is_decoded(service):
    with io.BytesIO() as file:
        Image.new("1", (8000, 8000)).save(file, "PNG")
        huge = file.getvalue()
    with pytest.raises(InputError, match="more than 100,000,000 pixels"):
        answer(service, "embed", [files("image", huge, huge)])


def test_the_export_names_nobody_and_its_card_describes_the_server(run, exported):
    names = json.loads((run / "debias.json").read_text())["fitted_people"]
    texts = "".join(file.read_text() for file in exported.rglob("*") if file.suffix in (".json", ".html"))
    assert names
    assert not any(name in texts for name in names)
    assert "tffair serve --model" in texts
    assert tffair.load(exported, force=True).model.origin == tffair.load(run, force=True).model.origin


def test_a_trained_run_is_served_too(dal_run, tmp_path):
    exported = tffair.export(run=dal_run, out=tmp_path, format="server", aligned=True)
    service = Service(tffair.load(exported))
    found = answer(service, "verify", [files("probe", FACES[0]), files("enrolled", FACES[1])])
    assert found["score"] == pytest.approx(tffair.load(dal_run, aligned=True).score(*FACES[:2]), abs=1e-4)


def test_the_export_finds_faces_with_its_own_detector(run, real_data, tmp_path):
    detector = shutil.copy(real_data / "encoders/yunet.onnx", tmp_path)
    exported = tffair.export(run=run, out=tmp_path, format="server", detector=detector, force=True)
    photographs = sorted(real_data.glob("raw/lfw/*/*.jpg"))[:2]
    expected = tffair.load(run, detector=detector, force=True).score(*photographs)
    assert tffair.load(exported, force=True).score(*(each.read_bytes() for each in photographs)) == expected
    (exported / "detector.onnx").write_bytes(b"another")
    with pytest.raises(InputError, match="not the one that was exported"):
        tffair.load(exported, force=True)


def test_what_cannot_be_served_says_why(run, planted, tmp_path):
    with pytest.raises(InputError, match="only to --format=server"):
        tffair.export(run=run, out=tmp_path, aligned=True, force=True)
    with pytest.raises(InputError, match="in one graph"):
        Service(tffair.load(tffair.export(run=run, out=tmp_path / "a.onnx", force=True), force=True))
    table, rows = planted(people=80)
    tffair.debias(embeddings=rows, data=table, out=tmp_path / "bare", fmr=0.1, remedies="centre")
    with pytest.raises(InputError, match="needs the encoder as an ONNX file"):
        tffair.export(run=tmp_path / "bare", out=tmp_path / "none", format="server", aligned=True, force=True)
    assert not list((tmp_path / "none").iterdir())


def test_insightface_gets_one_output_whose_cosine_is_the_score(tmp_path, tiny):
    run = debiased(tmp_path, tiny, "centre,whiten")
    tffair.export(run=run, out=tmp_path / "fair.onnx", force=True)
    file = tmp_path / "fair.insightface.onnx"
    faces = synthetic_faces(2, 1)
    (rows,) = onnxruntime.InferenceSession(file).run(None, {"image": Feed.as_insightface((8, 8))(faces)})
    cosine = rows[0] @ rows[1] / np.prod(np.linalg.norm(rows, axis=1))
    assert cosine == pytest.approx(tffair.load(run, aligned=True, force=True).score(*faces)[0], abs=1e-5)
    # By such names it would take the graph for one that scales its own input.
    assert not any(node.name.startswith(("Sub", "_minus")) for node in onnx.load(file).graph.node[:8])
    with pytest.raises(InputError, match="is only for insightface"):
        tffair.load(file)


@pytest.mark.parametrize(
    ("remedies", "metric", "reason"),
    [("cohort", "cosine", "shifts each face"), ("whiten", "euclidean", "scored by distance")],
)
def test_an_export_says_when_insightface_cannot_load_it(tmp_path, tiny, capsys, remedies, metric, reason):
    tffair.export(run=debiased(tmp_path, tiny, remedies, metric), out=tmp_path / "fair.onnx", force=True)
    assert reason in capsys.readouterr().err
    assert reason in (tmp_path / "fair.card.html").read_text()
    assert not (tmp_path / "fair.insightface.onnx").exists()


def test_a_missing_or_unknown_group_gets_the_strictest_shift(tmp_path, tiny):
    run = debiased(tmp_path, {**tiny, "synthetic_people": 96}, "known_shift", group_use="known")
    service = Service(tffair.load(run, align=False, force=True))

    def score(*groups):
        told = map(files, ("group", "enrolled_group"), groups)
        return answer(service, "verify", [files("probe", FACES[0]), files("enrolled", FACES[2]), *told])[
            "score"
        ]

    known = [score(name, name) for name in "ABCD"]
    assert np.ptp(known) > 0
    np.testing.assert_allclose([score(), score("", ""), score("E", "null")], [min(known)] * 3, atol=1e-5)
