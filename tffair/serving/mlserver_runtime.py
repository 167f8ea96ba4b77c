"""Runs a `Service` in MLServer, which speaks the Open Inference Protocol over REST and gRPC."""

import asyncio
import logging
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from http import HTTPStatus
from typing import Any

import mlserver
import numpy as np
from fastapi.exceptions import RequestValidationError
from mlserver.errors import MLServerError, ModelNotFound
from mlserver.grpc.servicers import InferenceServicer
from mlserver.handlers import ModelRepositoryHandlers
from mlserver.registry import MultiModelRegistry
from mlserver.settings import ModelParameters
from mlserver.types import InferenceRequest, InferenceResponse, ResponseOutput
from starlette.datastructures import Headers
from starlette.responses import JSONResponse

from tffair.errors import InputError, redacting
from tffair.redaction import redact
from tffair.serving.inputs import MOST_BYTES, Tensor
from tffair.serving.service import SIGNATURES, Service
from tffair.serving.settings import ServerSettings

_DATATYPES = {"float32": "FP32", "float64": "FP64", "bool": "BOOL", "object": "BYTES"}
_THREADS_A_CORE = 3  # Some wait for the encoder, and make its next batch, while others find faces.


class Runtime(mlserver.MLModel):
    """One of the service's operations, as a model of that name."""

    async def predict(self, payload: InferenceRequest) -> InferenceResponse:
        shared = self.settings.parameters.extra
        tensors = [
            Tensor(each.name, str(each.datatype), each.shape, each.data.root) for each in payload.inputs
        ]
        try:
            outputs = await asyncio.wrap_future(
                shared["threads"].submit(redacting(shared["service"].answer), self.name, tensors)
            )
        except InputError as error:
            refusal = str(error)
        else:
            return InferenceResponse(model_name=self.name, outputs=list(map(_as_output, outputs.items())))
        # Raised out here, it holds on to none of the frames that had the request's images.
        raise MLServerError(refusal)


def _as_output(output: tuple[str, np.ndarray]) -> ResponseOutput:
    name, array = output
    data = [each.encode() for each in array] if array.dtype == object else array.ravel().tolist()
    return ResponseOutput(
        name=name, shape=list(array.shape), datatype=_DATATYPES[array.dtype.name], data=data
    )


class _BodyLimit:
    """MLServer would read and unzip a REST request of any size."""

    def __init__(self, app: Any) -> None:
        self._app = app

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        refusal = _refusal_of(Headers(scope=scope)) if scope["type"] == "http" else None
        if refusal is None:
            await self._app(scope, receive, send)
            return
        # A client that is still sending would see a broken connection, and not the reason.
        while (await receive()).get("more_body"):
            pass
        await refusal(scope, receive, send)


def _refusal_of(headers: Headers) -> JSONResponse | None:
    if "content-encoding" in headers:
        return JSONResponse({"error": "Send the request uncompressed."}, HTTPStatus.UNSUPPORTED_MEDIA_TYPE)
    if "transfer-encoding" in headers:
        return JSONResponse({"error": "Send the request with a Content-Length."}, HTTPStatus.LENGTH_REQUIRED)
    if int(headers.get("content-length", 0)) > MOST_BYTES:
        text = f"The request is larger than {MOST_BYTES >> 20} MB, the limit."
        return JSONResponse({"error": text}, HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
    return None


class _FixedRepository(ModelRepositoryHandlers):
    """Any client could otherwise unload the models, or load others from the working folder."""

    async def _refuse(self, *_: object, **__: object) -> Any:
        raise MLServerError("This server's models are fixed.")

    index = load = unload = _refuse


async def _refuse_malformed(*_: object) -> JSONResponse:
    """FastAPI would quote the body in its reply, or in the log if that is no text."""
    text = (
        "The body must be JSON, with a list of inputs that each have a name, a datatype, a shape and data. "
        "An image's data is its file in base64."
    )
    return JSONResponse({"error": text}, HTTPStatus.UNPROCESSABLE_ENTITY)


class _Registry(MultiModelRegistry):
    """MLServer would quote whatever was sent as a model's name."""

    async def get_model(self, name: str, version: str | None = None) -> mlserver.MLModel:
        try:
            return await super().get_model(name, version)
        except ModelNotFound as error:
            refusal = redact(str(error))
        raise MLServerError(refusal, HTTPStatus.NOT_FOUND)


class _Server(mlserver.MLServer):
    def _create_model_registry(self) -> MultiModelRegistry:
        return _Registry()

    def _create_servers(self) -> None:
        self._model_repository_handlers = _FixedRepository(self._model_repository, self._model_registry)
        super()._create_servers()
        self._rest_server._app.add_middleware(_BodyLimit)
        self._rest_server._app.add_exception_handler(RequestValidationError, _refuse_malformed)

    async def stop(self, sig: int | None = None) -> None:
        """Uvicorn has seen a Ctrl-C by itself. Told of it again, it would drop the requests in progress."""
        await super().stop(signal.SIGTERM)


def _is_no_refusal(record: logging.LogRecord) -> bool:
    """A refusal is the client's to read. MLServer would log a traceback for each."""
    return not isinstance(record.msg, MLServerError)


def _redact_record(record: logging.LogRecord) -> bool:
    """MLServer logs the traceback of a request that it cannot read, which may quote the request."""
    trace = logging.Formatter().formatException(record.exc_info) if record.exc_info else ""
    record.msg = redact(f"{record.getMessage()}\n{trace}".strip())
    record.args = record.exc_info = None
    return True


def run(service: Service, settings: ServerSettings) -> None:
    """Until the process is interrupted or terminated."""
    # A file called .env in the working folder could otherwise name code to import, or a host to report to.
    own = mlserver.Settings(
        _env_file=None,
        host=settings.host,
        http_port=settings.port,
        grpc_port=settings.grpc_port,
        metrics_endpoint=None if settings.metrics_port is None else "/metrics",
        metrics_port=settings.metrics_port or 0,
        grpc_max_message_length=MOST_BYTES,
        parallel_workers=0,
        debug=False,
        gzip_enabled=False,
        cache_enabled=False,
    )
    # It reads a gRPC request, and its error's text is the reply.
    InferenceServicer._InsertHeaders = redacting(InferenceServicer._InsertHeaders)
    logging.getLogger("mlserver.grpc").addFilter(_is_no_refusal)
    for logger in ("mlserver.grpc", "uvicorn.error"):
        logging.getLogger(logger).addFilter(_redact_record)
    with ThreadPoolExecutor(_THREADS_A_CORE * (os.cpu_count() or 1)) as threads:
        shared = ModelParameters(_env_file=None, extra={"service": service, "threads": threads})
        models = [
            mlserver.ModelSettings(
                _env_file=None, name=name, implementation=Runtime, parameters=shared, max_batch_size=0
            )
            for name in SIGNATURES
        ]

        async def serve() -> None:
            await _Server(own).start(models)

        asyncio.run(serve())
