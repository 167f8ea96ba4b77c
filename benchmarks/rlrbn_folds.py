"""RL-RBN on frozen MobileFaceNet, with each quarter of LFW's people as the test people in turn.

LFW's own test people give so few false non-matches that a change of a tenth is less than one person.
"""

import contextlib
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import tffair
from benchmarks.real_sets import FOLDER_HELP, real_set
from benchmarks.remedy_table import count, scores_of
from launch import cli
from tffair.data.splits import by_hash

_FOLDS = 4
_VAL_ONE_IN = 7


def rlrbn_folds(data: str) -> None:
    faces = real_set(data, "LFW", "MobileFaceNet")
    rows = []
    people = pd.Index(by_hash(faces.table["identity"].unique())).get_indexer(faces.table["identity"])
    for fold in range(_FOLDS):
        is_test = people % _FOLDS == fold
        table = faces.table.assign(
            split=np.select([is_test, people % _VAL_ONE_IN == 0], ["test", "val"], "train")
        )
        with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(sys.stderr):
            table.to_csv(labels := Path(folder, "labels.csv"), index=False)
            flags: dict[str, Any] = {
                "data": labels,
                "fmr": faces.fmr,
                "out": Path(folder, "run"),
            }
            tffair.train(
                embeddings=Path(data, "encoders", "mobilefacenet_lfw.npz"), method="rlrbn", seed=fold, **flags
            )
            original = faces.embeddings[is_test]
            systems = {
                "original": {"embedding": original},
                "rlrbn": tffair.load(flags["out"]).embed(original),
            }
        for name, arrays in systems.items():
            rows.append(
                {
                    "system": name,
                    **count(scores_of(arrays, faces.metric), table[is_test], faces.fmr, "female"),
                }
            )
    print(
        pd.DataFrame(rows)
        .groupby("system")[["ratio", "fnmr"]]
        .agg(["mean", "min", "max"])
        .round(3)
        .to_string()
    )


if __name__ == "__main__":
    sys.exit(cli.run(rlrbn_folds, None, paths={"data": FOLDER_HELP}, required=["data"]))
