import numpy as np
import pytest

import tffair
from tests.debiasing.people import one_cluster
from tests.deploy.monitor.logs import HOSTILE


@pytest.fixture(scope="session")
def run(planted, tmp_path_factory):
    table, vectors = planted(people=400)
    out = tmp_path_factory.mktemp("monitor") / "run"
    with one_cluster():
        tffair.debias(
            embeddings=vectors, data=table, out=out, fmr=0.01, metric="cosine", remedies="centre,cohort"
        )
    return out


@pytest.fixture
def stream(planted):
    """Six months of 120 accounts, each with two attempts a month, at two cameras."""
    table, vectors = planted(people=120, images=12, seed=5)
    number = np.arange(len(table))
    time = [f"2026-{n % 6 + 1:02}-{n % 12 + 1:02}T08:00:00Z" for n in number]
    camera = np.array(["north", HOSTILE])[number // 6 % 2]
    return table[["path", "identity", "group"]].assign(time=time, camera=camera), vectors
