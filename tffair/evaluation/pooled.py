"""A model as it embeds templates."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from tffair.data.index import Index
from tffair.evaluation.templates import Templates
from tffair.serving.embedder import Change, Embedder


class Pooled(Embedder):
    """It takes templates' names in place of files.

    A remedy's thresholds are for single images, so it has none.
    """

    def __init__(self, model: Embedder, templates: Templates) -> None:
        self._model, self._templates = model, templates
        self.facts, self.metric, self.groups, self.told = model.facts, model.metric, model.groups, model.told

    def embed(
        self, files: Sequence[str], groups: Sequence[str] | None = None, change: Change | None = None
    ) -> np.ndarray:
        templates, images = self._templates, self._templates.images.files()
        rows = pd.Index(templates.index.column("path")).get_indexer(files)
        entries = templates.weights[rows].tocoo()
        wanted = pd.DataFrame(
            {"file": np.take(np.array(images, object), entries.col), "group": ""}, entries.col
        )
        if groups is not None:
            wanted["group"] = np.take(np.array(groups, object), entries.row)
        distinct = wanted.drop_duplicates()  # Templates may share an image.
        vectors = self._model.unscaled(
            distinct["file"].tolist(), groups and distinct["group"].tolist(), change
        )
        places = np.zeros(len(images), int)
        places[entries.col] = wanted.groupby(["file", "group"], sort=False).ngroup()
        self.notes = self._model.notes
        return templates.pool(rows, lambda own: vectors[places[own]], self.metric)

    def needed_groups(self, index: Index) -> list[str] | None:
        return self._model.needed_groups(index)
