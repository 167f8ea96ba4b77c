"""Time IResNet-18's training step and its exports against PyTorch's, taking turns."""

import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import onnxruntime
import tensorflow as tf

from benchmarks.timing import IRESNET18, Bench, Task, ratio, take_turns
from launch import cli
from tffair.exporting.folding import fold
from tffair.exporting.onnx_format.encoder_graph import convert
from tffair.exporting.saved_model_format.encoder_graph import write_saved_model
from tffair.layers.winograd import by_winograd
from tffair.models.encoder import Encoder
from tffair.training.hardware import best_precision

_STEPS = 7
_BATCHES = 11


def _exported(bench: Bench, folder: Path, winograd: bool) -> Callable[[int], Any]:
    """Without mirror fusion, which would double the work."""
    with by_winograd(winograd):
        write_saved_model(_folded(bench), "none", {}, folder)
    model = tf.saved_model.load(str(folder))
    pixels = tf.saturate_cast(127.5 * (bench.batch["image"] + 1), tf.uint8)
    return lambda count: model.signatures["pixels"](image=pixels[:count])["embedding"].numpy()


def _folded(bench: Bench) -> Encoder:
    fold(encoder := bench.job.recipe.make_encoder({}))
    return encoder


def _in_runtime(bench: Bench, model: bytes) -> Callable[[int], Any]:
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.force_spinning_stop", "1")  # Or it would slow the next turn.
    session = onnxruntime.InferenceSession(model, options)
    images = np.ascontiguousarray(np.transpose(bench.batch["image"], (0, 3, 1, 2)))
    return lambda count: session.run(None, {"image": images[:count]})


def _step_without_winograd(bench: Bench) -> Task:
    with mock.patch("tffair.training.trainer.by_winograd", lambda allowed: by_winograd(False)):
        (step := bench.bare_step())()
    return step


def _compare(tasks: dict[str, Task], rounds: int, images: int) -> dict[str, list[float]]:
    seconds = take_turns(tasks, rounds)
    first = next(iter(tasks))
    for name, own in seconds.items():
        against = "" if name == first else f", {ratio(seconds[first], own)}"
        print(f"{name}: {images / statistics.median(own):.1f} images/s{against}.", flush=True)
    return seconds


def speed(python: str) -> None:
    bench = Bench.of(IRESNET18)
    classes = len(bench.job.config["label_maps"]["identity"])
    command = [python, str(Path(__file__).with_name("torch_speed.py")), str(classes)]
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(
            [*command, onnx_file := Path(folder, "torch.onnx")],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        ) as torch,
    ):

        def theirs(work: str) -> None:
            assert torch.stdin and torch.stdout
            print(work, file=torch.stdin, flush=True)
            if not torch.stdout.readline():
                raise RuntimeError("PyTorch's process ended early.")

        size = bench.job.recipe.sampler.batch_size
        steps: dict[str, Task] = {
            "PyTorch's step": partial(theirs, "float32"),
            "Our step": bench.bare_step(),
            "Our step without Winograd's method": _step_without_winograd(bench),
        }
        if (mixed := best_precision()) == "mixed_bfloat16":
            steps["PyTorch's step in bfloat16"] = partial(theirs, mixed)
            steps["Our step in bfloat16"] = Bench.of({**IRESNET18, "precision": mixed}).bare_step()
        seconds = _compare(steps, _STEPS, size)
        if mixed == "mixed_bfloat16":
            against = ratio(seconds["PyTorch's step in bfloat16"], seconds["Our step in bfloat16"])
            print(f"In bfloat16, ours against PyTorch's: {against}.", flush=True)
        exports = {
            "PyTorch's ONNX file": _in_runtime(bench, onnx_file.read_bytes()),
            "Our ONNX file": _in_runtime(bench, convert(_folded(bench), "none").SerializeToString()),
            "Our SavedModel": _exported(bench, Path(folder, "plain"), False),
            "Our SavedModel with --winograd": _exported(bench, Path(folder, "winograd"), True),
        }
        batches = {name: partial(embed, size) for name, embed in exports.items()}
        _compare({**batches, "PyTorch's inference": partial(theirs, "infer")}, _BATCHES, size)
        _compare(
            {f"{name}, one image": partial(embed, 1) for name, embed in exports.items()}, 5 * _BATCHES, 1
        )


if __name__ == "__main__":
    paths = {"python": "The interpreter of an environment with torch, numpy, onnx and safetensors."}
    sys.exit(cli.run(speed, None, paths=paths, required=["python"]))
