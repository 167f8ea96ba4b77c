"""Galleries that last, each under an approximate index. `opening.py` lists them, and says how to add one."""
