"""Who the synthetic people are, and the conditions of their photographs."""

import dataclasses
import itertools

import numpy as np

GROUPS = ("A", "B", "C", "D")

TRAITS = (
    *("face_width", "face_length", "jaw", "hairline", "hair_shade", "ears", "tone", "hue"),
    *("eye_gap", "eye_height", "eye_size", "eye_shape", "eye_tilt", "iris"),
    *("brow_height", "brow_tilt", "brow_weight", "brow_length"),
    *("nose_length", "nose_width", "mouth_height", "mouth_width", "lips", "lip_shade"),
)
PATCHES = 12
_SIZE = len(TRAITS) + PATCHES

OLDEST = 75
# Standard deviations of a trait. They were tuned with the CosFace baseline alone.
_VARIATION = 0.2  # Between one person's photographs.
_CENTRE = 0.4  # Between groups.
_STRONG = 1.3  # Between the people of a group, in its own half of the traits.
_FAINT = _STRONG / 4  # In the other half.
# Each trait is strong in two groups, so every group has half of the traits and shares equally with the rest.
_STRONG_IN = np.resize(list(itertools.combinations(range(len(GROUPS)), 2)), (_SIZE, 2))


@dataclasses.dataclass(frozen=True)
class Photos:
    """Everything that shapes a person's n photographs. Each array leads with n.

    Attributes:
        traits: Standard scores [n, len(TRAITS)] of the face's geometry and colouring.
        patches: Standard scores [n, PATCHES] of the skin's texture.
        age: Years.
        yaw: Degrees.
    """

    group: int
    traits: np.ndarray
    patches: np.ndarray
    age: np.ndarray
    yaw: np.ndarray


def draw_person(
    group: int, difficulty: float, count: int, rng: np.random.Generator, span: float | None = None
) -> Photos:
    """Draws one person and `count` occasions within `span` years of their life, or else within 10 to 55.

    Two things make groups unequal. People of a group differ mostly in that group's own half of the traits,
    so a model must see enough of the group to learn where to look. And `difficulty` divides the spread
    between its people, so that they look more alike.

    As in real collections, a person's photographs cover only part of a life. Age thus tells training people
    apart, and a model that relies on it fails across wide age gaps.
    """
    centre = _CENTRE * np.random.default_rng([2019, group]).standard_normal(_SIZE)
    spread = np.where(np.any(group == _STRONG_IN, axis=1), _STRONG, _FAINT)
    person = centre + spread / difficulty * rng.standard_normal(_SIZE)
    looks = (person + _VARIATION * rng.standard_normal((count, _SIZE))).astype(np.float32)

    usual_span = rng.uniform(10, 55)  # Always drawn, so that `span` changes nothing but the ages.
    span = usual_span if span is None else span
    youngest = np.clip(rng.uniform(-span / 2, OLDEST - span / 2), 1, OLDEST - span)
    age = np.sort(np.round(youngest + span * rng.random(count)))
    yaw = np.round(np.clip(rng.normal(0, 13, count), -35, 35))
    return Photos(group, looks[:, : len(TRAITS)], looks[:, len(TRAITS) :], age, yaw)
