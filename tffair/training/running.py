"""Takes a run from its request to its report, or on from where it stopped."""

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from tffair import storage
from tffair.console import counted, say
from tffair.data.index import digest_of_images
from tffair.data.report_schema import Report
from tffair.images.decoding import require_readable
from tffair.notes import say_notes
from tffair.tf32 import without_tf32
from tffair.training import checkpoints, cluster, devices, hardware, loop
from tffair.training.architecture import has_onnx
from tffair.training.auxiliary import JobAuxiliaryTraining
from tffair.training.config import RunConfig
from tffair.training.job import Job
from tffair.training.pipeline.batches import naming_lost_images
from tffair.training.request import TrainRequest
from tffair.training.run_folder import RunFolder


class Outcome(NamedTuple):
    """`remarks` are the methods' lines about the report. Only the chief has written the run folder."""

    report: Report
    remarks: list[str]
    is_chief: bool


@without_tf32()
def complete_run(request: TrainRequest, finish: Callable[[Job, RunFolder], None]) -> Outcome:
    """The chief calls `finish` after the last epoch, to write the run's export and report."""
    recipe = request.recipe
    xla = request.hardware.xla
    strategy = open_devices(request)
    job = request.job()
    announce(job, request)
    config: RunConfig = {"flags": request.given, **job.config}
    if job.recipe.encoder.takes_images:
        files = job.files()
        if not (request.run.report.exists() or recipe.reading.skip_unreadable):
            require_readable(files)
        if not job.index.synthetic:
            config["images"] = digest_of_images(files)

    is_chief = cluster.place(strategy) == 0
    with (
        cluster.naming_lost_workers(strategy),
        storage.naming_a_full_disk(request.run.path),
        naming_lost_images(job.train.files() if job.recipe.encoder.takes_images else []),
        request.run.claim_among(strategy, config) as run,
    ):
        _train(job, run, strategy, xla)
        if is_chief and not run.has_results():
            finish(job, run)
        cluster.copy_from_chief(strategy, run.path, [run.report])
        report = run.read_report()
    return Outcome(report, job.remarks(report), is_chief)


def open_devices(request: TrainRequest) -> tf.distribute.Strategy:
    say_notes(hardware.gpu_notes())
    strategy = devices.make_strategy(request.hardware, request.recipe.sampler.batch_size)
    tf.config.experimental.enable_op_determinism()
    return strategy


def _train(job: Job, run: RunFolder, strategy: tf.distribute.Strategy, xla: bool) -> None:
    recipe = job.recipe
    epochs, steps = job.recipe.length
    if job.init is not None and has_onnx(job.config.get("architecture", {})):
        run.keep_onnx(job.init.onnx_file)
    if not epochs and not checkpoints.exist(run.checkpoints):
        loop.fit(job, run, strategy, xla)
    if checkpoints.last_epoch(run.checkpoints) < epochs:
        fed = loop.with_frozen_features(job, run)
        encoder = job.recipe.encoder
        JobAuxiliaryTraining(fed, run, strategy, xla).run_stages()
        size = (
            "x".join(map(str, encoder.input_size))
            if encoder.takes_images
            else f"{encoder.embedding_size} dimensions"
        )
        say(
            f"Training {','.join(recipe.run.method)} on {devices.describe(strategy)} "
            f"in {recipe.run.precision}{' with XLA' if xla else ''}: "
            f"{run.origin['backbone']} backbone at {size}, {counted(epochs, 'epoch')} of {steps} steps."
        )
        loop.fit(fed, run, strategy, xla)
    storage.remove(run.features)


def announce(job: Job, request: TrainRequest) -> None:
    data = job.config["data"]
    splits = {"train": data["train"], "val": data["val"], "test": data["test"]}
    sizes = "; ".join(f"{name} {counts['people']} / {counts['images']}" for name, counts in splits.items())
    say(f"Data: {job.index.source} ({job.index.layout}). People / images: {sizes}.")
    if data["train"]["without_group"] or data["train"]["without_age"]:
        say(
            f"Training images without a group: {data['train']['without_group']}; "
            f"without an age: {data['train']['without_age']}. They still train."
        )
    unused = sorted(request.given.keys() - job.recipe.as_flags().keys())
    say_notes([*job.notes, *(f"--{flag} has no effect on this run." for flag in unused)])
