"""The index of images, its splits, the sampler and the protocols. None of this imports TensorFlow."""
