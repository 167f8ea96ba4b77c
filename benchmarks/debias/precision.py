"""What bfloat16 and int8 do to each race's error rates, on BFW's test people. It needs bfloat16 instructions.

One run is fitted on the photographs of the train and val people with the defaults, and one with --int8. The
test people are counted at each run's own threshold, also against faces that were enrolled in float32.
"""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import tffair
from benchmarks import recount
from benchmarks.command import Data, Encoders, Out
from benchmarks.real_sets import BOTH_ENCODERS, encoder_flags

_RUNS: dict[str, dict[str, Any]] = {"default": {}, "int8": {"int8": True}}
_RUNTIMES: dict[str, dict[str, Any]] = {
    "float32": {"precision": "float32"},
    "auto": {"precision": "auto"},
    "ONNX Runtime": {"provider": "cpu"},
}
# The run, and the runtimes of the probes and of the enrolled faces.
_SYSTEMS = [
    ("default", "float32", "float32"),
    ("default", "auto", "auto"),
    ("default", "auto", "float32"),
    ("int8", "auto", "auto"),
    ("int8", "auto", "ONNX Runtime"),
]


def _measure(data: Path, out: Path, encoder: str) -> None:
    labels = data / "bfw/labels.csv"
    for name, flags in _RUNS.items():
        if not (out / name).exists():
            tffair.debias(**encoder_flags(data, encoder), data=labels, out=out / name, **flags)
    trial = json.loads((out / "int8/report.json").read_text())["debias"]["int8"]
    changes = {name: round(100 * each["difference"], 2) for name, each in trial["changes"].items()}
    print(f"{encoder}: int8 kept: {trial['kept']}; harmed: {trial['harmed']}; changes in points: {changes}")

    test = pd.read_csv(labels).query("split == 'test'")
    test["path"] = [str(data / "bfw" / path) for path in test["path"]]

    def embedded(name: str, runtime: str) -> dict[str, np.ndarray]:
        stored = out / f"{name}-{runtime}.npz"
        if not stored.exists():
            tffair.embed(model=out / name, data=test["path"].tolist(), out=stored, **_RUNTIMES[runtime])
        return dict(np.load(stored))

    rows = {}
    for name, of_probes, of_enrolled in _SYSTEMS:
        probes, enrolled = embedded(name, of_probes), embedded(name, of_enrolled)
        table = test.set_index("path").loc[probes["path"]]
        threshold = tffair.load(out / name).threshold
        groups = recount.by_group(recount.of_sides(probes, enrolled), table)
        rates = pd.DataFrame({group: scores.rates(threshold) for group, scores in groups.items()})
        rows[name, of_probes, of_enrolled] = 100 * rates.stack()
    print(pd.DataFrame(rows).T.rename_axis(["run", "probes", "enrolled"]).round(3).to_string(), flush=True)


def run(data: Data, out: Out, encoders: Encoders = BOTH_ENCODERS) -> None:
    for encoder in encoders:
        _measure(data, out / f"{encoder.lower()}-precision", encoder)
