"""What bfloat16 and int8 do to each race's error rates, on BFW's test people. It needs bfloat16 instructions.

python -m benchmarks.precision_results --data=FOLDER --out=FOLDER [--encoders dlib MobileFaceNet]

The runs and their embeddings are kept in --out, so that it resumes. It counts the errors by itself.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import tffair
from benchmarks import recount
from benchmarks.real_sets import ENCODERS, FOLDER_HELP, MODELS

RUNS: dict[str, dict[str, Any]] = {"default": {}, "int8": {"int8": True}}
# The run, and the precisions of the probes and of the enrolled faces.
SYSTEMS = [
    ("default", "float32", "float32"),
    ("default", "auto", "auto"),
    ("default", "auto", "float32"),
    ("int8", "auto", "auto"),
    ("int8", "auto", "ONNX Runtime"),
]


def measure(data: Path, out: Path, encoder: str) -> None:
    file, feeding = MODELS[encoder]
    labels = data / "bfw/labels.csv"
    out.mkdir(parents=True, exist_ok=True)
    for name, flags in RUNS.items():
        if not (out / name).exists():
            model = data / "encoders" / file
            tffair.debias(
                model=model, data=labels, metric=ENCODERS[encoder][1], out=out / name, **feeding, **flags
            )
    trial = json.loads((out / "int8/report.json").read_text())["debias"]["int8"]
    changes = {name: round(100 * each["difference"], 2) for name, each in trial["changes"].items()}
    print(f"{encoder}: int8 kept: {trial['kept']}; harmed: {trial['harmed']}; changes in points: {changes}")

    test = pd.read_csv(labels).query("split == 'test'")
    test["path"] = [str(data / "bfw" / path) for path in test["path"]]

    def embedded(run: str, precision: str) -> Any:
        stored = out / f"{run}-{precision}.npz"
        if not stored.exists():
            way: dict[str, Any] = (
                {"provider": "cpu"} if precision == "ONNX Runtime" else {"precision": precision}
            )
            tffair.embed(model=out / run, data=test["path"].tolist(), out=stored, **way)
        return dict(np.load(stored))

    rows = {}
    for run, of_probes, of_enrolled in SYSTEMS:
        probes, enrolled = embedded(run, of_probes), embedded(run, of_enrolled)
        table = test.set_index("path").loc[probes["path"]]
        threshold = tffair.load(out / run).threshold
        groups = recount.by_group(recount.of_sides(probes, enrolled), table)
        rows[run, of_probes, of_enrolled] = {
            (kind, group): 100 * scores.rates(threshold)[kind]
            for kind in ("fmr", "fnmr")
            for group, scores in groups.items()
        }
    print(pd.DataFrame(rows).T.rename_axis(["run", "probes", "enrolled"]).round(3).to_string(), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help=FOLDER_HELP)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--encoders", nargs="+", choices=MODELS, default=list(MODELS))
    given = parser.parse_args()
    for each in given.encoders:
        measure(given.data, given.out / each, each)
