"""What a served threshold gives when too few people set it, on BFW at an FMR of 0.1%."""

import sys

import numpy as np
import pandas as pd

from benchmarks.real_sets import ENCODERS, FOLDER_HELP, real_set
from launch import cli
from tffair.audit.scoring.all_pairs import AllPairs
from tffair.audit.thresholds import safe_thresholds
from tffair.matching.metrics import METRICS

_PEOPLE = (5, 10, 20, 40)
_DRAWS = 20


def thin_groups(data: str) -> None:
    """The people are drawn from outside the test split, and the rates are those of the test people."""
    for encoder in list(ENCODERS)[:2]:
        faces = real_set(data, "BFW", encoder)
        metric = METRICS[faces.metric]
        vectors = metric.prepare(faces.embeddings)
        is_test = faces.table["split"] == "test"
        impostors = []
        for _, own in faces.table[is_test].groupby("group"):
            people = pd.factorize(own["identity"])[0]
            impostors.append(metric.matrix(vectors[own.index], vectors[own.index])[people[:, None] < people])
        candidates = faces.table[~is_test].drop_duplicates("identity").groupby("group")
        for count in _PEOPLE:
            worst = []
            for seed in range(_DRAWS):
                rows = faces.table["identity"].isin(candidates.sample(count, random_state=seed)["identity"])
                pairs = AllPairs(faces.table[rows], vectors[rows], metric=metric)
                threshold = safe_thresholds.for_pairs(pairs, [faces.fmr], 0.8)[0].threshold
                worst.append(max(np.mean(scores >= threshold) for scores in impostors))
            held = np.mean(np.array(worst) <= faces.fmr)
            rates = f"median {np.median(worst):.4%}, most {max(worst):.4%}"
            print(f"{encoder}, {count} a group: {rates}, held {held:.0%}")


if __name__ == "__main__":
    sys.exit(cli.run(thin_groups, None, paths={"data": FOLDER_HELP}, required=["data"]))
