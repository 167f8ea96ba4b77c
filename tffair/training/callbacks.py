"""What happens around the steps: the guard against divergence, the progress bar, history and checkpoints."""

import collections
import math
import time

import numpy as np
import pandas as pd
import tensorflow as tf

from tffair import formats, outputs
from tffair.console import progress
from tffair.errors import DivergedError
from tffair.stack import keras
from tffair.training import checkpoints, cluster
from tffair.training.run_folder import RunFolder

Logs = dict[str, float]


class StopOnDivergence(keras.callbacks.Callback):
    """Checks the loss at every step, and the weights before every checkpoint."""

    def __init__(self, run: RunFolder) -> None:
        super().__init__()
        self._run = run

    def on_train_batch_end(self, batch: int, logs: Logs) -> None:
        for name, value in logs.items():
            if not math.isfinite(value):
                self._stop(f"The {name.replace('_', ' ')} is {value} at step {self.model.step}")

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        for name, weight in self.model.named_weights().items():
            if not np.isfinite(weight.numpy()).all():
                self._stop(f"The weight {name} is not finite after step {self.model.step}")

    def _stop(self, problem: str) -> None:
        saved = checkpoints.last_epoch(self._run.checkpoints)
        kept = f"The checkpoint of epoch {saved} is intact" if saved else "No checkpoint had been written"
        raise DivergedError(f"{problem}. {kept}. Try a lower --learning_rate or float32, with a new --out.")


class FollowChief(keras.callbacks.Callback):
    """Ends each epoch by giving every worker the chief's values of the weights that no gradient moves.

    Each worker's callbacks set margins from their own measurements, which may round differently.
    """

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        strategy = self.model.distribute_strategy
        weights = self.model.non_trainable_weights
        if cluster.workers(strategy) == 1:
            return
        own = np.concatenate([weight.numpy().ravel() for weight in weights])
        values = np.frombuffer(cluster.from_chief(strategy, own.tobytes()), own.dtype)
        ends = np.cumsum([weight.shape.num_elements() for weight in weights])
        for weight, value in zip(weights, np.split(values, ends[:-1]), strict=True):
            weight.assign(value.reshape(weight.shape))


class ProgressBar(keras.callbacks.Callback):
    def __init__(self, batch_size: int) -> None:
        super().__init__()
        self._batch_size = batch_size
        self._bar = None
        self._shown: Logs = {}

    def on_epoch_begin(self, epoch: int, logs: Logs) -> None:
        self._label = f"Epoch {epoch + 1}/{self.params['epochs']}"

    def on_train_batch_end(self, batch: int, logs: Logs) -> None:
        done = self.model.step * self._batch_size
        # The bar starts after the first step, so that tracing does not count against the rate.
        total = self.params["epochs"] * self.params["steps"] * self._batch_size
        bar = self._bar = self._bar or progress(self._label, total, done, keep=True)
        bar.set_description(self._label, refresh=False)
        bar.set_postfix({"loss": logs["loss"], **self._shown}, refresh=False)
        bar.update(done - bar.n)

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        self._shown.update({name: value for name, value in logs.items() if name.startswith("val_")})

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


class SaveEpoch(keras.callbacks.Callback):
    """Ends each epoch by writing its means to `history.csv` and TensorBoard, and then the checkpoint.

    In that order, a kill in between costs nothing: the resumed run drops the rows past its checkpoint.
    """

    def __init__(self, run: RunFolder, epochs_done: int, batch_size: int) -> None:
        super().__init__()
        self._run = run
        self._batch_size = batch_size
        self._rows = []
        if epochs_done and run.history.exists():
            history = pd.read_csv(run.history, float_precision="round_trip")
            self._rows = history[history["epoch"] <= epochs_done].to_dict("records")

    def on_train_begin(self, logs: Logs) -> None:
        self._writer = tf.summary.create_file_writer(str(self._run.logs))

    def on_epoch_begin(self, epoch: int, logs: Logs) -> None:
        self._values: dict[str, list[float]] = collections.defaultdict(list)
        self._start = time.perf_counter()

    def on_train_batch_end(self, batch: int, logs: Logs) -> None:
        for name, value in logs.items():
            self._values[name].append(value)
        self._seconds = time.perf_counter() - self._start

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        figures = {
            **logs,
            **{name: float(np.mean(values)) for name, values in self._values.items()},
            "learning_rate": float(self.model.optimizer.learning_rate.numpy()),
            "images_per_second": self.params["steps"] * self._batch_size / self._seconds,
        }
        row = {"epoch": epoch + 1, "step": self.model.step, **figures, "format": formats.HISTORY.number}
        self._rows.append(row)
        with outputs.written(self._run.history) as partial:
            pd.DataFrame(self._rows).to_csv(partial, index=False)
        with self._writer.as_default(step=self.model.step):
            for name, value in figures.items():
                tf.summary.scalar(name, value)
        self._writer.flush()
        checkpoints.save(self.model, self._run.checkpoints, epoch + 1)

    def on_train_end(self, logs: Logs) -> None:
        self._writer.close()
