"""IResNet-18's training step and its exports against PyTorch's, taking turns.

Both sides train at 112x112 and batch 32, with a CosFace head and SGD. PyTorch's network is our own copy of
insightface's, with channels last and the fused optimiser. `torch.compile` needs a C++ compiler, and takes a
few minutes the first time. The exports have no mirror fusion, and are set against ONNX Runtime on PyTorch's
own.
"""

import dataclasses
import statistics
import subprocess
import tempfile
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import onnxruntime
import tensorflow as tf

from benchmarks.command import PEERS
from benchmarks.timing import Task, ratio, take_turns
from tffair.layers.switches import by_winograd
from tffair.models.encoder import Batch, Encoder
from tffair.training import devices, loop
from tffair.training.exporting.folding import fold
from tffair.training.exporting.onnx_encoder import convert
from tffair.training.exporting.saved_model.encoder_graph import write_saved_model
from tffair.training.hardware import best_precision
from tffair.training.job import Job, prepare_job
from tffair.training.recipe import Recipe
from tffair.training.trainer import Trainer

_MODES = ("compiled", "eager")
_STEPS = 9
_BATCHES = 11
_IRESNET18 = {
    "backbone": "iresnet18",
    "image_size": 112,
    "embedding_size": 512,
    "batch_size": 32,
    "learning_rate": 1e-3,
}


@dataclasses.dataclass(frozen=True)
class Bench:
    """A trainer as `train` builds it, and its first batch."""

    job: Job
    trainer: Trainer
    batch: Batch

    @classmethod
    def of(cls, flags: Mapping[str, Any]) -> "Bench":
        tf.config.experimental.enable_op_determinism()
        job = prepare_job(Recipe.from_flags(flags))
        strategy = devices.make_strategy(devices.DeviceSettings(), job.recipe.sampler.batch_size)
        trainer = loop.build_trainer(job.recipe, job.methods, strategy)
        batch = next(iter(loop.batches_from(job, trainer)))
        return cls(job, trainer, batch)

    def bare_step(self) -> Task:
        """A minimising step on a batch that is already in memory."""
        strategy = self.trainer.distribute_strategy
        step = tf.function(lambda batch: strategy.run(self.trainer.train_step, (batch,)), autograph=False)
        return lambda: step(self.batch)["loss"].numpy()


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


def run(python: Annotated[Path, "A Python with torch, numpy, onnx and safetensors."]) -> None:
    bench = Bench.of(_IRESNET18)
    classes = len(bench.job.config["label_maps"]["identity"])
    command = [str(python), str(PEERS / "torch_speed.py"), str(classes)]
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
            ours = Bench.of({**_IRESNET18, "precision": precision}).bare_step()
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
