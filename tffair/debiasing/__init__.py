"""Chooses a remedy for a frozen encoder, and tests it on people who took no part in that."""
