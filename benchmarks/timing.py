"""Times and memory. Contenders take turns, so that a busy or drifting machine disturbs their ratio little."""

import itertools
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

Task = Callable[[], Any]


def seconds_of(task: Callable[..., object], *arguments: Any, **keywords: Any) -> float:
    start = time.perf_counter()
    task(*arguments, **keywords)
    return time.perf_counter() - start


def take_turns(tasks: Mapping[str, Task], rounds: int) -> dict[str, list[float]]:
    """Each task's seconds in each round, after one round to warm up."""
    seconds: dict[str, list[float]] = {name: [] for name in tasks}
    for _, (name, task) in itertools.product(range(1 + rounds), tasks.items()):
        seconds[name].append(seconds_of(task))
    return {name: values[1:] for name, values in seconds.items()}


def ratio(above: list[float], below: list[float]) -> str:
    low, middle, high = statistics.quantiles([a / b for a, b in zip(above, below, strict=True)])
    return f"{middle:.2f} times (quartiles {low:.2f} and {high:.2f})"


def time_command(*arguments: object, folder: Path | None = None) -> tuple[float, float]:
    """The seconds and peak megabytes of a tffair command. GNU time starts it, so our size is not counted."""
    command = ["/usr/bin/time", "--format=%M", sys.executable, "-m", "tffair", *map(str, arguments)]
    start = time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True, check=True, cwd=folder)
    return time.perf_counter() - start, int(done.stderr.split()[-1]) / 1024
