"""Work on several cores. Many small products gain more from running side by side than from BLAS's threads."""

import collections
import concurrent.futures
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import threadpoolctl

T = TypeVar("T")
U = TypeVar("U")

# These are choices.
_MOST_THREADS = 4  # Python's lock leaves little for more.
_TASKS_A_THREAD = 3  # With fewer, cores would idle while the last tasks end.


def available() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def one_blas_thread() -> Any:
    """A context for work that uses `side_by_side`."""
    return threadpoolctl.threadpool_limits(1)


def side_by_side(function: Callable[..., T], *arguments: Iterable[Any]) -> list[T]:
    """Like `map`, on a few threads."""
    with concurrent.futures.ThreadPoolExecutor(min(available(), _MOST_THREADS)) as pool:
        return list(pool.map(function, *arguments))


def both(one: Callable[[], T], other: Callable[[], U]) -> tuple[T, U]:
    """Calls them at the same time."""
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        coming = pool.submit(other)
        return one(), coming.result()


def on_blas_threads(function: Callable[[T], U], tasks: Sequence[T]) -> Iterator[U]:
    """Like `map`, with as many threads as BLAS has, or two. BLAS meanwhile keeps to one.

    BLAS would use its threads for a task's products alone, and here they share all of NumPy's work.
    """
    if len(tasks) < 2 * _TASKS_A_THREAD:
        yield from map(function, tasks)
        return
    blas = threadpoolctl.ThreadpoolController().select(user_api="blas")
    threads = max([2, *(library["num_threads"] for library in blas.info())])
    if len(tasks) < _TASKS_A_THREAD * threads:
        yield from map(function, tasks)
        return
    with blas.limit(limits=1):
        yield from in_order(function, tasks, threads)


def in_order(function: Callable[[T], U], tasks: Iterable[T], threads: int) -> Iterator[U]:
    """Like `map`, on other threads. Only a few results are computed ahead of the one that is read."""
    pool = concurrent.futures.ThreadPoolExecutor(threads)
    coming: collections.deque[concurrent.futures.Future[U]] = collections.deque()
    try:
        for task in tasks:
            coming.append(pool.submit(function, task))
            if len(coming) > 2 * threads:
                yield coming.popleft().result()
        yield from (each.result() for each in coming)
    finally:
        pool.shutdown(cancel_futures=True)
