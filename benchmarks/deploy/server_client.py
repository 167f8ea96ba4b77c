"""Starts `tffair serve`, and talks to it with Triton's gRPC client and with plain REST."""

import base64
import contextlib
import http.client
import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tritonclient.grpc as triton

_SECONDS_TO_START = 120
_SECONDS_TO_ANSWER = 120

Inputs = Mapping[str, list[bytes] | np.ndarray]  # Files' bytes, or an array.
Reply = dict[str, np.ndarray] | str  # The outputs, or the text of a refusal.


class Server(NamedTuple):
    process: subprocess.Popen
    host: str
    port: int
    grpc_port: int

    def address(self, port: int) -> str:
        return f"[{self.host}]:{port}" if ":" in self.host else f"{self.host}:{port}"

    def client(self) -> Any:
        """It has a connection of its own, as another process would."""
        options = [("grpc.use_local_subchannel_pool", 1), ("grpc.max_send_message_length", -1)]
        return triton.InferenceServerClient(self.address(self.grpc_port), channel_args=options)

    def connection(self) -> http.client.HTTPConnection:
        return http.client.HTTPConnection(self.host, self.port, timeout=_SECONDS_TO_ANSWER)

    def megabytes(self, kind: str = "VmRSS") -> int:
        """VmHWM is the most that it has held."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.split(f"{kind}:")[1].split()[0]) // 1024


def free_ports(count: int) -> list[int]:
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [each.getsockname()[1] for each in sockets]
    for each in sockets:
        each.close()
    return ports


@contextlib.contextmanager
def started(
    flags: Sequence[str],
    log: Path,
    folder: Path | None = None,
    host: str = "127.0.0.1",
    python: str = sys.executable,
    **variables: str,
) -> Iterator[Server]:
    """It is ready inside the block, and gets SIGTERM after it."""
    port, grpc_port = free_ports(2)
    places = [f"--port={port}", f"--grpc_port={grpc_port}"]
    if host != "127.0.0.1":
        places.append(f"--host={host}")
    command = [python, "-m", "tffair", "serve", *flags, *places]
    environment = os.environ | variables
    with (
        log.open("w") as file,
        subprocess.Popen(command, cwd=folder, env=environment, stdout=file, stderr=file) as process,
    ):
        try:
            server = Server(process, host, port, grpc_port)
            deadline = time.monotonic() + _SECONDS_TO_START
            while not _is_ready(server):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"The server did not start: {log.read_text()}")
                time.sleep(0.1)
            yield server
        finally:
            process.terminate()


def _is_ready(server: Server) -> bool:
    try:
        for port in (server.port, server.grpc_port):
            socket.create_connection((server.host, port)).close()
        with server.client() as client:
            return client.is_server_ready()
    except (OSError, triton.InferenceServerException):
        return False


def tensors_for(library: Any, inputs: Inputs) -> list[Any]:
    """`library` is Triton's client for gRPC, or that for HTTP."""
    tensors = []
    for name, given in inputs.items():
        array = np.array(given, object) if isinstance(given, list) else given
        tensors.append(library.InferInput(name, array.shape, "BYTES" if array.dtype == object else "FP32"))
        tensors[-1].set_data_from_numpy(array)
    return tensors


def ask(client: Any, model: str, inputs: Inputs, token: str | None = None) -> Reply:
    """Over gRPC."""
    headers = token and {"authorization": f"Bearer {token}"}
    try:
        reply = client.infer(
            model, tensors_for(triton, inputs), client_timeout=_SECONDS_TO_ANSWER, headers=headers
        )
    except triton.InferenceServerException as error:
        return error.message()
    return {each.name: reply.as_numpy(each.name) for each in reply.get_response().outputs}


def as_json(inputs: Inputs) -> bytes:
    tensors = []
    for name, given in inputs.items():
        if isinstance(given, list):
            files = [base64.b64encode(file).decode() for file in given]
            tensors.append({"name": name, "datatype": "BYTES", "shape": [len(files)], "data": files})
        else:
            numbers = given.ravel().tolist()
            tensors.append({"name": name, "datatype": "FP32", "shape": given.shape, "data": numbers})
    return json.dumps({"inputs": tensors}).encode()


def post(connection: http.client.HTTPConnection, model: str, body: bytes) -> Reply:
    """Over REST, with the `body` in JSON."""
    connection.request("POST", f"/v2/models/{model}/infer", body, {"Content-Type": "application/json"})
    reply = json.load(connection.getresponse())
    if "error" in reply:
        return reply["error"]
    return {each["name"]: np.reshape(each["data"], each["shape"]) for each in reply["outputs"]}
