"""Time IResNet-18's training step and its exports against PyTorch's, taking turns."""

import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import tensorflow as tf

from benchmarks.timing import IRESNET18, Bench, Task, ratio, take_turns
from launch import cli
from tffair.layers.winograd import by_winograd
from tffair.models.encoder import Encoder
from tffair.training.exporting.folding import fold
from tffair.training.exporting.onnx_encoder import convert
from tffair.training.exporting.saved_model.encoder_graph import write_saved_model
from tffair.training.hardware import best_precision

_MODES = ("compiled", "eager")
_STEPS = 9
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


def _compare(peers: Mapping[str, Task], ours: Mapping[str, Task], rounds: int, images: int) -> None:
    """Prints each rate, and its ratio to that of the fastest peer."""
    seconds = take_turns({**peers, **ours}, rounds)
    fastest = min(peers, key=lambda name: statistics.median(seconds[name]))
    for name, own in seconds.items():
        against = "" if name == fastest else f", {ratio(seconds[fastest], own)}"
        print(f"  {name}: {images / statistics.median(own):.1f} images/s{against}.", flush=True)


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
        for precision in dict.fromkeys(["float32", best_precision()]):
            steps = {f"PyTorch, {mode}": partial(theirs, f"{mode} {precision}") for mode in _MODES}
            ours = Bench.of({**IRESNET18, "precision": precision}).bare_step()
            print(f"A training step in {precision}:", flush=True)
            _compare(steps, {"Ours": ours}, _STEPS, size)
        their_export = _in_runtime(bench, onnx_file.read_bytes())
        exports = {
            "Our ONNX file": _in_runtime(bench, convert(_folded(bench), "none").SerializeToString()),
            "Our SavedModel": _exported(bench, Path(folder, "plain"), False),
            "Our SavedModel with --winograd": _exported(bench, Path(folder, "winograd"), True),
        }
        for count, rounds in [(size, _BATCHES), (1, 5 * _BATCHES)]:
            print(f"Inference in batches of {count}:", flush=True)
            tasks = {name: partial(embed, count) for name, embed in exports.items()}
            _compare({"PyTorch's ONNX file": partial(their_export, count)}, tasks, rounds, count)


if __name__ == "__main__":
    paths = {"python": "The interpreter of an environment with torch, numpy, onnx and safetensors."}
    sys.exit(cli.run(speed, None, paths=paths, required=["python"]))
