"""Made-up people for the tests of debias, and a count of their errors that shares no code with it."""

from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd

from tffair.data.index import Index
from tffair.debiasing.fitting_set import FittingSet
from tffair.debiasing.settings import DebiasSettings
from tffair.matching.metrics import COSINE


def one_cluster():
    """Planted people have no structure but their groups, whose part chance clusters would hide."""
    return mock.patch("tffair.audit.statistics.clusters._CLUSTERS", 0)


def uneven(table, vectors):
    """With uneven numbers of images."""
    kept = np.random.default_rng(0).random(len(table)) < 0.7
    return table[kept].reset_index(drop=True), vectors[kept]


def sample_of(table, vectors):
    everyone = np.full(len(table), True)
    return FittingSet.of(
        Index(table, Path(), "the data", ""), vectors, everyone, COSINE, False, DebiasSettings()
    )


def recount(table, accepted):
    """Each group's FMR and FNMR, with each pair of identities and each person counting once."""
    a, b = np.triu_indices(len(table), 1)
    groups = pd.factorize(table["group"], sort=True)[0]
    people = pd.factorize(table["identity"])[0]
    one, other = np.sort([people[a], people[b]], axis=0)
    pairs = pd.DataFrame({"group": groups[a], "one": one, "other": other, "accepted": accepted[a, b]})
    per_pair = pairs[groups[a] == groups[b]].groupby(["group", "one", "other"], as_index=False).mean()
    means = per_pair.groupby([per_pair["one"] == per_pair["other"], "group"])["accepted"].mean()
    return means[False].to_numpy(), 1 - means[True].to_numpy()


def skewed(sizes, seed, images=4, width=48):
    """Kinds of face with so many people each. In each kind but the first, they look much alike."""
    rng = np.random.default_rng(seed)
    kinds = np.arange(len(sizes)).repeat(sizes)
    centres = rng.normal(size=(len(kinds), width)) + 6 * np.eye(width)[kinds] * (kinds > 0)[:, None]
    people = np.arange(len(kinds)).repeat(images)
    table = pd.DataFrame({"identity": [f"p{each}" for each in people], "group": kinds[people].astype(str)})
    return table, (centres[people] + 0.6 * rng.normal(size=(len(people), width))).astype(np.float32)


def served_rates(model, table, vectors):
    sides = model.embed(vectors)
    return recount(table, sides["probe"] @ sides["gallery"].T >= model.threshold)
