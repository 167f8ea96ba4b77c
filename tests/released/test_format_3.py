"""What commit e79be6c stored opens whole, and gives the stored values. write_examples_3.py made the files."""

import json
import shutil
import tarfile
from pathlib import Path

import pandas as pd
import pytest

import tffair
from tests.gallery.postgres import running_server
from tests.released.test_stored_files import read
from tffair import formats, storage
from tffair.deploy.server.inputs import Inputs
from tffair.deploy.server.protocol import Tensor
from tffair.deploy.server.service import Service

ARCHIVE = Path(__file__).with_name("format-3.tar.xz")
with tarfile.open(ARCHIVE) as _archive:
    COMMANDS = json.load(_archive.extractfile("./commands.json"))
MODELS = list(dict.fromkeys(each["flags"]["model"] for each in COMMANDS["verify"]))
pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("format-3")
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.fixture(autouse=True)
def _in_a_copy(unpacked, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(unpacked, tmp_path / "copy"))


def decisions_of(model):
    return [each for each in COMMANDS["verify"] if each["flags"]["model"] == model]


def assert_decides_as_stored(found, stored):
    assert (found["threshold"], found["decision"]) == (pytest.approx(stored["threshold"]), stored["decision"])
    assert found["score"] == pytest.approx(stored["score"], rel=1e-3, abs=1e-3)


@pytest.mark.parametrize("model", MODELS)
def test_every_run_and_export_keeps_its_threshold_and_its_scores(model):
    for each in decisions_of(model):
        assert_decides_as_stored(tffair.verify(**each["flags"]), each["result"])


@pytest.mark.parametrize("model", [each for each in MODELS if "server" in each])
def test_a_server_export_answers_as_it_did(model):
    service = Service(tffair.load(model, force=True))
    for each in decisions_of(model):
        probe, *enrolled = (Path(file).read_bytes() for file in each["flags"]["images"])
        inputs = [
            Tensor("probe", "BYTES", [1], [probe]),
            Tensor("enrolled", "BYTES", [len(enrolled)], enrolled),
        ]
        outputs = service.answer("verify", Inputs(inputs, service.signatures["verify"]))
        answer = {name: values[0] for name, values in outputs.items()}
        assert_decides_as_stored(answer, each["result"])


def test_the_examples_have_both_formats_of_debias_runs():
    assert {read(file)["format"] for file in Path().rglob("debias.json")} == {2, 3}


def test_a_new_export_of_a_stored_run_decides_as_the_run_did():
    exported = tffair.export(run="fair", out="new.onnx", force=True)
    for each in decisions_of("fair"):
        if len(each["flags"]["images"]) == 2:
            assert_decides_as_stored(tffair.verify(**{**each["flags"], "model": exported}), each["result"])


@pytest.fixture(params=COMMANDS["thresholds"])
def gallery(request, _in_a_copy):
    if request.param != "table":
        yield request.param, {"gallery": request.param}
        return
    with running_server() as server:
        server.sql("CREATE EXTENSION vector")
        server.sql(Path("table.sql").read_text())
        yield request.param, {"gallery": server.address(), "table": "released"}


def test_a_gallery_finds_whom_it_found_and_can_still_change(gallery):
    name, where = gallery
    stored = pd.read_csv(f"{name}.csv")
    found = tffair.search(**COMMANDS["search"], **where, fpir=0.2)
    tffair.search(**COMMANDS["search"], **where, threshold=-99, out="now.csv")
    # It now holds the gallery's clusters too.
    assert 0.99 < found["threshold"] / COMMANDS["thresholds"][name] < 1.02
    pd.testing.assert_frame_equal(pd.read_csv("now.csv"), stored, rtol=1e-3)

    use = {"model": "fair", "aligned": True, "force": True, **where}
    assert tffair.enrol(data="faces/enrolled.csv", **use) == 2  # Those of the person who was erased.
    first, *_, last = pd.read_csv("faces/labels.csv")["path"]
    shutil.copy(f"faces/{last}", f"faces/{first}")
    assert tffair.enrol(data="faces/enrolled.csv", **use) == 1
    assert tffair.erase(identity=pd.read_csv("faces/labels.csv")["identity"][0], **where) == 2


def test_a_monitors_report_opens_and_is_replaced_by_one_with_all_its_keys():
    stored = storage.read_json(Path("watch/report.json"), formats.MONITORING)
    rates = pd.read_csv("watch/rates.csv")
    tffair.monitor(out="watch", **COMMANDS["monitor"])
    assert stored.keys() <= read("watch/report.json").keys()
    pd.testing.assert_frame_equal(pd.read_csv("watch/rates.csv")[list(rates)], rates, rtol=1e-3)
