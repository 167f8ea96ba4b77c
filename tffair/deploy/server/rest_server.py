"""The protocol's REST endpoints and Prometheus's, in aiohttp."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from functools import partial
from http import HTTPStatus
from typing import Any

from aiohttp import web
from aiohttp.http import HttpProcessingError
from prometheus_client import exposition

from tffair.console import say
from tffair.deploy.server.access import Access
from tffair.deploy.server.admission import UPLOAD_SECONDS, Chunks
from tffair.deploy.server.dispatcher import SERVER_METADATA, Dispatcher
from tffair.deploy.server.protocol import MOST_BYTES, Reason, Refusal, as_refusal
from tffair.deploy.server.rest_bodies import read_request, write_reply
from tffair.deploy.server.settings import listening_socket

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]

_HEALTH = ("/v2/health/live", "/v2/health/ready")  # An orchestrator's probes bring no token.
_HEADERS = {Reason.WRONG_TOKEN: {"WWW-Authenticate": "Bearer"}, Reason.BUSY: {"Retry-After": "1"}}
_BACKLOG = 1024  # A choice, above the requests that may wait, so that a burst gets replies and not resets.


class RestServer:
    def __init__(self, dispatcher: Dispatcher, access: Access) -> None:
        self._dispatcher = dispatcher
        self._access = access

    def metrics_routes(self) -> list[web.RouteDef]:
        return [web.get("/metrics", self._metrics)]

    def routes(self) -> list[web.RouteDef]:
        routes = [web.get(path, self._health) for path in _HEALTH]
        routes.append(web.get("/v2", self._server_metadata))
        for model in ("/v2/models/{model}", "/v2/models/{model}/versions/{version}"):
            routes.append(web.get(model, self._model_metadata))
            routes.append(web.get(f"{model}/ready", self._model_ready))
            routes.append(web.post(f"{model}/infer", self._infer))
        return routes + self.metrics_routes()

    @contextlib.asynccontextmanager
    async def listening(
        self, routes: list[web.RouteDef], addresses: Sequence[str], port: int, grace: float
    ) -> AsyncIterator[None]:
        """On leaving, requests have `grace` seconds to end. aiohttp waits for its timeout twice."""
        app = web.Application(middlewares=[self._guarded])
        app.add_routes(routes)
        runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=grace / 2)
        await runner.setup()
        loop = asyncio.get_running_loop()
        connection = partial(
            _Connection,
            self._refusal,
            runner.server,
            loop=loop,
            access_log=None,
            auto_decompress=False,
            keepalive_timeout=UPLOAD_SECONDS,  # It also ends a connection whose headers stall.
        )
        async with contextlib.AsyncExitStack() as leaving:
            leaving.push_async_callback(runner.cleanup)
            for address in addresses:
                socket = listening_socket(address, port)
                leaving.callback((await loop.create_server(connection, sock=socket, backlog=_BACKLOG)).close)
            yield

    @web.middleware
    async def _guarded(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            if request.path not in _HEALTH:
                self._access.require_own_site(request.headers.get("Host"), request.headers.get("Origin"))
                self._access.require_token(request.headers.get("Authorization", ""))
            return await handler(request)
        except web.HTTPNotFound:
            return self._refusal(Refusal(Reason.NOT_FOUND, "Send requests to /v2/models/NAME/infer."))
        except web.HTTPMethodNotAllowed as error:
            allowed = ", ".join(sorted(error.allowed_methods))
            reply = self._refusal(Refusal(Reason.WRONG_METHOD, f"This path takes only {allowed}."))
            reply.headers["Allow"] = allowed
            return reply
        except Exception as error:
            return self._refusal(as_refusal(error))

    def _refusal(self, refusal: Refusal) -> web.Response:
        reason = refusal.reason
        self._dispatcher.metrics.count_refusal("rest", reason)
        body = {"error": str(refusal)}
        return web.json_response(body, status=reason.http_status, headers=_HEADERS.get(reason))

    async def _health(self, request: web.Request) -> web.Response:
        return web.json_response({"live": True, "ready": True})

    async def _server_metadata(self, request: web.Request) -> web.Response:
        return web.json_response(SERVER_METADATA)

    async def _model_metadata(self, request: web.Request) -> web.Response:
        return web.json_response(self._dispatcher.model_metadata(*_model_and_version(request)))

    async def _model_ready(self, request: web.Request) -> web.Response:
        model, version = _model_and_version(request)
        self._dispatcher.signature(model, version)
        return web.json_response({"name": model, "ready": True})

    async def _metrics(self, request: web.Request) -> web.Response:
        encode, kind = exposition.choose_encoder(request.headers.get("Accept", ""))
        return web.Response(body=encode(self._dispatcher.metrics.registry), headers={"Content-Type": kind})

    async def _infer(self, request: web.Request) -> web.Response:
        dispatcher = self._dispatcher
        with dispatcher.metrics.timed("rest") as call:
            model, version = _model_and_version(request)
            first_input = dispatcher.signature(model, version).required[0].name
            call.model = model
            if request.headers.get("Content-Encoding", "identity") != "identity":
                raise Refusal(Reason.COMPRESSED, "Send the request uncompressed.")
            _require_within_limit(request.content_length or 0)
            parse = partial(read_request, model, first_input, dispatcher.dimensions, request.headers)
            body, headers = write_reply(*await dispatcher.infer(call, _chunks_of(request), parse))
            return web.Response(body=body, headers=headers)


def _model_and_version(request: web.Request) -> tuple[str, str]:
    return request.match_info["model"], request.match_info.get("version", "")


async def _chunks_of(request: web.Request) -> Chunks:
    chunks: Chunks = []
    try:
        async for chunk in request.content.iter_any():
            _require_within_limit(request.content.total_bytes)
            chunks.append(chunk)
    except BaseException as error:
        chunks.clear()  # The error's traceback would keep them.
        if isinstance(error, HttpProcessingError | web.RequestPayloadError | ConnectionError):
            raise _not_http() from None
        raise
    return chunks


def _require_within_limit(size: int) -> None:
    if size > MOST_BYTES:
        raise Refusal(Reason.TOO_LARGE, f"The request is larger than {MOST_BYTES >> 20} MB, the limit.")


def _not_http() -> Refusal:
    return Refusal(Reason.BAD_INPUT, "The request is not valid HTTP/1.1. gRPC has a port of its own.")


class _Connection(web.RequestHandler):
    """aiohttp would log and repeat a line that it cannot parse, which may hold an image or the token."""

    def __init__(self, reply_to: Callable[[Refusal], web.Response], server: Any, **options: Any) -> None:
        super().__init__(server, **options)
        self._reply_to = reply_to

    def handle_error(
        self,
        request: web.BaseRequest,
        status: int = HTTPStatus.INTERNAL_SERVER_ERROR,
        exc: BaseException | None = None,
        message: str | None = None,
    ) -> web.StreamResponse:
        refusal = _not_http()
        if status != HTTPStatus.BAD_REQUEST and isinstance(exc, Exception):
            refusal = as_refusal(exc)
        reply = self._reply_to(refusal)
        reply.force_close()
        return reply

    def log_exception(self, *args: Any, exc_info: Any = None, **options: Any) -> None:
        if not isinstance(exc_info, HttpProcessingError | web.RequestPayloadError):
            say(f"A connection failed: {exc_info!r}", logging.ERROR)
