"""Saved embeddings, and how their rows are matched to images."""
