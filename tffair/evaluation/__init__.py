"""Loads the systems under audit, chooses who is scored, and puts the systems through the audit."""
