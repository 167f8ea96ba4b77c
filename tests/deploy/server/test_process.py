"""How the server starts and stops, where it listens, and what it touches."""

import os
import re
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import tffair
from benchmarks.deploy import server_faults
from benchmarks.deploy.server_client import ask, free_ports, started
from tests.deploy.server.talking import EMBED, TOKEN, fetch, metrics
from tests.leaks.tracing import trace
from tffair.errors import InputError


@pytest.mark.parametrize(
    ("flags", "token", "words"),
    [
        ({"host": "0.0.0.0"}, None, "other machines, so it needs a token"),
        ({"host": "::"}, None, "needs a token"),
        ({"host": ""}, None, "needs a token"),
        ({"gallery": "door"}, None, "gallery.* needs a token"),
        ({}, "", "16 or more ASCII characters"),
        ({}, f"{TOKEN} {TOKEN}", "no spaces"),
        ({"token_file": TOKEN}, None, "Cannot read .*token_file"),
        ({"fpir": 0.1}, None, "fpir.* does not apply without"),
        ({"strangers": "visitors"}, None, "strangers.* does not apply without"),
        ({"gallery": "faces.npz"}, TOKEN, "one that enrol made"),
        ({"port": 8081}, None, "must differ"),
    ],
)
def test_a_wrong_start_is_refused_before_anything_is_opened(flags, token, words, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("TFFAIR_TOKEN", raising=False)
    if token is not None:
        monkeypatch.setenv("TFFAIR_TOKEN", token)
    with pytest.raises(InputError, match=words) as raised:
        tffair.serve(model="missing", **flags)
    assert TOKEN not in str(raised.value)


def test_it_listens_on_this_machine_alone_and_refuses_a_port_in_use(server, served):
    tables = "".join(file.read_text() for file in Path("/proc/net").glob("tcp*"))
    for port in (server.port, server.grpc_port):
        listening = re.findall(rf"(\w+):{port:04X} 0+:0000 0A", tables)
        assert listening
        assert all(address.endswith("0100007F") for address in listening)
    with pytest.raises(InputError, match=r"Cannot listen on 127\.0\.0\.1 at .*grpc_port"):
        tffair.serve(model=served, port=free_ports(1)[0], grpc_port=server.grpc_port)


def test_it_listens_on_ipv6_and_takes_the_flags_of_verify(served, faces, tmp_path):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("This machine has no ::1")
    flags = [f"--model={served}", "--fmr=0.1", "--batch_size=1"]
    with started(flags, tmp_path / "log", host="::1") as server, server.client() as client:
        reply = ask(client, "verify", {"probe": faces[:1], "enrolled": faces[1:2]})
        assert fetch(server, EMBED, faces[0]).status == 200
    assert reply["threshold"] == tffair.load(served, fmr=0.1).threshold


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_ends_it_although_uploads_have_stalled(served, faces, tmp_path, number):
    """Status 0 says that it did not need its last resort."""
    with started([f"--model={served}"], tmp_path / "log") as server, ThreadPoolExecutor(2) as clients:
        stalled = [clients.submit(fault, server, 100_000) for fault in server_faults.STALLED]
        while metrics(server)["arriving_requests",] < 2:
            time.sleep(0.05)
        assert fetch(server, EMBED, faces[0]).status == 200
        server.process.send_signal(number)
        assert server.process.wait() == 0
        assert all("is stopping" in each.result() for each in stalled)
    assert "Traceback" not in (tmp_path / "log").read_text()


def test_work_that_never_ends_does_not_keep_it_alive(served, faces):
    program = f"""
import os, signal, threading, tffair, urllib.request
from tffair.deploy.server import running, service

def never(*_):
    os.kill(os.getpid(), signal.SIGTERM)
    threading.Event().wait()

def ask(*_):
    url = "http://127.0.0.1:{(ports := free_ports(2))[0]}{EMBED}"
    threading.Thread(target=urllib.request.urlopen, args=[url, {faces[0]!r}], daemon=True).start()

service.Service.answer = never
running._LAST_SECOND = 0.5
running.say = ask
tffair.serve(model={str(served)!r}, port={ports[0]}, grpc_port={ports[1]})
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=120)
    assert (done.returncode, "ThreadPoolExecutor" in done.stderr) == (1, False)


def test_it_connects_to_nothing_and_leaves_no_stray_file(served, trial, tmp_path):
    program = f"""
from pathlib import Path
from benchmarks.deploy.server_client import ask, started
with started(["--model={served}"], Path("log")) as server:
    face = Path("{trial}/faces/images/person0/0.jpg").read_bytes()
    assert "embedding" in ask(server.client(), "embed", {{"image": [face]}})
    print(server.port, server.grpc_port)
"""
    found = trace([sys.executable, "-c", program], tmp_path, offline=False)
    ports = {re.search(r"htons\((\d+)\)", address)[1] for address in found.connections}
    assert ports == set(found.printed.split()[-2:])  # Those are the client's.
    assert found.stray_files == []


@pytest.mark.long
@pytest.mark.skipif("TFFAIR_TEST_DATA" not in os.environ, reason="TFFAIR_TEST_DATA is unset")
def test_it_stays_within_a_gigabyte_among_faulty_clients_and_large_photographs(tmp_path):
    from benchmarks.deploy import server_load, server_requests

    data = os.environ["TFFAIR_TEST_DATA"]
    flags = {
        "model": f"{data}/encoders/dlib112.onnx",
        "detector": f"{data}/encoders/yunet.onnx",
        "metric": "euclidean",
        "threshold": 0.6,
    }
    model = tffair.load(**flags)
    files = server_requests.photographs(data)[:12]
    requests = server_requests.mixed(model, files)
    large = server_load.large_requests(model, files[0])
    command = [f"--{flag}={value}" for flag, value in flags.items()]
    # The limit holds with the system's allocator. CI preloads another, which keeps more.
    with started(command, tmp_path / "log", LD_PRELOAD="") as server:
        found = server_load.under_load(server, requests, large, seconds=5)
    # On a loaded machine, a good upload may be slow enough to be dropped among the stalled ones.
    assert [reply for reply in found.wrong if "Send it again" not in str(reply)] == []
    assert len(found.wrong) <= 2
    assert found.most_megabytes < 1024
    assert found.status == 0
