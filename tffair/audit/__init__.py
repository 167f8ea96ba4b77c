"""Error rates and identification, from embeddings or scores. Nothing here imports TensorFlow."""
