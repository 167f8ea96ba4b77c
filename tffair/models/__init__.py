"""Backbones, the encoder and the names of their weights."""
