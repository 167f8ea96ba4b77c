"""Runs a sweep in its folder and writes its summary, or estimates what is left of it."""

import collections
import dataclasses
import re
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from tffair import formats, outputs, storage
from tffair.console import counted, say, show
from tffair.data.readers.tabular.tables import write_table
from tffair.errors import InputError
from tffair.notes import Note, code_of
from tffair.settings import setting
from tffair.training import checkpoints
from tffair.training.dry_run import LIMITS, DryRunSettings, Estimate, duration, gigabytes, in_brief
from tffair.training.run_folder import RunFolder
from tffair.training.sweeps import page, processes, summary
from tffair.training.sweeps.figures import GROUP_ACCURACY, figures_of
from tffair.training.sweeps.paper_table import PaperTable
from tffair.training.sweeps.spec import Spec, SweepRun
from tffair.training.sweeps.summary import Finished

_RECORD = "sweep.json"
_SAVE_SECONDS = 10  # A choice. A kill loses at most so much of a run's recorded time.


@dataclasses.dataclass(frozen=True)
class SweepSettings(DryRunSettings):
    seeds: tuple[int, ...] = setting((), "The seeds, in place of the spec's.", at_least=0)
    gpus: tuple[str, ...] = setting((), "GPUs for parallel runs: 0,1 gives each run one, and 0+1,2+3 two.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if wrong := [slot for slot in self.gpus if not re.fullmatch(r"[0-9]+(\+[0-9]+)*", slot)]:
            raise InputError(f"--gpus takes GPUs' numbers, such as 0,1 or 0+1,2+3, not {wrong[0]!r}.")

    @property
    def slots(self) -> Sequence[str | None]:
        """The GPUs of each run that trains at once. None stands for all."""
        return self.gpus or [None]


class _Clock:
    """Each run's seconds, over all attempts. They are saved as they pass, so a kill loses few."""

    def __init__(self, file: Path) -> None:
        self._file = file
        earlier = storage.read_json(file, formats.SWEEP)["seconds"] if file.exists() else {}
        self.seconds = collections.defaultdict(float, earlier)
        self.save()

    def save(self) -> None:
        storage.write_json(self._file, formats.SWEEP, {"seconds": self.seconds})
        self._saved = time.monotonic()

    def charge(self, seconds: Mapping[Path, float]) -> None:
        for folder, more in seconds.items():
            self.seconds[folder.name] += more
        if time.monotonic() - self._saved > _SAVE_SECONDS:
            self.save()


def run_sweep(planned: Spec, settings: SweepSettings, folder: Path, title: str) -> dict[str, Any]:
    """Shows the results, and returns the `runs` with their states and the `summary` table."""
    with storage.claimed(folder, _RECORD, "sweeping"):
        # A sweep of an earlier release has no ledger. Its summary is kept under another name.
        if (folder / storage.LEDGER).exists():
            outputs.require_replaceable(folder / "summary.csv", folder / "summary.html")
        clock = _Clock(folder / _RECORD)
        try:
            failures = processes.train_all(planned.runs, settings.slots, clock.charge)
        finally:
            clock.save()
        runs = _states(planned, failures)
        failed = [run for run in runs if run["state"] == "failed"]
        finished = [_read(run) for run in planned.runs if run.is_done()]
        table = _measure(finished, planned.figures, clock.seconds)
        notes = _notes(planned, finished, table)
        paper_table = PaperTable.of(finished, planned.paper)
        write_table(table.assign(format=formats.SWEEP_SUMMARY.number), folder / "summary.csv")
        charts = planned.runs[0].flags.get("charts", "svg")
        page.write_summary(folder / "summary.html", title, table, failed, notes, charts, paper_table)
    show(
        *page.lines(table),
        *paper_table.lines(),
        *(f"Note: {note} [{code_of(note)}]" for note in notes),
        *(f"Failed: {run['setting']}, seed {run['seed']}. {run['reason']}" for run in failed),
        f"Summary: {folder / 'summary.html'}",
    )
    return {"runs": runs, "summary": table}


def _states(planned: Spec, failures: Mapping[Path, str]) -> list[dict[str, Any]]:
    def state(run: SweepRun) -> dict[str, str]:
        if run.folder in failures:
            return {"state": "failed", "reason": failures[run.folder]}
        if run.is_done():
            return {"state": "finished"}
        return {"state": "interrupted" if RunFolder(run.folder).exists() else "new"}

    return [{"setting": r.label, "seed": r.seed, "folder": r.folder, **state(r)} for r in planned.runs]


def _read(run: SweepRun) -> Finished:
    folder = RunFolder(run.folder)
    report = folder.read_report()
    audits = {name: storage.read_json(run.report_of(name), formats.REPORT) for name in run.audits}
    if "tuning" in report:
        kept_start = report["tuning"]["kept_epoch"] == 0 < report["tuning"]["epochs"]
    else:  # A run from scratch may choose its epoch too.
        kept_start = checkpoints.exist(folder.best) and folder.kept_epoch == 0
    return Finished(run, {**report, "audits": audits}, kept_start)


def _measure(finished: Sequence[Finished], keys: Sequence[str], seconds: Mapping[str, float]) -> pd.DataFrame:
    """In a sweep that chooses epochs, `kept_start` counts the runs that kept their initial weights."""
    results = []
    for run, report, _ in finished:
        cost = {"minutes": seconds[run.folder.name] / 60} if run.folder.name in seconds else {}
        results.append((run, figures_of(report, keys) | cost))
    table = summary.summarise(results)
    if any(each.kept_start or "tuning" in each.report for each in finished):
        counts = collections.Counter(each.run.label for each in finished if each.kept_start)
        table[summary.KEPT_START] = [counts[label] for label in table["setting"]]
    return table


def _notes(planned: Spec, finished: Sequence[Finished], table: pd.DataFrame) -> list[str]:
    scored = {each.run.label: each.report["data"] for each in finished}
    notes: list[str] = []
    for label in scored:
        if seeds := [str(each.run.seed) for each in finished if each.run.label == label and each.kept_start]:
            text = (
                f"{label} kept its initial weights with seed {', '.join(seeds)}, since every epoch did "
                "worse on the val people. Those figures therefore do not show what its training does. "
                "Try a lower --learning_rate, or --keep=last."
            )
            notes.append(Note("kept_start", text))
    weak = [each.run.label for each in finished if "near_chance" in each.report.get("note_codes", ())]
    if labels := ", ".join(dict.fromkeys(weak)):
        text = f"A run of {labels} does little better than chance, so comparisons with it mean little."
        notes.append(Note("near_chance", text))
    notes += [
        Note("missing_figure", f"No report has the figure {key}.")
        for key in (*planned.figures, *(GROUP_ACCURACY + group for group in planned.paper.groups))
        if key not in set(table["figure"])
    ]
    for label, baseline in {each.run.label: each.run.baseline for each in finished}.items():
        if baseline in scored and scored[label] != scored[baseline]:
            text = f"{label} and {baseline} were scored on different data, which confounds their differences."
            notes.append(Note("other_data", text))
    if planned.paper.results and planned.overridden:
        flags = ", ".join(f"--{flag}" for flag in planned.overridden)
        notes.append(Note("spec_overridden", f"Our runs differ from the paper's spec in {flags}."))
    if any(data["synthetic"] for data in scored.values()):
        notes.append(Note("drawn_faces", "The faces are synthetic, so this says nothing about real people."))
    return notes


def estimate_sweep(planned: Spec, settings: SweepSettings) -> list[dict[str, Any]]:
    """Shows the estimate, and returns the runs. Each that is left has an `estimate`, if it can be timed."""
    runs = _states(planned, {})
    lines = [f"{run['state']:11} {run['folder']}" for run in runs]
    timed: dict[str, Estimate] = {}
    untimed = {}
    for run, entry in zip(planned.runs, runs, strict=True):
        if RunFolder(run.folder).has_results():
            continue
        if run.label not in timed and run.is_ready():
            say(f"Timing {run.label}.")
            timed[run.label] = processes.estimate(run, settings.slots[0])
            lines.append(f"A run of {run.label}: {in_brief(timed[run.label])}")
        if run.label in timed:
            entry["estimate"] = timed[run.label]
        else:
            untimed[run.label] = f"{run.label} is not timed, since it starts from an unfinished run."
    lines += untimed.values()
    if left := [run["estimate"] for run in runs if "estimate" in run]:
        lines += [_total(left, len(settings.slots)), LIMITS]
        if settings.gpus and any(estimate["gpu_memory_gb"] is None for estimate in left):
            lines.append("TensorFlow found no GPU for --gpus, so these are the CPU's times.")
        if planned.runs[0].audits:
            lines.append("The further audits are not counted either.")
    show(*lines)
    return runs


def _total(left: list[Estimate], slots: int) -> str:
    """Each run takes the slot that is free first."""
    busy_hours = [0.0] * slots
    for estimate in left:
        busy_hours[busy_hours.index(min(busy_hours))] += estimate["hours"]
    disk = gigabytes(sum(estimate["disk_gb"] for estimate in left))
    pace = "one at a time" if slots == 1 else f"{slots} at a time"
    return f"{counted(len(left), 'run')}, {pace}: {duration(max(busy_hours))}, {disk} of disk"
