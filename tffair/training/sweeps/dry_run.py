"""Estimates what is left of a sweep, from a few steps of each setting."""

from typing import Any

from tffair.console import counted, say
from tffair.training import estimates
from tffair.training.estimates import Estimate
from tffair.training.sweeps import processes
from tffair.training.sweeps.running import SweepSettings, run_states
from tffair.training.sweeps.spec import Spec


def estimate_sweep(planned: Spec, settings: SweepSettings) -> tuple[list[dict[str, Any]], list[str]]:
    """The runs' states, and lines for the terminal. A run that is left has an `estimate`, if it can."""
    runs = run_states(planned, {})
    lines = [f"{run['state']:11} {run['folder']}" for run in runs]
    timed: dict[str, Estimate] = {}
    untimed = []
    for run, entry in zip(planned.runs, runs, strict=True):
        if processes.is_finished(run.folder):
            continue
        if run.label not in timed and all(map(processes.is_finished, run.needs)):
            say(f"Timing {run.label}.")
            timed[run.label] = processes.estimate(run, settings.slots[0])
            lines.append(f"A run of {run.label}: {estimates.in_brief(timed[run.label])}")
        if run.label in timed:
            entry["estimate"] = timed[run.label]
        else:
            untimed.append(run.label)
    lines += [
        f"{label} is not timed, since it starts from an unfinished run." for label in dict.fromkeys(untimed)
    ]
    if left := [run["estimate"] for run in runs if "estimate" in run]:
        lines += [_total(left, len(settings.slots)), estimates.LIMITS]
        if settings.gpus and any(estimate["gpu_memory_gb"] is None for estimate in left):
            lines.append("TensorFlow found no GPU for --gpus, so these are the CPU's times.")
        if planned.runs[0].audits:
            lines.append("The further audits are not counted either.")
    return runs, lines


def _total(left: list[Estimate], slots: int) -> str:
    """Each run takes the slot that is free first."""
    busy_hours = [0.0] * slots
    for estimate in left:
        busy_hours[busy_hours.index(min(busy_hours))] += estimate["hours"]
    disk = estimates.gigabytes(sum(estimate["disk_gb"] for estimate in left))
    pace = "one at a time" if slots == 1 else f"{slots} at a time"
    return f"{counted(len(left), 'run')}, {pace}: {estimates.duration(max(busy_hours))}, {disk} of disk"
