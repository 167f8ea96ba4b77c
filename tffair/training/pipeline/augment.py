"""Random changes to a batch of scaled images, as a pure function of a seed."""

import dataclasses
import math

import tensorflow as tf

from tffair.settings import Settings, setting

# The ranges of a blur's standard deviation and of a patch's side, as shares of the image's side. Both are
# choices, which leave the face recognisable.
_BLURS = (0.007, 0.025)
_PATCHES = (0.15, 0.45)
_TO_GREY = [[1 / 3] * 3] * 3


@dataclasses.dataclass(frozen=True)
class AugmentSettings(Settings):
    PREFIX = "augment_"

    flip: bool = setting(True, "Mirror half the images.")
    shift: float = setting(0.03, "Largest shift, as a share of the side.", at_least=0, below=0.5)
    zoom: float = setting(0.03, "Largest change of scale, as a share.", at_least=0, below=0.5)
    rotation: float = setting(0.0, "Largest rotation in degrees.", at_least=0, below=90)
    colour: float = setting(0.4, "Strength of brightness, contrast and colour jitter.", at_least=0, below=1)
    grey: float = setting(0.1, "Share of images turned grey.", at_least=0, below=1)
    blur: float = setting(0.0, "Share of images that are blurred.", at_least=0, below=1)
    cover: float = setting(0.0, "Share of images in which a patch is occluded.", at_least=0, below=1)


def augment(images: tf.Tensor, seed: tf.Tensor, settings: AugmentSettings, first: int = 0) -> tf.Tensor:
    """Changes each of `images` [B, H, W, 3] in its own way. `seed` is int64 [2].

    They change as they would in a longer batch, in which they start at the row `first`.
    """
    # Each image has five draws for its geometry, six for its colour, and one for turning grey.
    draws = tf.random.stateless_uniform([first + tf.shape(images)[0], 12], seed, -1, 1)[first:]
    images = _moved(images, draws[:, :5], settings)
    if settings.blur or settings.cover:
        # These have a stream of their own, so the other changes are the same with them and without.
        more = tf.random.stateless_uniform([first + tf.shape(images)[0], 8], seed + 1)[first:]
        images = _by_row(more[:, 0] < settings.blur, _blurred(images, more[:, 1]), images)
        images = _by_row(more[:, 2] < settings.cover, _covered(images, more[:, 3:]), images)
    if settings.colour:
        images = _recoloured(images, settings.colour * draws[:, 5:11])
    if settings.grey:
        is_grey = draws[:, 11, None, None] < 2 * settings.grey - 1
        images = _mix_channels(images, tf.where(is_grey, _TO_GREY, tf.eye(3)))
    return images


def _by_row(chosen: tf.Tensor, changed: tf.Tensor, images: tf.Tensor) -> tf.Tensor:
    """Copies whole images, where `tf.where` would decide pixel by pixel."""
    return tf.raw_ops.Select(condition=chosen, x=changed, y=images)


def _moved(images: tf.Tensor, draws: tf.Tensor, settings: AugmentSettings) -> tf.Tensor:
    """Mirrors, rotates, zooms and shifts each image by its `draws` [B, 5]."""
    height, width = images.shape[1:3]
    is_mirrored = draws[:, 0] > 0
    if settings.rotation or not (settings.shift or settings.zoom):
        if settings.flip:
            images = _by_row(is_mirrored, tf.reverse(images, [2]), images)
        if settings.rotation:
            images = _warped(images, draws[:, 1:], settings)
        return images
    # Without rotation each axis moves by itself. Products of matrices do that much faster than a warp.
    zoom = 1 + settings.zoom * draws[:, 2:3]
    mirror = tf.where(is_mirrored[:, None] & settings.flip, -1.0, 1.0)
    across = _interpolation(width, mirror * zoom, mirror * settings.shift * draws[:, 3:4])
    down = _interpolation(height, zoom, settings.shift * draws[:, 4:5])
    return _mix_along_axes(images, down, across)


def _interpolation(side: int, zoom: tf.Tensor, shift: tf.Tensor) -> tf.Tensor:
    """Weights [B, side, side] that read an axis linearly, and repeat its ends. The arguments are [B, 1]."""
    pixels = tf.range(side, dtype=tf.float32)
    centre = (side - 1) / 2
    read_at = tf.clip_by_value(centre + zoom * (pixels - centre) + shift * side, 0, side - 1)
    return tf.nn.relu(1 - tf.abs(read_at[:, :, None] - pixels))


