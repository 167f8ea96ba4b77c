"""The protocol's gRPC service, in grpcio."""

import contextlib
from collections.abc import AsyncIterator, Sequence
from functools import partial
from typing import Any, TypeAlias

import grpc

from tffair.deploy.server import grpc_messages
from tffair.deploy.server.access import Access
from tffair.deploy.server.admission import Chunks
from tffair.deploy.server.dispatcher import SERVER_METADATA, Dispatcher
from tffair.deploy.server.grpc_messages import MESSAGES, SERVICE
from tffair.deploy.server.protocol import MOST_BYTES, Reason, Refusal, as_refusal
from tffair.deploy.server.settings import with_port

Context: TypeAlias = grpc.aio.ServicerContext

_HEALTH = {"ServerLive": {"live": True}, "ServerReady": {"ready": True}}  # An orchestrator brings no token.
_CONSTANT_REPLIES: dict[str, Any] = {**_HEALTH, "ServerMetadata": SERVER_METADATA}
_METHODS = (*_CONSTANT_REPLIES, "ModelReady", "ModelMetadata", "ModelInfer")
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


@contextlib.asynccontextmanager
async def listening(
    dispatcher: Dispatcher, access: Access, addresses: Sequence[str], port: int, grace: float
) -> AsyncIterator[None]:
    """On leaving, requests have `grace` seconds to end."""

    async def guarded(method: str, _: Any, context: Context) -> bytes:
        try:
            if method not in _HEALTH:
                access.require_token(dict(context.invocation_metadata()).get("authorization", ""))
            return await _answer(dispatcher, method, context)
        except Exception as error:
            refusal = as_refusal(error)
        dispatcher.metrics.count_refusal("grpc", refusal.reason)
        return await context.abort(grpc.StatusCode[refusal.reason.grpc_code], str(refusal))

    # To a client, a stream of one message is a plain call. Here it lets us check before we read.
    handlers = {method: grpc.stream_unary_rpc_method_handler(partial(guarded, method)) for method in _METHODS}
    service = grpc.method_handlers_generic_handler(SERVICE, handlers)
    server = grpc.aio.server(handlers=[service], options=list(_OPTIONS.items()))
    for address in addresses:
        server.add_insecure_port(with_port(address, port))
    await server.start()
    try:
        yield
    finally:
        await server.stop(grace)


async def _answer(dispatcher: Dispatcher, method: str, context: Context) -> bytes:
    if method == "ModelInfer":
        with dispatcher.metrics.timed("grpc") as call:
            answered = await dispatcher.infer(call, _chunks_of(context), grpc_messages.read_request)
            return grpc_messages.write_reply(*answered)
    fields = _CONSTANT_REPLIES.get(method)
    if fields is None:
        (body,) = await dispatcher.uploads.receive(_chunks_of(context))
        asked = grpc_messages.parsed(f"{method}Request", body)
        metadata = dispatcher.model_metadata(asked.name, asked.version)  # It refuses an unknown model.
        fields = metadata if method == "ModelMetadata" else {"ready": True}
    return MESSAGES[f"{method}Response"](**fields).SerializeToString()


async def _chunks_of(context: Context) -> Chunks:
    body = await context.read()
    if body is grpc.aio.EOF:  # That is all that gRPC shows of a message above its limit.
        raise Refusal(Reason.TOO_LARGE, f"The message is missing, or is larger than {MOST_BYTES >> 20} MB.")
    return [body]
