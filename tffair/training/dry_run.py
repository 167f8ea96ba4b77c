"""Times a few steps of a run, and scales them up to the whole of it."""

import collections
import dataclasses
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TypedDict

import numpy as np
import tensorflow as tf

from tffair.console import say
from tffair.data.index import Index, digest_of_images
from tffair.data.splits import sample_rows
from tffair.images.unreadable import unreadable
from tffair.settings import Settings, setting
from tffair.stack import keras
from tffair.tf32 import without_tf32
from tffair.training import checkpoints, cluster, devices, loop, validation
from tffair.training.inputs import CachedFeatures
from tffair.training.job import Job
from tffair.training.pipeline.batches import naming_lost_images
from tffair.training.request import TrainRequest
from tffair.training.run_folder import RunFolder
from tffair.training.running import announce, open_devices
from tffair.training.trainer import Trainer

LIMITS = "The export and the report's statistics are not counted. A method's stages are at their longest."
# The amounts of timing are choices, which keep a dry run short.
_SAMPLE = 128  # Images on which reading and embedding are timed.
_WARM_ROUNDS = 2  # The first traces, and the second still allocates.
_FEWEST_ROUNDS = _WARM_ROUNDS + 3
_MOST_ROUNDS = 100
_ENOUGH_SECONDS = 3
# Roughly what learning and testing the discount embed: so many for each image of the data, up to a limit.
_DISCOUNT_COPIES = 5
_MOST_DISCOUNT_IMAGES = 35_000
_GB = 1e9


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


@without_tf32()
def estimate_run(request: TrainRequest) -> Estimate:
    """It raises what `train` would, but opens only some of the images. The run folder is not touched."""
    strategy = open_devices(request)
    began = time.perf_counter()
    job = request.job()
    announce(job, request)
    say(f"Timing a few steps on {devices.describe(strategy)} in {job.recipe.run.precision}.")
    trainer = loop.build_trainer(job.recipe, job.methods, strategy, request.hardware.xla)
    starting = time.perf_counter() - began

    epochs, steps = job.recipe.length
    files = job.train_files()
    with tempfile.TemporaryDirectory(prefix="tffair-dry-run-") as folder, naming_lost_images(files):
        scratch = RunFolder(Path(folder))
        fed, feature_size = _with_some_features(job, scratch)
        tracing, step_seconds = _time_steps(fed, trainer)
        saving = _seconds(lambda: checkpoints.save(trainer, scratch.checkpoints, 1))
        checkpoint_size = sum(file.stat().st_size for file in scratch.checkpoints.rglob("*"))
        image_seconds = _seconds_an_image(job, trainer)
        fed_seconds = image_seconds if fed is job else _seconds_an_image(fed, trainer)

    extra = [method.extra_cost() for method in job.methods if epochs]
    stages = sum(tracing + cost.steps * step_seconds for cost in extra if cost.steps)
    training = epochs * steps * step_seconds
    frozen_images = 0 if fed is job else len(job.train) + len(job.index.split("val"))
    embedding = (frozen_images + _scored_images(job)) * image_seconds + _measured_images(job) * fed_seconds
    other = starting + _reading_seconds(job) + tracing + epochs * saving + embedding

    most_at_once = checkpoints.KEPT + 1  # The oldest goes only after the next is written.
    checkpoint_count = min(max(epochs, 1), most_at_once) + sum(cost.checkpoints for cost in extra)
    encoder_copies = 2 if job.recipe.optimiser.keep == "best" else 1  # The export, and the best epoch.
    encoder_size = sum(weight.numpy().nbytes for weight in trainer.encoder.weights)
    disk = checkpoint_count * checkpoint_size + encoder_copies * encoder_size + frozen_images * feature_size
    return Estimate(
        hours=(training + stages + other) / 3600,
        training_hours=training / 3600,
        stage_hours=stages / 3600,
        other_hours=other / 3600,
        steps=epochs * steps,
        step_seconds=step_seconds,
        memory_gb=_peak_memory(),
        gpu_memory_gb=_peak_gpu_memory(strategy),
        disk_gb=disk / _GB,
    )


def _seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


