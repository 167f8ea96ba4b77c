"""Names for weights that depend only on layers' names and order, not on Keras's scopes or its counters."""

import collections
import re
from collections.abc import Iterable, Mapping
from typing import Any

import tensorflow as tf

from tffair.stack import keras

_FRONT = "encoder/front/"
_BACKBONE = "encoder/backbone/"


def named_weights(layers: Iterable[keras.layers.Layer]) -> dict[str, tf.Variable]:
    """Returns every weight, at any depth, under a name such as `encoder/backbone/layer1.0.conv1/kernel`."""
    named = {}
    for path, layer in named_layers(layers).items():
        # Keras offers `layers` on models only.
        children = list(layer._flatten_layers(include_self=False, recursive=False))
        theirs = named_weights(children)
        inherited = {id(weight) for weight in theirs.values()}
        own = [weight for weight in layer.weights if id(weight) not in inherited]
        names = _distinct(weight.name.rpartition("/")[2].removesuffix(":0") for weight in own)
        for name, weight in (*zip(names, own, strict=True), *theirs.items()):
            named[f"{path}/{name}"] = weight
    return named


def named_layers(layers: Iterable[keras.layers.Layer]) -> dict[str, keras.layers.Layer]:
    layers = list(layers)
    return dict(zip(_distinct(map(_stem, layers)), layers, strict=True))


def _stem(layer: keras.layers.Layer) -> str:
    """Keras calls an unnamed layer after its class and a counter, which differs from process to process."""
    stem = re.sub(r"_\d+$", "", layer.name)
    automatic = {type(layer).__name__.lower().replace("_", ""), "model"}
    return stem if stem.replace("_", "").removeprefix("private") in automatic else layer.name


def _distinct(names: Iterable[str]) -> list[str]:
    """Repeats are numbered in their order: dense, dense#2, dense#3."""
    seen = collections.Counter[str]()
    distinct = []
    for name in names:
        seen[name] += 1
        distinct.append(name if seen[name] == 1 else f"{name}#{seen[name]}")
    return distinct


def assign_weights(encoder: keras.Model, values: Mapping[str, Any]) -> None:
    """Sets the weights that have `values`, whether either side holds them in its front or in its backbone."""
    either = {name.replace(_FRONT, _BACKBONE, 1): value for name, value in values.items()}
    for name, weight in named_weights([encoder]).items():
        if (name := name.replace(_FRONT, _BACKBONE, 1)) in either:
            weight.assign(either[name])