def _mix_along_axes(images: tf.Tensor, down: tf.Tensor, across: tf.Tensor) -> tf.Tensor:
    """Gives out[b, y, x] = the sum over v and u of down[b, y, v] across[b, x, u] images[b, v, u]."""
    height, width = images.shape[1:3]
    # Each product takes the leading axis and puts its result last, so one transposition is left at the end.
    mixed = tf.reshape(images, [-1, height, width * 3])
    mixed = tf.matmul(mixed, down, transpose_a=True, transpose_b=True)
    mixed = tf.reshape(mixed, [-1, width, 3 * height])
    mixed = tf.matmul(mixed, across, transpose_a=True, transpose_b=True)
    return tf.transpose(tf.reshape(mixed, [-1, 3, height, width]), [0, 2, 3, 1])


def _mix_channels(images: tf.Tensor, matrices: tf.Tensor) -> tf.Tensor:
    """Multiplies each image's pixels by its own of the `matrices` [B, 3, 3]."""
    height, width = images.shape[1:3]
    pixels = tf.reshape(images, [-1, height * width, 3])
    return tf.reshape(pixels @ matrices, [-1, height, width, 3])


def _recoloured(images: tf.Tensor, amounts: tf.Tensor) -> tf.Tensor:
    """The `amounts` [B, 6] are changes of brightness, contrast and saturation, and a tint."""
    brightness, contrast, saturation, tint = tf.split(amounts[:, None], [1, 1, 1, 3], axis=-1)
    saturating = tf.eye(3) + saturation * (tf.eye(3) - _TO_GREY)
    images = _mix_channels(images, (1 + contrast) * saturating)
    # A whole row is added at once, since broadcasting three numbers is slow.
    row = tf.tile(brightness + tint / 4, [1, images.shape[2], 1])
    return tf.clip_by_value(images + row[:, None], -1, 1)


def _blurred(images: tf.Tensor, draws: tf.Tensor) -> tf.Tensor:
    """By a Gaussian, whose width the `draws` [B] in [0, 1] choose on a logarithmic scale."""
    widths = _BLURS[0] * (_BLURS[1] / _BLURS[0]) ** draws[:, None, None]

    def smoothing(side: int) -> tf.Tensor:
        places = tf.range(side, dtype=tf.float32) / side
        return tf.nn.softmax(-tf.square((places[:, None] - places) / widths) / 2)

    return _mix_along_axes(images, smoothing(images.shape[1]), smoothing(images.shape[2]))


def _covered(images: tf.Tensor, draws: tf.Tensor) -> tf.Tensor:
    """The `draws` [B, 5] in [0, 1] choose a patch's height and top, its width and left, and its grey."""

    def inside(side: int, length: tf.Tensor, start: tf.Tensor) -> tf.Tensor:
        length = _PATCHES[0] + (_PATCHES[1] - _PATCHES[0]) * length
        past = tf.range(side, dtype=tf.float32) / side - (start * (1 - length))[:, None]
        return (past >= 0) & (past < length[:, None])

    rows = inside(images.shape[1], draws[:, 0], draws[:, 1])
    columns = inside(images.shape[2], draws[:, 2], draws[:, 3])
    patches = rows[:, :, None, None] & columns[:, None, :, None]
    return tf.where(patches, 2 * draws[:, 4, None, None, None] - 1, images)


def _warped(images: tf.Tensor, draws: tf.Tensor, settings: AugmentSettings) -> tf.Tensor:
    """Rotates, zooms and shifts each image about its centre, by its `draws` [B, 4] in [-1, 1]."""
    height, width = images.shape[1:3]
    angle = math.radians(settings.rotation) * draws[:, 0]
    zoom = 1 + settings.zoom * draws[:, 1]
    cos, sin = zoom * tf.cos(angle), zoom * tf.sin(angle)
    x = (width - 1) / 2
    y = (height - 1) / 2
    dx = x - cos * x + sin * y + settings.shift * width * draws[:, 2]
    dy = y - sin * x - cos * y + settings.shift * height * draws[:, 3]
    zero = tf.zeros_like(angle)
    return tf.raw_ops.ImageProjectiveTransformV3(
        images=images,
        transforms=tf.stack([cos, -sin, dx, sin, cos, dy, zero, zero], axis=1),  # From output to input.
        output_shape=[height, width],
        fill_value=0.0,
        interpolation="BILINEAR",
        fill_mode="NEAREST",
    )
