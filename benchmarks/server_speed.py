"""Requests a second from 16 clients. This server and that of an earlier checkout take turns.

Both serve the earlier checkout's export, so its Python must be able to run debias and serve.
"""

import dataclasses
import itertools
import sys
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

import tffair
from benchmarks import server_requests
from benchmarks.real_sets import FOLDER_HELP
from benchmarks.server_client import Server, started
from benchmarks.server_requests import CLIENTS, PROTOCOLS, Request, ServedSettings, sender
from launch import cli
from tffair.settings import setting

_SECONDS_TO_WARM_UP = 1


@dataclasses.dataclass(frozen=True)
class SpeedSettings(ServedSettings):
    rounds: int = setting(5, "How many turns each server gets with each protocol.", at_least=1)
    seconds: float = setting(3.0, "The length of a turn.", above=0)


def _turn(server: Server, protocol: str, requests: Sequence[Request], seconds: float) -> list[Any]:
    """Each request that was sent, with its reply. The clients take the `requests` in their order."""
    numbers = itertools.count()
    end = time.perf_counter() + seconds

    def client(_: int) -> list[Any]:
        answered = []
        with sender(server, protocol) as send:
            while time.perf_counter() < end:
                request = requests[next(numbers) % len(requests)]
                answered.append((request, send(request)))
        return answered

    with ThreadPoolExecutor(CLIENTS) as clients:
        return list(itertools.chain.from_iterable(clients.map(client, range(CLIENTS))))


def server_speed(data: str, out: str, checkout: str, python: str, **flags: Any) -> None:
    settings = SpeedSettings.from_flags(flags)
    folder = server_requests.exported(data, settings.detector, out, python, checkout)
    requests = server_requests.mixed(tffair.load(folder), server_requests.photographs(data))
    served = [f"--model={folder}"]
    with (
        started(served, Path(out, "earlier.log"), Path(checkout), python=python) as earlier,
        started(served, Path(out, "server.log")) as ours,
    ):
        for server in (earlier, ours):
            _turn(server, PROTOCOLS[0], requests, _SECONDS_TO_WARM_UP)
        for protocol in PROTOCOLS:
            rates = []
            are_right = []
            for _, server in itertools.product(range(settings.rounds), (earlier, ours)):
                start = time.perf_counter()
                answered = _turn(server, protocol, requests, settings.seconds)
                rates.append(len(answered) / (time.perf_counter() - start))
                if server is ours:
                    are_right += [request.is_answered_by(reply) for request, reply in answered]
            before, now = np.reshape(rates, (-1, 2)).T
            ratios = now / before
            print(
                f"{protocol}: {np.median(now):.0f} requests a second against {np.median(before):.0f}, or "
                f"{np.median(ratios):.2f} times ({ratios.min():.2f} to {ratios.max():.2f}). "
                f"{are_right.count(False)} of {len(are_right):,} answers differ from tffair.load's."
            )
        print(f"It holds {ours.megabytes()} MB against {earlier.megabytes()}.")


if __name__ == "__main__":
    paths = {
        "data": FOLDER_HELP,
        "out": "A folder for the run and its export.",
        "checkout": "An earlier checkout of tffair.",
        "python": "The full path of a Python that can run its server.",
    }
    sys.exit(cli.run(server_speed, None, paths=paths, required=list(paths), settings=[SpeedSettings]))
