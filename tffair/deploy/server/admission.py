"""Bounds what requests may hold: while they arrive, while they wait, and while their images are decoded.

On two cores the sizes fit into 1 GB, with 300 MB for a small encoder at rest and 480 for the largest
photograph that a request may have.
"""

import asyncio
import contextlib
import ctypes
import math
import sys
import time
from collections.abc import AsyncIterator, Coroutine, Iterator
from pathlib import Path
from typing import Any

import psutil

from tffair.deploy.server.protocol import Reason, Refusal

MB = 2**20
UPLOAD_SECONDS = 30  # The largest request then needs 9 Mbit/s.
_FOR_BODIES = 128 * MB  # Four of the largest requests.
_LENT_TO_BODIES = 128 * MB  # While nothing large is decoded. More could not be taken back in time.
_OVERSHOOT = 64 * MB  # What gRPC takes in during the few ticks before a drop.
_MOST_WAITING_BYTES = 160 * MB  # Four of the largest requests, and room for small ones.
_MOST_WAITING = 256  # A few seconds' work for two cores.
_FOR_DECODING = 400 * MB  # The most pixels that a request may have, at four bytes each.
_FOR_DECODING_A_CORE = 110 * MB  # A phone's photograph of 12 million pixels, which must be turned.
_SMALL = 32 * MB  # A camera's frame of 1920x1080 needs less, in any usual format.
_TICK_SECONDS = 0.02  # About 10 MB of a gRPC message can arrive meanwhile.
_TICKS_TO_BE_SLOW = 3  # A choice. A younger upload is never dropped.
_SECONDS_TO_SETTLE = 1  # A choice. By then, the memory of a dropped upload has been freed.

_PROCESS = psutil.Process()
_LIBRARIES = ctypes.CDLL(None) if sys.platform == "linux" else None
_TRIM = getattr(_LIBRARIES, "malloc_trim", None)
_RELEASE = getattr(_LIBRARIES, "MallocExtension_ReleaseFreeMemory", None)  # Only a preloaded tcmalloc has it.

Chunks = list[bytes]


def busy() -> Refusal:
    return Refusal(Reason.BUSY, "The server is too busy for this request, or is stopping. Send it again.")


class Queue:
    """Counts the requests that have arrived in full, and have no answer yet."""

    def __init__(self) -> None:
        self.length = 0
        self._bytes = 0

    @contextlib.contextmanager
    def place(self, size: int) -> Iterator[None]:
        """A request may take half of the room that is left, so large ones never shut out small ones."""
        if self.length >= _MOST_WAITING or 2 * size > _MOST_WAITING_BYTES - self._bytes:
            raise busy()
        self.length += 1
        self._bytes += size
        try:
            yield
        finally:
            self.length -= 1
            self._bytes -= size


class Budget:
    """The memory for decoding. Large needs are met in turn, and one above the whole budget is met alone."""

    def __init__(self, workers: int) -> None:
        self.held = 0
        self._largest = memory_limit() - resident_memory() - _FOR_BODIES - _OVERSHOOT
        self._size = min(max(_FOR_DECODING, workers * _FOR_DECODING_A_CORE), self._largest)
        self._turn = asyncio.Lock()
        self._freed = asyncio.Event()

    def require_room_for(self, need: int) -> None:
        if need > max(self._largest, _SMALL):
            text = f"These images need {need // MB:,} MB, which is more than this server has. Shrink them."
            raise Refusal(Reason.TOO_LARGE, text)

    @contextlib.asynccontextmanager
    async def reserved(self, need: int) -> AsyncIterator[None]:
        """A small need never waits, since there are only as many of those as workers."""
        if need <= _SMALL:
            yield
            return
        async with self._turn:
            while self.held and self.held + need > self._size:
                self._freed.clear()
                await self._freed.wait()
            self.held += need
        try:
            yield
        finally:
            release_memory()
            self.held -= need
            self._freed.set()


class Uploads:
    """The bodies that are still arriving. They reserve nothing, so a stalled one keeps nobody waiting.

    gRPC does not tell how much of a message has come, and its version 1.74 takes in a message of any size
    before it applies its limit. So this watches the process's memory, and drops the oldest uploads if it
    grows too much.
    """

    def __init__(self, decoding: Budget) -> None:
        self._decoding = decoding
        self._ages: dict[asyncio.Task[Chunks], int] = {}  # In ticks. The oldest comes first.
        self._at_rest = resident_memory()
        self._last_drop = -math.inf

    def __len__(self) -> int:
        return len(self._ages)

    async def receive(self, reading: Coroutine[Any, Any, Chunks]) -> Chunks:
        task = asyncio.create_task(reading)
        self._ages[task] = 0
        try:
            done, _ = await asyncio.wait([task], timeout=UPLOAD_SECONDS)
        finally:
            del self._ages[task]
            task.cancel()
        if not done:
            raise Refusal(Reason.STALLED, f"The request did not arrive in full in {UPLOAD_SECONDS} seconds.")
        if task.cancelled():
            raise busy()
        return task.result()

    def drop_all(self) -> None:
        for task in self._ages:
            task.cancel()

    async def watch(self) -> None:
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            self.tick()

    def tick(self) -> None:
        for task in self._ages:
            self._ages[task] += 1
        if not self._is_over():
            return
        release_memory()
        if not self._is_over():
            return
        slow = [task for task, age in self._ages.items() if age >= _TICKS_TO_BE_SLOW]
        for task in slow[: math.ceil(len(slow) / 2)]:
            task.cancel()
            self._last_drop = time.monotonic()
        has_settled = time.monotonic() - self._last_drop > _SECONDS_TO_SETTLE
        if has_settled and not self._ages and not self._decoding.held:  # Something else has grown.
            self._at_rest = resident_memory()

    def _is_over(self) -> bool:
        resident = resident_memory()
        self._at_rest = min(self._at_rest, resident)
        return resident > self._at_rest + max(self._decoding.held, _LENT_TO_BODIES) + _FOR_BODIES


def resident_memory() -> int:
    return _PROCESS.memory_info().rss


def release_memory() -> None:
    """glibc keeps what a thread has freed for that thread, so each would hold on to its largest image."""
    if _TRIM is not None:
        _TRIM(0)
    if _RELEASE is not None:
        _RELEASE()


def memory_limit(root: Path = Path("/")) -> int:
    """The machine's memory, or the lowest limit of the cgroups that a container or a service has."""
    limits = [psutil.virtual_memory().total]
    for file in _limit_files(root):
        with contextlib.suppress(OSError, ValueError):  # It says "max" where there is none.
            limits.append(int(file.read_text()))
    return min(limits)


def _limit_files(root: Path) -> list[Path]:
    """Those of cgroups' versions 2 and 1."""
    memberships = root / "proc/self/cgroup"
    places = {"": "memory.max", "memory": "memory.limit_in_bytes"}
    files = []
    for line in memberships.read_text().splitlines() if memberships.exists() else []:
        _, controller, name = line.split(":", 2)
        if controller in places:
            own = Path(name.lstrip("/"))
            groups = [root / "sys/fs/cgroup" / controller / each for each in (own, *own.parents)]
            files += [group / places[controller] for group in groups]
    return files
