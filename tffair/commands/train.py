"""Train, export and score an encoder."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd
import tensorflow as tf

from tffair import storage
from tffair.audit.page import write_report
from tffair.audit.summary import summarise
from tffair.commands.measure import measure
from tffair.console import say
from tffair.data.checks import check_images
from tffair.data.index import SPLITS
from tffair.serving.loading import ServedEncoder
from tffair.settings import clean_flags
from tffair.training import checkpoints, cluster, devices, loop
from tffair.training.job import Job, prepare_job
from tffair.training.recipe import Recipe
from tffair.training.run_folder import RunFolder
from tffair.training.workshop import Workshop

SETTINGS = (*Recipe.groups(), devices.DeviceSettings)


def train(*, out: str | os.PathLike | None = None, **flags: Any) -> dict[str, Any]:
    """Trains an encoder in the run folder `out`, or resumes it there, and returns its report.

    Each keyword is the command's flag of that name: `train(out="runs/a", method="dal", epochs=3)`.
    """
    run, recipe, hardware, given = _resolve(out, flags)

    strategy = devices.make_strategy(hardware, recipe.sampler.batch_size)
    tf.config.experimental.enable_op_determinism()
    job = prepare_job(recipe)
    unused = sorted(given.keys() - job.recipe.as_flags().keys())
    _announce(job, [f"--{flag} has no effect on this run." for flag in unused])
    if not (run.report.exists() or recipe.reading.skip_unreadable):
        check_images(
            list(dict.fromkeys(job.train.files() + job.index.split("val").files() + job.protocol.files()))
        )

    config, is_chief = {"flags": given, **job.config}, cluster.place(strategy) == 0
    with cluster.naming_lost_workers(strategy), run.claim_among(strategy, config) as run:
        epochs, steps = job.recipe.length
        if checkpoints.last_epoch(run.checkpoints) < epochs:
            Workshop(job, run, strategy, hardware.xla).open()
            say(
                f"Training {','.join(recipe.run.method)} on {devices.describe(strategy)} "
                f"in {recipe.run.precision}{' with XLA' if hardware.xla else ''}: "
                f"{recipe.encoder.backbone} backbone at "
                f"{'x'.join(map(str, recipe.encoder.input_size))}, {epochs} epochs of {steps} steps."
            )
            loop.fit(job, run, strategy, hardware.xla)
        if is_chief and not run.has_results():
            _finish(job, run)
        cluster.copy_from_chief(strategy, run.path, [run.report])
        report = storage.read_json(run.report)
    files = [f"Report: {run.page if run.page.exists() else run.report}", f"SavedModel: {run.encoder}"]
    print("\n".join([*summarise(report), *_remarks(job, report), *(files if is_chief else [])]))
    return report


def check(out: Path, flags: Mapping[str, Any], with_data: bool = True) -> None:
    """Raises what `train` would for these settings, the data and the folder."""
    run, recipe, _, _ = _resolve(out, flags)
    if with_data:
        job = prepare_job(recipe)
        if run.exists():
            run.require_same(job.config)


def _resolve(
    out: str | os.PathLike | None, flags: Mapping[str, Any]
) -> tuple[RunFolder, Recipe, devices.DeviceSettings, dict[str, Any]]:
    """The last is the given flags that shape the result, in JSON's types."""
    flags = clean_flags(flags, SETTINGS)
    hardware = devices.DeviceSettings.from_flags(flags)
    for flag in hardware.as_flags():
        flags.pop(flag, None)
    recipe = Recipe.from_flags(flags)
    run = RunFolder(_default_folder(recipe) if out is None else storage.output_folder(out))
    given = {flag: list(value) if isinstance(value, tuple) else value for flag, value in flags.items()}
    if run.exists() and run.config["flags"] == given:
        # The same command resumes with the run's own settings, even if a later release has other defaults.
        recipe = Recipe.from_flags(run.config["settings"])
    return run, recipe, hardware, given


def _default_folder(recipe: Recipe) -> Path:
    data = Path(str(recipe.source.data)).absolute()
    name = data.parent.name if data.stem in ("labels", "images", "train") else data.stem
    return storage.output_folder(Path("runs", "-".join([name, *recipe.run.method, f"seed{recipe.run.seed}"])))


def _announce(job: Job, notes: list[str]) -> None:
    data = job.config["data"]
    sizes = "; ".join(f"{name} {data[name]['people']} / {data[name]['images']}" for name in SPLITS)
    say(f"Data: {job.index.source} ({job.index.layout}). People / images: {sizes}.")
    if data["train"]["without_group"] or data["train"]["without_age"]:
        say(
            f"Training images without a group: {data['train']['without_group']}; "
            f"without an age: {data['train']['without_age']}. They still train."
        )
    for note in job.notes + notes:
        say(f"Note: {note}")


def _finish(job: Job, run: RunFolder) -> None:
    say("Exporting the encoder and scoring the export.")
    encoder = run.load_encoder()
    if not run.encoder.exists():
        run.export(run.encoder)
    _, report = measure(ServedEncoder(run.encoder), job.protocol, job.recipe.audit, job.notes)
    report["training"] = job.config["data"]["train"]
    # A tuning run must not touch the test people even to fit a probe.
    unseen = job.index.split(job.recipe.run.split)
    known = job.index.take(~job.index.table["split"].isin(["test", job.recipe.run.split]).to_numpy())
    extract = loop.extractor(encoder)
    for method in job.methods if len(unseen) else ():
        report.update(method.diagnose(extract, known, unseen))
    for method in job.methods:
        report.update(method.review(run.path, encoder, unseen))
    pictures = [run.path / name for method in job.methods for name in method.PICTURES]
    write_report(
        run.path,
        report,
        history=pd.read_csv(run.history),
        pictures=[file for file in pictures if file.exists()],
        remarks=_remarks(job, report),
    )


def _remarks(job: Job, report: dict[str, Any]) -> list[str]:
    return [line for method in job.methods for line in method.summarise(report)]
