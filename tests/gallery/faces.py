"""Made-up vectors, and short ways to enrol and to find them."""

import numpy as np
import pandas as pd

import tffair


def people(count, seed=0, width=24, prefix="p"):
    """Their labels, an enrolled vector of each, and a probe of each."""
    rng = np.random.default_rng(seed)
    vectors = rng.normal(size=(count, width)).astype(np.float32)
    labels = pd.DataFrame({"identity": [f"{prefix}{n:05}-" for n in range(count)]})
    labels["group"] = np.array(["a", "b"])[np.arange(count) % 2]
    return labels, vectors, vectors + 0.15 * rng.normal(size=vectors.shape).astype(np.float32)


def enrol(where, labels, vectors, **flags):
    flags = flags if "model" in flags else {"metric": "cosine", **flags}
    return tffair.enrol(embeddings=vectors, data=labels, **where, **flags)


def firsts(result):
    return result["candidates"].drop_duplicates("probe")["identity"].fillna("").tolist()
