"""What makes TensorFlow quick in the tests' processes, and a quick way to start more of them.

A tiny run spends its time on importing, tracing and optimising graphs, and hardly any on arithmetic.
"""

import gc
import multiprocessing
import os
import sys
from pathlib import Path

import launch.cli  # noqa: F401  Quiets TensorFlow, and through tffair turns off the libraries' telemetry.

# Two test processes share two cores, so further threads would only spin.
os.environ.update(dict.fromkeys(["OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "TF_NUM_INTRAOP_THREADS"], "1"))
os.environ["CUDA_VISIBLE_DEVICES"] = ""
ROOT = Path(__file__).parents[1]
# Tracing makes millions of long-lived objects, which the collector would visit again and again.
gc.set_threshold(1_000_000, 20, 50)

import tensorflow as tf  # noqa: E402

from tffair.models import backbones  # noqa: E402

SMALL = backbones.BACKBONES["small"]
backbones.BACKBONES["small"] = backbones.iresnet([1], [8])  # One narrow block stands for the small backbone.
tf.debugging.disable_traceback_filtering()
gc.freeze()


def optimise_graphs(on):
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": not on})


optimise_graphs(False)


def start(program, *arguments, log, **environment):
    """Runs the code `program` in a process in which TensorFlow is imported already, but has run nothing."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__, "tffair.commands.train"])
    process = context.Process(target=_run, args=(program, arguments, log, {**os.environ, **environment}))
    process.start()
    return process


def status(process):
    process.join(600)
    process.kill()
    return process.exitcode


def _run(program, arguments, log, environment):
    os.environ.update(environment)
    sys.argv[1:] = arguments
    with log.open("w") as file:
        for stream in (1, 2):
            os.dup2(file.fileno(), stream)
    exec(program, {})
