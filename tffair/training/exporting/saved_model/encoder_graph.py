"""The SavedModel that is served: its graph, its signatures and its metadata."""

import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf

from tffair import formats, storage
from tffair.inference import input_checks
from tffair.inference.metadata import METADATA, ExportMetadata
from tffair.matching.discounted import Discounted
from tffair.matching.metrics import COSINE, DOT, Metric
from tffair.matching.remedies.base import Ops
from tffair.matching.remedies.profile import Profile
from tffair.models.encoder import Encoder
from tffair.models.preprocessing import decode_batch, fit_and_scale

STRINGS = tf.TensorSpec([None], tf.string)
PIXELS = tf.TensorSpec([None, None, None, 3], tf.uint8)
OPS = Ops(
    tf.exp,
    tf.sqrt,
    tf.maximum,
    tf.minimum,
    lambda rows: tf.reduce_sum(rows, axis=1, keepdims=True),
    lambda parts: tf.concat(parts, axis=1),
)


def traced(function: Callable[..., Mapping[str, tf.Tensor]], **inputs: tf.TensorSpec) -> Any:
    specs = {name: tf.TensorSpec.from_spec(spec, name) for name, spec in inputs.items()}
    return tf.function(lambda **given: function(**given), autograph=False).get_concrete_function(**specs)


def nan_unless(checks: Sequence[tf.Tensor], rows: tf.Tensor) -> tf.Tensor:
    passes = tf.reduce_all(tf.concat(checks, axis=1) > 0, axis=1, keepdims=True)
    return tf.where(passes, rows, math.nan)


def checks_of(faces: tf.Tensor) -> list[tf.Tensor]:
    """For embeddings, or for images as `preprocessing` scales them."""
    if faces.shape.rank == 2:
        return input_checks.of_embeddings(faces, OPS)
    planes = tf.transpose(faces, (0, 3, 1, 2))
    size = faces.shape[1], faces.shape[2]
    return input_checks.of_content(planes, size, OPS, lambda rows, width: tf.reshape(rows, (-1, width)))


def verifying(
    signature: Any,
    sides: tuple[str, str],
    threshold: float,
    profile: Profile | None,
    metric: Metric = DOT,
) -> Any:
    """A signature that takes each of this one's inputs twice, as NAME_a and NAME_b, and decides on the pairs.

    `sides` are the outputs that the `metric` compares. Embeddings that do not fit the `profile`
    score NaN, and match nothing.
    """
    specs = signature.structured_input_signature[1]
    stems = {name: name.removesuffix("_bytes") for name in specs}

    def verify(**given: tf.Tensor) -> dict[str, tf.Tensor]:
        outputs = signature(
            **{name: tf.concat([given[f"{stem}_a"], given[f"{stem}_b"]], 0) for name, stem in stems.items()}
        )
        counts = tf.stack([tf.shape(each)[0] for each in given.values()])
        equal = tf.Assert(tf.reduce_all(counts == counts[0]), ["Every input needs one entry for each pair."])
        with tf.control_dependencies([equal]):
            one = outputs[sides[0]][: counts[0]]
            other = outputs[sides[1]][counts[0] :]
        if profile is not None and "embedding" in specs:
            one = nan_unless(input_checks.of_origin(given["embedding_a"], profile, OPS), one)
            other = nan_unless(input_checks.of_origin(given["embedding_b"], profile, OPS), other)
        if isinstance(metric, Discounted):
            score = metric.in_a_graph(one, other, OPS)[:, 0]
        else:
            score = tf.norm(one - other, axis=1) if metric.is_distance else tf.reduce_sum(one * other, axis=1)
        decision = score <= threshold if metric.is_distance else score >= threshold
        return {"score": score, "decision": decision}

    both = {f"{stem}_{side}": specs[name] for name, stem in stems.items() for side in "ab"}
    return traced(verify, **both)


def _signatures(encoder: Encoder, mirror: str) -> dict[str, Any]:
    settings = encoder.settings
    size = settings.input_size

    def of_faces(faces: tf.Tensor, group: tf.Tensor | None = None) -> dict[str, tf.Tensor]:
        return {"embedding": nan_unless(checks_of(faces), encoder.fused(faces, mirror, group))}

    def default(group: tf.Tensor | None = None, **inputs: tf.Tensor) -> dict[str, tf.Tensor]:
        (given,) = inputs.values()
        return of_faces(decode_batch(given, size) if settings.takes_images else given, group)

    embeddings = tf.TensorSpec([None, settings.embedding_size])
    inputs = {"image_bytes": STRINGS} if settings.takes_images else {"embedding": embeddings}
    signatures = {"serving_default": traced(default, **inputs)}
    if encoder.takes_groups:
        signatures["known_groups"] = traced(default, **inputs, group=STRINGS)
    if settings.takes_images:
        signatures["pixels"] = traced(lambda image: of_faces(fit_and_scale(image, size)), image=PIXELS)
    return signatures


def describe(encoder: Encoder, mirror: str, origin: ExportMetadata, dimensions: int) -> ExportMetadata:
    """Adds what the encoder knows of itself to the metadata of its `origin`."""
    metadata = origin.copy()
    settings = encoder.settings
    if groups := encoder.estimated_groups():
        metadata["groups"] = groups
    if settings.takes_images:
        metadata["height"], metadata["width"] = settings.input_size
    if settings.metric.is_distance:
        metadata["metric"] = settings.metric.name
    return {**metadata, "mirror": mirror, "dimensions": dimensions}


def write_saved_model(encoder: Encoder, mirror: str, origin: ExportMetadata, folder: Path) -> ExportMetadata:
    """Writes the float32 `encoder` to `folder`, and returns the metadata that it wrote."""
    signatures = _signatures(encoder, mirror)
    metric = encoder.settings.metric
    if "discount" in origin:
        metric = Discounted.of_text(metric, origin["discount"])
    default = signatures["serving_default"]
    metadata = describe(encoder, mirror, origin, default.structured_outputs["embedding"].shape[1])
    if "threshold" in metadata:
        profile = Profile.of_json(metadata["fitted_to"]["profile"]) if "fitted_to" in metadata else None
        signatures["verify"] = verifying(default, ("embedding",) * 2, metadata["threshold"], profile, metric)
    if encoder.settings.takes_images and metric is COSINE and "do_not_deploy" not in metadata:
        metadata["format"] = 1  # Every release reads it.
    # Tracking the variables, not the Keras model, keeps other outputs and training graphs out of the file.
    root = tf.Module()
    root.weights = list(encoder.weights)
    tf.saved_model.save(root, str(folder), signatures=signatures)
    storage.write_json(folder / METADATA, formats.EXPORT, metadata)
    return metadata
