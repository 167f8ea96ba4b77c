"""Partial FC: the class centres are divided among the replicas, and a step uses a sample.

Class c is row c // R of replica c % R. Each replica scores the whole global batch against its own sample,
which has its classes that are in the batch and others at random. Only those rows move, as in insightface's
first version.

Nothing here scatters. With deterministic ops, a GPU would copy the whole table to the host and back to do so.
"""

import copy
import functools
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tffair.layers.base import unit_length
from tffair.layers.heads import MarginHead
from tffair.layers.replicas import by_replica, global_rows, global_sum, replica_number
from tffair.models.encoder import Batch

BLOCK = 16_384  # Rows that are drawn, read or written at once. A choice: 32 MB at 512 dimensions.
_NEVER = -1e9  # The logit of a row that only pads a shard.


class SampledCentres(NamedTuple):
    """One replica's centres for a step. `labels` [global B] are places among them, or else -1."""

    centres: tf.Tensor
    labels: tf.Tensor
    exists: tf.Tensor

    def into(self, batch: Batch) -> Batch:
        return {**batch, **{f"sampled_{name}": value for name, value in self._asdict().items()}}

    @classmethod
    def out_of(cls, batch: Batch) -> "SampledCentres":
        return cls._make(batch[f"sampled_{name}"] for name in cls._fields)

    def cosines(self, embeddings: tf.Tensor) -> tf.Tensor:
        return _against_unit(unit_length(embeddings, axis=1), self.centres)

    def as_head(self, layer: MarginHead) -> MarginHead:
        """A stand-in for the `layer` whose classes are these. It shares the layer's other weights."""
        head = copy.copy(layer)
        head.__dict__.update(kernel=tf.transpose(self.centres), classes=self.centres.shape[0])
        if type(layer).cosines_to_centres is MarginHead.cosines_to_centres:
            head.__dict__.update(cosines_to_centres=self.cosines)
        return head

    def cross_entropy(self, logits: tf.Tensor) -> tf.Tensor:
        """Over the global batch, and over all the replicas' samples."""
        logits += tf.where(self.exists, 0.0, _NEVER)
        everyone = tf.reduce_logsumexp(by_replica(tf.reduce_logsumexp(logits, axis=1)), axis=0)
        true = global_sum(tf.reduce_sum(logits * tf.one_hot(self.labels, logits.shape[1]), axis=1))
        return tf.reduce_mean(everyone - true)


