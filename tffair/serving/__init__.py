"""Serves a model through MLServer. Only `mlserver_runtime` imports that."""
