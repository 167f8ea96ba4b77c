"""What training gains with each method. The trials on synthetic faces are sweeps, in benchmarks/specs."""

from benchmarks.command import main

EXPERIMENTS = {
    "race": "Every method on BFW, judged by race.",
    "remedies": "debias, adapters and fine-tuning on LFW and FG-NET.",
    "planted_margins": "Whether RL-RBN's agent finds a margin that is known to be the best.",
    "imports": "Whether an encoder that train imports gives its publisher's embeddings.",
}

if __name__ == "__main__":
    main("methods", EXPERIMENTS)
