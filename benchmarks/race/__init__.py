"""The trial by race, which `benchmarks.race_trial` runs."""
