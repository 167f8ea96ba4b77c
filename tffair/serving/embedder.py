"""What the commands need of any model. It loads without TensorFlow."""

import functools
import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tffair import storage
from tffair.audit.sections import ModelFacts, Threshold
from tffair.data.index import Index
from tffair.errors import InputError
from tffair.io.embeddings import Embeddings, Origin
from tffair.io.saved_embeddings import refuse_remedied
from tffair.matching.metrics import COSINE, Metric
from tffair.matching.remedies.profile import Profile
from tffair.serving.metadata import FittedTo, TrainedOn

MOST_UNFAMILIAR = 0.25  # Odd images give a few such embeddings, and another encoder gives most.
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
        thresholds: Those that it serves, if it has any.
        objections: Why its own report says not to deploy it.
        stage: What its rows are: an "encoder"'s, an "adapter"'s or a "remedy"'s.
        fitted_to: The embeddings that it takes, as far as that is known.
        input_flags: The flags that say how it is fed, with the values that are in effect.
        knows_metric: False if the cosine is only assumed.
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
    objections: Sequence[str] = ()
    stage = "encoder"
    fitted_to: FittedTo | None = None
    input_flags: Mapping[str, Any] = {}
    knows_metric = True

    @functools.cached_property
    def sha256(self) -> str | None:
        """A model in memory has none."""
        contents = self.contents()
        return storage.digest(contents) if contents else None

    @functools.cached_property
    def origin(self) -> Origin | None:
        """That of its rows. The same weights give other vectors if they are fed otherwise."""
        if self.sha256 is None:
            return None
        keys = ("mirror", "input", "input_mean", "input_std", "input_standardise")
        feeding = [self.facts.get(key) for key in keys if self.stage != "remedy"]
        return Origin(storage.digest([json.dumps([self.sha256, *feeding]).encode()]), self.stage)

    @functools.cached_property
    def profile(self) -> Profile | None:
        return None if self.fitted_to is None else Profile.of_json(self.fitted_to["profile"])

    def require_its_input(self, stored: Embeddings) -> None:
        """Refuses embeddings that are not from the encoder that it was fitted to."""
        refuse_remedied(stored)
        advice = "Give the embeddings of the encoder that it was fitted to."
        if stored.origin is not None and stored.origin == self.origin:
            raise InputError(f"{stored.name} has passed through this model already. {advice}")
        expected = (self.fitted_to or {}).get("model_digest")
        if stored.origin is not None and expected is not None:
            if stored.origin.model_digest != expected:
                raise InputError(
                    f"{stored.name} was made by {stored.origin.describe()}, but this model takes the vectors "
                    f"of {expected[:12]}. {advice}"
                )
        elif self.profile is not None and stored.vectors.shape[1] == len(self.profile.centre):
            share = self.profile.share_unfamiliar(stored.vectors)
            if share > MOST_UNFAMILIAR:
                raise InputError(
                    f"Of {stored.name}, {share:.0%} do not look like the vectors that this model was fitted "
                    f"on, so their scores would mean nothing. {advice}"
                )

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
