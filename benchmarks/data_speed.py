"""Time the index of 1.3 million images, and the pipeline against bare tf.data decoding.

It needs Linux, and 2 GB of disk.
"""

import concurrent.futures
import io
import multiprocessing
import statistics
import struct
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from launch import cli
from tffair.data.sources import load_index
from tffair.data.synthetic.dataset import SyntheticSettings
from tffair.data.synthetic.drawing import draw_photos
from tffair.data.synthetic.people import draw_person

_ROWS, _EACH, _STREAMED = 1_300_000, 46, 100_000
_BATCH, _BATCHES, _ROUNDS = 64, 150, 7


def _write(folder: Path, count: int, images: list[bytes]) -> None:
    """The same rows as files with a manifest, and as RecordIO. The files are links to a few."""
    folder.mkdir()
    with (
        (folder / "labels.csv").open("w") as manifest,
        (folder / "train.idx").open("w") as offsets,
        (folder / "train.rec").open("wb") as records,
    ):
        manifest.write("path,identity,group,age\n")
        for row in range(count):
            person, image = row // _EACH, images[row % len(images)]
            file = folder / f"m.{person:06x}/{row}-FaceId-0.jpg"
            file.parent.mkdir(exist_ok=True)
            if row < len(images):
                file.write_bytes(image)
            else:
                source = row % len(images)
                file.hardlink_to(folder / f"m.{source // _EACH:06x}/{source}-FaceId-0.jpg")
            manifest.write(f"{file.parent.name}/{file.name},m.{person:06x},group{person % 4},{row % 70}\n")
            offsets.write(f"{row}\t{records.tell()}\n")
            header = struct.pack("<IIIfQQ", 0xCED7230A, 24 + len(image), 0, person, row, 0)
            records.write(header + image + bytes(-len(image) % 4))


def _peak() -> float:
    """In GB. Unlike getrusage's, this figure of Linux's does not start from the parent process's."""
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e9


def _index(path: Path) -> str:
    start = time.perf_counter()
    rows = len(load_index(path, SyntheticSettings()).files())
    return f"{path.name}: {rows:,} rows in {time.perf_counter() - start:.1f} s and {_peak():.2f} GB."


def _pipelines(folder: Path) -> str:
    import tensorflow as tf

    from tffair.data.augment import AugmentSettings
    from tffair.data.pipeline import training_batches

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
        ratio, before = statistics.median(theirs / our for theirs, our in rounds), _peak()
        rate = _BATCH * _BATCHES / statistics.median(theirs for theirs, _ in rounds)
        seconds(ours, _STREAMED // _BATCH)
        lines.append(
            f"{name}: {ratio:.2f} times the bare {rate:,.0f} images/s. A further pass over "
            f"{(folder / 'train.rec').stat().st_size / 1e9:.2f} GB adds {_peak() - before:.2f} GB of memory."
        )
    return "\n".join(lines)


def _apart(task: Callable[[Any], str], argument: Any) -> None:
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        print(pool.submit(task, argument).result(), flush=True)


def data_speed() -> None:
    rng, faces = np.random.default_rng(0), []
    for pixels in draw_photos(draw_person(0, 1.0, 100, rng), 112, rng):
        Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=95)
        faces.append(file.getvalue())
    with tempfile.TemporaryDirectory() as temporary:
        streamed, indexed = Path(temporary, "streamed"), Path(temporary, "indexed")
        _write(streamed, _STREAMED, faces)
        _apart(_pipelines, streamed)
        _write(indexed, _ROWS, [face[:400] for face in faces])  # An index reads no pixels.
        for path in (indexed / "labels.csv", indexed / "train.rec"):
            _apart(_index, path)
        (indexed / "labels.csv").unlink()
        (indexed / "train.rec").unlink()
        _apart(_index, indexed)


if __name__ == "__main__":
    sys.exit(cli.run(data_speed, None, paths={}))
