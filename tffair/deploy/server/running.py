"""Runs the servers until a signal comes, and then stops them within a bounded time."""

import asyncio
import contextlib
import logging
import os
import signal
import threading
from collections.abc import Iterator, Sequence

from tffair import cores
from tffair.console import say
from tffair.deploy.server import grpc_server
from tffair.deploy.server.access import Access
from tffair.deploy.server.dispatcher import Dispatcher
from tffair.deploy.server.gallery_service import GalleryService
from tffair.deploy.server.rest_server import RestServer
from tffair.deploy.server.service import Service
from tffair.deploy.server.settings import ServerSettings, with_port

# Docker kills a container 10 seconds after SIGTERM.
_GRACE_SECONDS = 6
_LAST_SECOND = 8


def run(
    service: Service,
    gallery: GalleryService | None,
    access: Access,
    settings: ServerSettings,
    addresses: Sequence[str],
) -> None:
    """Until the process is interrupted or terminated. It closes the `gallery`."""
    workers = min(cores.available(), settings.batch_size or cores.available())
    dispatcher = Dispatcher(service, gallery, workers)
    last_resort = threading.Timer(_LAST_SECOND, _end_now)
    rest = RestServer(dispatcher, access)
    listeners = [
        grpc_server.listening(dispatcher, access, addresses, settings.grpc_port, _GRACE_SECONDS),
        rest.listening(rest.routes(), addresses, settings.port, _GRACE_SECONDS),
    ]
    if settings.metrics_port is not None:
        routes = rest.metrics_routes()
        listeners.append(rest.listening(routes, addresses, settings.metrics_port, _GRACE_SECONDS))

    async def serve() -> None:
        stacks = [contextlib.AsyncExitStack() for _ in listeners]  # One each, so that they close together.
        watching = asyncio.create_task(dispatcher.uploads.watch())
        with _signals() as signalled:
            try:
                for stack, listener in zip(stacks, listeners, strict=True):
                    await stack.enter_async_context(listener)
                rest_at = with_port(addresses[0], settings.port)
                grpc_at = with_port(addresses[0], settings.grpc_port)
                say(f"REST is at http://{rest_at}, and gRPC at {grpc_at}. Stop it with Ctrl-C.")
                await signalled.wait()
                last_resort.start()
            finally:
                dispatcher.uploads.drop_all()
                await asyncio.gather(*(stack.aclose() for stack in stacks))
                watching.cancel()

    with contextlib.ExitStack() as ending:
        ending.callback(last_resort.cancel)
        ending.callback(dispatcher.close)
        asyncio.run(serve())


@contextlib.contextmanager
def _signals() -> Iterator[asyncio.Event]:
    """It is set by SIGINT or SIGTERM, which only the main thread can receive."""
    signalled = asyncio.Event()
    loop = asyncio.get_running_loop()
    with contextlib.ExitStack() as undo:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                earlier = signal.signal(number, lambda *_: loop.call_soon_threadsafe(signalled.set))
                undo.callback(signal.signal, number, earlier)
        yield signalled


def _end_now() -> None:
    """A thread cannot be stopped. An enrolment is one transaction, so this is as safe as a kill."""
    say(f"A request was still being worked on after {_LAST_SECOND} seconds, and is abandoned.", logging.ERROR)
    os._exit(1)