@tf.custom_gradient
def _against_unit(rows: tf.Tensor, centres: tf.Tensor) -> tuple[tf.Tensor, Callable[..., Any]]:
    """The products with the centres at length 1. Left to TensorFlow, it would hold several copies of them."""
    scales = tf.math.rsqrt(tf.maximum(tf.einsum("kd,kd->k", centres, centres), 1e-12))
    products = tf.matmul(rows, centres, transpose_b=True) * scales

    def gradients(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        scaled = upstream * scales
        lengthwise = tf.reduce_sum(scaled * products, axis=0) * scales
        return scaled @ centres, tf.matmul(scaled, rows, transpose_a=True) - lengthwise[:, None] * centres

    return products, gradients


class ShardedCentres:
    """All the classes' centres. Make it under the strategy's scope.

    Attributes:
        state: The centres, and then the optimiser's slots for them. Each replica has its own values of each.
    """

    def __init__(self, classes: int, dimensions: int, rate: float, batch_size: int, seed: int) -> None:
        self.classes = classes
        self._dimensions = dimensions
        self._seed = seed
        self._strategy = tf.distribute.get_strategy()
        self._replicas = self._strategy.num_replicas_in_sync
        self._rows = math.ceil(classes / self._replicas)
        self._sampled = min(max(math.ceil(rate * self._rows), batch_size), self._rows)
        self.state: list[tf.Variable] = []
        self.add_slots(1)

    def add_slots(self, count: int) -> None:
        for _ in range(count):
            self.state.append(
                tf.Variable(
                    lambda: tf.zeros([self._rows, self._dimensions]),
                    trainable=False,
                    synchronization=tf.VariableSynchronization.ON_READ,
                )
            )

    def draw(self, batch: Batch, step: tf.Tensor) -> tuple[tf.Tensor, SampledCentres]:
        """This replica's rows for the step. They depend only on the seed, the step and the batch."""
        replica = replica_number()
        people = global_rows(batch["identity"], batch["slot"])
        own = tf.where(people % self._replicas == replica, people // self._replicas, -1)
        exists = tf.range(self._rows) * self._replicas + replica < self.classes

        seed = [self._seed * self._replicas + tf.cast(replica, tf.int64), tf.cast(step, tf.int64)]
        priorities = tf.where(exists, tf.random.stateless_uniform([self._rows], seed), -1.0)
        priorities += tf.math.unsorted_segment_sum(2 * tf.ones_like(own, tf.float32), own, self._rows)
        rows = tf.sort(tf.math.top_k(priorities, self._sampled, sorted=False).indices)
        labels = tf.where(own >= 0, tf.searchsorted(rows, own), -1)
        return rows, SampledCentres(rows_of(self.state[0], rows), labels, tf.gather(exists, rows))

    def fill(self, block_of: Callable[[int, int], np.ndarray], slot: int = 0) -> None:
        """`block_of(start, count)` gives those classes' values. It is called in order."""
        for start, count in self._blocks():
            padded = np.zeros((count + -count % self._replicas, self._dimensions), np.float32)
            padded[:count] = block_of(start, count)
            shards = padded.reshape(-1, self._replicas, self._dimensions)
            self._write(slot, tf.constant(start // self._replicas), tf.constant(shards))

    def values(self, slot: int = 0) -> Iterator[np.ndarray]:
        """All the classes' rows in order, a block at a time. Every worker must read them all."""
        for start, count in self._blocks():
            rows = tf.range(math.ceil(count / self._replicas)) + start // self._replicas
            yield self._read(slot, rows).numpy().reshape(-1, self._dimensions)[:count]

    def _blocks(self) -> Iterator[tuple[int, int]]:
        size = BLOCK + -BLOCK % self._replicas
        return ((start, min(size, self.classes - start)) for start in range(0, self.classes, size))

    @functools.cached_property
    def _write(self) -> Any:
        def write(slot: int, first: tf.Tensor, shards: tf.Tensor) -> None:
            self._strategy.run(lambda: _set_block(self.state[slot], first, shards[:, replica_number()]))

        return tf.function(write, autograph=False, reduce_retracing=True)

    @functools.cached_property
    def _read(self) -> Any:
        def read(slot: int, rows: tf.Tensor) -> tf.Tensor:
            shards = self._strategy.run(lambda: rows_of(self.state[slot], rows)[:, None])
            return self._strategy.gather(shards, axis=1)

        return tf.function(read, autograph=False, reduce_retracing=True)

    def save(self, file: Path) -> None:
        """As little-endian float32 in the classes' order, so that any number of replicas can restore it."""
        with file.open("wb") as opened:
            for slot in range(len(self.state)):
                for block in self.values(slot):
                    opened.write(block.astype("<f4").tobytes())

    def restore(self, file: Path) -> None:
        """Raises IndexError if the file is missing or has another size."""
        if not file.is_file() or file.stat().st_size != 4 * len(self.state) * self.classes * self._dimensions:
            raise IndexError(file)
        with file.open("rb") as opened:

            def read(start: int, count: int) -> np.ndarray:
                return np.fromfile(opened, "<f4", count * self._dimensions).reshape(count, -1)

            for slot in range(len(self.state)):
                self.fill(read, slot)


def rows_of(variable: tf.Variable, rows: tf.Tensor) -> tf.Tensor:
    """Of this replica's own values."""
    found = tf.raw_ops.ResourceGather(resource=variable.handle, indices=rows, dtype=tf.float32)
    return tf.ensure_shape(found, [rows.shape[0], variable.shape[1]])


def _set_block(variable: tf.Variable, first: tf.Tensor, values: tf.Tensor) -> None:
    end = first + tf.shape(values)[0]
    tf.raw_ops.ResourceStridedSliceAssign(
        ref=variable.handle, begin=[first], end=[end], strides=[1], value=values
    )
