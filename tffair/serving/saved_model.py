"""The SavedModel that is served: its graph, its signatures and its description."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf

from tffair import storage
from tffair.data import images
from tffair.models.encoder import Encoder

DESCRIPTION = Path("assets.extra", "tffair.json")


def fused_embedding(
    encoder: Encoder, scaled: tf.Tensor, mirror: str, groups: tf.Tensor | None = None
) -> tf.Tensor:
    """Joins the raw embeddings of the images and of their mirror images, then scales to unit length.

    In an adaptive encoder, both views take the weights of one group: the given one, or else its estimate.
    """
    if groups is None and encoder.adaptation is not None:
        groups = encoder.estimate(scaled)
    if mirror == "none":
        return tf.math.l2_normalize(encoder(scaled, groups=groups)["embedding"], axis=1)
    both = tf.concat([scaled, tf.reverse(scaled, [2])], axis=0)
    views = tf.split(encoder(both, groups=None if groups is None else tf.tile(groups, [2]))["embedding"], 2)
    return tf.math.l2_normalize(tf.add_n(views) if mirror == "sum" else tf.concat(views, axis=1), axis=1)


def _told_or_estimated(
    encoder: Encoder, scaled: tf.Tensor, told: tf.Tensor, names: Sequence[str]
) -> tf.Tensor:
    """Numbers the groups that are `told` by name. The classifier runs only if one of them is empty."""
    matches = told[:, None] == tf.constant(names)
    known = tf.reduce_any(matches, axis=1)
    checks = [
        tf.Assert(tf.size(told) == tf.shape(scaled)[0], ["Give one group for each image."]),
        tf.Assert(
            tf.reduce_all(known | (told == "")), [f"A group must be empty or one of: {', '.join(names)}."]
        ),
    ]
    with tf.control_dependencies(checks):
        numbers = tf.argmax(matches, axis=1, output_type=tf.int32)
    return tf.cond(
        tf.reduce_all(known), lambda: numbers, lambda: tf.where(known, numbers, encoder.estimate(scaled))
    )


def write_saved_model(encoder: Encoder, mirror: str, description: Mapping[str, Any], folder: Path) -> None:
    """Writes the float32 `encoder` to `folder`, which appears only once it is complete."""
    size = encoder.settings.input_size

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string, name="image_bytes")])
    def from_bytes(image_bytes: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"embedding": fused_embedding(encoder, images.decode_batch(image_bytes, size), mirror)}

    @tf.function(input_signature=[tf.TensorSpec([None, None, None, 3], tf.uint8, name="image")])
    def from_pixels(image: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"embedding": fused_embedding(encoder, images.fit_and_scale(image, size), mirror)}

    signatures = {"serving_default": from_bytes, "pixels": from_pixels}
    if encoder.adaptation is not None:
        names = encoder.adaptation.groups

        @tf.function(
            input_signature=[tf.TensorSpec([None], tf.string, name) for name in ("image_bytes", "group")]
        )
        def with_groups(image_bytes: tf.Tensor, group: tf.Tensor) -> dict[str, tf.Tensor]:
            scaled = images.decode_batch(image_bytes, size)
            groups = _told_or_estimated(encoder, scaled, group, names)
            return {"embedding": fused_embedding(encoder, scaled, mirror, groups)}

        signatures["known_groups"] = with_groups
        description = {**description, "groups": names}

    # Tracking the variables, not the Keras model, keeps other outputs and training graphs out of the file.
    root = tf.Module()
    root.weights = list(encoder.weights)
    facts = {
        **description,
        "height": size[0],
        "width": size[1],
        "mirror": mirror,
        "dimensions": from_pixels.get_concrete_function().structured_outputs["embedding"].shape[1],
    }
    with storage.staged(folder) as partial:
        tf.saved_model.save(root, str(partial), signatures=signatures)
        storage.write_json(partial / DESCRIPTION, facts)
