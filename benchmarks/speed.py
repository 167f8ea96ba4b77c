"""Time IResNet-18's training step and its exported model against PyTorch's, taking turns."""

import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import tensorflow as tf

from benchmarks.timing import IRESNET18, Bench, Task, ratio, take_turns
from launch import cli
from tffair.layers.winograd import by_winograd
from tffair.serving.folding import fold
from tffair.serving.saved_model import write_saved_model

_STEPS, _BATCHES = 9, 19


def _exported(bench: Bench, folder: Path, winograd: bool) -> Callable[[int], Any]:
    """Without mirror fusion, which would double the work."""
    encoder = bench.job.recipe.make_encoder({})
    fold(encoder)
    with by_winograd(winograd):
        write_saved_model(encoder, "none", {}, folder)
    model = tf.saved_model.load(str(folder))
    pixels = tf.saturate_cast(127.5 * (bench.batch["image"] + 1), tf.uint8)
    return lambda count: model.signatures["pixels"](image=pixels[:count])["embedding"].numpy()


def _compare(tasks: dict[str, Task], rounds: int, images: int) -> None:
    seconds = take_turns(tasks, rounds)
    first = next(iter(tasks))
    for name, own in seconds.items():
        against = "" if name == first else f", {ratio(seconds[first], own)}"
        print(f"{name}: {images / statistics.median(own):.1f} images/s{against}.", flush=True)


def speed(python: str) -> None:
    bench = Bench.of(IRESNET18)
    classes = len(bench.job.config["label_maps"]["identity"])
    command = [python, str(Path(__file__).with_name("torch_speed.py")), str(classes)]
    with (
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as torch,
        tempfile.TemporaryDirectory() as folder,
    ):

        def theirs(work: str) -> None:
            assert torch.stdin and torch.stdout
            print(work, file=torch.stdin, flush=True)
            if not torch.stdout.readline():
                raise RuntimeError("PyTorch's process ended early.")

        size = bench.job.recipe.sampler.batch_size
        _compare({"PyTorch's step": partial(theirs, "train"), "Our step": bench.bare_step()}, _STEPS, size)
        exports = {
            name: _exported(bench, Path(folder, str(winograd)), winograd)
            for name, winograd in {"Export": False, "Export with --winograd": True}.items()
        }
        batches = {name: partial(embed, size) for name, embed in exports.items()}
        _compare({"PyTorch's inference": partial(theirs, "infer"), **batches}, _BATCHES, size)
        _compare({f"{name}, one image": partial(embed, 1) for name, embed in exports.items()}, _BATCHES, 1)


if __name__ == "__main__":
    paths = {"python": "The interpreter of an environment with torch, numpy and safetensors."}
    sys.exit(cli.run(speed, None, paths=paths, required=["python"]))
