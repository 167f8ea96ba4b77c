"""Searches a gallery: its faces, a threshold for its size, and each probe's candidates."""
