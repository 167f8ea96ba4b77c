"""The audit of all pairs of 40,000 embeddings of 512 dimensions, against their bare matrix product."""

import resource
import statistics
from typing import Annotated

import numpy as np
import pandas as pd

import tffair
from benchmarks.timing import ratio, take_turns
from tffair.matching.metrics import row_blocks, unit_rows

_DIMENSIONS = 512
_IMAGES_OF_EACH = 10
_GROUPS = 4
_ROUNDS = 5


def _people(images: int) -> tuple[pd.DataFrame, np.ndarray]:
    """An embedding is noise, plus a smaller part for its person, and a still smaller one for its group."""
    rng = np.random.default_rng(0)
    person = np.arange(images) // _IMAGES_OF_EACH
    group = person % _GROUPS
    vectors = rng.standard_normal((images, _DIMENSIONS), np.float32)
    vectors += 0.45 * rng.standard_normal((person[-1] + 1, _DIMENSIONS), np.float32)[person]
    vectors += 0.2 * rng.standard_normal((_GROUPS, _DIMENSIONS), np.float32)[group]
    table = pd.DataFrame({"identity": person, "group": group, "age": rng.integers(10, 80, images)})
    return table, unit_rows(vectors)


def run(images: Annotated[int, "How many embeddings."] = 40_000) -> None:
    table, vectors = _people(images)

    def product() -> None:
        """Each pair once, in blocks, on all of BLAS's threads."""
        for rows in row_blocks(images, images):
            vectors[rows] @ vectors[rows.start :].T

    tasks = {"product": product, "audit": lambda: tffair.evaluate(embeddings=vectors, data=table)}
    seconds = take_turns(tasks, _ROUNDS)
    print(f"The product takes {statistics.median(seconds['product']):.1f} s.")
    print(f"The audit takes {ratio(seconds['audit'], seconds['product'])} as long.")
    print(
        f"The process took {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9:.2f} GB at most."
    )
