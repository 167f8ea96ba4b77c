"""Whether debias's served threshold holds each race's FMR on BFW's unseen people, and what that costs.

The rates are counted here, from the run's vectors and its threshold, without the audit's code. A line of JSON
is added to --out for each run, so the benchmark resumes.
"""

import contextlib
import io
import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import tffair
from benchmarks.real_sets import ENCODERS, FOLDER_HELP, RealSet, real_set
from launch import cli

_DIVISIONS = 10


def group_scores(
    arrays: dict[str, np.ndarray], table: pd.DataFrame
) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Each group's impostor scores and genuine scores."""
    found = {}
    for group, rows in table.groupby("group").indices.items():
        scores = arrays["probe"][rows] @ arrays["gallery"][rows].T
        people = pd.factorize(table["identity"].iloc[rows])[0]
        same = people[:, None] == people
        once = np.triu(np.ones_like(same), 1)
        found[group] = scores[once & ~same], scores[once & same]
    return found


def _one_run(faces: RealSet, seed: int) -> dict[str, Any]:
    table = faces.table.drop(columns="split")
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        run = Path(folder, "run")
        report = tffair.debias(
            embeddings=faces.embeddings, data=table, metric=faces.metric, seed=seed, post_hoc=False, out=run
        )
        fitted = json.loads((run / "debias.json").read_text())["fitted_people"]
        unseen = ~table["identity"].isin(fitted).to_numpy()
        model = tffair.load(run, force=True)
        scores = group_scores(model.embed(faces.embeddings[unseen]), table[unseen])
    thresholds = {
        "served": model.threshold,
        "all pairs": report["all_pairs_points"][0]["threshold"],
        "exact": max(np.quantile(impostor, 1 - faces.fmr) for impostor, _ in scores.values()),
    }
    figures = [
        {
            "rule": rule,
            "group": group,
            "fmr": np.mean(impostor >= threshold),
            "fnmr": np.mean(genuine < threshold),
        }
        for rule, threshold in thresholds.items()
        for group, (impostor, genuine) in scores.items()
    ]
    figures += [
        {"rule": "the original, served", "group": group, "fmr": part["fmr"], "fnmr": part["fnmr"]}
        for group, part in report["before"]["operating_points"][0]["groups"].items()
    ]
    return {
        "parts": " + ".join(report["debias"]["parts"]),
        "verdict": "do not deploy" if "do_not_deploy" in report else report["debias"]["gap"]["verdict"],
        "figures": figures,
    }


def threshold_results(data: str, out: str) -> None:
    file = Path(out)
    file.touch()
    runs = [json.loads(line) for line in file.read_text().splitlines()]
    done = {(run["encoder"], run["seed"]) for run in runs}
    for seed in range(_DIVISIONS):
        for encoder in list(ENCODERS)[:2]:
            if (encoder, seed) not in done:
                runs.append(
                    {"encoder": encoder, "seed": seed, **_one_run(real_set(data, "BFW", encoder), seed)}
                )
                with file.open("a") as opened:
                    print(json.dumps(runs[-1]), file=opened)
    table = pd.json_normalize(runs, "figures", ["encoder", "seed"])
    worst = 100 * table.groupby(["encoder", "rule", "seed"])[["fmr", "fnmr"]].max()
    print("The worst group's rates, in percent:")
    print(worst.groupby(["encoder", "rule"]).agg(["median", "min", "max"]).round(3).to_string())
    print("Each group's mean FNMR:")
    print((100 * table.pivot_table("fnmr", ["encoder", "rule"], "group")).round(1).to_string())
    for column in ("parts", "verdict"):
        print(pd.DataFrame(runs).groupby("encoder")[column].value_counts().to_string())


if __name__ == "__main__":
    paths = {"data": FOLDER_HELP, "out": "A .jsonl file."}
    sys.exit(cli.run(threshold_results, None, paths=paths, required=list(paths)))
