"""Run debias with its defaults on divisions of real people: by race, with few labels, and on other cameras.

A line of JSON is added to --out for each run, so the benchmark resumes.
"""

import dataclasses
import sys
from typing import Any

import pandas as pd

from benchmarks.debias_trials import TRIALS
from benchmarks.real_sets import ENCODERS, FOLDER_HELP
from benchmarks.resuming import results_of
from launch import cli
from tffair.settings import Settings, setting


@dataclasses.dataclass(frozen=True)
class ResultSettings(Settings):
    trials: tuple[str, ...] = setting(tuple(TRIALS), "Those to run.", choices=TRIALS)
    encoders: tuple[str, ...] = setting(tuple(ENCODERS)[:2], "Those to run them on.", choices=ENCODERS)
    divisions: int = setting(6, "Of the people. The first is the set's own.", at_least=0)


def _summarise(runs: list[dict[str, Any]]) -> None:
    keys = ["encoder", "system", "rule"]
    table = pd.json_normalize(runs, "figures", ["encoder", "division"])
    table[["fmr", "fnmr"]] *= 100
    means = table.groupby([*keys, "group"], sort=False)[["fmr", "fnmr"]].mean()
    print("Each group's rates in percent, as means over the divisions. For searches they are FPIR and FNIR.")
    print(means.unstack("group").to_string(float_format="{:.3g}".format))
    worst = table.groupby([*keys, "division"], sort=False)[["fmr", "fnmr"]].max()
    print("The worst group's, in each division:")
    print(worst.groupby(keys, sort=False).agg(["mean", "min", "max"]).to_string(float_format="{:.3g}".format))
    levers = [
        {
            "encoder": run["encoder"],
            "lever": f"{lever['lever']} {lever.get('photographs', '')}",
            "group": group,
        }
        | {"fnmr": 100 * rates.get("fnmr", float("nan")), "asked": 100 * lever.get("asked", {}).get(group, 0)}
        for run in runs
        for lever in run["levers"]
        for group, rates in lever["groups"].items()
    ]
    if levers and runs[0]["trial"] == "race":
        print(
            pd.DataFrame(levers)
            .pivot_table(["fnmr", "asked"], ["encoder", "lever"], "group")
            .round(1)
            .to_string()
        )
    facts = pd.DataFrame(runs).astype({"harmed": str}).groupby("encoder")
    print("The reports' own worst FNMR at equal security, with the suspected wrong labels and without:")
    print((100 * facts[["reported", "without_suspects"]].mean()).round(2).to_string())
    for column in ("parts", "verdict", "do_not_deploy", "harmed"):
        print(facts[column].value_counts().to_string())


def debias_results(data: str, out: str, **flags: Any) -> None:
    settings = ResultSettings.from_flags(flags)
    runs = results_of(
        lambda division, trial, encoder: TRIALS[trial](data, encoder, division),
        out,
        division=range(settings.divisions),
        trial=settings.trials,
        encoder=settings.encoders,
    )
    for trial in settings.trials:
        own = [run for run in runs if run["trial"] == trial]
        if own:
            print(f"\n== {trial} ==")
            _summarise(own)


if __name__ == "__main__":
    paths = {"data": FOLDER_HELP, "out": "A .jsonl file."}
    sys.exit(cli.run(debias_results, None, paths=paths, required=list(paths), settings=[ResultSettings]))
