"""Runs a sweep in its folder, and writes its summary."""

import collections
import dataclasses
import re
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, cast

import pandas as pd

from tffair import formats, outputs, storage
from tffair.audit.pages.findings import note_codes
from tffair.data.readers.tables import write_table
from tffair.data.report_schema import Report
from tffair.errors import InputError
from tffair.notes import Note, code_of
from tffair.settings import setting
from tffair.training import checkpoints
from tffair.training.estimates import DryRunSettings
from tffair.training.run_folder import RunFolder
from tffair.training.sweeps import page, processes, summary
from tffair.training.sweeps.paper_table import PaperTable
from tffair.training.sweeps.spec import Spec, SweepRun
from tffair.training.sweeps.summary import Finished

_RECORD = "sweep.json"
_SAVE_SECONDS = 10


@dataclasses.dataclass(frozen=True)
class SweepSettings(DryRunSettings):
    seeds: tuple[int, ...] = setting((), "The seeds, in place of the spec's.", at_least=0)
    gpus: tuple[str, ...] = setting(
        (), "Train a run on each at once, such as 0,1. 0+1,2+3 gives each run two."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if wrong := [slot for slot in self.gpus if not re.fullmatch(r"[0-9]+(\+[0-9]+)*", slot)]:
            raise InputError(f"--gpus takes GPUs' numbers, such as 0,1 or 0+1,2+3, not {wrong[0]!r}.")

    @property
    def slots(self) -> Sequence[str | None]:
        """The GPUs of each run that trains at once. None stands for all."""
        return self.gpus or [None]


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
            failures = processes.train_all(planned.runs, settings.slots, clock.charge)
        finally:
            clock.save()
        runs = run_states(planned, failures)
        failed = [run for run in runs if run["state"] == "failed"]
        finished = [_read(run) for run in planned.runs if processes.is_done(run)]
        table = _measure(finished, planned.figures, clock.seconds)
        notes = _notes(planned, finished, table)
        paper_table = PaperTable.of(finished, planned.paper)
        write_table(table.assign(format=formats.SWEEP_SUMMARY.number), folder / "summary.csv")
        charts = planned.runs[0].flags.get("charts", "svg")
        page.write_summary(folder / "summary.html", title, table, failed, notes, charts, paper_table)
    lines = [
        *page.lines(table),
        *page.lines_of_paper_table(paper_table),
        *(f"Note: {note} [{code_of(note)}]" for note in notes),
    ]
    lines += [f"Failed: {run['setting']}, seed {run['seed']}. {run['reason']}" for run in failed]
    return Results(runs, table, lines)


def run_states(planned: Spec, failures: Mapping[Path, str]) -> list[dict[str, Any]]:
    def state(run: SweepRun) -> dict[str, str]:
        folder = run.folder
        if folder in failures:
            return {"state": "failed", "reason": failures[folder]}
        if processes.is_done(run):
            return {"state": "finished"}
        return {"state": "interrupted" if RunFolder(folder).exists() else "new"}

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


def _measure(
    finished: Sequence[Finished], extra: Sequence[str], seconds: Mapping[str, float]
) -> pd.DataFrame:
    """If any run chooses its epoch, the column `kept_start` counts each setting's runs that chose none."""
    results = []
    for run, report, _ in finished:
        cost = {summary.MINUTES: seconds[run.folder.name] / 60} if run.folder.name in seconds else {}
        results.append((run, {**summary.figures_of(report, extra), **cost}))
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
                f"{label} kept its start with seed {', '.join(seeds)}, since every epoch did worse on the "
                "val people. Those figures are the start's, so they do not show what its training does. "
                "Try a lower --learning_rate, or --keep=last."
            )
            notes.append(Note("kept_start", text))
    weak = [each.run.label for each in finished if "near_chance" in note_codes(cast(Report, each.report))]
    if at_chance := dict.fromkeys(weak):
        text = (
            f"A run of {', '.join(at_chance)} does little better than chance, so trust no comparison with it."
        )
        notes.append(Note("near_chance", text))
    notes += [
        Note("missing_figure", f"No report has the figure {key}.")
        for key in (*planned.figures, *map(summary.of_group, planned.paper.groups))
        if key not in set(table["figure"])
    ]
    notes += [
        Note(
            "other_data",
            f"{label} was scored on other data than {baseline}, so their differences mix both changes.",
        )
        for label, baseline in {each.run.label: each.run.baseline for each in finished}.items()
        if scored[label] != scored.get(baseline, scored[label])
    ]
    if planned.paper.results and planned.overridden:
        flags = ", ".join(f"--{flag}" for flag in planned.overridden)
        notes.append(Note("spec_overridden", f"Our runs differ from the paper's spec in {flags}."))
    if any(data["synthetic"] for data in scored.values()):
        notes.append(Note("drawn_faces", "The faces are drawn, so this says nothing about real people."))
    return notes
