"""Audits an encoder, or its scores: error rates, their statistics, and the report."""
