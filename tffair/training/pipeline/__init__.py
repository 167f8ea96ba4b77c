"""Decoding, augmentation and tf.data. This is the only part of `tffair.data` that imports TensorFlow."""
