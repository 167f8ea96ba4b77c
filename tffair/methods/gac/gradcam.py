"""Grad-CAM (Selvaraju and others, ICCV 2017): where in the image an encoder finds a person's identity."""

from collections.abc import Callable

import numpy as np
import pandas as pd
import tensorflow as tf

from tffair.data.index import Index
from tffair.data.splits import people_by_group
from tffair.errors import InputError
from tffair.layers.by_groups import Inputs, in_label_order
from tffair.layers.switches import stored_statistics
from tffair.matching.metrics import unit_rows
from tffair.methods.gac.encoder import AdaptiveEncoder
from tffair.models.encoder import Encoder
from tffair.models.preprocessing import decode_batch, map_files
from tffair.stack import keras

# Choices. The first three bound the time and the memory.
_PEOPLE = 100
_IMAGES = 4
_BATCH = 16
_FEWEST_IN_BACKDROP = 20  # So that the mean face shows nobody.
_SMALLEST_MAP = 7  # The side of an IResNet's last maps at 112 pixels.


def sample(index: Index) -> Index:
    """A few images each of some of every group's people. Only people with a group and two images count."""
    table = index.table
    groups = people_by_group(index.take(table["identity"].duplicated(keep=False).to_numpy()))
    people = [name for group, members in groups.items() if group for name in members[:_PEOPLE]]
    is_among_first = table.groupby("identity").cumcount() < _IMAGES
    return index.take((table["identity"].isin(people) & is_among_first).to_numpy())


def backdrop(index: Index) -> np.ndarray | None:
    """The mean of the images in grey, if enough people are in it that it shows nobody."""
    if index.counts()["people"] < _FEWEST_IN_BACKDROP:
        return None
    grey = map_files(lambda x: tf.reduce_mean(decode_batch(x, (64, 64)), -1), index.files(), "Reading")
    return grey.mean(axis=0)


def _in_batches(function: Callable[..., tf.Tensor], *arrays: np.ndarray) -> np.ndarray:
    signature = [tf.TensorSpec([None, *array.shape[1:]], array.dtype) for array in arrays]
    graph = tf.function(function, input_signature=signature, autograph=False)
    starts = range(0, len(arrays[0]), _BATCH)
    return np.concatenate([graph(*(array[n : n + _BATCH] for array in arrays)) for n in starts])


def _gives_maps(layer: keras.layers.Layer) -> bool:
    return len(layer.inbound_nodes) == 1 and getattr(layer.output, "shape", tf.TensorShape(None)).rank == 4


def image_maps(encoder: Encoder, scaled: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Maps [B, h, w] for the cosine of each embedding to its unit target, each with a peak of 1 or all 0.

    They are taken at the last residual block whose output is at least 7 high. In a backbone without such
    blocks, any layer that gives maps counts as one.
    """
    layers = [layer for layer in encoder.backbone.layers[1:] if _gives_maps(layer)]
    if not (blocks := [layer for layer in layers if isinstance(layer, keras.layers.Add)] or layers):
        raise InputError(
            f"Grad-CAM needs feature maps, and the backbone {encoder.settings.backbone} has none."
        )
    block = next((layer for layer in blocks[::-1] if layer.output.shape[1] >= _SMALLEST_MAP), blocks[0])
    tapped = keras.Model(encoder.backbone.input, [block.output, encoder.backbone.output])

    def explain(inputs: tf.Tensor, wanted: tf.Tensor) -> tf.Tensor:
        with tf.GradientTape() as tape, stored_statistics():
            activations, last = tapped(inputs)
            cosines = tf.math.l2_normalize(encoder.project(last)["embedding"], axis=1) * wanted
        weights = tf.reduce_mean(tape.gradient(cosines, activations), axis=[1, 2], keepdims=True)
        maps = tf.nn.relu(tf.reduce_sum(weights * activations, axis=-1))
        return tf.math.divide_no_nan(maps, tf.reduce_max(maps, axis=[1, 2], keepdims=True))

    def one_batch(x: tf.Tensor, wanted: tf.Tensor) -> tf.Tensor:
        x = encoder.through_front(x)
        if not isinstance(encoder, AdaptiveEncoder):
            return explain(x, wanted)

        def in_order(inputs: Inputs) -> tf.Tensor:
            return explain((tf.gather(x, inputs[0]), inputs[1]), tf.gather(wanted, inputs[0]))

        return in_label_order(in_order, tf.range(tf.shape(x)[0]), encoder.estimate(x))

    return _in_batches(one_batch, scaled, targets.astype(np.float32))


def group_maps(encoder: Encoder, index: Index) -> dict[str, np.ndarray]:
    """Each group's mean map. An image's target is the centre of its person's other images."""
    if encoder.settings.network.input_shape:
        raise InputError("Grad-CAM needs feature maps, and a run on frozen embeddings trains none.")
    size = encoder.settings.input_size
    people = index.column("identity")
    scaled = map_files(lambda image_bytes: decode_batch(image_bytes, size), index.files(), "Reading")
    unit = unit_rows(_in_batches(lambda x: encoder(x)["embedding"], scaled))
    others = pd.DataFrame(unit).groupby(people).transform("sum").to_numpy() - unit
    maps = image_maps(encoder, scaled, unit_rows(others))
    groups = index.person_groups()[people].to_numpy()
    return {group: maps[groups == group].mean(axis=0) for group in sorted(set(groups))}
