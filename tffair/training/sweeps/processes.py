"""Checks and trains a sweep's runs, each in a process of its own."""

import json
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tffair import discovery
from tffair.console import say
from tffair.errors import InputError, TffairError
from tffair.methods import registry
from tffair.training.checking.running import worker_environment
from tffair.training.dry_run import Estimate
from tffair.training.sweeps.preflight import Preflight
from tffair.training.sweeps.spec import Spec, SweepRun

WORKER_MODULE = "tffair.commands.sweep_worker"
# Python would put the working folder first on the worker's path, and that may be a folder of someone's runs.
_START = f"""import sys
sys.path[:] = filter(None, sys.path)
from {WORKER_MODULE} import main
sys.exit(main())"""
WORKER = [sys.executable, "-c", _START]
_POLL_SECONDS = 0.2  # A choice: short beside any run.
_ERROR_CHARACTERS = 2000  # A choice: about a screenful.


def _environment(gpus: str | None) -> dict[str, str]:
    return worker_environment() | ({} if gpus is None else {"CUDA_VISIBLE_DEVICES": gpus.replace("+", ",")})


def _task(runs: Sequence[SweepRun], **work: Any) -> str:
    """A worker imports the plug-ins that this process has, since a run that it starts from may need any."""
    modules = {}
    for run in runs:
        modules.update(registry.modules_for(run.flags.get("method", ()), run.flags.get("backbone", "")))
    if local := [part for part, module in modules.items() if module == "__main__"]:
        raise InputError(
            f"{local[0]} is registered by the running script, which a sweep's processes cannot import. "
            "Move it to a module, and name that with --plugins."
        )
    loaded = sorted({*discovery.LOADED, *discovery.MODULES.values()})
    return json.dumps({**work, "plugins": modules, "loaded": loaded}) + "\n"


def _last_line(text: str) -> str:
    return text.strip().splitlines()[-1] if text.strip() else ""


def _ask(task: str, gpus: str | None, what: str) -> Any:
    """A worker's answer. `what` names the task in an error."""
    done = subprocess.run(WORKER, input=task, capture_output=True, encoding="utf-8", env=_environment(gpus))
    if done.returncode:
        raise TffairError(f"{what} died (status {done.returncode}): {done.stderr[-_ERROR_CHARACTERS:]}")
    return json.loads(_last_line(done.stdout))


def estimate(run: SweepRun, gpus: str | None) -> Estimate:
    """In a process of its own, so that the memory is this run's alone."""
    task = _task([run], estimate={"out": str(run.folder), "flags": run.flags})
    return _ask(task, gpus, f"The dry run of {run.label}")


def check(planned: Spec) -> None:
    """Raises an error with all that `train` would refuse, and each figure that would be lacking.

    It writes no run, and takes no GPU.
    """
    runs = planned.runs
    first = {run.label: run for run in reversed(runs)}
    tasks = [
        {"label": run.label, "out": str(run.folder), "flags": run.flags, "with_data": run.is_ready()}
        for run in runs
        if run is first[run.label] or run.folder.exists()
    ]
    if all(run.is_done() for run in runs):  # Whatever they have can still be summarised.
        wanted = Preflight(tasks, audits={}, figures=[], groups=[])
    else:
        wanted = Preflight(tasks, runs[0].audits, planned.figures, planned.paper.groups)
    if problems := _ask(_task(runs, check=wanted._asdict()), "", "The check of the settings"):
        raise InputError("\n".join(["Nothing was trained.", *problems]))


def _start(run: SweepRun, gpus: str | None) -> subprocess.Popen:
    run.log.parent.mkdir(exist_ok=True)
    with run.log.open("ab") as log:
        environment = _environment(gpus)
        process = subprocess.Popen(WORKER, stdin=subprocess.PIPE, stdout=log, stderr=log, env=environment)
    assert process.stdin
    audits = [
        {**flags, "model": str(run.folder), "out": str(run.report_of(name).parent)}
        for name, flags in run.audits.items()
        if not run.report_of(name).exists()
    ]
    # The pipe stays open, and the worker stops when this process's end closes it.
    process.stdin.write(_task([run], train={**run.flags, "out": str(run.folder)}, audits=audits).encode())
    process.stdin.flush()
    return process


def _failure(run: SweepRun, status: int) -> str:
    if status < 0:
        return f"Killed by signal {-status}" + (", as happens when memory runs out." if status == -9 else ".")
    return _last_line(run.log.read_text("utf-8", "replace")) or f"It ended with status {status}."


def train_all(
    runs: Sequence[SweepRun], slots: Sequence[str | None], charge: Callable[[Mapping[Path, float]], Any]
) -> dict[Path, str]:
    """Trains the unfinished runs, one at a time in each slot, and returns why each failed one did.

    A slot names its GPUs. `charge` is told, again and again, the seconds that runs took since its last call.
    """
    waiting = [run for run in runs if not run.is_done()]
    total = len(waiting)
    failures = {}
    then = time.monotonic()
    busy: dict[int, tuple[SweepRun, subprocess.Popen]] = {}
    try:
        while waiting or busy:
            for run in list(waiting):
                if len(busy) == len(slots):
                    break
                pending = [*waiting, *(other for other, _ in busy.values())]
                if failed := [need for need in run.needs if need in failures]:
                    failures[run.folder] = f"It starts from {failed[0].name}, which failed."
                    waiting.remove(run)
                elif not any(other.folder in run.needs for other in pending):
                    slot = min(set(range(len(slots))) - busy.keys())
                    waiting.remove(run)
                    say(f"Run {total - len(waiting)} of {total}: {run.label}, seed {run.seed} ({run.log})")
                    busy[slot] = run, _start(run, slots[slot])
            time.sleep(_POLL_SECONDS)
            now = time.monotonic()
            charge({run.folder: now - then for run, _ in busy.values()})
            then = now
            for slot, (run, process) in list(busy.items()):
                if (status := process.poll()) is not None:
                    process.communicate()
                    del busy[slot]
                    if not run.is_done():
                        failures[run.folder] = _failure(run, status)
                        say(f"Failed: {run.label}, seed {run.seed}. {failures[run.folder]}")
    finally:
        for _, process in busy.values():
            process.kill()
            process.communicate()
    return failures
