"""Readers of users' files. `sources` recognises what a flag names, and chooses the reader."""
