"""Remedies that change the scores of a frozen encoder. They are small parts, which combine."""
