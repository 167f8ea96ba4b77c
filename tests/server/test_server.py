import base64
import gzip
import http.client
import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import tffair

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
