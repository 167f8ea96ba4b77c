"""The system that `debias` is given, a model or its saved embeddings, with the data to fit and test on."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from tffair.audit.sections import ModelFacts
from tffair.data.index import Index
from tffair.data.protocol import Protocol
from tffair.errors import InputError
from tffair.evaluation.models import open_model, seen_before
from tffair.evaluation.saved import Matched
from tffair.evaluation.splits import open_data, own_splits
from tffair.evaluation.systems import System, name_systems
from tffair.images.faces import require_crops
from tffair.io.embeddings import Origin
from tffair.io.saved_embeddings import ArraySettings, labels_for, numbered, refuse_remedied
from tffair.io.sources import ReadSettings
from tffair.matching.metrics import Metric
from tffair.serving.embedder import Embedder
from tffair.serving.remedied.system import Remedied
from tffair.serving.settings import ForeignSettings, FusionSettings
from tffair.settings import Settings, options_of, refuse_flags


class Original:
    """The system as it is, before any remedy.

    Attributes:
        KIND: The flag that gives such a system.
        FOREIGN_TO_IT: The settings of the other kind.
        index: The data, as it was read.
        splits: How the encoder's own training divided this data, if it did.
    """

    KIND: ClassVar[str]
    FOREIGN_TO_IT: ClassVar[tuple[type[Settings], ...]]
    index: Index
    splits: np.ndarray | None
    metric: Metric
    facts: ModelFacts
    origin: Origin | None
    model: Embedder | None = None

    def __init__(self, given: Any, flags: Mapping[str, Any]) -> None:
        refuse_flags(flags, options_of(self.FOREIGN_TO_IT), f"to --{self.KIND}")
        system, *more = name_systems(given, self.KIND)
        if more:
            raise InputError(f"debias takes one system, but --{self.KIND} names {1 + len(more)}.")
        self.system, self.flags = System(system.name, system.source, {"metric": None, **flags}), flags

    def usable(self, index: Index) -> Index:
        """The images that `unscaled` can be given. Any that are left out get a note."""
        raise NotImplementedError

    def unscaled(self, part: Index) -> np.ndarray:
        """The embeddings, with the lengths that the encoder gave them."""
        raise NotImplementedError

    def notes(self, protocol: Protocol) -> list[str]:
        raise NotImplementedError


class OriginalModel(Original):
    KIND, FOREIGN_TO_IT = "model", (ArraySettings,)
    model: Embedder

    def __init__(self, given: Any, data: Any, flags: Mapping[str, Any]) -> None:
        super().__init__(given, flags)
        if data is None:
            raise InputError("--data is needed: photographs with their people's identities and groups.")
        self.model = open_model(self.system.source, flags)
        if isinstance(self.model, Remedied):
            raise InputError(f"{self.system.name} has a remedy already. Give --model the encoder itself.")
        self.index = open_data(data, flags, self.model.trained_on)
        self.splits = own_splits(self.index, self.model.trained_on)
        self.metric, self.facts = self.model.metric, self.model.facts
        self.origin = self.model.origin
        require_crops(self.index, ReadSettings.from_flags(flags))

    def usable(self, index: Index) -> Index:
        if not self.flags.get("skip_unreadable"):
            return index
        from tffair.pipeline.checks import skip_unreadable  # Only images need TensorFlow.

        readable, _, notes = skip_unreadable(index, None)
        return dataclasses.replace(readable or index, notes=(*index.notes, *notes))

    def unscaled(self, part: Index) -> np.ndarray:
        return self.model.unscaled(part.files())

    def notes(self, protocol: Protocol) -> list[str]:
        known = self.splits is not None
        seen = seen_before(
            self.system.source, self.model, self.index if known else None, protocol, self.splits
        )
        return [*seen, *self.model.notes]


class OriginalEmbeddings(Original):
    KIND, FOREIGN_TO_IT = "embeddings", (FusionSettings, ForeignSettings)

    def __init__(self, given: Any, data: Any, flags: Mapping[str, Any]) -> None:
        super().__init__(given, flags)
        self.index = open_data(labels_for(self.system.source, data), flags, None, labels_only=True)
        self._matched = Matched.of(self.system, self.index)
        refuse_remedied(self._matched.stored)
        self.splits, self.metric = self._matched.splits, self._matched.metric
        self.facts = ModelFacts(kind="embeddings")
        self.origin = self._matched.stored.origin

    def usable(self, index: Index) -> Index:
        return numbered(index)

    def unscaled(self, part: Index) -> np.ndarray:
        return self._matched.unscaled(part)

    def notes(self, protocol: Protocol) -> list[str]:
        known = self.splits is not None
        return [
            *seen_before(None, None, self.index if known else None, protocol, self.splits),
            *self._matched.notes,
        ]
