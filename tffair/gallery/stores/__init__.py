"""Galleries that last, each under an approximate index. `registry.py` says how to add one."""
