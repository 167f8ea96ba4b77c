"""An ONNX file in OpenVINO, on an x86 processor."""

import functools
import importlib
import os
import platform
import sys
import threading
from pathlib import Path
from typing import Any

import numpy as np

from tffair import cores

_CONVERTER = "openvino.tools.ovc"
_HINTS = {"float32": "f32", "bfloat16": "bf16"}
_IMPORTING = threading.Lock()


def _import_without_telemetry() -> Any:
    """OpenVINO imports its converter if it can, and that reports to Intel. No variable turns it off."""
    with _IMPORTING:
        if "openvino" not in sys.modules:
            sys.modules[_CONVERTER] = None  # type: ignore[assignment]
            try:
                import openvino
            finally:
                del sys.modules[_CONVERTER]
            openvino.convert_model = _convert_model
        return sys.modules["openvino"]


def _convert_model(*arguments: Any, **keywords: Any) -> Any:
    """A user's own program may still want the converter."""
    return importlib.import_module(_CONVERTER).convert_model(*arguments, **keywords)


@functools.cache
def _core() -> Any:
    # Otherwise oneTBB binds its helpers to glibc's free, and a process with tcmalloc or jemalloc aborts.
    os.environ.setdefault("TBB_ENABLE_SANITIZERS", "1")
    core = _import_without_telemetry().Core()
    core.set_property({"ENABLE_MMAP": False})  # A mapped file that is then replaced would crash the process.
    return core


def precisions() -> list[str]:
    """Those that it has for this processor, the fastest first. There are none if it cannot be used."""
    if platform.machine().lower() not in ("x86_64", "amd64"):
        return []
    try:
        core = _core()
    except ImportError:
        return []
    has_bfloat16 = "BF16" in core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    return ["bfloat16", "float32"] if has_bfloat16 else ["float32"]


class OpenVinoNetwork:
    """One output, as a row for each image. Many threads may use it at once.

    It takes the images one by one, so a face's vector does not depend on its batch. With few images in
    progress the cores share each one, and with many each core takes its own.
    """

    def __init__(
        self, file: Path, shape: tuple[int, ...], output: str, precision: str, threads: int | None
    ) -> None:
        self._model = _core().read_model(file)
        self._model.reshape([1, *shape])
        self._output = output
        self._threads = threads or cores.available()
        self._options = {
            "INFERENCE_PRECISION_HINT": _HINTS[precision],
            "INFERENCE_NUM_THREADS": self._threads,
            "ENABLE_CPU_PINNING": False,  # Other threads read the next faces on the same cores.
        }
        self._compiled: dict[tuple[int, str], Any] = {}
        self._in_progress = 0
        self._lock = threading.Lock()

    def __call__(self, batch: np.ndarray) -> np.ndarray:
        with self._lock:
            self._in_progress += len(batch)
        try:
            compiled = self._compiled_for("LATENCY" if self._in_progress < self._threads else "THROUGHPUT")
            requests = [compiled.create_infer_request() for _ in batch]
            for request, image in zip(requests, batch, strict=True):
                request.start_async([image[None]], share_inputs=True)
            for request in reversed(requests):  # This thread then wakes only once.
                request.wait()
            return np.array(
                [request.get_tensor(self._output).data.ravel() for request in requests], np.float32
            )
        finally:
            with self._lock:
                self._in_progress -= len(batch)

    def _compiled_for(self, aim: str) -> Any:
        key = os.getpid(), aim  # A forked process lacks the threads that its parent compiled it with.
        with self._lock:
            if key not in self._compiled:
                options = {**self._options, "PERFORMANCE_HINT": aim}
                self._compiled[key] = _core().compile_model(self._model, "CPU", options)
            return self._compiled[key]
