"""The requests that the server is tried with. The photographs are LFW's unaligned ones."""

import contextlib
import io
import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from benchmarks.deploy.server_client import Inputs, Reply, Server, as_json, ask, post
from tffair.errors import InputError
from tffair.inference.matcher import Matcher

CLIENTS = 16
PROTOCOLS = ("gRPC", "REST")
_REQUESTS = 200


class Request(NamedTuple):
    """One for `verify`, with the decision and the score of `tffair.load`, or None if that refuses it."""

    inputs: Inputs
    body: bytes
    expected: tuple[bool, float] | None

    @classmethod
    def of(cls, model: Matcher, probe: bytes, enrolled: list[bytes] | np.ndarray) -> "Request":
        inputs: Inputs = {"probe": [probe], "enrolled": enrolled}
        try:
            found = model.compare_enrolled([probe], enrolled)
        except InputError:
            return cls(inputs, as_json(inputs), None)
        return cls(inputs, as_json(inputs), (found["decision"], found["score"]))

    def is_answered_by(self, reply: Reply) -> bool:
        if isinstance(reply, str) or self.expected is None:
            return isinstance(reply, str) and self.expected is None
        decision, score = self.expected
        served = float(reply["score"].astype(float)[0])
        is_same = math.isclose(served, score, abs_tol=1e-4) or (math.isnan(served) and math.isnan(score))
        return is_same and reply["decision"][0] == decision


def photographs(data: str | Path) -> list[bytes]:
    return [file.read_bytes() for file in sorted(Path(data).glob("raw/lfw/*/*.jpg"))]


def mixed(model: Matcher, files: Sequence[bytes]) -> list[Request]:
    """Most have a photograph and an enrolled vector, as at a door. A fifth are blank, damaged or wrong."""
    vectors, reasons = model.encoded(files)
    usable = [file for file, reason in zip(files, reasons, strict=True) if not reason]
    blank = as_file(Image.new("RGB", (250, 250), "grey"), "JPEG")
    rng = np.random.default_rng(0)
    requests = []
    for number in range(_REQUESTS):
        one = int(rng.integers(len(usable)))
        other = (one + int(rng.integers(1, 4))) % len(usable)  # Often the same person's.
        probe = usable[one]
        vector = vectors[[other]]
        unusual: list[tuple[bytes, list[bytes] | np.ndarray]] = [
            (probe, [usable[other]]),
            (probe, [usable[other], usable[other - 4]]),
            (blank, vector),
            (probe[:2000], vector),
            (probe, vector[:, :50]),
            (probe, vector * 0),
        ]
        kind = number % 20
        requests.append(Request.of(model, *(unusual[kind] if kind < len(unusual) else (probe, vector))))
    return requests


def as_file(image: Image.Image, kind: str) -> bytes:
    with io.BytesIO() as file:
        image.save(file, kind)
        return file.getvalue()


@contextlib.contextmanager
def sender(server: Server, protocol: str) -> Iterator[Callable[[Request], Reply]]:
    """One client, which keeps its connection."""
    if protocol == "gRPC":
        with server.client() as client:
            yield lambda request: ask(client, "verify", request.inputs)
    else:
        with contextlib.closing(server.connection()) as connection:
            yield lambda request: post(connection, "verify", request.body)
