"""Time and memory. Run these on Linux, with nothing else running."""

from benchmarks.command import main

EXPERIMENTS = {
    "embed": "embed against insightface, and against a bare ONNX Runtime loop.",
    "pytorch": "A training step and the exports, against PyTorch's.",
    "partial_fc": "Partial FC against the dense head, in time and in accuracy.",
    "audit": "The audit of 800 million pairs.",
    "debias": "debias on embeddings and on photographs.",
    "verify": "A cold verify.",
    "search": "An exact search of a million entries.",
}

if __name__ == "__main__":
    main("speed", EXPERIMENTS)
