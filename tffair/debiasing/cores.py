"""Fitting is many small products, which gain more from running side by side than from BLAS's threads."""

import concurrent.futures
import os
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import threadpoolctl

T = TypeVar("T")
U = TypeVar("U")

_MOST_THREADS = 4  # Python's lock leaves nothing for more.


def one_blas_thread() -> Any:
    """A context for work that uses `side_by_side`."""
    return threadpoolctl.threadpool_limits(1)


def side_by_side(function: Callable[..., T], *arguments: Iterable[Any]) -> list[T]:
    """Like `map`."""
    with concurrent.futures.ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS)) as pool:
        return list(pool.map(function, *arguments))


def both(one: Callable[[], T], other: Callable[[], U]) -> tuple[T, U]:
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        coming = pool.submit(other)
        return one(), coming.result()
