"""Switches that change how layers are traced inside a `with` block."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar


@contextlib.contextmanager
def switched(switch: ContextVar[bool], on: bool = True) -> Iterator[None]:
    token = switch.set(on)
    try:
        yield
    finally:
        switch.reset(token)
