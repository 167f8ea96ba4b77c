"""Pair lists, and files of comparison scores."""
