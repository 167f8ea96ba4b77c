"""Train every method on BFW's training people, and judge each on its test people by race.

Each run's embeddings stay in --out, so the benchmark resumes. Processes with different --starts may share it.
"""

import collections
import contextlib
import dataclasses
import os
import sys
from pathlib import Path
from typing import Any

from benchmarks.race import plan, tables
from benchmarks.race.choosing import chosen_flags
from benchmarks.race.faces import TESTED
from benchmarks.race.measures import Figures
from benchmarks.race.training import Runs
from benchmarks.real_sets import FOLDER_HELP
from launch import cli
from tffair.console import say
from tffair.settings import Settings, setting


@dataclasses.dataclass(frozen=True)
class TrialSettings(Settings):
    starts: tuple[str, ...] = setting(
        plan.STARTS, "The encoders to fine-tune, or nothing.", choices=plan.STARTS
    )
    seeds: int = setting(5, "Runs of each method.", at_least=1)


def _figures(runs: Runs, seeds: int) -> dict[str, dict[str, list[Figures]]]:
    """By training people, entry and seed."""
    start = runs.start
    chosen = chosen_flags(runs)
    found: dict[str, dict[str, list[Figures]]] = collections.defaultdict(
        lambda: collections.defaultdict(list)
    )
    for seed in range(seeds):
        for people, name in plan.tested(start, seed):
            say(f"{name} from {start}, on the {people} people, with seed {seed}.")
            file = runs.embedded(plan.flags_of(start, people, chosen[name], seed), TESTED)
            found[people][name].append(tables.figures_in(file, start))
    if start == plan.NOTHING:
        return found
    original = {tables.ORIGINAL: [tables.of_original(start)]}
    return {people: original | own for people, own in found.items()}


def race_trial(data: str, out: str, **flags: Any) -> None:
    settings = TrialSettings.from_flags(flags)
    folder = Path(out).resolve()
    os.chdir(data)
    for start in settings.starts:
        runs = Runs(start, folder / start.lower())
        with contextlib.redirect_stdout(sys.stderr):
            found = _figures(runs, settings.seeds)
        for people, own in found.items():
            print(*tables.describe(start, people, own), sep="\n\n", end="\n\n")


if __name__ == "__main__":
    paths = {"data": FOLDER_HELP, "out": "A folder for the runs."}
    sys.exit(cli.run(race_trial, None, paths=paths, required=list(paths), settings=[TrialSettings]))
