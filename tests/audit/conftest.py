import numpy as np
import pandas as pd
import pytest

from tffair.matching.metrics import unit_rows


@pytest.fixture(scope="session")
def crowd():
    """Makes labels and unit embeddings, shuffled. Group b's people look alike, and c's images scatter."""

    def make(people=90, images=4, seed=0, dimensions=16):
        rng = np.random.default_rng(seed)
        person = rng.permutation(np.repeat(np.arange(people), images))
        group = np.arange(people) % 3
        centres = rng.normal(size=(people, dimensions)) + 0.8 * (group == 1)[:, None]
        scatter = np.array([0.5, 0.5, 0.9])[group[person], None] * rng.normal(size=(len(person), dimensions))
        table = pd.DataFrame(
            {
                "identity": [f"p{each}" for each in person],
                "group": np.array(list("abc"))[group[person]],
                "gender": np.array(["f", "m"])[person % 2],
                "age": rng.integers(1, 80, len(person)).astype(float),
            }
        )
        return table, unit_rows(centres[person] + scatter).astype(np.float32)

    return make


@pytest.fixture(scope="session")
def on_circle():
    """Makes labels and embeddings from a letter for each image's person, and its angle in degrees."""

    def make(people, degrees, age=np.nan, group="g"):
        table = pd.DataFrame({"identity": list(people), "group": group, "age": age})
        return table, np.c_[np.cos(np.radians(degrees)), np.sin(np.radians(degrees))]

    return make
