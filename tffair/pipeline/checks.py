"""Finds the images that cannot be read."""

import contextlib
import dataclasses
import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import tensorflow as tf

from tffair.console import progress
from tffair.data.index import Index
from tffair.data.pairs import PairList
from tffair.errors import InputError
from tffair.images import image_bytes
from tffair.pipeline import decoding
from tffair.pipeline.streams import IN_FLIGHT, untuned

_BATCH, _NAMED = 256, 3


def unreadable(files: Sequence[str]) -> dict[str, str]:
    """Decodes every file, and gives the reason for each that fails."""
    reasons, readable = {}, np.zeros(len(files), bool)

    def read(row: int) -> bytes:
        try:
            return image_bytes.servable(files[row])
        except image_bytes.UnreadableError as error:
            reasons[row] = error.reason
            return b""

    def batches() -> Iterator[np.ndarray]:
        for start in range(0, len(files), _BATCH):
            yield np.array([read(row) for row in range(start, min(start + _BATCH, len(files)))], object)

    numbered = tf.data.Dataset.from_generator(batches, output_signature=tf.TensorSpec([None], tf.string))
    shapes = numbered.unbatch().enumerate().map(lambda row, x: (row, tf.shape(decoding.decode(x))), IN_FLIGHT)
    with progress("Checking images", len(files)) as bar:
        for rows, _ in untuned(shapes.ignore_errors().batch(_BATCH)).as_numpy_iterator():
            readable[rows] = True
            bar.update(len(rows))
    return {files[row]: reasons.get(row, "it is damaged.") for row in np.flatnonzero(~readable).tolist()}


def check_images(files: Sequence[str]) -> None:
    if broken := unreadable(files):
        named = " ".join(f"Cannot read {file}: {reason}" for file, reason in list(broken.items())[:_NAMED])
        more = f" Nor {len(broken) - _NAMED} more." if len(broken) > _NAMED else ""
        raise InputError(f"{named}{more} Replace or remove each, or add --skip_unreadable.")


@contextlib.contextmanager
def naming_lost_images(files: Sequence[str]) -> Iterator[None]:
    """For checked `files` that a pipeline reads later. A pipeline buries their errors in its own."""
    advice = "It could be read when the run began. Restore it, and repeat the command to resume."
    try:
        yield
    except (tf.errors.UnknownError, tf.errors.InvalidArgumentError) as error:
        if found := re.search(r"UnreadableError: (.+)", error.message):
            raise InputError(f"{found[1]} {advice}") from None
        for file, reason in unreadable(files if "Decode" in error.message else []).items():
            raise InputError(f"Cannot read {file}: {reason} {advice}") from None
        raise


def _note(index: Index, lost: np.ndarray) -> str:
    groups = index.table["group"]
    totals, counts = groups.value_counts(), groups[lost].value_counts().drop("", errors="ignore")
    each = "".join(
        f"; {count} of {totals[name]} in group {name}" for name, count in counts.sort_index().items()
    )
    return f"Skipped {lost.sum()} unreadable images, such as {index.column('path')[lost][0]}{each}."


def _lost(index: Index, broken: Mapping[str, str]) -> np.ndarray:
    return np.array([file in broken for file in index.files()], bool)


def skip_unreadable(
    index: Index | None, pairs: PairList | None
) -> tuple[Index | None, PairList | None, list[str]]:
    """Leaves out the unreadable images and their pairs, and says how many."""
    parts = [part for part in (index, None if pairs is None else pairs.images) if part is not None]
    broken, notes = unreadable(list(dict.fromkeys(file for part in parts for file in part.files()))), []
    if index is not None and (lost := _lost(index, broken)).any():
        if lost.all():
            raise InputError(f"No image of {index.source} can be read. The first: {broken[index.files()[0]]}")
        notes.append(_note(index, lost))
        index = dataclasses.replace(index, table=index.table[~lost])
    if pairs is not None and (lost := _lost(pairs.images, broken)).any():
        before, pairs = len(pairs.same), pairs.keeping(~lost)
        notes.append(f"Skipped {before - len(pairs.same)} of {before} pairs, which have an unreadable image.")
    return index, pairs, notes
