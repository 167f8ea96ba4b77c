"""What the loop is fed: images, or the features that a frozen part of the encoder has given for them."""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np
import tensorflow as tf

from tffair import storage
from tffair.data.index import Index
from tffair.methods.base import Extract
from tffair.models import preprocessing
from tffair.models.encoder import Batch, Encoder
from tffair.models.preprocessing import concatenated, each_batch, map_files
from tffair.training.pipeline.augment import AugmentSettings
from tffair.training.pipeline.batches import Plan, gathered, planned_batches, training_batches

Labels = Mapping[str, np.ndarray]
_FILES = tf.TensorSpec([None], tf.string)
# Both are choices that bound memory. They count float32 numbers.
_NUMBERS_AT_ONCE = 2**21  # 8 MB of cached features go through the encoder at a time.
_NUMBERS_IN_MEMORY = 2**26  # 256 MB of decoded images may be kept.


@dataclasses.dataclass(frozen=True)
class Images:
    """A set that fits in 256 MB is decoded once. That matters to a small network, whose step is short."""

    size: tuple[int, int]
    augmentation: AugmentSettings
    _decoded: dict[tuple[str, ...], np.ndarray] = dataclasses.field(
        default_factory=dict, init=False, compare=False
    )

    def batches(
        self, train: Index, labels: Labels, plans: Sequence[Plan], size: int, share: slice
    ) -> tf.data.Dataset:
        files = tuple(train.files())
        fits_in_memory = 3 * math.prod(self.size) * len(files) <= _NUMBERS_IN_MEMORY
        if fits_in_memory and files not in self._decoded:
            self._decoded[files] = map_files(self._decode, files, "Reading")
        images: np.ndarray | Sequence[str] = self._decoded[files] if fits_in_memory else files
        return training_batches(images, labels, plans, size, self.size, self.augmentation, share)

    def _decode(self, encoded: tf.Tensor) -> tf.Tensor:
        return preprocessing.decode_batch(encoded, self.size)

    def extractor(self, encoder: Encoder) -> Extract:
        """From images to the encoder's raw features, without mirror fusion."""
        features = tf.function(lambda encoded: encoder(self._decode(encoded)), [_FILES], autograph=False)
        return lambda index: map_files(features, index.files(), "Measuring")


@dataclasses.dataclass(frozen=True, eq=False)
class CachedFeatures:
    """`places` says which of the `features` belongs to each row of a `numbered` index."""

    features: np.ndarray
    places: np.ndarray

    @classmethod
    def cached(cls, encoder: Callable[[], Encoder], parts: Sequence[Index], file: Path) -> "CachedFeatures":
        """The frozen part's output for the images of the `parts`. It is computed unless `file` has it."""
        files: dict[int, str] = {}
        for part in parts:
            files.update(zip(part.column(Index.ROW), part.files(), strict=True))
        if not file.exists():
            _write_features(encoder(), list(files.values()), file)
        places = np.full(max(files) + 1, len(files))
        places[list(files)] = range(len(files))
        return cls(np.load(file, mmap_mode="r"), places)

    def of(self, index: Index) -> np.ndarray:
        return self._read(index.column(Index.ROW))

    def _read(self, rows: np.ndarray) -> np.ndarray:
        return np.asarray(self.features[self.places[rows]], np.float32)

    def batches(
        self, train: Index, labels: Labels, plans: Sequence[Plan], size: int, share: slice
    ) -> tf.data.Dataset:
        places = tf.constant(self.places[train.column(Index.ROW)])

        def load(rows: tf.Tensor, seed: tf.Tensor) -> Batch:
            return {"held": gathered(self.features, tf.gather(places, rows))}

        return planned_batches(load, labels, plans, size, share)

    def extractor(self, encoder: Encoder) -> Extract:
        step = max(_NUMBERS_AT_ONCE // self.features[0].size, 1)
        spec = tf.TensorSpec([None, *self.features.shape[1:]])
        features = tf.function(lambda held: encoder(held, is_held=True), [spec], autograph=False)

        def extract(index: Index) -> dict[str, np.ndarray]:
            rows = index.column(Index.ROW)
            starts = range(0, len(rows), step)
            return concatenated(features(self._read(rows[start : start + step])) for start in starts)

        return extract


def _write_features(encoder: Encoder, files: Sequence[str], target: Path) -> None:
    """An .npy file, a batch at a time, since feature maps may not fit in memory."""

    @tf.function(input_signature=[_FILES], autograph=False)
    def front(encoded: tf.Tensor) -> tf.Tensor:
        return encoder.through_front(preprocessing.decode_batch(encoded, encoder.settings.input_size))

    shape = (len(files), *encoder.backbone.input_shape[1:])
    header = {"descr": "<f4", "fortran_order": False, "shape": shape}
    with storage.staged(target) as partial, partial.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        for features in each_batch(front, files, "Computing the frozen features"):
            file.write(features.numpy().tobytes())
