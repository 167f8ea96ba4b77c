"""Chooses the fastest way to run an ONNX encoder that still gives its own vectors.

The choice depends on the file, the processor and the flags. It never depends on a timing, or on what was
embedded before, so one machine always gives a face the same vector.
"""

import contextlib
import contextvars
import threading
from collections.abc import Callable, Iterator

import numpy as np

from tffair.console import say
from tffair.inference import openvino_networks
from tffair.inference.encoders import Run
from tffair.inference.onnx_models import OnnxGraph, files_of_onnx

# A choice. With fewer bytes of weights, a network takes less time than reading its images does.
SMALLEST_COMPILED = 2**20
# How far vectors may move, as a share of the usual distance between two faces. Each limit is about twice
# the most that we saw, with dlib and two MobileFaceNets. In float32 they moved by less than 1e-5.
MOST_CHANGE = {"float32": 1e-3, "bfloat16": 0.05, "int8": 0.3}
_FOR_FEW_FACES = contextvars.ContextVar("for_few_faces", default=False)


@contextlib.contextmanager
def for_few_faces() -> Iterator[None]:
    """An encoder that is first used here is not compiled, since that would take longer than it saves."""
    token = _FOR_FEW_FACES.set(True)
    try:
        yield
    finally:
        _FOR_FEW_FACES.reset(token)


class FastestRun:
    """Gives a row for each image of a batch, as `exact` does in ONNX Runtime.

    On first use, it tries OpenVINO on the `sample`, which is a batch of several people with its exact rows.
    """

    def __init__(
        self, graph: OnnxGraph, exact: Run, sample: Callable[[], tuple[np.ndarray, np.ndarray]]
    ) -> None:
        self._graph = graph
        self._file = graph.file.absolute()
        self._is_small = _is_small(graph)
        self._exact = exact
        self._sample = sample
        self._chosen: tuple[str, Run] | None = None
        self._choosing = threading.Lock()

    @property
    def runtime(self) -> str:
        return self._choice()[0]

    def __call__(self, batch: np.ndarray) -> np.ndarray:
        _, run = self._choice()
        rows = run(batch)
        # Our exports refuse an image by giving NaN, and OpenVINO's rounding must not be the cause.
        failed = ~np.isfinite(rows).all(axis=1)
        if failed.any() and run is not self._exact:
            rows[failed] = self._exact(batch[failed])
        return rows

    def _choice(self) -> tuple[str, Run]:
        with self._choosing:
            if self._chosen is None:
                self._chosen = self._first_that_agrees() or ("ONNX Runtime", self._exact)
            return self._chosen

    def _precisions(self) -> list[str]:
        """Those of OpenVINO that are worth trying, the fastest first."""
        settings = self._graph.runtime
        is_quantised = self._graph.is_quantised
        would_not_pay = self._is_small or (_FOR_FEW_FACES.get() and not settings.precision)
        # The runtimes round int8 differently, so it always takes the one that set its thresholds.
        if settings.provider is not None or (would_not_pay and not is_quantised):
            return []
        precisions = openvino_networks.precisions()
        return precisions[-1:] if is_quantised or settings.precision == "float32" else precisions

    def _first_that_agrees(self) -> tuple[str, Run] | None:
        graph = self._graph
        precisions = self._precisions()
        if not precisions:
            return None
        sample, expected = self._sample()
        for precision in precisions:
            try:
                network = openvino_networks.OpenVinoNetwork(
                    self._file, sample.shape[1:], graph.fetched, precision, graph.runtime.threads
                )
                change = relative_change(np.vstack([network(image[None]) for image in sample]), expected)
            except Exception:  # It lacks an operator, or the graph needs a batch of another size.
                break
            name = "int8" if graph.is_quantised else precision
            if change <= MOST_CHANGE[name]:
                say(f"The encoder runs in OpenVINO, in {name}.")
                return f"OpenVINO, {name}", network
        say("The encoder runs in ONNX Runtime, since OpenVINO does not reproduce its embeddings.")
        return None


def _is_small(graph: OnnxGraph) -> bool:
    """A small file's weights may lie beside it."""
    if graph.file.stat().st_size >= SMALLEST_COMPILED:
        return False
    return sum(file.stat().st_size for file in files_of_onnx(graph.file)) < SMALLEST_COMPILED


def relative_change(found: np.ndarray, expected: np.ndarray) -> float:
    """The root mean square distance between each row and its own, over that between different rows.

    Vectors may share a large mean, so a change that is small against their length can still change scores.
    """
    squared_change = np.square(found - expected.astype(float)).sum(axis=1).mean()
    squared_distance = 2 * expected.var(axis=0, ddof=1, dtype=float).sum()
    return float(np.sqrt(squared_change / squared_distance)) if squared_distance > 0 else np.inf
