"""What the commands need of any model. It loads without TensorFlow."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tffair.audit.report import Calibration
from tffair.audit.sections import ModelFacts
from tffair.data.index import Index
from tffair.errors import InputError
from tffair.matching.metrics import COSINE, Metric
from tffair.serving.metadata import Threshold, TrainedOn

Change = Callable[[np.ndarray], np.ndarray]  # Of an image's grey levels.


def files_of(model: Path) -> list[Path]:
    """The file itself, or a SavedModel's graph and weights."""
    if model.is_file():
        return [model]
    return [model / "saved_model.pb", *sorted((model / "variables").glob("variables.data-*"))]


class Embedder:
    """A model, ours or foreign.

    Attributes:
        facts: What a report says of it.
        estimates: The groups that it estimates internally.
        groups: Those that it can be told instead.
        told: The groups that it must be told, if any.
        metric: How its rows are compared.
        notes: What a reader of its results should know, including what it noticed while embedding.
        trained_on: How to recognise its training data and find the held-out people, if that is known.
        thresholds: Those of its own audit, if it has one.
        calibration: The same, if they are part of the system, so that later audits use them too.
    """

    facts: ModelFacts
    takes_images = True
    estimates: Sequence[str] = ()
    groups: Sequence[str] = ()
    told: Sequence[str] = ()
    metric: Metric = COSINE
    notes: Sequence[str] = ()
    trained_on: TrainedOn | None = None
    thresholds: Sequence[Threshold] = ()
    calibration: Calibration | None = None

    def embed(
        self, files: Sequence[str], groups: Sequence[str] | None = None, change: Change | None = None
    ) -> np.ndarray:
        """Returns rows [len(files), D] for its `metric`. An empty entry of `groups` is left to the model."""
        raise NotImplementedError

    def of_embeddings(self, vectors: np.ndarray, groups: Sequence[str] | None = None) -> np.ndarray:
        """The same rows, from the embeddings that its encoder gave."""
        raise InputError(
            "This model takes images. Embeddings are for a debias run, or a run that was trained on them."
        )

    def unscaled(
        self, files: Sequence[str], groups: Sequence[str] | None = None, change: Change | None = None
    ) -> np.ndarray:
        """The same rows with the lengths that the model gave them, for pooling."""
        return self.embed(files, groups, change)

    def contents(self) -> Sequence[Path | bytes]:
        """The files or bytes that identify it."""
        return []

    def needed_groups(self, index: Index) -> list[str] | None:
        """The images' groups, if it cannot embed them without."""
        return None

    def store(self, folder: Path) -> tuple[str, Mapping[str, Any]] | None:
        """Copies it into `folder`, if it is a file. Returns its name there, and the flags that open it."""
        return None
