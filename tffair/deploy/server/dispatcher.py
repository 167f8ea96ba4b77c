"""Takes a request of either protocol through the limits and the workers, to its model."""

import asyncio
from collections.abc import Callable, Coroutine
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import Any, TypeVar

from tffair import __version__
from tffair.deploy.server import gallery_service
from tffair.deploy.server.admission import Budget, Chunks, Queue, Uploads, busy
from tffair.deploy.server.gallery_service import GalleryService
from tffair.deploy.server.inputs import Inputs, Signature
from tffair.deploy.server.metrics import Call, Metrics
from tffair.deploy.server.protocol import (
    EXTENSIONS,
    LONGEST_TEXT,
    InferenceRequest,
    Outputs,
    Reason,
    Refusal,
    as_refusal,
)
from tffair.deploy.server.service import Service
from tffair.errors import InputError

T = TypeVar("T")

SERVER_METADATA = {"name": "tffair", "version": __version__, "extensions": EXTENSIONS}
WAITING_SECONDS = 60  # As long as a proxy usually waits for a reply.
# Times a body's size. With one emoji in it, the text of JSON and a string from it each take four times.
_TO_PARSE = 10


class Dispatcher:
    def __init__(self, service: Service, gallery: GalleryService | None, workers: int) -> None:
        self.dimensions = service.dimensions
        self._service = service
        self._gallery = gallery
        self._signatures = service.signatures | (gallery_service.SIGNATURES if gallery else {})
        self._workers = ThreadPoolExecutor(workers, "worker")
        self._queue = Queue()
        self._decoding = Budget(workers)
        self.uploads = Uploads(self._decoding)
        self.metrics = Metrics(lambda: self._queue.length, lambda: len(self.uploads))

    def close(self) -> None:
        self._workers.shutdown(cancel_futures=True)
        if self._gallery is not None:
            self._gallery.close()

    def signature(self, model: str, version: str = "") -> Signature:
        if model not in self._signatures:
            hint = " It was started without --gallery." if model in gallery_service.SIGNATURES else ""
            raise Refusal(Reason.NOT_FOUND, f"This server's models are {', '.join(self._signatures)}.{hint}")
        if version:
            raise Refusal(Reason.NOT_FOUND, "This server's models have no versions. Leave the version out.")
        return self._signatures[model]

    def model_metadata(self, model: str, version: str) -> dict[str, Any]:
        signature = self.signature(model, version)
        return {
            "name": model,
            "platform": "tffair",
            "inputs": [port._asdict() for port in (*signature.required, *signature.optional)],
            "outputs": [port._asdict() for port in signature.outputs],
        }

    async def infer(
        self, call: Call, reading: Coroutine[Any, Any, Chunks], parse: Callable[[bytes], InferenceRequest]
    ) -> tuple[InferenceRequest, Outputs]:
        """The request without its inputs, and the outputs that it asked for."""
        chunks = await self.uploads.receive(reading)
        size = sum(map(len, chunks))
        deadline = asyncio.get_running_loop().time() + WAITING_SECONDS
        with self._queue.place(size):
            async with self._decoding.reserved(_TO_PARSE * size):
                request, inputs = await _run(self._workers, deadline, self._checked, call, parse, chunks)
            outputs = await self._answer(request.model, inputs, deadline)
        self.metrics.count_unusable(outputs.get("reason", ()))
        return request, {name: outputs[name] for name in request.outputs or outputs}

    def _checked(
        self, call: Call, parse: Callable[[bytes], InferenceRequest], chunks: Chunks
    ) -> tuple[InferenceRequest, Inputs]:
        """It empties the `chunks`, so that a waiting request holds its images only once."""
        body = b"".join(chunks)
        chunks.clear()
        request = parse(body)
        signature = self.signature(request.model, request.version)
        call.model = request.model
        offered = [port.name for port in signature.outputs]
        if not set(request.outputs) <= set(offered):
            raise InputError(f"The outputs of {request.model} are {', '.join(offered)}.")
        if len(request.id) > LONGEST_TEXT:
            raise InputError(f"The request's id has more than {LONGEST_TEXT} characters, the limit.")
        return request._replace(inputs=()), Inputs(request.inputs, signature)

    async def _answer(self, model: str, inputs: Inputs, deadline: float) -> Outputs:
        need = self._service.memory_for(inputs)
        self._decoding.require_room_for(need)
        async with self._decoding.reserved(need):
            if self._gallery is None or model in self._service.signatures:
                return await _run(self._workers, deadline, self._service.answer, model, inputs)
            step = await _run(self._workers, deadline, self._gallery.prepare, model, inputs)
        return await _run(self._gallery.threads_for(model), deadline, step)


async def _run(threads: Executor, deadline: float, function: Callable[..., T], *arguments: Any) -> T:
    """Work that has not begun by the `deadline` is refused. Work that has begun is always waited for."""
    loop = asyncio.get_running_loop()
    if loop.time() > deadline:
        raise busy()
    job: Future[T | Refusal] = threads.submit(lambda: _outcome(function, *arguments))
    ending = asyncio.wrap_future(job)
    timer = loop.call_at(deadline, job.cancel)
    try:
        await asyncio.wait([ending])
    except asyncio.CancelledError:  # The client has left, but its memory is held until the work ends.
        job.cancel()
        await asyncio.wait([ending])
        raise
    finally:
        timer.cancel()
    if job.cancelled():
        raise busy()
    outcome = job.result()
    if isinstance(outcome, Refusal):
        raise as_refusal(outcome)
    return outcome


def _outcome(function: Callable[..., T], *arguments: Any) -> T | Refusal:
    """An error in a future would form a cycle with its frames, and keep their images until a collection."""
    try:
        return function(*arguments)
    except Exception as error:
        return as_refusal(error)
