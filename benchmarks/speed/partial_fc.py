"""Partial FC against the dense head: time and memory with many classes, and accuracy on synthetic faces."""

import resource
import statistics
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
import tensorflow as tf

import tffair
from benchmarks.timing import Task, ratio, take_turns
from tffair.data.index import Index
from tffair.data.sampler import SamplerSettings
from tffair.methods.base import Setup
from tffair.methods.heads import ComparingSettings, CosFace
from tffair.models.encoder import Batch, EncoderSettings, Features
from tffair.stack import keras
from tffair.training.devices import DeviceSettings, make_strategy
from tffair.training.optimisation import OptimiserSettings, make_optimiser
from tffair.training.trainer import Trainer

_DIMENSIONS = 512
_BATCH = 128
_RATE = 0.1
_DENSE_PARTS = 4  # A dense step on a million classes needs over 20 GB, so it is timed on a part of them.
_SYNTHETIC: dict[str, Any] = {
    "synthetic_images": 6,
    "image_size": 24,
    "batch_size": 64,
    "fmr": 0.01,
}


class _Embeddings(keras.layers.Layer):
    """Stands for an encoder, so that a step is the head's."""

    def build(self, input_shape: Any) -> None:
        self.rows = self.add_weight(name="rows", shape=[_BATCH, _DIMENSIONS], initializer="random_normal")
        self.built = True

    def training_features(self, batch: Batch) -> Features:
        return {"embedding": tf.identity(self.rows)}


def _step(classes: int, sample_rate: float | None) -> Task:
    people = Index(pd.DataFrame({"path": "", "identity": np.arange(classes).astype(str)}), Path(), "", "")
    head = CosFace(ComparingSettings(sample_rate=sample_rate))
    sampler = SamplerSettings(batch_size=_BATCH)
    head.prepare(Setup(people, people, False, EncoderSettings(), sampler, (1, 100), 0, "cosface", head))
    settings = OptimiserSettings()
    strategy = make_strategy(DeviceSettings(), _BATCH)
    with strategy.scope():
        head.build(_DIMENSIONS)
        encoder: Any = _Embeddings()
        encoder.build(None)
        trainer = Trainer(encoder, [head], make_optimiser(settings, 100, "float32"), settings)
    labels = np.random.default_rng(0).integers(classes, size=_BATCH, dtype=np.int32)
    batch = {"identity": tf.constant(labels), "group": tf.fill([_BATCH], -1), "slot": tf.range(_BATCH)}
    step = tf.function(lambda batch: strategy.run(trainer.train_step, (batch,)), autograph=False)
    return lambda: step(batch)["loss"].numpy()


def _time_and_memory(classes: int) -> None:
    tf.config.experimental.enable_op_determinism()
    sampled = _step(classes, _RATE)
    take_turns({"sampled": sampled}, 5)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    print(
        f"The process took {peak / (2 * 4 * classes * _DIMENSIONS):.2f} times the centres and their momentum."
    )
    seconds = take_turns({"dense": _step(classes // _DENSE_PARTS, None), "sampled": sampled}, 5)
    trend = [_DENSE_PARTS * each for each in seconds["dense"]]
    print(f"A sampled step takes {statistics.median(seconds['sampled']):.2f} s.")
    print(f"By its trend, the dense one takes {ratio(trend, seconds['sampled'])} as long.")


def _accuracy(people: int, seeds: int) -> None:
    for rate in (None, _RATE):
        fnmrs = []
        for seed in range(seeds):
            with tempfile.TemporaryDirectory() as folder:
                report = tffair.train(
                    out=folder, **_SYNTHETIC, synthetic_people=people, sample_rate=rate, seed=seed
                )
            fnmrs.append(round(100 * report["all_pairs_points"][0]["fnmr"], 1))
        print(f"{people} people, --sample_rate={rate}: FNMRs of {fnmrs} at a pooled FMR of 1%.", flush=True)


def run(
    classes: Annotated[int, "The classes of the head that is timed."] = 1_000_000,
    people: Annotated[Sequence[int], "The sizes of the sets of synthetic faces."] = (1000, 10_000),
    seeds: Annotated[int, "Runs of each head on each set."] = 3,
) -> None:
    _time_and_memory(classes)
    for count in people:
        _accuracy(count, seeds)
