"""The SavedModel that is served: its graph, its signatures and its metadata."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf

from tffair import formats, storage
from tffair.data.pipeline import decoding
from tffair.models.encoder import Encoder, ExtraSignature
from tffair.serving.metadata import METADATA, ExportMetadata


def _traced(embed: Callable[..., tf.Tensor], **inputs: tuple[Sequence[int | None], tf.DType]) -> Any:
    specs = {name: tf.TensorSpec(shape, dtype, name) for name, (shape, dtype) in inputs.items()}
    serve = tf.function(lambda **given: {"embedding": embed(**given)}, autograph=False)
    return serve.get_concrete_function(**specs)


def _signatures(encoder: Encoder, mirror: str) -> dict[str, Any]:
    size = encoder.settings.input_size

    def from_bytes(signature: ExtraSignature) -> Any:
        return _traced(
            lambda image_bytes, **more: signature.embed(
                decoding.decode_batch(image_bytes, size), mirror, **more
            ),
            image_bytes=([None], tf.string),
            **{name: ([None], tf.constant(blank).dtype) for name, blank in signature.blanks.items()},
        )

    return {
        "serving_default": from_bytes(ExtraSignature({}, encoder.fused)),
        "pixels": _traced(
            lambda image: encoder.fused(decoding.fit_and_scale(image, size), mirror),
            image=([None, None, None, 3], tf.uint8),
        ),
        **{name: from_bytes(signature) for name, signature in encoder.extra_signatures().items()},
    }


def write_saved_model(encoder: Encoder, mirror: str, origin: ExportMetadata, folder: Path) -> None:
    """Writes the float32 `encoder` to `folder`. `origin` has the metadata that the encoder does not know."""
    signatures, metadata = _signatures(encoder, mirror), origin.copy()
    if groups := encoder.estimated_groups():
        metadata["groups"] = groups
    metadata["height"], metadata["width"] = encoder.settings.input_size
    metadata["mirror"] = mirror
    metadata["dimensions"] = signatures["pixels"].structured_outputs["embedding"].shape[1]
    # Tracking the variables, not the Keras model, keeps other outputs and training graphs out of the file.
    root = tf.Module()
    root.weights = list(encoder.weights)
    tf.saved_model.save(root, str(folder), signatures=signatures)
    storage.write_json(folder / METADATA, formats.EXPORT, metadata)
