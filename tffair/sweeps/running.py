"""Runs a sweep in its folder, and writes its summary."""

import collections
import dataclasses
import re
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from tffair import formats, outputs, storage
from tffair.errors import InputError
from tffair.io.tables import write_table
from tffair.notes import Note, code_of
from tffair.settings import Settings, setting
from tffair.sweeps import page, processes, summary
from tffair.sweeps.spec import Run, Spec
from tffair.training.run_folder import RunFolder

_RECORD = "sweep.json"
_SAVE_SECONDS = 10


@dataclasses.dataclass(frozen=True)
class SweepSettings(Settings):
    dry_run: bool = setting(False, "Check every setting and list the runs, but train nothing.")
    gpus: tuple[str, ...] = setting(
        (), "Train a run on each at once, such as 0,1. 0+1,2+3 gives each run two."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if wrong := [slot for slot in self.gpus if not re.fullmatch(r"[0-9]+(\+[0-9]+)*", slot)]:
            raise InputError(f"--gpus takes GPUs' numbers, such as 0,1 or 0+1,2+3, not {wrong[0]!r}.")


class Results(NamedTuple):
    """`runs` are as `run_states` gives them, and `lines` are for the terminal."""

    runs: list[dict[str, Any]]
    summary: pd.DataFrame
    lines: list[str]


class _Clock:
    """Each run's seconds, over all attempts. They are saved as they pass, so a kill loses few."""

    def __init__(self, file: Path) -> None:
        self._file = file
        self.seconds = collections.defaultdict(
            float, storage.read_json(file, formats.SWEEP)["seconds"] if file.exists() else {}
        )
        self.save()

    def save(self) -> None:
        storage.write_json(self._file, formats.SWEEP, {"seconds": self.seconds})
        self._saved = time.monotonic()

    def charge(self, seconds: Mapping[Path, float]) -> None:
        for folder, more in seconds.items():
            self.seconds[folder.name] += more
        if time.monotonic() - self._saved > _SAVE_SECONDS:
            self.save()


def run_sweep(planned: Spec, settings: SweepSettings, folder: Path, title: str) -> Results:
    with storage.claimed(folder, _RECORD, "sweeping"):
        # A sweep of an earlier release has no ledger. Its summary is kept under another name.
        if (folder / storage.LEDGER).exists():
            outputs.require_replaceable(folder / "summary.csv", folder / "summary.html")
        clock = _Clock(folder / _RECORD)
        try:
            failures = processes.train_all(planned.runs, settings.gpus or [None], clock.charge)
        finally:
            clock.save()
        runs = run_states(planned, failures)
        failed = [run for run in runs if run["state"] == "failed"]
        table, notes = _measure(planned, clock.seconds)
        write_table(table.assign(format=formats.SWEEP_SUMMARY.number), folder / "summary.csv")
        page.write_summary(
            folder / "summary.html", title, table, failed, notes, planned.runs[0].flags.get("charts", "svg")
        )
    lines = [*page.lines(table), *(f"Note: {note} [{code_of(note)}]" for note in notes)]
    lines += [f"Failed: {run['setting']}, seed {run['seed']}. {run['reason']}" for run in failed]
    return Results(runs, table, lines)


def run_states(planned: Spec, failures: Mapping[Path, str]) -> list[dict[str, Any]]:
    def state(run: Run) -> dict[str, str]:
        folder = run.folder
        if folder in failures:
            return {"state": "failed", "reason": failures[folder]}
        if processes.is_done(run):
            return {"state": "finished"}
        return {"state": "interrupted" if RunFolder(folder).exists() else "new"}

    return [{"setting": r.label, "seed": r.seed, "folder": r.folder, **state(r)} for r in planned.runs]


def _measure(planned: Spec, seconds: Mapping[str, float]) -> tuple[pd.DataFrame, list[str]]:
    results = []
    scored = {}
    for run in planned.runs:
        if processes.is_done(run):
            report = RunFolder(run.folder).read_report()
            audits = {name: storage.read_json(run.report_of(name), formats.REPORT) for name in run.audits}
            cost = {summary.MINUTES: seconds[run.folder.name] / 60} if run.folder.name in seconds else {}
            results.append(
                (run, {**summary.figures_of({**report, "audits": audits}, planned.figures), **cost})
            )
            scored[run.label] = report["data"]
    table = summary.summarise(results)
    notes: list[str] = [
        Note("missing_figure", f"No report has the figure {key}.")
        for key in planned.figures
        if key not in set(table["figure"])
    ]
    notes += [
        Note(
            "other_data",
            f"{label} was scored on other data than {baseline}, so their differences mix both changes.",
        )
        for label, baseline in {run.label: run.baseline for run, _ in results}.items()
        if scored[label] != scored.get(baseline, scored[label])
    ]
    if any(data["synthetic"] for data in scored.values()):
        notes.append(Note("drawn_faces", "The faces are drawn, so this says nothing about real people."))
    return table, notes
