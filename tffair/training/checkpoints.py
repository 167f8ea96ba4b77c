"""Checkpoints. Weights are stored under their own names, so they restore on any number of devices."""

import re
from pathlib import Path

import numpy as np
import tensorflow as tf

from tffair import storage
from tffair.errors import InputError
from tffair.methods.partial_fc import ShardedCentres
from tffair.models.encoder import Encoder
from tffair.models.weights import named_weights
from tffair.training.trainer import Trainer

_PREFIX = "epoch-"
_STATE = "state"
_CENTRES = "centres.float32"
KEPT = 2  # The one before the newest is for resuming if the newest is damaged.


def _by_epoch(folder: Path) -> dict[int, Path]:
    matches = ((re.fullmatch(_PREFIX + "(0|[1-9][0-9]*)", path.name), path) for path in folder.glob("*"))
    found = {int(match[1]): path for match, path in matches if match and path.is_dir()}
    return dict(sorted(found.items()))


def last_epoch(folder: Path) -> int:
    """How many epochs the newest checkpoint has behind it, or 0 if there is none."""
    return max(_by_epoch(folder), default=0)


def exist(folder: Path) -> bool:
    return bool(_by_epoch(folder))


def newest(folder: Path) -> Path:
    return _by_epoch(folder)[last_epoch(folder)]


def contents(folder: Path) -> dict[str, np.ndarray]:
    """Every weight and optimiser slot of the newest checkpoint."""
    with storage.plainly_named(newest(folder)) as path:
        reader = tf.train.load_checkpoint(str(path / _STATE))
        found = {key: reader.get_tensor(key) for key in reader.get_variable_to_shape_map() if "/" in key}
        if (path / _CENTRES).exists():
            found[_CENTRES] = np.fromfile(path / _CENTRES, "<f4")
    return found


def _state(trainer: Trainer) -> tf.train.Checkpoint:
    return tf.train.Checkpoint(weights=trainer.named_weights(), **trainer.named_optimisers())


def save(trainer: Trainer, folder: Path, epoch: int) -> None:
    _write(_state(trainer), folder, epoch, KEPT, trainer.centres)


def save_weights(encoder: Encoder, folder: Path, epoch: int) -> None:
    """Saves just the encoder's, in place of any earlier epoch's."""
    if epoch not in _by_epoch(folder):
        _write(tf.train.Checkpoint(weights=named_weights([encoder])), folder, epoch, 1)


def _write(
    state: tf.train.Checkpoint, folder: Path, epoch: int, kept: int, centres: ShardedCentres | None = None
) -> None:
    """The checkpoint gets its name only when it is complete, and only then are older ones deleted."""
    with storage.staged(folder / f"{_PREFIX}{epoch}") as partial:
        state.write(str(partial / _STATE))
        if centres is not None:
            centres.save(partial / _CENTRES)
    for old in list(_by_epoch(folder).values())[:-kept]:
        old.rename(folder / (storage.PARTIAL_PREFIX + old.name))
    storage.remove_partial(folder)


def restore(trainer: Trainer, folder: Path) -> None:
    _read(_state(trainer), folder, trainer.centres)


def restore_weights(encoder: Encoder, folder: Path) -> None:
    _read(tf.train.Checkpoint(weights=named_weights([encoder])), folder)


def _read(state: tf.train.Checkpoint, folder: Path, centres: ShardedCentres | None = None) -> None:
    checkpoint = newest(folder)
    try:
        with storage.plainly_named(checkpoint) as path:
            state.read(str(path / _STATE)).expect_partial().assert_existing_objects_matched()
        if centres is not None:
            centres.restore(checkpoint / _CENTRES)
    except (tf.errors.OpError, RuntimeError, IndexError):
        raise InputError(
            f"The checkpoint {checkpoint} is damaged. Delete it, and train will resume from the one before."
        ) from None
    except (AssertionError, ValueError) as error:
        raise InputError(
            f"The checkpoint {checkpoint} does not fit the network that the run's config.json describes. "
            "If that file was changed, restore it from a copy."
        ) from error
