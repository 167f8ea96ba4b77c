"""What the public layers share."""

from typing import Any

from .backend import Tensor, keras, ops, rank

Shape = Any

# Lets `keras.models.load_model` find a layer without `custom_objects`. Saved models store this package name.
serialisable = keras.saving.register_keras_serializable("tffair")


def one_for_each_row(labels: Tensor, name: str) -> Tensor:
    """Returns int32 [B]. Keras may pass labels as floats, or as a column [B, 1] that would broadcast."""
    labels = ops.convert_to_tensor(labels)
    if rank(labels) == 2 and labels.shape[1] in (1, None):
        labels = ops.squeeze(labels, 1)
    if rank(labels) not in (1, None):
        raise ValueError(f"The {name} must be one number for each row, [B] or [B, 1], not {labels.shape}.")
    return ops.cast(labels, "int32")


def unit_length(vectors: Tensor, axis: int) -> Tensor:
    squares = ops.sum(ops.square(vectors), axis=axis, keepdims=True)
    return vectors * ops.rsqrt(ops.maximum(squares, 1e-12))
