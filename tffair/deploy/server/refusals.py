"""Why a request gets no answer, and how REST and gRPC say so."""

import enum
import logging
import traceback
from http import HTTPStatus

from tffair.console import say
from tffair.errors import InputError
from tffair.redaction import redact

_LONGEST_MESSAGE = 500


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