class _Stopwatch(keras.callbacks.Callback):
    """Takes the `steps` in rounds, as if the run stood at each in turn, and times them."""

    def __init__(self, steps: Iterable[int], enough_seconds: float) -> None:
        super().__init__()
        self.seconds: dict[int, list[float]] = {step: [] for step in steps}
        self._enough_seconds = enough_seconds

    def on_train_batch_begin(self, batch: int, logs: Mapping[str, float]) -> None:
        self._step = list(self.seconds)[batch % len(self.seconds)]
        self.model.step = self._step
        self._began = time.perf_counter()

    def on_train_batch_end(self, batch: int, logs: Mapping[str, float]) -> None:
        self.seconds[self._step].append(time.perf_counter() - self._began)
        rounds = min(map(len, self.seconds.values()))
        timed = sum(sum(seconds[_WARM_ROUNDS:]) for seconds in self.seconds.values())
        self.model.stop_training = rounds >= _FEWEST_ROUNDS and timed >= self._enough_seconds


def _time_steps(job: Job, trainer: Trainer) -> tuple[float, float]:
    """The seconds of tracing, and of a mean step. Steps differ in how many batches the adversaries take."""
    epochs, steps = job.recipe.length
    if not epochs:
        return 0, 0
    steps_by_batches = collections.defaultdict(list)
    for step in range(epochs * steps):
        steps_by_batches[trainer.batches_in(step)].append(step)
    weights = {alike[0]: len(alike) for alike in steps_by_batches.values()}
    for method in job.methods:  # Its stages would have filled in the labels that it cannot do without.
        method.labels = {name: np.maximum(column, 0) for name, column in method.labels.items()}

    is_alone = cluster.workers(trainer.distribute_strategy) == 1  # Several must all stop at one step.
    stopwatch = _Stopwatch(weights, _ENOUGH_SECONDS if is_alone else 0)
    batches_a_round = sum(1 + count for count in steps_by_batches)

    def fit() -> None:
        batches = loop.batches_for(job, trainer, {0: range(_MOST_ROUNDS * batches_a_round)})
        trainer.fit(batches, steps_per_epoch=_MOST_ROUNDS * len(weights), callbacks=[stopwatch], verbose=0)

    in_all = _seconds(fit)
    usual = {step: np.mean(seconds[_WARM_ROUNDS:]) for step, seconds in stopwatch.seconds.items()}
    stepping = sum(usual[step] * len(seconds) for step, seconds in stopwatch.seconds.items())
    mean = np.average(list(usual.values()), weights=list(weights.values()))
    return max(float(in_all - stepping), 0), float(mean)


def _with_some_features(job: Job, scratch: RunFolder) -> tuple[Job, int]:
    """A few images' frozen features stand in for all. With it come the bytes of one image's."""
    some = sample_rows(job.train, _SAMPLE)
    smaller = dataclasses.replace(job, train=some, index=some, methods=[])
    held = loop.with_frozen_features(smaller, scratch).inputs
    if held is job.inputs:
        return job, 0
    assert isinstance(held, CachedFeatures)
    features = np.array(held.features)
    places = np.arange(job.index.column(Index.ROW).max() + 1) % len(features)
    return dataclasses.replace(job, inputs=CachedFeatures(features, places)), features[0].nbytes


def _seconds_an_image(job: Job, trainer: Trainer) -> float:
    extract = job.inputs.extractor(trainer.encoder)
    some = sample_rows(job.train, _SAMPLE)
    extract(some)
    return _seconds(lambda: extract(some)) / len(some)


def _reading_seconds(job: Job) -> float:
    """A run first opens every image, and takes a digest of them all."""
    if not job.recipe.encoder.takes_images:
        return 0
    some = sample_rows(job.train, _SAMPLE).files()
    return _seconds(lambda: (unreadable(some), digest_of_images(some))) * len(job.files()) / len(some)


def _measured_images(job: Job) -> int:
    """Those that are embedded between the epochs."""
    epochs, _ = job.recipe.length
    validations = epochs if job.recipe.optimiser.keep == "best" else min(epochs, validation.MEASUREMENTS)
    return validations * min(len(job.index.split("val")), validation.MOST_IMAGES)


def _scored_images(job: Job) -> int:
    """Those that are embedded for the report, with their mirror images."""
    recipe = job.recipe
    count = sum(map(len, job.protocol.images()))
    if job.starts_trained:
        count *= 2
    if recipe.promise.discount and recipe.encoder.takes_images and not job.index.synthetic:
        count += min(_DISCOUNT_COPIES * len(job.index), _MOST_DISCOUNT_IMAGES)
    return count if recipe.serving.mirror == "none" else 2 * count


def _peak_memory() -> float | None:
    if sys.platform == "win32":
        return None
    import resource

    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / _GB


def _peak_gpu_memory(strategy: tf.distribute.Strategy) -> float | None:
    if devices.kind(strategy) != "GPU":
        return None
    numbers = range(len(strategy.extended.worker_devices))
    return max(tf.config.experimental.get_memory_info(f"GPU:{number}")["peak"] for number in numbers) / _GB
