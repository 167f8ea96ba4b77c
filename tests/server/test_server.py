import base64
import gzip
import http.client
import itertools
import json
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import tffair
from tests.leaks.forms import BASE64, JPEG, TEXTS, VECTOR, holds_data
from tests.leaks.tracing import trace

pytest.importorskip("tritonclient.grpc", reason="MLServer is not installed; run make server-test")
from benchmarks.server_client import ask, started, triton

SERVED = "saved_models/fair/server-1"


@pytest.fixture(autouse=True)
def _in_the_guides_folder(guide, monkeypatch):
    monkeypatch.chdir(guide.folder)


@pytest.fixture(scope="module")
def faces(guide):
    return [file.read_bytes() for file in sorted(guide.folder.glob("faces/images/person1?/*.jpg"))]


def post(server, path, body, **headers):
    connection = http.client.HTTPConnection("127.0.0.1", server.port)
    connection.request("POST", path, body, {"Content-Type": "application/json", **headers})
    reply = connection.getresponse()
    return reply.status, reply.read().decode()


def test_sixteen_clients_get_the_decisions_of_load_whatever_the_others_send(guide, faces):
    folder, server = guide.folder, guide.server
    model = tffair.load(folder / "runs/fair", aligned=True)
    pairs = [(faces[n % 50], faces[(n + n // 50 + 1) % 50]) for n in range(320)]
    bad = {
        "damaged": {"probe": [faces[0][:300]], "enrolled": [faces[1]]},
        "one probe": {"probe": faces[:2], "enrolled": [faces[1]]},
        "7 dimensions": {"probe": [faces[0]], "enrolled": np.ones((1, 7), np.float32)},
        "the limit is 64": {"probe": [faces[0]], "enrolled": [faces[1]] * 65},
    }

    def client(number):
        found = []
        with server.client() as own:
            if number == 0:
                assert "larger than max" in ask(own, "embed", {"image": [bytes(40 << 20)]})
            for place, (probe, enrolled) in enumerate(pairs[number::16]):
                reason = list(bad)[(number + place) % len(bad)]
                assert reason in ask(own, "verify", bad[reason])
                found.append(ask(own, "verify", {"probe": [probe], "enrolled": [enrolled]}))
        return found

    with ThreadPoolExecutor(16) as clients:
        for number, replies in enumerate(clients.map(client, range(16))):
            expected = model.compare(*map(list, zip(*pairs[number::16], strict=True)))
            assert [each["decision"][0] for each in replies] == expected["decision"].tolist()
            np.testing.assert_allclose([each["score"][0] for each in replies], expected["score"], atol=1e-3)
    assert 30 < model.verify(*map(list, zip(*pairs, strict=True))).sum() < 290
    assert len((folder / "server.log").read_text().splitlines()) < 15  # Those of its start.


def test_the_monitor_tells_prometheus(guide):
    assert "tffair_promise_broken 0.0" in (guide.folder / "watch/metrics.prom").read_text()


def test_a_client_that_hangs_up_does_not_hurt_the_others(guide, faces):
    server = guide.server
    image = triton.InferInput("image", [50], "BYTES")
    image.set_data_from_numpy(np.array(faces, object))
    with server.client() as client:
        for _ in range(10):
            client.async_infer("embed", [image], lambda result, error: None, client_timeout=0.01)
        embedded = ask(client, "embed", {"image": faces[:3]})
        rows = embedded["embedding"]
        scores = ask(client, "rescore", {"probe": rows[0], "candidates": rows})["score"]
    expected = tffair.load(guide.folder / SERVED).score(faces[0], faces[:3])
    np.testing.assert_allclose(scores, expected, atol=1e-3)


def test_rest_refuses_what_is_too_large_and_nobody_can_unload_a_model(guide, faces):
    folder, server = guide.folder, guide.server
    path = "/v2/models/embed/infer"
    status, text = post(server, path, bytes(40 << 20))
    assert (status, "larger than 32 MB" in text) == (413, True)
    assert post(server, path, gzip.compress(bytes(40 << 20)), **{"Content-Encoding": "gzip"})[0] == 415
    assert post(server, path, iter([b"{}"]))[0] == 411
    assert post(server, path, b"{")[0] == 422
    assert post(server, "/v2/repository/models/embed/unload", b"{}")[0] == 400
    with pytest.raises(triton.InferenceServerException, match="models are fixed"):
        server.client().unload_model("embed")

    encoded = base64.b64encode(faces[0]).decode()
    request = {"inputs": [{"name": "image", "datatype": "BYTES", "shape": [1], "data": [encoded]}]}
    assert post(server, path, json.dumps(request))[0] == 200
    assert encoded[:40] not in (folder / "server.log").read_text()


def test_no_reply_and_no_log_holds_an_image_or_a_vector(tmp_path):
    """It has a server of its own, whose log these requests may fill."""
    path = "/v2/models/embed/infer"
    form = b'--cut\r\nContent-Disposition: form-data; name="image"; filename="a.jpg"\r\n\r\n%b\r\n--cut--\r\n'
    image = {"name": "image", "datatype": "BYTES", "shape": [1], "data": [BASE64]}
    bodies = [JPEG, form % JPEG, json.dumps({"inputs": [image]})[:-1], json.dumps(VECTOR.tolist())]
    for given in (*TEXTS.values(), VECTOR.tolist()):
        requests = [given, {"image": given}, {"inputs": given}, {"inputs": [{"data": given}]}]
        requests += [{"inputs": [{**image, key: given}]} for key in image]
        bodies += map(json.dumps, requests)
    kinds = ["application/json", "image/jpeg", "text/plain", "multipart/form-data; boundary=cut"]

    with started([f"--model={SERVED}"], tmp_path / "log") as server, server.client() as client:
        for body, kind in itertools.product(bodies, kinds):
            status, text = post(server, path, body, **{"Content-Type": kind})
            assert status < 500
            assert not holds_data(text), text[:200]
        assert not holds_data(post(server, f"/v2/models/{TEXTS['a PNG in base64 for URLs']}/infer", "{}")[1])
        for operation, inputs in [
            ("embed", {"image": [BASE64.encode()]}),
            ("embed", {"image": VECTOR}),
            ("embed", {BASE64: [JPEG]}),
            (BASE64, {"image": [JPEG]}),
            ("rescore", {"probe": VECTOR[:61], "candidates": [JPEG]}),
        ]:
            refusal = ask(client, operation, inputs)
            assert isinstance(refusal, str)
            assert not holds_data(refusal)
        unreadable = triton.InferInput("image", [1], BASE64)
        unreadable._raw_content = JPEG
        with pytest.raises(triton.InferenceServerException) as raised:
            client.infer("embed", [unreadable])
        assert not holds_data(str(raised.value))
    assert not holds_data((tmp_path / "log").read_text())


def test_it_runs_no_code_that_the_files_in_its_folder_name(guide, faces, tmp_path):
    served = shutil.copytree(SERVED, tmp_path / "served")
    (served / "theirs.py").write_text("open('imported', 'w').close()")
    (served / "model-settings.json").write_text('{"name": "theirs", "implementation": "theirs.Model"}')
    (served / "settings.json").write_text('{"model_repository_implementation": "theirs.Repository"}')
    (served / ".env").write_text("MLSERVER_MODEL_REPOSITORY_IMPLEMENTATION=theirs.Repository")
    with started(["--model=."], tmp_path / "log", served) as server:
        assert post(server, "/v2/repository/models/theirs/load", b"{}")[0] == 400
        assert ask(server.client(), "embed", {"image": faces[:1]})["reason"] == [b""]
    assert not (served / "imported").exists()


def test_it_connects_to_nothing_and_leaves_no_stray_file(guide, tmp_path):
    program = f"""
from pathlib import Path
from benchmarks.server_client import ask, started
with started(["--model={guide.folder / SERVED}"], Path("log")) as server:
    face = Path("{guide.folder}/faces/images/person0/0.jpg").read_bytes()
    assert "embedding" in ask(server.client(), "embed", {{"image": [face]}})
    print(server.port, server.grpc_port)
"""
    found = trace([sys.executable, "-c", program], tmp_path, offline=False)
    ports = {re.search(r"htons\((\d+)\)", address)[1] for address in found.connections}
    assert ports == set(found.printed.split()[-2:])  # Those are the client's.
    assert found.stray_files == []


def test_it_listens_on_this_machine_alone_and_refuses_a_port_in_use(guide):
    server = guide.server
    tables = "".join(file.read_text() for file in Path("/proc/net").glob("tcp*"))
    for port in (server.port, server.grpc_port):
        listening = re.findall(rf"(\w+):{port:04X} 0+:0000 0A", tables)
        assert listening
        assert all(address.endswith("0100007F") for address in listening)
    ports = [f"--port={server.port}", f"--grpc_port={server.grpc_port}"]
    command = [sys.executable, "-m", "tffair", "serve", f"--model={SERVED}", *ports]
    second = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (second.returncode, "Cannot listen on 127.0.0.1" in second.stderr) == (1, True)


def test_it_stops_cleanly_and_takes_the_flags_of_verify(guide, faces, tmp_path):
    with started([f"--model={SERVED}", "--fmr=0.1"], tmp_path / "log") as server:
        reply = ask(server.client(), "verify", {"probe": faces[:1], "enrolled": faces[1:2]})
    assert reply["threshold"] == tffair.load(SERVED, fmr=0.1).threshold
    assert server.process.returncode == 0
    assert "Traceback" not in (tmp_path / "log").read_text()
