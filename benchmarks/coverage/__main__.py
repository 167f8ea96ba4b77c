"""Whether intervals and thresholds are as sure as they claim, on simulated scores with known rates."""

from benchmarks.command import main

EXPERIMENTS = {
    "intervals": "The audit's intervals for pairs.",
    "uneven": "The same, when a few people have most of the images.",
    "searches": "The intervals of the FPIR and the FNIR.",
    "thresholds": "How often a served threshold holds every group's FMR.",
}

if __name__ == "__main__":
    main("coverage", EXPERIMENTS)
