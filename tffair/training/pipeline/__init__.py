"""The input pipeline of training: decoding, augmentation and tf.data."""
