"""Run debias with its defaults over several divisions of real people, beside FairCal and group thresholds.

A line of JSON is added to --out for each run, so the benchmark resumes.
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.real_sets import ENCODERS, FOLDER_HELP, real_set
from launch import cli
from tffair.audit.sections import Report

_DIVISIONS = {"FG-NET": 10, "LFW": 5}
_OF_OTHER_ENCODERS = 3
_WORSE = {"FG-NET": "up to 12", "LFW": "female"}


def _divisions(name: str, encoder: str, table: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame, int]]:
    """The first tests on the only people whom the remedies' design never looked at."""
    if name == "FG-NET":
        table = table.assign(split=np.where(table["identity"].astype(int) % 2, "train", "test"))
    yield "unseen in design", table, 0
    for seed in range(_DIVISIONS[name] if encoder in list(ENCODERS)[:2] else _OF_OTHER_ENCODERS):
        yield f"seed {seed}", table.drop(columns="split"), seed


def _figures(report: Report, worse: str) -> Iterator[dict[str, Any]]:
    before = report["before"]
    points = {
        "original": before["operating_points"][0],
        **before["post_hoc"],
        "debias": report["operating_points"][0],
    }
    for system, point in points.items():
        rates = {name: part["fmr"] for name, part in point["groups"].items()}
        yield {
            "system": system,
            "fmr": point["fmr"],
            "fnmr": point["fnmr"],
            "worse": rates.pop(worse),
            "other": sum(rates.values()),
        }


def debias_results(data: str, out: str) -> None:
    (file := Path(out)).touch()
    runs = [json.loads(line) for line in file.read_text().splitlines()]
    done = {(run["encoder"], run["set"], run["division"]) for run in runs}
    for encoder, name in ((encoder, name) for encoder in ENCODERS for name in _DIVISIONS):
        faces = real_set(data, name, encoder)
        for division, table, seed in _divisions(name, encoder, faces.table):
            if (encoder, name, division) not in done:
                report = faces.debias(table, seed=seed)
                run = {
                    "encoder": encoder,
                    "set": name,
                    "division": division,
                    "parts": " + ".join(report["debias"]["parts"]),
                }
                runs.append(
                    {
                        **run,
                        "verdict": report["debias"]["gap"]["verdict"],
                        "figures": list(_figures(report, _WORSE[name])),
                    }
                )
                with file.open("a") as opened:
                    print(json.dumps(runs[-1]), file=opened)
    table = pd.json_normalize(runs, "figures", ["set", "encoder", "division"])
    table = table.assign(
        ratio=table["worse"] / table["other"], random=table["division"].str.startswith("seed")
    )
    summary = table.groupby(["set", "encoder", "random", "system"], sort=False).agg(
        fmr=("fmr", "mean"),
        fnmr=("fnmr", "mean"),
        ratio=("ratio", "median"),
        lowest=("ratio", "min"),
        highest=("ratio", "max"),
    )
    print(summary.to_string(float_format="{:.4g}".format))
    for column in ("parts", "verdict"):
        print(pd.DataFrame(runs).groupby(["set", "encoder"], sort=False)[column].value_counts().to_string())


if __name__ == "__main__":
    paths = {"data": FOLDER_HELP, "out": "A .jsonl file."}
    sys.exit(cli.run(debias_results, None, paths=paths, required=list(paths)))
