"""What the benchmarks that compare training runs over seeds have in common."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from launch import cli
from tffair.commands.train import SETTINGS, train
from tffair.data.synthetic.people import GROUPS

ACCURACIES = {
    **{f"pairs.groups.{group}.accuracy": group for group in GROUPS},
    "pairs.average": "average",
    "pairs.std": "spread",
    "identification.rank1": "rank-1",
}


def compare(
    arms: Callable[[int], Mapping[str, Mapping[str, Any]]],
    figures: Mapping[str, str],
    differences: list[tuple[str, str]],
    out: str,
    seeds: str,
) -> None:
    """Trains each arm's flags for each seed in `out/ARM-seedN`, and tabulates the reports' `figures`."""
    reports = {
        (arm, seed): train(**{**flags, "seed": seed}, out=Path(out, f"{arm}-seed{seed}"))
        for seed in map(int, seeds.split(","))
        for arm, flags in arms(seed).items()
    }
    table = pd.json_normalize(list(reports.values())).filter(figures).rename(columns=figures)
    table.index = pd.MultiIndex.from_tuples(reports, names=["arm", "seed"])
    table.to_csv(Path(out, "figures.csv"))
    rows = {name: table.loc[name] for name in table.index.unique("arm")}
    rows.update({f"{one} - {other}": rows[one] - rows[other] for one, other in differences})
    summary = {name: runs.apply(lambda x: f"{x.mean():.4f} ± {x.std():.4f}") for name, runs in rows.items()}
    print(f"\nMean ± standard deviation over seeds {seeds}\n{pd.DataFrame(summary).T.to_string()}")


def main(benchmark: Callable[..., None]) -> int:
    """Gives `benchmark` the flags of `train`, with `--out` and `--seeds`."""
    paths = {"out": "The folder for the runs.", "seeds": "Comma-separated seeds. Default: 0,1,2."}
    return cli.run(benchmark, None, paths=paths, required=["out"], settings=SETTINGS)
