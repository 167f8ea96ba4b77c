"""What distilling the cohort costs: the test people's FNMR with the exact cohort, and with its regression.

Each threshold is set on the test people, so that every system is at the same FMR. "Likeness" is the highest
cosine between a stored axis and a fitting person's mean, both taken from the mean of everyone.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.real_sets import ENCODERS, FOLDER_HELP, RealSet, real_set
from launch import cli
from tffair.audit.measures.rates import operating_points
from tffair.audit.scoring.all_pairs import AllPairs
from tffair.data.index import Index
from tffair.data.splits import divide_people
from tffair.debiasing.sample import choose_images, labels_of
from tffair.matching.metrics import DOT, METRICS, unit_rows
from tffair.matching.remedies.centroids import alike_sets
from tffair.matching.remedies.cohort import CohortNormalisation, choose_cohort, normalised, top_statistics
from tffair.matching.remedies.remedy import Remedy

_DIVISIONS = 5


def _fnmrs(faces: RealSet, seed: int) -> dict[str, float]:
    table = faces.table.assign(split="", **{Index.ROW: faces.table.index})
    index = divide_people(Index(table, Path(), "", ""), 0, 0.5, seed=seed)
    fitting = choose_images(index.split("train"))
    test = index.split("test")
    plain = Remedy(METRICS[faces.metric], faces.embeddings[fitting.column(Index.ROW)].mean(axis=0))
    old, new = (plain.faces(faces.embeddings[each.column(Index.ROW)]) for each in (fitting, test))
    labels = labels_of(fitting, None)
    labels = labels._replace(alike=alike_sets(old.embedding, labels.people))
    cohort, nearest = choose_cohort(labels)
    part = CohortNormalisation.fit(old, labels)
    means = pd.DataFrame(old.vector).groupby(labels.people).mean()
    systems = {
        "original": new,
        "exact": normalised(new, *top_statistics(new.scores(old.take(cohort)), nearest)),
        "distilled": part(new),
    }
    found = {"likeness": np.abs(unit_rows(means.to_numpy() - part.centre) @ part.axes).max()}
    found["likeness of a mean"] = (unit_rows(means.to_numpy() - part.origin) @ unit_rows(part.means).T).max()
    for name, each in systems.items():
        pairs = AllPairs(test.table, DOT.prepare(np.hstack(each.sides())), "", DOT, by_people=True)
        found[name] = operating_points(pairs, pairs.survey([faces.fmr]).thresholds)[0]["fnmr"]
    return found


def cohort_cost(data: str) -> None:
    for name in ("FG-NET", "LFW"):
        for encoder in list(ENCODERS)[:2]:
            rates = pd.DataFrame(_fnmrs(real_set(data, name, encoder), seed) for seed in range(_DIVISIONS))
            print(name, encoder, rates.mean().map("{:.4f}".format).to_dict(), flush=True)


if __name__ == "__main__":
    sys.exit(cli.run(cohort_cost, None, paths={"data": FOLDER_HELP}, required=["data"]))
