"""Takes a run from its request to its report, or on from where it stopped."""

import contextlib
from collections.abc import Iterator

import tensorflow as tf

from tffair import storage
from tffair.audit.pages.summary import summarise
from tffair.console import counted, say, show
from tffair.data.index import digest_of_images
from tffair.data.report_schema import Report
from tffair.images.unreadable import require_readable
from tffair.inference.onnx_models import copy_onnx
from tffair.notes import say_notes
from tffair.tf32 import without_tf32
from tffair.training import checkpoints, cluster, devices, hardware, loop
from tffair.training.auxiliary import JobAuxiliaryTraining
from tffair.training.config import RunConfig
from tffair.training.finishing import export_and_audit
from tffair.training.job import Job
from tffair.training.pipeline.batches import naming_lost_images
from tffair.training.request import TrainRequest
from tffair.training.run_folder import RunFolder


@without_tf32()
def complete_run(request: TrainRequest) -> Report:
    """Trains, exports and audits, as far as that is not done yet, and shows the results."""
    with _trained(request) as (job, run, strategy):
        is_chief = cluster.worker_number(strategy) == 0
        if is_chief and not run.has_results():
            export_and_audit(job, run)
        cluster.copy_from_chief(strategy, run.path, [run.report])
        report = run.read_report()
    show(*summarise(report), *job.remarks(report))
    if is_chief:
        show(f"Report: {run.page if run.page.exists() else run.report}", f"SavedModel: {run.encoder}")
    return report


@without_tf32()
def train_weights(request: TrainRequest) -> RunFolder:
    """Stops after the last checkpoint, before the export."""
    with _trained(request):
        return request.run


@contextlib.contextmanager
def _trained(request: TrainRequest) -> Iterator[tuple[Job, RunFolder, tf.distribute.Strategy]]:
    """Yields after the last epoch, while this worker still holds its run folder."""
    strategy = open_devices(request)
    job = request.job()
    announce(job, request)
    config: RunConfig = {"flags": request.given, **job.config}
    if job.recipe.encoder.takes_images:
        files = job.files()
        if not (request.run.report.exists() or job.recipe.reading.skip_unreadable):
            require_readable(files)
        if not job.index.synthetic:
            config["images"] = digest_of_images(files)
    with (
        cluster.naming_lost_workers(strategy),
        storage.naming_a_full_disk(request.run.path),
        naming_lost_images(job.train_files()),
        request.run.claim_among(strategy, config) as run,
    ):
        _train(job, run, strategy, request.hardware.xla)
        yield job, run, strategy


def open_devices(request: TrainRequest) -> tf.distribute.Strategy:
    say_notes(hardware.gpu_notes())
    strategy = devices.make_strategy(request.hardware, request.recipe.sampler.batch_size)
    tf.config.experimental.enable_op_determinism()
    return strategy


def _train(job: Job, run: RunFolder, strategy: tf.distribute.Strategy, xla: bool) -> None:
    recipe = job.recipe
    epochs, steps = job.recipe.length
    if job.init is not None and job.init.onnx_file.is_file() and not run.onnx.exists():
        with storage.staged(run.onnx) as partial:
            copy_onnx(job.init.onnx_file, partial)
    if not epochs and not checkpoints.exist(run.checkpoints):
        loop.fit(job, run, strategy, xla)
    if checkpoints.last_epoch(run.checkpoints) < epochs:
        fed = loop.with_frozen_features(job, run)
        JobAuxiliaryTraining(fed, run, strategy, xla).run_stages()
        encoder = recipe.encoder
        height, width = encoder.input_size
        size = f"{height}x{width}" if encoder.takes_images else f"{encoder.embedding_size} dimensions"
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
            f"without an age: {data['train']['without_age']}. They are still trained on."
        )
    unused = sorted(request.given.keys() - job.recipe.as_flags().keys())
    say_notes([*job.notes, *(f"--{flag} has no effect on this run." for flag in unused)])
