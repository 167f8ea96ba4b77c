"""Lets searches run side by side, and a change wait until they have ended."""

import contextlib
import threading
from collections.abc import Callable, Iterator


class Turns:
    def __init__(self) -> None:
        self._entrance = threading.Lock()
        self._leaving = threading.Condition()
        self._inside = 0

    @contextlib.contextmanager
    def shared(self, is_ready: Callable[[], bool], get_ready: Callable[[], None]) -> Iterator[None]:
        """`is_ready` is asked by one thread at a time. `get_ready` runs while no other thread is inside."""
        with self._entrance:
            if not is_ready():
                with self._leaving:
                    self._leaving.wait_for(lambda: not self._inside)
                get_ready()
            with self._leaving:
                self._inside += 1
        try:
            yield
        finally:
            with self._leaving:
                self._inside -= 1
                self._leaving.notify()
