"""What `debias` does for people whom it was not fitted on."""

from benchmarks.command import main

EXPERIMENTS = {
    "unlabelled": "Each race's error rates when the fitting data is skewed or has no labels.",
    "conditions": "The FMR when both faces of a pair are covered or degraded.",
    "groups": "Error rates by race, gender and age, and on another data set.",
    "effort": "What --effort=tune gains.",
    "precision": "Each race's error rates in bfloat16 and int8.",
}

if __name__ == "__main__":
    main("debias", EXPERIMENTS)
