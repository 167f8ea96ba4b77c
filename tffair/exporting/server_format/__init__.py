"""Exports for `tffair serve`."""
