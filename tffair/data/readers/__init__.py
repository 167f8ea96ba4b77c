"""Readers of users' files: tables, manifests, folders, RecordIO, packs, pairs, scores and embeddings."""
