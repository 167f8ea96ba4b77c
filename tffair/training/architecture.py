"""Gives a recipe the network that a run's `architecture` describes."""

import dataclasses
import functools
from pathlib import Path

import tensorflow as tf

from tffair.errors import InputError
from tffair.inference.feeding import Feed
from tffair.layers.affine import Standardise
from tffair.matching.metrics import METRICS
from tffair.models.backbones import NO_HOOKS, Backbone, Hooks, adapter
from tffair.models.encoder import EncoderSettings, Served
from tffair.training.config import Architecture, FrozenSource
from tffair.training.recipe import Recipe


def with_architecture(recipe: Recipe, architecture: Architecture, onnx_file: Path) -> Recipe:
    """The `onnx_file` is opened only when a network needs it."""
    encoder = dataclasses.replace(recipe.encoder, built_on=None)
    if architecture:
        is_adapter = "adapter" in architecture
        network = _adapter(recipe, architecture, onnx_file) if is_adapter else _onnx(architecture, onnx_file)
        encoder = EncoderSettings(embedding_size=architecture["dimensions"], dropout=0, built_on=network)
    if stages := recipe.freezing.freeze_stages:
        if not encoder.network.takes_hooks or encoder.network.input_shape:
            raise InputError("This encoder has no stages. Leave out --freeze_stages, or use --freeze.")
        network = dataclasses.replace(encoder.network, frozen_stages=stages)
        encoder = dataclasses.replace(encoder, built_on=network)
    return dataclasses.replace(recipe, encoder=encoder)


def recipe_of_source(source: FrozenSource, onnx_file: Path) -> Recipe:
    return with_architecture(Recipe.from_stored(source["settings"]), source["architecture"], onnx_file)


def name_of(architecture: Architecture, backbone: str | None) -> str:
    """What reports call the backbone."""
    if source := architecture.get("source"):
        return f"frozen {name_of(source['architecture'], source['settings'].get('backbone'))}"
    return "adapter" if "adapter" in architecture else "ONNX" if "onnx" in architecture else str(backbone)


def _onnx(architecture: Architecture, file: Path) -> Backbone:
    graph = architecture["onnx"]
    metric = METRICS[architecture["metric"]]
    feed = Feed(**graph["feed"])

    def connect(images: tf.Tensor, hooks: Hooks = NO_HOOKS) -> tf.Tensor:
        from tffair.models.from_onnx.graph import OnnxNetwork

        return Standardise(metric.is_distance)(OnnxNetwork(file, feed, *graph["ends"]).connect(images, hooks))

    return Backbone(connect, *feed.size, takes_hooks=True, metric=metric)


def _adapter(recipe: Recipe, architecture: Architecture, onnx_file: Path) -> Backbone:
    metric = METRICS[architecture["metric"]]
    connect = functools.partial(adapter, metric=metric, units=recipe.freezing.adapter_units)
    network = Backbone(connect, takes_hooks=True, input_shape=(architecture["dimensions"],), metric=metric)
    if not (source := architecture.get("source")):
        return network
    inner = recipe_of_source(source, onnx_file)
    height, width = inner.encoder.input_size
    return dataclasses.replace(
        network,
        height=height,
        width=width,
        source=lambda: Served(inner.make_encoder(source["label_maps"]), recipe.serving.mirror),
    )
