"""Time RL-RBN's search and DQN against the training of its head alone, without export or scoring."""

import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from launch import cli
from tffair.training import devices, loop
from tffair.training.auxiliary import JobAuxiliaryTraining
from tffair.training.job import prepare_job
from tffair.training.recipe import Recipe, RunSettings
from tffair.training.run_folder import RunFolder


def search_cost(**flags: Any) -> None:
    seconds = {}
    # The search goes first, so it pays for whatever the process does only once.
    for name, added in {"search": ("rlrbn",), "training": ()}.items():
        job = prepare_job(
            Recipe.from_flags({**flags, "method": RunSettings.from_flags(flags).method + added})
        )
        strategy = devices.make_strategy(devices.DeviceSettings(), job.recipe.sampler.batch_size)
        with tempfile.TemporaryDirectory() as folder, (run := RunFolder(Path(folder))).claim(job.config):
            start = time.perf_counter()
            JobAuxiliaryTraining(job, run, strategy).run_stages()
            if not added:
                loop.fit(job, run, strategy, False)
            seconds[name] = time.perf_counter() - start
    search, training = seconds.values()
    print(f"Search {search:.0f} s, training {training:.0f} s: a ratio of {search / training:.2f}.")


if __name__ == "__main__":
    sys.exit(cli.run(search_cost, None, paths={}, settings=Recipe.groups()))
