"""The Open Inference Protocol as REST and gRPC share it: a request, its limits, raw tensors and refusals."""

import enum
import logging
import traceback
import uuid
from collections.abc import Sequence
from http import HTTPStatus
from typing import Any, NamedTuple

import numpy as np

from tffair.console import say
from tffair.errors import InputError
from tffair.redaction import redact

# The limits are choices, and docs/deployment.md states them.
MOST_BYTES = 32 * 2**20  # Several photographs from a phone, also in base64.
MOST_IMAGES = 64
MOST_PIXELS = 100_000_000  # They fit into the server's gigabyte.
MOST_VECTORS = 4096
LONGEST_TEXT = 200  # Of a name, a group or an id.
_LONGEST_MESSAGE = 500  # Of a refusal.
# Of a request's parts other than numbers. Each vector may have a list of its own, and a group in another.
MOST_PARTS = 4 * MOST_VECTORS
EXTENSIONS = ("binary_tensor_data",)

FLOAT_TYPES = {"FP32": "<f4", "FP64": "<f8"}
_DATATYPES = {"float32": "FP32", "float64": "FP64", "int64": "INT64", "bool": "BOOL", "object": "BYTES"}
_LENGTH_BYTES = 4  # Each entry of raw BYTES comes after its length.

Outputs = dict[str, np.ndarray]


class Reason(enum.Enum):
    """Each has its HTTP status and the name of its gRPC code. Its own name is a label in the metrics."""

    MALFORMED = HTTPStatus.UNPROCESSABLE_ENTITY, "INVALID_ARGUMENT"
    BAD_INPUT = HTTPStatus.BAD_REQUEST, "INVALID_ARGUMENT"
    TOO_LARGE = HTTPStatus.REQUEST_ENTITY_TOO_LARGE, "RESOURCE_EXHAUSTED"
    COMPRESSED = HTTPStatus.UNSUPPORTED_MEDIA_TYPE, "UNIMPLEMENTED"
    NOT_FOUND = HTTPStatus.NOT_FOUND, "NOT_FOUND"
    WRONG_METHOD = HTTPStatus.METHOD_NOT_ALLOWED, "UNIMPLEMENTED"
    WRONG_TOKEN = HTTPStatus.UNAUTHORIZED, "UNAUTHENTICATED"
    OTHER_SITE = HTTPStatus.FORBIDDEN, "PERMISSION_DENIED"
    NAME_TAKEN = HTTPStatus.CONFLICT, "ALREADY_EXISTS"
    STALLED = HTTPStatus.REQUEST_TIMEOUT, "DEADLINE_EXCEEDED"
    BUSY = HTTPStatus.SERVICE_UNAVAILABLE, "UNAVAILABLE"
    FAILED = HTTPStatus.INTERNAL_SERVER_ERROR, "INTERNAL"

    def __init__(self, http_status: HTTPStatus, grpc_code: str) -> None:
        self.http_status = http_status
        self.grpc_code = grpc_code


class Refusal(InputError):
    def __init__(self, reason: Reason, message: str) -> None:
        super().__init__(message)
        self.reason = reason


def as_refusal(error: Exception) -> Refusal:
    """What the client is told. It is a new error, which holds none of the frames that had the request."""
    if isinstance(error, InputError):
        reason = error.reason if isinstance(error, Refusal) else Reason.BAD_INPUT
        return Refusal(reason, str(error)[:_LONGEST_MESSAGE])
    frames = "".join(traceback.format_tb(error.__traceback__))
    cause = redact(str(error))[:_LONGEST_MESSAGE]
    say(f"A request failed:\n{frames}{type(error).__name__}: {cause}", logging.ERROR)
    return Refusal(Reason.FAILED, "The server failed on this request. Its log has the cause.")


class Tensor(NamedTuple):
    """BYTES that came as JSON are text, and an image's are then in base64."""

    name: str
    datatype: str
    shape: Sequence[int]
    data: Any


class InferenceRequest(NamedTuple):
    """Without `outputs`, it wants them all. It wants them raw if `all_raw`, or if among `raw_outputs`."""

    model: str
    inputs: Sequence[Tensor]
    version: str = ""
    id: str = ""
    outputs: Sequence[str] = ()
    raw_outputs: Sequence[str] = ()
    all_raw: bool = False

    def wants_raw(self, output: str) -> bool:
        return self.all_raw or output in self.raw_outputs

    def reply_id(self) -> str:
        return self.id or str(uuid.uuid4())


def too_many_parts() -> Refusal:
    return Refusal(Reason.MALFORMED, "The request has more entries than any of this server's models takes.")


def datatype_of(output: np.ndarray) -> str:
    return _DATATYPES[output.dtype.name]


def as_raw(output: np.ndarray) -> bytes:
    if output.dtype != object:
        return output.astype(output.dtype.newbyteorder("<")).tobytes()
    entries = [text.encode() for text in output]
    return b"".join(len(entry).to_bytes(_LENGTH_BYTES, "little") + entry for entry in entries)


def of_raw(datatype: str, raw: bytes | memoryview) -> Any:
    """A tensor's data. No model takes the other datatypes, so they have none."""
    if datatype == "BYTES":
        return _entries(memoryview(raw))
    if datatype not in FLOAT_TYPES:
        return None
    if len(raw) % np.dtype(FLOAT_TYPES[datatype]).itemsize:
        raise _cut_short()
    return np.frombuffer(raw, FLOAT_TYPES[datatype]).copy()


def _entries(raw: memoryview) -> list[bytes]:
    entries: list[bytes] = []
    while raw:
        if len(entries) == MOST_PARTS:
            raise too_many_parts()
        end = _LENGTH_BYTES + int.from_bytes(raw[:_LENGTH_BYTES], "little")
        if end > len(raw):
            raise _cut_short()
        entries.append(bytes(raw[_LENGTH_BYTES:end]))
        raw = raw[end:]
    return entries


def _cut_short() -> Refusal:
    return Refusal(
        Reason.MALFORMED,
        "An input's binary data is cut short. In BYTES, each entry comes after its length in four bytes.",
    )
