"""Galleries that last: each keeps the encoder's own vectors, under an approximate index."""
