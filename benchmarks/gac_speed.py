"""Time a GAC IResNet-18 with four groups against the plain one, taking turns. The classifier is left out."""

import sys
from typing import Any

import tensorflow as tf

from benchmarks.timing import IRESNET18, Bench, Task, ratio, take_turns
from launch import cli
from tffair.training.recipe import Recipe

_FLAGS = {**IRESNET18, "balance_groups": True, "images_per_person": 4}
_ROUNDS = {"Training step": 11, "Inference": 19}


def _tasks(bench: Bench) -> dict[str, Task]:
    batch = bench.batch
    embed = tf.function(bench.trainer.encoder, autograph=False)
    told = {"groups": batch["group"]} if bench.trainer.encoder.estimated_groups() else {}
    return {
        "Training step": bench.bare_step(),
        "Inference": lambda: embed(batch["image"], **told)["embedding"].numpy(),
    }


def gac_speed(**flags: Any) -> None:
    plain, gac = (_tasks(Bench.of({**_FLAGS, **flags, "method": method})) for method in ("cosface", "gac"))
    for name, rounds in _ROUNDS.items():
        seconds = take_turns({"plain": plain[name], "gac": gac[name]}, rounds)
        print(f"{name}: {ratio(seconds['gac'], seconds['plain'])} as long as the plain one.", flush=True)


if __name__ == "__main__":
    sys.exit(cli.run(gac_speed, None, paths={}, settings=Recipe.groups()))
