"""From embeddings to scores. Nothing here imports TensorFlow."""
