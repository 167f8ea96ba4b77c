"""Measures of an encoder from its embeddings. Nothing here imports TensorFlow."""
