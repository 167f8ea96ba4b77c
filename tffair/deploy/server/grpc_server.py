"""The protocol's gRPC service, in grpcio."""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import grpc

from tffair.deploy.server import grpc_bodies
from tffair.deploy.server.access import Access
from tffair.deploy.server.admission import Chunks
from tffair.deploy.server.dispatcher import SERVER_METADATA, Dispatcher
from tffair.deploy.server.grpc_messages import MESSAGES, SERVICE
from tffair.deploy.server.protocol import MOST_BYTES
from tffair.deploy.server.refusals import Reason, Refusal, as_refusal
from tffair.deploy.server.settings import with_port

Context: TypeAlias = grpc.aio.ServicerContext

_OPTIONS = {
    "grpc.max_receive_message_length": MOST_BYTES,
    "grpc.so_reuseport": 0,  # It would share a port with another server in silence.
    # None but the identity. Version 1.74 unzips a message of any size before it applies its limit.
    "grpc.compression_enabled_algorithms_bitset": 1,
    # HTTP/2's default frames. Over loopback they bring 0.5 GB a second, where larger ones brought over 2,
    # and an oversized message then grew faster than `Uploads` could drop it.
    "grpc.http2.max_frame_size": 16384,
    "grpc.http2.bdp_probe": 0,
}


class GrpcServer:
    def __init__(self, dispatcher: Dispatcher, access: Access) -> None:
        self._dispatcher = dispatcher
        self._access = access

    @contextlib.asynccontextmanager
    async def listening(self, addresses: Sequence[str], port: int, grace: float) -> AsyncIterator[None]:
        """On leaving, requests have `grace` seconds to end."""
        methods = {
            "ServerLive": self._live,
            "ServerReady": self._ready,
            "ServerMetadata": self._server_metadata,
            "ModelReady": self._model_ready,
            "ModelMetadata": self._model_metadata,
            "ModelInfer": self._infer,
        }
        # To a client, a stream of one message is a plain call. Here it lets us check before we read.
        handlers = {
            name: grpc.stream_unary_rpc_method_handler(partial(self._guarded, method))
            for name, method in methods.items()
        }
        service = grpc.method_handlers_generic_handler(SERVICE, handlers)
        server = grpc.aio.server(handlers=[service], options=list(_OPTIONS.items()))
        for address in addresses:
            server.add_insecure_port(with_port(address, port))
        await server.start()
        try:
            yield
        finally:
            await server.stop(grace)

    async def _guarded(
        self, method: Callable[[Context], Awaitable[bytes]], _: Any, context: Context
    ) -> bytes:
        try:
            if method not in (self._live, self._ready):  # An orchestrator's probes bring no token.
                self._access.require_token(dict(context.invocation_metadata()).get("authorization", ""))
            return await method(context)
        except Exception as error:
            refusal = as_refusal(error)
        self._dispatcher.metrics.count_refusal("grpc", refusal.reason)
        return await context.abort(grpc.StatusCode[refusal.reason.grpc_code], str(refusal))

    async def _live(self, context: Context) -> bytes:
        return _reply("ServerLiveResponse", live=True)

    async def _ready(self, context: Context) -> bytes:
        return _reply("ServerReadyResponse", ready=True)

    async def _server_metadata(self, context: Context) -> bytes:
        return _reply("ServerMetadataResponse", **SERVER_METADATA)

    async def _model_ready(self, context: Context) -> bytes:
        asked = await self._message("ModelReadyRequest", context)
        self._dispatcher.signature(asked.name, asked.version)
        return _reply("ModelReadyResponse", ready=True)

    async def _model_metadata(self, context: Context) -> bytes:
        asked = await self._message("ModelMetadataRequest", context)
        return _reply("ModelMetadataResponse", **self._dispatcher.model_metadata(asked.name, asked.version))

    async def _infer(self, context: Context) -> bytes:
        with self._dispatcher.metrics.timed("grpc") as call:
            answered = await self._dispatcher.infer(call, _chunks_of(context), grpc_bodies.read_request)
            return grpc_bodies.write_reply(*answered)

    async def _message(self, name: str, context: Context) -> Any:
        (body,) = await self._dispatcher.uploads.receive(_chunks_of(context))
        return grpc_bodies.parsed(name, body)


async def _chunks_of(context: Context) -> Chunks:
    body = await context.read()
    if body is grpc.aio.EOF:  # That is all that gRPC shows of a message above its limit.
        raise Refusal(Reason.TOO_LARGE, f"The message is missing, or is larger than {MOST_BYTES >> 20} MB.")
    return [body]


def _reply(message: str, /, **fields: Any) -> bytes:
    return MESSAGES[message](**fields).SerializeToString()
