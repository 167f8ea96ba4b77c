"""The errors that a user can act on. The commands print them without a traceback.

No error holds an image or a vector, whatever was given in the place of a path, a name or a number.
"""

import functools
from collections.abc import Callable, Iterator
from typing import ParamSpec, TypeVar

from tffair.redaction import redact

P = ParamSpec("P")
R = TypeVar("R")


class TffairError(Exception):
    """A problem whose message names the cause and the remedy."""

    def __init__(self, *args: object) -> None:
        super().__init__(*(redact(each) if isinstance(each, str) else each for each in args))


class InputError(TffairError, ValueError):
    """A file, folder or setting that cannot be used as it is."""


class DivergedError(TffairError, ArithmeticError):
    """Training produced a loss or a weight that is not finite."""


class MissingEntryError(InputError, KeyError):
    """A stored file lacks an entry that tffair wrote."""

    __str__ = Exception.__str__  # KeyError's would quote the message.


def redacting(function: Callable[P, R]) -> Callable[P, R]:
    """For whatever users call, since Python and the libraries quote what they were given in their errors.

    Such an error becomes an `InputError`, and any error loses a cause that quotes an image or a vector.
    """

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        try:
            return function(*args, **kwargs)
        except Exception as error:
            if not _holds_data(error):
                if any(map(_holds_data, _causes(error))):
                    error.__cause__ = error.__context__ = None
                raise
            redacted = InputError(str(error)).with_traceback(error.__traceback__)
        raise redacted  # Raised out here, it does not get the first error as its context.

    return call


def _holds_data(error: BaseException) -> bool:
    if isinstance(error, TffairError):
        return False
    return any(redact(text) != text for text in (str(error), repr(error)))


def _causes(error: BaseException) -> Iterator[BaseException]:
    """Also those that a traceback does not show, since error trackers record them."""
    seen = {id(error)}
    waiting = [error]
    while waiting:
        last = waiting.pop()
        for cause in (last.__cause__, last.__context__):
            if cause is not None and id(cause) not in seen:
                seen.add(id(cause))
                waiting.append(cause)
                yield cause
