"""Several machines: who they are, and how the others learn what the chief knows.

Every worker takes every step of a run, its stages included. Only the chief writes the run folder; each other
worker writes a throwaway copy of it. So the methods need not know of workers, nor the machines share a disk.
"""

import contextlib
import io
import json
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import tensorflow as tf

from tffair.errors import InputError, TffairError

_EXAMPLE = '{"cluster": {"worker": ["a:2222", "b:2222"]}, "task": {"type": "worker", "index": 0}}'
_CHUNK = 2**25  # Bytes sent at once. A choice, which bounds the memory that copying a checkpoint takes.


def configured_workers() -> int:
    """How many workers TF_CONFIG names. Most faults in it would make TensorFlow wait for ever."""

    def refuse(problem: str) -> InputError:
        return InputError(f"TF_CONFIG {problem}. It looks like this: {_EXAMPLE}")

    try:
        config = json.loads(os.environ.get("TF_CONFIG", "").strip() or "{}")
    except ValueError as error:
        raise refuse(f"is not JSON ({error})") from None
    if config == {}:
        return 1
    jobs, task = (config.get(key) if isinstance(config, dict) else None for key in ("cluster", "task"))
    if not isinstance(jobs, dict) or not all(isinstance(job, list) for job in jobs.values()):
        raise refuse('needs a "cluster" with a list of addresses for each job')
    if others := sorted(jobs.keys() - {"chief", "worker"}):
        raise refuse(f'has the job "{others[0]}", but training uses only "worker" and "chief"')
    addresses = [str(address) for job in jobs.values() for address in job]
    for address in addresses:
        if not re.fullmatch(r"[^\s/]+:[0-9]{1,5}", address) or addresses.count(address) > 1:
            raise refuse(f"needs a HOST:PORT of its own for each worker, and has {address!r}")
    if len(jobs.get("chief", ())) > 1:
        raise refuse("has more than one chief")
    tasks = [(name, str(index)) for name, job in jobs.items() for index in range(len(job))]
    if not isinstance(task, dict) or (task.get("type"), str(task.get("index"))) not in tasks:
        raise refuse('needs a "task" whose "type" and "index" are in the cluster, counting from 0')
    return len(addresses)


def workers(strategy: tf.distribute.Strategy) -> int:
    return strategy.num_replicas_in_sync // len(strategy.extended.worker_devices)


def worker_number(strategy: tf.distribute.Strategy) -> int:
    """The chief's is 0."""
    numbers = strategy.experimental_distribute_values_from_function(lambda own: own.replica_id_in_sync_group)
    return strategy.experimental_local_results(numbers)[0] // len(strategy.extended.worker_devices)


@contextlib.contextmanager
def naming_lost_workers(strategy: tf.distribute.Strategy) -> Iterator[None]:
    try:
        yield
    except (tf.errors.UnavailableError, tf.errors.AbortedError, tf.errors.CancelledError) as error:
        if workers(strategy) == 1:
            raise
        raise TffairError(
            "Another worker stopped or cannot be reached; see its output. "
            "Start the same command on every worker again to resume."
        ) from error


def from_chief(strategy: tf.distribute.Strategy, content: bytes) -> bytes:
    """Returns the chief's `content`. Every worker must call it, and the others wait for the chief."""

    def total(numbers: np.ndarray) -> np.ndarray:
        parts = strategy.experimental_distribute_values_from_function(
            lambda own: tf.constant(numbers * (own.replica_id_in_sync_group == 0))
        )
        return strategy.reduce("SUM", parts, axis=None).numpy()

    if workers(strategy) == 1:
        return content
    (size,) = total(np.array([len(content)], np.int64))
    received = io.BytesIO()
    for start in range(0, size, _CHUNK):
        length = min(size - start, _CHUNK)
        # The bytes travel as int64 words, to which the other workers add zeros.
        words = content[start : start + length].ljust(length + -length % 8)
        received.write(total(np.frombuffer(words, np.int64)).tobytes()[:length])
    return received.getvalue()


def copy_from_chief(strategy: tf.distribute.Strategy, folder: Path, files: Iterable[Path]) -> None:
    """Copies `files` of the chief's `folder` into each other worker's."""
    if workers(strategy) == 1:
        return
    names = json.dumps([file.relative_to(folder).as_posix() for file in files])
    is_chief = worker_number(strategy) == 0
    for name in json.loads(from_chief(strategy, names.encode())):
        content = from_chief(strategy, (folder / name).read_bytes() if is_chief else b"")
        if not is_chief:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
