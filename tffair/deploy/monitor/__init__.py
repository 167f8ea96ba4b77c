"""Checks a log of production embeddings against the target FMR, without ground truth."""
