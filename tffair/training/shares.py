"""How a batch is divided among workers, and a worker's share among its devices."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from tffair.models.encoder import Batch
from tffair.training import cluster


def _stretches(rows: int, parts: int) -> list[slice]:
    return [slice(int(part[0]), int(part[-1]) + 1) for part in np.array_split(range(rows), parts)]


def of_worker(strategy: tf.distribute.Strategy, batch_size: int) -> slice:
    return _stretches(batch_size, cluster.workers(strategy))[cluster.place(strategy)]


def among_devices(strategy: tf.distribute.Strategy, batch: Batch) -> Any:
    stretches = _stretches(batch["slot"].shape[0], len(strategy.extended.worker_devices))
    if len(stretches) == 1:
        return batch
    shares = [{name: column[stretch] for name, column in batch.items()} for stretch in stretches]
    return strategy.experimental_distribute_values_from_function(
        lambda own: shares[own.replica_id_in_sync_group % len(shares)]
    )


class AlreadyShared(tf.distribute.DistributedDataset):
    """Keeps `fit` from distributing a worker's own batches again.

    TensorFlow's iterators for each device would also run a tuner, which takes up to a minute to close.
    """

    def __init__(self, batches: tf.data.Dataset) -> None:
        self._batches = batches

    def __iter__(self) -> Iterator[Batch]:
        return iter(self._batches)
