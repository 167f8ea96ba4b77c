"""The checks. Each raises an error, or returns what it found. They share the runs in one folder."""

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf

from tffair import stack
from tffair.deploy.exporting.formats import ExportRequest, Writer
from tffair.errors import TffairError
from tffair.tf32 import without_tf32
from tffair.training import checkpoints, devices, hardware
from tffair.training.exporting.saved_model.writing import write as write_saved_model
from tffair.training.request import TrainRequest
from tffair.training.run_folder import RunFolder
from tffair.training.running import complete_run, train_weights

_BATCH_SIZE = 32
# A choice: small enough to be quick on a CPU, and long enough for the loss to fall.
_TINY = {
    "synthetic_people": 48,
    "synthetic_held_out": 6,
    "synthetic_images": 6,
    "synthetic_size": 24,
    "image_size": 20,
    "embedding_size": 32,
    "batch_size": _BATCH_SIZE,
    "epochs": 2,
    "steps_per_epoch": 20,
}
_RUNS: dict[str, dict[str, Any]] = {
    "mixed": {"precision": "auto"},
    "sgd": {"sample_rate": 0.5},
    "adam": {"sample_rate": 0.5, "optimiser": "adam", "learning_rate": 0.003},
    "rlrbn": {"method": "rlrbn"},
    "mrbn": {"method": "mrbn"},
    "gac": {"method": "gac"},
    "dal": {"method": "dal", "mirror": "none"},  # --init cannot import an export that mirrors.
}
_FLOAT32_ERROR = 5e-5  # Relative to the largest output. TF32's is about 3e-4.
_LEAST_FALL = 0.04  # Of the loss, from the first epoch to the last. On a CPU these runs lose over 0.1.


class Skipped(Exception):
    """The check cannot run here. That is no failure."""


class DeviceChecks:
    """`flags` are the user's, for every run."""

    def __init__(self, folder: Path, flags: Mapping[str, Any]) -> None:
        self._folder = folder
        self._flags = flags

    def devices(self) -> str:
        request = self._request("dal")
        strategy = devices.make_strategy(request.hardware, _BATCH_SIZE)
        found = [
            f"{devices.describe(strategy)}: {hardware.describe()}.",
            f"Training in {request.recipe.run.precision}{' with XLA' if request.hardware.xla else ''}.",
        ]
        notes = hardware.gpu_notes()
        if notes and devices.kind(strategy) == "CPU":  # Or the CPU's results would pass for the GPU's.
            raise TffairError(" ".join([*found, *notes]))
        return " ".join([*found, *notes])

    @without_tf32()
    def float32(self) -> str:
        strategy = devices.make_strategy(self._request("dal").hardware, _BATCH_SIZE)
        error = np.max([_error_of_products(device) for device in strategy.extended.worker_devices])
        found = f"Products are off by {error:.0e}"
        if not error < _FLOAT32_ERROR:
            raise TffairError(f"{found}, which is too much for float32.")
        return f"{found}."

    def mixed_precision(self) -> str:
        precision = hardware.best_precision()
        if precision == "float32":
            raise Skipped("These devices have no instructions for it.")
        return f"In {precision}, the loss fell {_fall_of_loss(self._train('mixed'))}."

    def rlrbn(self) -> str:
        try:
            stack.require_agents("The search")
        except TffairError as error:
            fall = _fall_of_loss(self._train_and_audit("mrbn"))
            raise Skipped(f"Only fixed margins were checked, and their loss fell {fall}. {error}") from None
        return f"The loss fell {_fall_of_loss(self._train_and_audit('rlrbn'))}."

    def gac(self) -> str:
        return f"The loss fell {_fall_of_loss(self._train_and_audit('gac'))}."

    def dal(self) -> str:
        return f"The loss fell {_fall_of_loss(self._train_and_audit('dal'))}."

    def partial_fc(self) -> str:
        sgd, adam = (_fall_of_loss(self._train(name)) for name in ("sgd", "adam"))
        return f"The loss fell {sgd} with SGD, and {adam} with Adam."

    def resuming(self) -> str:
        """DAL has an optimiser of its own, and Partial FC a file of its own."""
        for name in ("dal", "adam"):
            unbroken = self._train(name)
            broken = RunFolder(shutil.copytree(unbroken.path, self._folder / f"{name}-resumed"))
            shutil.rmtree(checkpoints.newest(broken.checkpoints))
            self._train(name, broken.path)
            expected = checkpoints.contents(unbroken.checkpoints)
            found = checkpoints.contents(broken.checkpoints)
            if unequal := [key for key in expected if not np.array_equal(found[key], expected[key])]:
                raise TffairError(
                    f"The resumed {name} run differs from the unbroken one in {len(unequal)} of "
                    f"{len(expected)} tensors, such as {unequal[0]}."
                )
        return "DAL and Partial FC end with exactly the weights of an unbroken run."

    def saved_model(self) -> str:
        self._export("gac", write_saved_model, "served")
        return "It gives the run's embeddings."

    def onnx(self) -> str:
        try:
            stack.require_converter("It")
        except TffairError as error:
            raise Skipped(error) from None
        from tffair.training.exporting.onnx_encoder import write_onnx  # It needs the onnx extra.

        file = self._export("dal", write_onnx, "encoder.onnx")
        TrainRequest.of(self._folder / "imported", {**_TINY, "init": file}).job()
        return "It gives the run's embeddings, and so does the copy that --init makes of it."

    def _export(self, name: str, write: Writer, out: str) -> Path:
        """Each format checks its file against the run."""
        run = self._train_and_audit(name)
        return write(ExportRequest(run.path, self._folder / out)).path

    def _request(self, name: str, out: Path | None = None) -> TrainRequest:
        return TrainRequest.of(out or self._folder / name, {**_TINY, **self._flags, **_RUNS[name]})

    def _train_and_audit(self, name: str) -> RunFolder:
        request = self._request(name)
        complete_run(request)
        return request.run

    def _train(self, name: str, out: Path | None = None) -> RunFolder:
        return train_weights(self._request(name, out))


def _fall_of_loss(run: RunFolder) -> str:
    """That of the identity loss, since the weight of DAL's penalty rises as a run goes on."""
    first, *_, last = pd.read_csv(run.history)["identity_loss"]
    change = f"from {first:.3g} to {last:.3g}"
    if not last < (1 - _LEAST_FALL) * first:
        raise TffairError(f"The {run.path.name} run learnt nothing: its loss went {change}.")
    return change


def _error_of_products(device: str) -> float:
    """The larger of a convolution's and a matrix product's, against NumPy's float64."""
    rng = np.random.default_rng(0)
    patches = rng.normal(size=(256, 3, 3, 64))
    kernel = rng.normal(size=(3, 3, 64, 64))
    expected = np.tensordot(patches, kernel, 3)
    with tf.device(device):
        left = tf.constant(patches, tf.float32)
        right = tf.constant(kernel, tf.float32)
        products = [tf.nn.conv2d(left, right, 1, "VALID")[:, 0, 0], tf.tensordot(left, right, 3)]
    return float(np.abs(np.array(products) - expected).max() / np.abs(expected).max())
