"""Train DAL's three ablations on several seeds, and compare them. The same command resumes."""

import sys
from pathlib import Path
from typing import Any

import pandas as pd

from launch import cli
from tffair.commands.train import SETTINGS, train

_FIGURES = {
    "dal.canonical_correlation": "correlation",
    "dal.leading_correlation": "leading correlation",
    "dal.probe.r2": "probe R²",
    "dal.probe.accuracy": "probe accuracy",
    "identification.cross_age_rank1": "cross-age rank-1",
    "identification.rank1": "rank-1",
    "pairs.accuracy": "pair accuracy",
}


def dal_ablation(out: str, seeds: str = "0,1,2", **flags: Any) -> None:
    reports = {
        (ablation, seed): train(
            **{"method": "dal", **flags, "dal_ablation": ablation, "seed": seed},
            out=Path(out, f"{ablation}-seed{seed}"),
        )
        for seed in map(int, seeds.split(","))
        for ablation in ("identity", "age", "full")
    }
    table = pd.json_normalize(list(reports.values())).filter(_FIGURES).rename(columns=_FIGURES)
    table.index = pd.MultiIndex.from_tuples(reports, names=["ablation", "seed"])
    table.to_csv(Path(out, "ablation.csv"))
    rows = {name: table.loc[name] for name in table.index.unique("ablation")}
    rows["full - age"] = rows["full"] - rows["age"]
    summary = {name: runs.apply(lambda x: f"{x.mean():.3f} ± {x.std():.3f}") for name, runs in rows.items()}
    print(f"\nMean ± standard deviation over seeds {seeds}\n{pd.DataFrame(summary).T.to_string()}")


if __name__ == "__main__":
    paths = {"out": "The folder for the runs.", "seeds": "Comma-separated seeds. Default: 0,1,2."}
    sys.exit(cli.run(dal_ablation, None, paths=paths, required=["out"], settings=SETTINGS))
