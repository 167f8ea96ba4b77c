"""The SavedModel that is served: its graph, its two signatures and its description."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tensorflow as tf

from tffair import storage
from tffair.data import images
from tffair.models.encoder import Encoder
from tffair.settings import Settings, setting

DESCRIPTION = Path("assets.extra", "tffair.json")
FUSIONS = ("sum", "concat", "none")


@dataclasses.dataclass(frozen=True)
class ServingSettings(Settings):
    mirror: str = setting("sum", "How an image's embedding joins its mirror image's.", choices=FUSIONS)


def fused_embedding(encoder: Encoder, scaled: tf.Tensor, mirror: str) -> tf.Tensor:
    """Joins the raw embeddings of the images and of their mirror images, then scales to unit length."""
    if mirror == "none":
        return tf.math.l2_normalize(encoder(scaled)["embedding"], axis=1)
    views = tf.split(encoder(tf.concat([scaled, tf.reverse(scaled, [2])], axis=0))["embedding"], 2)
    return tf.math.l2_normalize(tf.add_n(views) if mirror == "sum" else tf.concat(views, axis=1), axis=1)


def write_saved_model(encoder: Encoder, mirror: str, description: Mapping[str, Any], folder: Path) -> None:
    """Writes the float32 `encoder` to `folder`, which appears only once it is complete."""
    size = encoder.settings.input_size

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string, name="image_bytes")])
    def from_bytes(image_bytes: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"embedding": fused_embedding(encoder, images.decode_batch(image_bytes, size), mirror)}

    @tf.function(input_signature=[tf.TensorSpec([None, None, None, 3], tf.uint8, name="image")])
    def from_pixels(image: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"embedding": fused_embedding(encoder, images.fit_and_scale(image, size), mirror)}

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
        tf.saved_model.save(
            root, str(partial), signatures={"serving_default": from_bytes, "pixels": from_pixels}
        )
        storage.write_json(partial / DESCRIPTION, facts)
