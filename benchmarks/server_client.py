"""Starts `tffair serve`, and talks to it with Triton's gRPC client. It needs requirements-server.txt."""

import contextlib
import signal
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


class Server(NamedTuple):
    process: subprocess.Popen
    port: int
    grpc_port: int

    def client(self) -> Any:
        return triton.InferenceServerClient(f"127.0.0.1:{self.grpc_port}")


def _free_ports() -> tuple[int, int]:
    with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as other:
        return one.getsockname()[1], other.getsockname()[1]


@contextlib.contextmanager
def started(flags: Sequence[str], log: Path, folder: Path | None = None) -> Iterator[Server]:
    """It is ready inside the block, and is stopped with Ctrl-C after it."""
    port, grpc_port = _free_ports()
    command = [sys.executable, "-m", "tffair", "serve", *flags, f"--port={port}", f"--grpc_port={grpc_port}"]
    with log.open("w") as file, subprocess.Popen(command, cwd=folder, stdout=file, stderr=file) as process:
        try:
            server = Server(process, port, grpc_port)
            deadline = time.monotonic() + _SECONDS_TO_START
            while not _is_ready(server):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"The server did not start: {log.read_text()}")
                time.sleep(0.2)
            yield server
        finally:
            process.send_signal(signal.SIGINT)


def _is_ready(server: Server) -> bool:
    try:
        socket.create_connection(("127.0.0.1", server.port)).close()
        socket.create_connection(("127.0.0.1", server.grpc_port)).close()
        return server.client().is_model_ready("rescore")
    except (OSError, triton.InferenceServerException):
        return False


def ask(client: Any, operation: str, inputs: Mapping[str, Any]) -> dict[str, np.ndarray] | str:
    """Each input is a list of files' bytes, or an array. Gives the outputs, or the text of a refusal."""
    tensors = []
    for name, given in inputs.items():
        array = np.array(given, object) if isinstance(given, list) else given
        tensors.append(triton.InferInput(name, array.shape, "BYTES" if array.dtype == object else "FP32"))
        tensors[-1].set_data_from_numpy(array)
    try:
        reply = client.infer(operation, tensors, client_timeout=120)
    except triton.InferenceServerException as error:
        return error.message()
    return {each.name: reply.as_numpy(each.name) for each in reply.get_response().outputs}
