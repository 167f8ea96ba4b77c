"""The SavedModel that is served: its graph, its signatures and its metadata."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf

from tffair import formats, storage
from tffair.data.pipeline import decoding
from tffair.models.encoder import Encoder, ExtraSignature
from tffair.serving.metadata import METADATA, ExportMetadata

Spec = tuple[Sequence[int | None], tf.DType]


def traced(function: Callable[..., Mapping[str, tf.Tensor]], **inputs: Spec) -> Any:
    specs = {name: tf.TensorSpec(shape, dtype, name) for name, (shape, dtype) in inputs.items()}
    return tf.function(lambda **given: function(**given), autograph=False).get_concrete_function(**specs)


def verifying(signature: Any, sides: tuple[str, str], threshold: float) -> Any:
    """A signature that takes each of this one's inputs twice, as NAME_a and NAME_b, and decides on the pairs.

    `sides` are the outputs whose dot product is the score.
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
            score = tf.reduce_sum(outputs[sides[0]][: counts[0]] * outputs[sides[1]][counts[0] :], axis=1)
        return {"score": score, "decision": score >= threshold}

    return traced(
        verify,
        **{
            f"{stems[name]}_{side}": (spec.shape, spec.dtype) for name, spec in specs.items() for side in "ab"
        },
    )


def _traced(embed: Callable[..., tf.Tensor], **inputs: Spec) -> Any:
    return traced(lambda **given: {"embedding": embed(**given)}, **inputs)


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
    if "threshold" in metadata:
        signatures["verify"] = verifying(
            signatures["serving_default"], ("embedding",) * 2, metadata["threshold"]
        )
    if groups := encoder.estimated_groups():
        metadata["groups"] = groups
    metadata["height"], metadata["width"] = encoder.settings.input_size
    metadata["mirror"] = mirror
    metadata["dimensions"] = signatures["pixels"].structured_outputs["embedding"].shape[1]
    # Tracking the variables, not the Keras model, keeps other outputs and training graphs out of the file.
    root = tf.Module()
    root.weights = list(encoder.weights)
    tf.saved_model.save(root, str(folder), signatures=signatures)
    storage.write_json(
        folder / METADATA, formats.EXPORT, {"format": 1, **metadata}
    )  # Every release reads it.
