"""Send a real server mixed good and bad requests from 16 clients, and hold it to `tffair.load`.

The photographs are LFW's unaligned ones. Run it where requirements-server.txt and tritonclient[grpc] are.
"""

import dataclasses
import io
import sys
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

import tffair
from benchmarks.real_sets import FOLDER_HELP, run_on_bfw
from benchmarks.server_client import Server, ask, started
from launch import cli
from tffair.errors import InputError
from tffair.inference.matcher import Matcher
from tffair.settings import Settings, setting

_CLIENTS = 16
_ROUND = 500


@dataclasses.dataclass(frozen=True)
class TrialSettings(Settings):
    requests: int = setting(20_000, "How many the server gets.", at_least=4 * _ROUND)
    timed_rounds: int = setting(5, "Rounds in which one process does the same work, in turn.", at_least=1)


class Request(NamedTuple):
    probe: list[bytes]
    enrolled: list[bytes] | np.ndarray


def _mixed(photographs: Sequence[bytes], vectors: np.ndarray) -> list[Request]:
    """Most have a photograph and an enrolled vector, as at a door. A fifth are bad."""
    with io.BytesIO() as file:
        Image.new("RGB", (250, 250), "grey").save(file, "JPEG")
        blank = file.getvalue()
    rng = np.random.default_rng(0)
    requests = []
    for number in range(_ROUND):
        one = int(rng.integers(len(photographs)))
        other = (one + int(rng.integers(1, 4))) % len(photographs)  # Often the same person's.
        probe = [photographs[one]]
        vector = vectors[[other]]
        unusual = [
            Request(probe, [photographs[other]]),
            Request(probe, [photographs[other], photographs[other - 4]]),
            Request([blank], vector),
            Request([photographs[one][:2000]], vector),
            Request(probe, vector[:, :50]),
            Request(probe, vector * np.nan),
        ]
        requests.append(unusual[number % 20] if number % 20 < len(unusual) else Request(probe, vector))
    return requests


def _in_process(model: Matcher, request: Request) -> bool | None:
    """None for a refused request."""
    try:
        return model.verify_enrolled(*request)
    except InputError:
        return None


def _served(server: Server, requests: Sequence[Request]) -> list[bool | None]:
    def send(share: int) -> list[bool | None]:
        with server.client() as client:
            replies = [ask(client, "verify", each._asdict()) for each in requests[share::_CLIENTS]]
        return [None if isinstance(reply, str) else bool(reply["decision"][0]) for reply in replies]

    with ThreadPoolExecutor(_CLIENTS) as clients:
        shares = list(clients.map(send, range(_CLIENTS)))
    return [shares[number % _CLIENTS][number // _CLIENTS] for number in range(len(requests))]


def _megabytes(server: Server) -> int:
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(status.split("VmRSS:")[1].split()[0]) // 1024


def server_trial(data: str, out: str, **flags: Any) -> None:
    settings = TrialSettings.from_flags(flags)
    run = run_on_bfw(data, "MobileFaceNet", Path(out))
    detector = Path(data, "encoders/yunet.onnx")
    folder = tffair.export(run=run, out=Path(out, "served"), format="server", detector=detector)
    model = tffair.load(run, detector=detector)
    files = [file.read_bytes() for file in sorted(Path(data).glob("raw/lfw/*/*.jpg"))]
    encoded = model.encoded(files)
    requests = _mixed(
        [file for file, reason in zip(files, encoded.reasons, strict=True) if not reason], encoded.rows
    )
    expected = [_in_process(model, each) for each in requests]
    print(f"Of each {_ROUND}: {expected.count(True)} matches, and {expected.count(None)} refusals.")

    differing = 0
    memory = []
    speeds = []
    with started([f"--model={folder}"], Path(out, "server.log")) as server:
        for number in range(settings.requests // _ROUND):
            times = [time.perf_counter()]
            found = _served(server, requests)
            times.append(time.perf_counter())
            differing += sum(one != other for one, other in zip(found, expected, strict=True))
            memory.append(_megabytes(server))
            if 0 < number <= settings.timed_rounds:
                for threads in (1, 4):
                    with ThreadPoolExecutor(threads) as pool:
                        list(pool.map(lambda each: _in_process(model, each), requests))
                    times.append(time.perf_counter())
                speeds.append(_ROUND / np.diff(times))
    served, plain, threaded = np.transpose(speeds)
    print(f"{differing} of {len(memory) * _ROUND:,} answers differ from tffair.load's.")
    print(f"The server answers {np.median(served):.0f} requests a second.")
    for name, own in {"one thread": plain, "four threads": threaded}.items():
        print(f"Against one process with {name}: {np.round(np.sort(served / own), 2)}.")
    print(f"Its megabytes after each {4 * _ROUND:,} requests: {memory[3::4]}.")


if __name__ == "__main__":
    paths = {"data": FOLDER_HELP, "out": "A folder for the run and its export."}
    sys.exit(cli.run(server_trial, None, paths=paths, required=list(paths), settings=[TrialSettings]))
