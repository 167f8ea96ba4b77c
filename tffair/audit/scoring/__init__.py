"""Scores pairs and searches, a tile at a time."""
