"""Batches of training runs: their spec, their processes and their summary."""
