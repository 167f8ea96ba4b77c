"""Sixteen clients send `verify` to a local server of MobileFaceNet with its remedy.

First all are well behaved, and the requests a second are counted. Then, against a new server, six of them
send stalled, oversized and malformed requests, and six of the others begin with a PNG of 100 million pixels,
all at once. That ends with SIGTERM. Each answer must be `tffair.load`'s.
"""

import http.client
import io
import itertools
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, NamedTuple

import numpy as np
from PIL import Image

import tffair
from benchmarks.command import Data, Out
from benchmarks.deploy import server_requests
from benchmarks.deploy.server_client import Reply, Server, started
from benchmarks.deploy.server_faults import MALFORMED, OVERSIZED, STALLED, Fault
from benchmarks.deploy.server_requests import CLIENTS, PROTOCOLS, Request, as_file, sender
from benchmarks.real_sets import DEFAULT_DETECTOR, run_on_bfw
from tffair.inference.matcher import Matcher

_FAULTY_CLIENTS = [STALLED[:1], STALLED[:1], STALLED[1:], STALLED[1:], OVERSIZED, MALFORMED]
_LARGE_PHOTOGRAPHS = 6
_LARGEST_SIDE = 10_000
_SECONDS_BETWEEN_FAULTS = 0.2
_TURNS = 5
_SECONDS_OF_A_TURN = 3


class Outcome(NamedTuple):
    """`wrong` has the good clients' replies that are not `tffair.load`'s, and `seconds` all their times."""

    wrong: list[Reply]
    seconds: list[float]
    refusals: list[str]
    most_megabytes: int
    seconds_to_stop: float
    status: int


def large_requests(model: Matcher, photograph: bytes) -> list[Request]:
    """One is upright, and one lies on its side."""
    small = Image.open(io.BytesIO(photograph))
    enrolled = model.encoded([photograph]).rows
    size = (_LARGEST_SIDE, _LARGEST_SIDE)
    files = [
        as_file(each.resize(size, Image.Resampling.NEAREST), "PNG") for each in (small, small.rotate(90))
    ]
    return [Request.of(model, file, enrolled) for file in files]


def under_load(
    server: Server, requests: Sequence[Request], large: Sequence[Request], seconds: float
) -> Outcome:
    """The faulty clients are still at work when the server gets SIGTERM."""
    end = time.monotonic() + seconds
    is_stopping = threading.Event()
    wrong = []
    each_took = []
    refusals = []

    def good(number: int) -> None:
        first = [large[number // 2 % len(large)]] if number < _LARGE_PHOTOGRAPHS else []
        usual = itertools.islice(itertools.cycle(requests), number * len(requests) // CLIENTS, None)
        with sender(server, PROTOCOLS[number % 2]) as send:
            for request in itertools.chain(first, usual):
                start = time.monotonic()
                reply = send(request)
                each_took.append(time.monotonic() - start)
                if not request.is_answered_by(reply):
                    wrong.append(reply)
                if time.monotonic() > end:
                    break

    def faulty(faults: Sequence[Fault]) -> None:
        for fault in itertools.cycle(faults):
            try:
                refusals.append(fault(server))
            except (OSError, http.client.HTTPException):
                if not is_stopping.is_set():
                    raise
            if is_stopping.wait(_SECONDS_BETWEEN_FAULTS):
                break

    with ThreadPoolExecutor(CLIENTS) as clients:
        faulting = clients.map(faulty, _FAULTY_CLIENTS)
        try:
            list(clients.map(good, range(CLIENTS - len(_FAULTY_CLIENTS))))
            most_megabytes = server.megabytes("VmHWM")
        finally:
            is_stopping.set()
            start = time.monotonic()
            server.process.terminate()
            status = server.process.wait()
        seconds_to_stop = time.monotonic() - start
        list(faulting)
    return Outcome(wrong, each_took, refusals, most_megabytes, seconds_to_stop, status)


def _rate(server: Server, protocol: str, requests: Sequence[Request]) -> float:
    """Requests a second in one turn. The clients take the `requests` in their order."""
    numbers = itertools.count()
    start = time.monotonic()

    def client(_: int) -> None:
        with sender(server, protocol) as send:
            while time.monotonic() < start + _SECONDS_OF_A_TURN:
                request = requests[next(numbers) % len(requests)]
                assert request.is_answered_by(send(request))

    with ThreadPoolExecutor(CLIENTS) as clients:
        list(clients.map(client, range(CLIENTS)))
    return next(numbers) / (time.monotonic() - start)


def run(data: Data, out: Out, seconds: Annotated[float, "How long the faulty clients send."] = 40) -> None:
    if not (out / "export").exists():
        fitted = run_on_bfw(data, "MobileFaceNet", out)
        detector = data / "encoders" / DEFAULT_DETECTOR
        tffair.export(run=fitted, out=out / "export", format="server", detector=detector)
    folder = out / "export/server-1"
    model = tffair.load(folder)
    files = server_requests.photographs(data)
    requests = server_requests.mixed(model, files)
    with started([f"--model={folder}"], out / "server.log") as server:
        for protocol in PROTOCOLS:
            rates = [_rate(server, protocol, requests) for _ in range(_TURNS)]
            print(f"{protocol}: {np.median(rates):.0f} requests a second.", flush=True)

    large = large_requests(model, files[0])
    with started([f"--model={folder}"], out / "server.log") as server:
        at_rest = server.megabytes()
        found = under_load(server, requests, large, seconds)
    median, most = np.quantile(found.seconds, [0.5, 0.99])
    print(
        f"{len(found.wrong)} of {len(found.seconds):,} answers differ from tffair.load's.", *found.wrong[:3]
    )
    print(f"Half took {median:.2f} s, 99% took {most:.2f} s, and the slowest {max(found.seconds):.1f} s.")
    print(f"The longest of {len(found.refusals)} refusals has {max(map(len, found.refusals))} characters.")
    print(f"The server held {at_rest} MB at rest, and {found.most_megabytes} MB at most.")
    print(f"SIGTERM ended it in {found.seconds_to_stop:.1f} s, with status {found.status}.")
