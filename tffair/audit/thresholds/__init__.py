"""Thresholds that hold every group's FMR or FPIR to a target."""
