"""Puts `report.json` together, and holds it to the user's limits."""
