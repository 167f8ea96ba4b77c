"""Trains every method on BFW's training people, and judges each on its 400 test people by race.

The balanced people are BFW's 320 training people. The skewed ones are 114 of them, of whom 70% are white. A
fine-tuning trains the last stages, for 128 steps on the first and 64 on the second. From scratch, the `small`
network takes 320 steps at 32 pixels. plan.py has every setting. CosFace chooses the learning rate, and each
method then has three tries of its own main setting, among which the 80 val people choose.

Each run is judged alone, and with a remedy whose parts are fixed. For the papers' pair accuracy each race has
6,000 pairs, from the hardest half of the genuine pairs and the hardest twentieth of the impostors, as the
other encoder scores them. Runs from scratch have random pairs. Processes with other --starts may share --out.
"""

import collections
import os
import sys
from collections.abc import Sequence
from typing import Annotated

import numpy as np

from benchmarks import recount
from benchmarks.command import Data, Out
from benchmarks.methods.race import plan, tables
from benchmarks.methods.race.faces import TESTED, images_of
from benchmarks.methods.race.measures import Figures
from benchmarks.methods.race.plan import Flags
from benchmarks.methods.race.training import Runs

_VAL_FMR = 0.01  # Twenty people of a race are too few for a lower one.
_VAL_FMR_FROM_SCRATCH = 0.1  # At a lower one, such weak encoders reject nearly everyone.
_VAL_SEED = 100  # No tested run has it.


def _val_error(runs: Runs, flags: Flags) -> float:
    """Halfway between the worst race's FNMR and the races' mean, in percent."""
    shared = plan.shared_flags(runs.start, plan.SKEWED)
    embeddings = np.load(runs.embedded({**shared, **flags, "seed": _VAL_SEED}, ["val"]))["val"]
    score = recount.of_embeddings(embeddings, shared.get("metric", "cosine"))
    groups = recount.by_group(score, images_of("val").table)
    fmr = _VAL_FMR_FROM_SCRATCH if runs.start == plan.SCRATCH else _VAL_FMR
    fnmrs = [100 * row["fnmr"] for row in recount.figures("", groups, fmr)]
    return float(max(fnmrs) + np.mean(fnmrs)) / 2


def _chosen_flags(runs: Runs) -> dict[str, Flags]:
    """Each entry's flags with its best try, and without the shared ones."""
    chosen: dict[str, Flags] = {}
    for name, entry in plan.entries(runs.start).items():
        own = {flag: value for other in entry.inherits for flag, value in chosen[other].items()}
        own.update(entry.flags)
        if entry.tries:
            errors = [_val_error(runs, {**own, **each}) for each in entry.tries]
            print(f"{name} from {runs.start}: {entry.tries} give {np.round(errors, 1)}.", file=sys.stderr)
            own.update(entry.tries[int(np.argmin(errors))])
        chosen[name] = own
    return chosen


def _figures(runs: Runs, seeds: int) -> dict[str, dict[str, list[Figures]]]:
    """By training people, entry and seed."""
    start = runs.start
    chosen = _chosen_flags(runs)
    found: dict[str, dict[str, list[Figures]]] = collections.defaultdict(dict)
    for seed in range(seeds):
        for people, name in plan.tested(start, seed):
            print(f"{name} from {start}, on the {people} people, with seed {seed}.", file=sys.stderr)
            file = runs.embedded(plan.flags_of(start, people, chosen[name], seed), TESTED)
            found[people].setdefault(name, []).append(tables.figures_in(file, start))
    if start == plan.SCRATCH:
        return found
    original = {tables.ORIGINAL: [tables.of_original(start)]}
    return {people: original | own for people, own in found.items()}


def run(
    data: Data,
    out: Out,
    starts: Annotated[Sequence[str], "The encoders to fine-tune, or scratch."] = plan.STARTS,
    seeds: Annotated[int, "Runs of each method."] = 5,
) -> None:
    os.chdir(data)  # A run is kept under a digest of its flags, whose paths start there.
    for start in starts:
        for people, own in _figures(Runs(start, out / start.lower()), seeds).items():
            print(*tables.describe(start, people, own), sep="\n\n", end="\n\n")
