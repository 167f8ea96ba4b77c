"""What the public layers share."""

import tensorflow as tf

from tffair.stack import keras

# Lets `keras.models.load_model` find a layer without `custom_objects`. Saved models store this package name.
serialisable = keras.saving.register_keras_serializable("tffair")


def one_for_each_row(labels: tf.Tensor, name: str) -> tf.Tensor:
    """Returns int32 [B]. Keras may pass labels as floats, or as a column [B, 1] that would broadcast."""
    labels = tf.convert_to_tensor(labels)
    if labels.shape.rank == 2 and labels.shape[1] in (1, None):
        labels = tf.squeeze(labels, 1)
    if labels.shape.rank not in (1, None):
        raise ValueError(f"The {name} must be one number for each row, [B] or [B, 1], not {labels.shape}.")
    return tf.cast(labels, tf.int32)
