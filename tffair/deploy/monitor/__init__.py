"""Checks a log of production embeddings against the promised FMR, without ground truth."""
