"""tffair makes no connection that was not asked for, and leaves files only in its output and its cache."""

import http.server
import json
import socket
import sys
import threading

import pytest

from tests.leaks.tracing import trace

README = """
from pathlib import Path
from tests.manual.transcripts import Reader
print(*(step.command for step in Reader(Path.cwd()).follow("README.md")), sep="\\n")
"""


def python(program, *arguments):
    return [sys.executable, "-c", program, *arguments]


def test_a_connection_and_a_stray_file_are_found(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        writing = f"touch kept ~/id $TMPDIR/queue ../beside; mkdir {tmp_path}/made"
        script = f"echo > /dev/tcp/127.0.0.1/{port}; {writing}"
        found = trace(["bash", "-ec", script], tmp_path, offline=False)
    assert [f"htons({port})" in address for address in found.connections] == [True]
    assert found.stray_files == [str(tmp_path / name) for name in ("beside", "home/id", "made", "tmp/queue")]


@pytest.mark.slow
def test_the_readmes_commands_connect_to_nothing_and_leave_no_stray_file(tmp_path):
    found = trace(python(README), tmp_path)
    assert "tffair verify" in found.printed
    assert (tmp_path / "work/trial/runs/fair/report.html").exists()
    assert (found.connections, found.stray_files) == ([], [])


@pytest.mark.long
def test_nor_do_a_sweeps_training_and_its_export(tiny, tmp_path):
    flags = "".join(f"{flag} = {json.dumps(value)}\n" for flag, value in {**tiny, "epochs": 1}.items())
    (tmp_path / "work").mkdir()
    (tmp_path / "work/spec.toml").write_text(f"seeds = [0]\n[flags]\n{flags}")
    program = """
import tffair
(run,) = tffair.sweep(spec="spec.toml", out="sweep")["runs"]
tffair.export(run=run["folder"], out="model.onnx", force=True)
"""
    found = trace(python(program), tmp_path)
    assert (tmp_path / "work/model.onnx").exists()
    assert (found.connections, found.stray_files) == ([], [])


@pytest.mark.parametrize("first", ["tffair", "huggingface_hub.constants"])
def test_a_download_asks_the_hub_for_that_file_alone(first, tmp_path):
    asked = []

    class Hub(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            asked.append(self.path)
            self.send_response(200)
            headers = {"ETag": "e", "X-Repo-Commit": "c" * 40, "Content-Length": 4, "X-Xet-Hash": "a" * 64}
            for name, value in {**headers, "X-Xet-Refresh-Route": f"{address}/xet"}.items():
                self.send_header(name, value)
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(b"file")

        def log_message(self, *_):
            pass

    program = f"""
import {first}, tffair, huggingface_hub
huggingface_hub.hf_hub_download("our/detector", "a.onnx", local_dir=".", token=False)
"""
    with http.server.HTTPServer(("127.0.0.1", 0), Hub) as server:
        address = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            found = trace(python(program), tmp_path, offline=False, HF_ENDPOINT=address)
        finally:
            server.shutdown()
    assert set(asked) == {"/our/detector/resolve/main/a.onnx"}
    assert [f"htons({server.server_port})" in each for each in found.connections] == [True]
    assert found.stray_files == []


@pytest.mark.parametrize("variables", [{}, {"ORT_DISABLE_TELEMETRY": "1"}])
def test_an_onnx_runtime_that_came_first_has_its_events_turned_off(variables, tmp_path):
    program = """
import sys, types
sys.modules["onnxruntime"] = types.SimpleNamespace(disable_telemetry_events=lambda: print("Turned off"))
import tffair
"""
    printed = trace(python(program), tmp_path, **variables).printed
    assert ("Turned off" in printed) == ("[early_onnxruntime]" in printed) == (not variables)


def test_the_users_own_settings_for_charts_still_apply(tmp_path):
    (folder := tmp_path / "home/.config/matplotlib").mkdir(parents=True)
    (folder / "matplotlibrc").write_text("lines.linewidth: 7")
    program = "import tffair, matplotlib; print(matplotlib.rcParams['lines.linewidth'])"
    assert trace(python(program), tmp_path).printed == "7.0\n"
