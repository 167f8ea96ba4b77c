"""Time each part of a run, with all three methods on, at 2,800 people and at ten times as many."""

import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.large import apart, drawn_faces, peak, write_set
from benchmarks.timing import Bench, take_turns
from launch import cli
from tffair.images.decoding import require_readable
from tffair.training.job import prepare_job
from tffair.training.recipe import Recipe

_PEOPLE = (2_800, 28_000)
_EACH = 10
_HELD_OUT = 0.05
_STEPS = 25


def _measure(manifest: Path) -> dict[str, float]:
    flags: dict[str, Any] = {"data": str(manifest), "method": ("rlrbn", "gac", "dal")}
    flags.update(val_share=_HELD_OUT, test_share=_HELD_OUT)
    times = [time.perf_counter()]
    job = prepare_job(Recipe.from_flags(flags))
    times.append(time.perf_counter())
    require_readable(job.index.files())
    times.append(time.perf_counter())
    job.sampler.batches(job.recipe.length[1], np.random.default_rng(0))
    times.append(time.perf_counter())
    steps = take_turns({"step": Bench.of(flags).bare_step()}, _STEPS)["step"]
    return {
        "Classes": len(job.config["label_maps"]["identity"]),
        "Images": len(job.train),
        **dict(
            zip(("Preparing, s", "Checking images, s", "Sampling an epoch, s"), np.diff(times), strict=True)
        ),
        "A step, s": statistics.median(steps),
        "Peak memory, GB": peak(),
    }


def scale() -> None:
    faces = drawn_faces(48)
    found = []
    for people in _PEOPLE:
        with tempfile.TemporaryDirectory() as temporary:
            folder = Path(temporary, "faces")
            write_set(folder, round(people / (1 - 2 * _HELD_OUT)) * _EACH, _EACH, faces)
            found.append(apart(_measure, folder / "labels.csv"))
    for name in found[0]:
        small, large = (each[name] for each in found)
        print(f"{name}: {round(small, 2):g} to {round(large, 2):g}, {large / small:.1f} times.")


if __name__ == "__main__":
    sys.exit(cli.run(scale, None, paths={}))
