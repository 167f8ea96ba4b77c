"""Count what debias claims when real people are put into two to four groups at random."""

import collections
import sys

import numpy as np

from benchmarks.real_sets import ENCODERS, FOLDER_HELP, real_set
from launch import cli

_TRIALS = {"FG-NET": 50, "LFW": 25}
_MOST_PEOPLE = 1500


def debias_null(data: str) -> None:
    for name, trials in _TRIALS.items():
        for encoder in list(ENCODERS)[:2]:
            faces, verdicts = real_set(data, name, encoder), collections.Counter[str]()
            for trial in range(trials):
                rng = np.random.default_rng([trial, len(encoder)])
                people = rng.permutation(faces.table["identity"].unique())[:_MOST_PEOPLE]
                count = rng.integers(2, 5 if name == "LFW" else 4)
                groups = faces.table["identity"].map(
                    dict(zip(people, rng.choice(list("abcd")[:count], len(people)), strict=True))
                )
                table = faces.table.assign(group=groups).drop(columns="split")[groups.notna()]
                verdicts[faces.debias(table, seed=trial, post_hoc=False)["debias"]["gap"]["verdict"]] += 1
            print(name, encoder, dict(verdicts), flush=True)


if __name__ == "__main__":
    sys.exit(cli.run(debias_null, None, paths={"data": FOLDER_HELP}, required=["data"]))
