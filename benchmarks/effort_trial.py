"""Run `debias` on BFW with `--effort=tune` and without, and compare the two systems on the test people.

The runs stay in --out, so the benchmark resumes.
"""

import contextlib
import dataclasses
import json
import os
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

import tffair
from benchmarks.race import tables
from benchmarks.race.faces import images_of
from benchmarks.race.measures import Figures, mean_fnmr, rates_of, stored_embeddings
from benchmarks.real_sets import ENCODERS, FOLDER_HELP, MODELS
from launch import cli
from tffair.images.faces import FaceSettings
from tffair.matching.metrics import DOT, METRICS
from tffair.settings import Settings, setting

_OTHER_SETS = ("LFW", "FG-NET")


@dataclasses.dataclass(frozen=True)
class EffortSettings(Settings):
    encoders: tuple[str, ...] = setting(tuple(MODELS), "Those to fine-tune.", choices=MODELS)
    seeds: int = setting(2, "Runs of each. They have the same test people.", at_least=1)


def _run(encoder: str, effort: str, seed: int, out: Path) -> Path:
    """The encoder's own embeddings are read from their file."""
    folder = out / f"{encoder.lower()}-{effort}-seed{seed}"
    if not (folder / "report.json").exists():
        file, feeding = MODELS[encoder]
        prefix, metric = ENCODERS[encoder]
        given = {"model": f"encoders/{file}", "embeddings": f"encoders/{prefix}_bfw.npz", **feeding}
        started = time.perf_counter()
        with contextlib.redirect_stdout(sys.stderr):
            tffair.debias(**given, metric=metric, data="bfw/labels.csv", effort=effort, seed=seed, out=folder)
        print(f"{folder.name} took {(time.perf_counter() - started) / 60:.1f} minutes.")
    return folder


def _figures(encoder: str, run: Path, is_tuned: bool) -> Figures:
    """On the other sets it is the encoder alone that is judged, since the remedy is fitted to BFW."""
    metric = ENCODERS[encoder][1]
    embeddings = {
        part: stored_embeddings(encoder, part).astype(np.float32) for part in ("test", *_OTHER_SETS)
    }
    if is_tuned:
        model = tffair.load(run / "encoder.onnx", metric=metric).model
        reader = model.reader(FaceSettings.from_flags({"align": False, "guards": False}))
        embeddings = {part: model.encode(images_of(part).files(), reader).rows for part in embeddings}
    remedy = tffair.load(run, force=True).model.fitted
    assert remedy is not None
    rates = rates_of("test", remedy.rows(embeddings["test"]), DOT)
    found = {"worst": rates.worst, **dict(zip(images_of("test").names("group"), rates.fnmrs.T, strict=False))}
    found |= {part: mean_fnmr(rates_of(part, embeddings[part], METRICS[metric])) for part in _OTHER_SETS}
    return {name: 100 * own for name, own in found.items()}


def effort_trial(data: str, out: str, **flags: Any) -> None:
    settings = EffortSettings.from_flags(flags)
    folder = Path(out).resolve()
    os.chdir(data)
    for encoder in settings.encoders:
        found: dict[str, list[Figures]] = {"scores": [], "tune": []}
        for seed in range(settings.seeds):
            for effort, own in found.items():
                run = _run(encoder, effort, seed, folder)
                report = json.loads((run / "report.json").read_text())
                tuning = report["debias"].get("tuning", {})
                served = report["operating_points"][0]["groups"].values()
                worst = {rate: max(group[rate] for group in served) for rate in ("fmr", "fnmr")}
                print(f"{run.name}: the worst rates as served {worst}; {tuning}", flush=True)
                own.append(_figures(encoder, run, tuning.get("kept", False)))
        for figure in found["tune"][0]:
            means = " to ".join(f"{np.mean([run[figure][0] for run in own]):.2f}" for own in found.values())
            print(f"{encoder}, {figure}: {means}, {tables.change(found['tune'], found['scores'], figure)}")


if __name__ == "__main__":
    paths = {"data": FOLDER_HELP, "out": "A folder for the runs."}
    sys.exit(cli.run(effort_trial, None, paths=paths, required=list(paths), settings=[EffortSettings]))
