"""Time `fit` against the bare step, and DAL's minimising step against the plain one. Takes train's flags."""

import contextlib
import math
import sys
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.timing import Bench, ratio, take_turns
from launch import cli
from tffair.stack import keras
from tffair.training import callbacks, loop
from tffair.training.recipe import Recipe
from tffair.training.run_folder import RunFolder

_TURN_SECONDS = 8
_FITS = 11
_FEWEST_PAIRS = 7


def overheads(**flags: Any) -> None:
    plain, dal = (Bench.of({**flags, "method": method}) for method in ("cosface", "dal"))
    steps = {"plain": plain.bare_step(), "dal": dal.bare_step()}
    (each,) = take_turns({"plain": steps["plain"]}, 1)["plain"]
    count = math.ceil(_TURN_SECONDS / each)
    size = plain.job.recipe.sampler.batch_size
    seconds = take_turns(steps, max(count, _FEWEST_PAIRS))
    print(f"DAL's minimising step: {ratio(seconds['dal'], seconds['plain'])} as long.", flush=True)

    stream = loop.batches_for(plain.job, plain.trainer, {0: range(count)})

    def fit() -> None:
        """It reads only the batches that it trains on, so no work leaks into the bare steps' turn."""
        with contextlib.closing(callbacks.ProgressBar(size)) as bar, contextlib.redirect_stderr(log):
            around: list[keras.callbacks.Callback] = [callbacks.StopOnDivergence(run), bar]
            plain.trainer.fit(stream, steps_per_epoch=count, callbacks=around, verbose=0)

    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w") as log:
        run = RunFolder(Path(folder))
        tasks = {"fit": fit, "bare": lambda: [steps["plain"]() for _ in range(count)]}
        seconds = take_turns(tasks, _FITS)
    print(f"fit, {count} steps from a cold start: {ratio(seconds['bare'], seconds['fit'])} the bare rate.")


if __name__ == "__main__":
    sys.exit(cli.run(overheads, None, paths={}, settings=Recipe.groups()))
