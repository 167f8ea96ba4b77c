"""Whether a model tells synthetic faces apart as it is fed, and which flags would make it do so.

A model that gets its pixels scaled twice sees one grey image, and gives everyone the same vector. One that
gets them far too large gives vectors that hardly depend on the person.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tffair.data.synthetic.drawing import draw_photos
from tffair.data.synthetic.people import GROUPS, draw_person
from tffair.errors import InputError
from tffair.inference.feeding import MIDDLE_GREY, Feed
from tffair.matching.metrics import unit_rows

RunWithFeed = Callable[[Sequence[np.ndarray], Feed], np.ndarray]

# These are choices. The synthetic faces are crude, so the limits are lenient.
_FEW_PEOPLE = 4
_MANY_PEOPLE = 16
_LEAST_SPREAD = 0.005  # Below this, every face has practically the same vector.
# Areas under the ROC curve.
_POOR = 0.8
_GOOD = 0.9
_CHANCE = 0.65
# The usual ones, as (mean, std).
_SCALINGS = ((MIDDLE_GREY, MIDDLE_GREY), (0.0, 1.0), (0.0, 255.0), (MIDDLE_GREY, 1.0))


class Separation(NamedTuple):
    """`spread` is the mean of 1 - cosine between people. `area` is how often that exceeds it within one."""

    spread: float
    area: float

    @property
    def is_collapsed(self) -> bool:
        return not self.spread >= _LEAST_SPREAD


@functools.cache
def synthetic_faces(people: int, each: int) -> list[np.ndarray]:
    """The same every time. They differ more than the people of the synthetic set."""
    rng = np.random.default_rng(0)
    photos = [draw_photos(draw_person(n % len(GROUPS), 0.5, each, rng), 112, rng) for n in range(people)]
    return list(np.concatenate(photos))


def few_faces() -> list[np.ndarray]:
    return synthetic_faces(_FEW_PEOPLE, 2)


def _separation(rows: np.ndarray) -> Separation:
    """Each person has two `rows` in succession."""
    vectors = unit_rows(np.nan_to_num(rows).astype(float))
    first, second = np.triu_indices(len(vectors), 1)
    distances = np.sum((vectors[first] - vectors[second]) ** 2, axis=1) / 2
    same = first // 2 == second // 2
    genuine, impostor = distances[same], distances[~same]
    return Separation(float(impostor.mean()), float(np.mean(genuine[:, None] < impostor)))


def passes(rows: np.ndarray) -> bool:
    """A quick look at the `rows` of `few_faces`, which clears nearly every model that is fed correctly."""
    found = _separation(rows)
    return not found.is_collapsed and found.area >= _GOOD


def require_telling_apart(name: str, run: RunWithFeed, feed: Feed) -> None:
    """A model that is merely weak on synthetic faces passes, unless another feed is clearly better."""
    faces = synthetic_faces(_MANY_PEOPLE, 2)
    own = _separation(run(faces, feed))
    if not own.is_collapsed and own.area >= _POOR:
        return
    better = {}
    for flags, other in _other_feeds(feed).items():
        found = _separation(run(faces, other))
        if not found.is_collapsed and found.area >= (min(own.area, _POOR) if own.is_collapsed else _GOOD):
            better[flags] = found
    if better:
        best_first = sorted(better, key=lambda flags: -better[flags].area)
        raise InputError(
            f"{name} does not tell faces apart as it is fed, so impostors would match. It does with "
            f"{', or with '.join(best_first)}. Add the flags that its authors state. "
            "If it is fed correctly already, add --noinput_check."
        )
    if own.is_collapsed and own.area < _CHANCE:
        raise InputError(
            f"{name} gives every face nearly the same vector, however its input is scaled, so impostors "
            "would match. Check that it is a face encoder, and --output_name. To use it all the same, add "
            "--noinput_check."
        )


def _other_feeds(feed: Feed) -> dict[str, Feed]:
    """By their flags."""
    others = {f"--input_order={'rgb' if feed.is_bgr else 'bgr'}": feed._replace(is_bgr=not feed.is_bgr)}
    if feed.dtype != "uint8":
        for mean, std in _SCALINGS:
            flags = f"--input_mean={mean:g} --input_std={std:g}"
            others[flags] = feed._replace(standardise=False, mean=[mean], std=[std])
    return {flags: other for flags, other in others.items() if other != feed}
