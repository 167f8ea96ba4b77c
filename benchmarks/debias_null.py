"""Count what debias claims when real people are put into two to four groups at random."""

import collections
import sys

import numpy as np

from benchmarks.real_sets import ENCODERS, FOLDER_HELP, real_set
from launch import cli

_TRIALS = {"FG-NET": 50, "LFW": 10, "BFW": 15}
_MOST_PEOPLE = {"FG-NET": 82, "LFW": 1500, "BFW": 300}


def debias_null(data: str) -> None:
    for name, trials in _TRIALS.items():
        for encoder in list(ENCODERS)[:2]:
            faces = real_set(data, name, encoder)
            verdicts = collections.Counter[str]()
            for trial in range(trials):
                rng = np.random.default_rng([trial, len(encoder)])
                people = rng.permutation(faces.table["identity"].unique())[: _MOST_PEOPLE[name]]
                count = rng.integers(2, 4 if name == "FG-NET" else 5)
                groups = faces.table["identity"].map(
                    dict(zip(people, rng.choice(list("abcd")[:count], len(people)), strict=True))
                )
                table = faces.table.assign(group=groups).drop(columns="split")[groups.notna()]
                table = (
                    table.groupby("identity").sample(frac=0.4, random_state=trial) if name == "BFW" else table
                )
                section = faces.debias(table, seed=trial)["debias"]
                verdicts[
                    f"FMR {section['gap']['fmr']['verdict']}, FNMR {section['gap']['fnmr']['verdict']}"
                ] += 1
                verdicts["estimates the groups"] += section["group_use"] == "inferred"
            print(name, encoder, dict(verdicts), flush=True)


if __name__ == "__main__":
    sys.exit(cli.run(debias_null, None, paths={"data": FOLDER_HELP}, required=["data"]))
