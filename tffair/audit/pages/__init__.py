"""A report in words, charts and pages."""
