"""Time the index of 1.3 million images, and the pipeline against bare tf.data decoding.

It needs Linux, and 2 GB of disk.
"""

import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.large import apart, drawn_faces, peak, write_set
from launch import cli
from tffair.data.readers.sources import load_index
from tffair.data.synthetic.dataset import SyntheticSettings

_ROWS = 1_300_000
_EACH = 46
_STREAMED = 100_000
_BATCH = 64
_BATCHES = 150
_ROUNDS = 7


def _index(path: Path) -> str:
    start = time.perf_counter()
    rows = len(load_index(path, SyntheticSettings()).files())
    return f"{path.name}: {rows:,} rows in {time.perf_counter() - start:.1f} s and {peak():.2f} GB."


def _pipelines(folder: Path) -> str:
    import tensorflow as tf

    from tffair.training.pipeline.augment import AugmentSettings
    from tffair.training.pipeline.batches import training_batches

    def plan() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for rows in np.resize(np.random.default_rng(0).permutation(_STREAMED), (10**4, _BATCH)):
            yield rows, np.zeros((2, 2), np.int64)

    def decode(file: tf.Tensor) -> tf.Tensor:
        return (tf.cast(tf.io.decode_jpeg(tf.io.read_file(file), 3), tf.float32) - 127.5) / 128

    def seconds(stream: Iterator, batches: int = _BATCHES) -> float:
        start = time.perf_counter()
        for _ in range(batches):
            next(stream)
        return time.perf_counter() - start

    files = {
        name: load_index(folder / name, SyntheticSettings()).files() for name in ("labels.csv", "train.rec")
    }
    paths = tf.data.Dataset.from_tensor_slices(
        np.random.default_rng(0).permutation(files["labels.csv"])
    ).repeat()
    bare = iter(paths.map(decode, tf.data.AUTOTUNE).batch(_BATCH).prefetch(2))
    tf.config.experimental.enable_op_determinism()
    plain = AugmentSettings.from_flags({each.flag: each.kind(0) for each in AugmentSettings.options()})
    lines = []
    for name, own in files.items():
        ours = iter(training_batches(own, {}, [plan], _BATCH, (112, 112), plain))
        rounds = [(seconds(bare), seconds(ours)) for _ in range(1 + _ROUNDS)][1:]
        ratio = statistics.median(theirs / our for theirs, our in rounds)
        before = peak()
        rate = _BATCH * _BATCHES / statistics.median(theirs for theirs, _ in rounds)
        seconds(ours, _STREAMED // _BATCH)
        lines.append(
            f"{name}: {ratio:.2f} times the bare {rate:,.0f} images/s. A further pass over "
            f"{(folder / 'train.rec').stat().st_size / 1e9:.2f} GB adds {peak() - before:.2f} GB of memory."
        )
    return "\n".join(lines)


def data_speed() -> None:
    faces = drawn_faces(112)
    with tempfile.TemporaryDirectory() as temporary:
        streamed = Path(temporary, "streamed")
        indexed = Path(temporary, "indexed")
        write_set(streamed, _STREAMED, _EACH, faces)
        print(apart(_pipelines, streamed), flush=True)
        write_set(indexed, _ROWS, _EACH, [face[:400] for face in faces])  # An index reads no pixels.
        for path in (indexed / "labels.csv", indexed / "train.rec"):
            print(apart(_index, path), flush=True)
        (indexed / "labels.csv").unlink()
        (indexed / "train.rec").unlink()
        print(apart(_index, indexed), flush=True)


if __name__ == "__main__":
    sys.exit(cli.run(data_speed, None, paths={}))
