"""Clients that send a server stalled, oversized and malformed requests. Each waits for its refusal."""

import contextlib
import socket
import sys
import threading
from collections.abc import Callable, Iterator

import grpc

from benchmarks.deploy.server_client import Server, post

MB = 2**20
INFER = "/inference.GRPCInferenceService/ModelInfer"
_LARGEST = 31 * MB

Fault = Callable[[Server], str]


def over_grpc(server: Server, message: bytes, port: int | None = None) -> str:
    options = [("grpc.use_local_subchannel_pool", 1)]
    with grpc.insecure_channel(server.address(port or server.grpc_port), options) as channel:
        try:
            channel.unary_unary(INFER)(message)
        except grpc.RpcError as error:
            return error.details()
    raise AssertionError("The server answered a faulty request.")


def over_rest(server: Server, body: bytes) -> str:
    with contextlib.closing(server.connection()) as connection:
        refusal = post(connection, "verify", body)
    assert isinstance(refusal, str), "The server answered a faulty request."
    return refusal


def stalled_over_rest(server: Server, size: int = _LARGEST) -> str:
    """All but the last byte."""
    with contextlib.closing(server.connection()) as connection:
        connection.request("POST", "/v2/models/verify/infer", bytes(size), {"Content-Length": str(size + 1)})
        return connection.getresponse().read().decode()


def stalled_over_grpc(server: Server, size: int = _LARGEST) -> str:
    with _stalling_line(server, size - size // 20) as port:
        return over_grpc(server, bytes(size), port)


@contextlib.contextmanager
def _stalling_line(server: Server, passed: int) -> Iterator[int]:
    """A port that leads to the server's for gRPC, and passes only so many of the client's bytes."""

    def carry(source: socket.socket, target: socket.socket, most: int) -> None:
        with contextlib.suppress(OSError):
            while chunk := source.recv(MB):
                passing = chunk[:most]
                target.sendall(passing)
                most -= len(passing)
        with contextlib.suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)

    def relay(listener: socket.socket) -> None:
        with (
            contextlib.suppress(OSError),
            listener.accept()[0] as near,
            socket.create_connection((server.host, server.grpc_port)) as far,
        ):
            threading.Thread(target=carry, args=(far, near, sys.maxsize), daemon=True).start()
            carry(near, far, passed)

    with socket.create_server((server.host, 0)) as listener:
        threading.Thread(target=relay, args=[listener], daemon=True).start()
        yield listener.getsockname()[1]


STALLED: list[Fault] = [stalled_over_rest, stalled_over_grpc]
OVERSIZED: list[Fault] = [
    lambda server: over_rest(server, bytes(100 * MB)),
    lambda server: over_grpc(server, bytes(1000 * MB)),
]
MALFORMED: list[Fault] = [
    lambda server: over_rest(server, b'{"inputs": [' + b"0," * MB + b"0]}"),
    lambda server: over_rest(server, b'{"inputs": [' + b"{}," * (_LARGEST // 3) + b"{}]}"),
    lambda server: over_rest(server, b"[" * _LARGEST),
    lambda server: over_rest(server, '{"id": "\N{GRINNING FACE}'.encode() + b"a" * _LARGEST + b'"}'),
    lambda server: over_grpc(server, b"\x2a\x00" * (_LARGEST // 2)),  # Empty inputs.
    lambda server: over_grpc(server, b"\xff" * 2 * MB),
]
