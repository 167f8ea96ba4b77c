"""What a run is expected to cost, and that in words."""

import dataclasses
from typing import TypedDict

from tffair.settings import Settings, setting

LIMITS = "The export and the report's statistics are not counted. A method's stages are at their longest."


@dataclasses.dataclass(frozen=True)
class DryRunSettings(Settings):
    dry_run: bool = setting(
        False,
        "Check everything, time a few steps, and estimate the hours, memory and disk. No run is written.",
    )


class Estimate(TypedDict):
    """Of a whole run.

    Attributes:
        hours: The sum of the next three.
        training_hours: The run's own steps, with those of any adversary.
        stage_hours: The most that its methods' own stages take, such as a search.
        other_hours: Reading, tracing, validation, checkpoints, and embedding the scored images.
        memory_gb: The process's peak while it trains. None if the system does not tell.
        gpu_memory_gb: The peak on the fullest GPU. None without one.
        disk_gb: The most that the run folder holds.
    """

    hours: float
    training_hours: float
    stage_hours: float
    other_hours: float
    steps: int
    step_seconds: float
    memory_gb: float | None
    gpu_memory_gb: float | None
    disk_gb: float


def duration(hours: float) -> str:
    if hours < 1:
        return f"{60 * hours:.1f} minutes"
    return f"{hours:.1f} hours" if hours < 48 else f"{hours:,.0f} hours ({hours / 24:,.1f} days)"


def gigabytes(size: float) -> str:
    return f"{size:,.{2 if size < 10 else 0}f} GB"


def in_brief(estimate: Estimate) -> str:
    sizes = {
        "memory": estimate["memory_gb"],
        "GPU memory": estimate["gpu_memory_gb"],
        "disk": estimate["disk_gb"],
    }
    known = [f"{gigabytes(size)} of {kind}" for kind, size in sizes.items() if size is not None]
    return ", ".join([duration(estimate["hours"]), *known])


def in_full(estimate: Estimate) -> list[str]:
    steps = f"{estimate['steps']:,} steps of {estimate['step_seconds']:.3g} seconds"
    lines = [f"Training: {duration(estimate['training_hours'])}, in {steps}"]
    if estimate["stage_hours"]:
        lines.append(f"The methods' own stages: up to {duration(estimate['stage_hours'])}")
    lines.append(f"Reading, tracing, validation and scoring: {duration(estimate['other_hours'])}")
    return [*lines, f"In all: {in_brief(estimate)}", LIMITS]
