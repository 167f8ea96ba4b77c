"""Templates: sets of one person's images, which are pooled into one embedding each."""

import dataclasses
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

from tffair.data.index import Index
from tffair.data.readers.tabular.cells import to_numbers
from tffair.errors import InputError
from tffair.matching.metrics import Metric, row_blocks
from tffair.settings import Settings, setting

_SHARED = {"identity": "people", "split": "splits", "role": "roles", "gallery": "galleries"}
_OF_IMAGES = ("path", "template", "media", "quality", Index.ROW)


@dataclasses.dataclass(frozen=True)
class TemplateSettings(Settings):
    templates: bool | None = setting(
        None, "Pool the images of each template in the data, and compare those. Default: only for IJB sets."
    )
    quality: bool = setting(True, "Weigh a template's images by the column quality, if there is one.")

    def apply_to(self, index: Index) -> bool:
        return index.template_pairs is not None if self.templates is None else self.templates


@dataclasses.dataclass(frozen=True, eq=False)
class Templates:
    """A medium, such as a video, is the mean of its weighted images. A template is the sum of its media.

    Attributes:
        index: A row for each template, with its name as the `path`. A label that differs between its images
            is left empty, and its age is their mean.
        weights: [templates, images]. Each row is scaled to add up to 1, which keeps a distance's scale.
    """

    images: Index
    index: Index
    weights: sparse.csr_array

    @classmethod
    def of(cls, images: Index, with_quality: bool = True) -> "Templates":
        table, source = images.table, images.source
        if "template" not in table:
            raise InputError(f"--templates needs a column named template, which {source} lacks.")
        if (blank := table["template"] == "").any():
            image = table["path"][blank.argmax()] or f"row {blank.argmax() + 1}"
            raise InputError(f"In {source}, {image} has no template. With --templates every image needs one.")
        codes, names = pd.factorize(table["template"])
        weights = _quality(images) if with_quality else np.ones(len(table))
        if "media" in table:  # An image without a medium is one by itself.
            media = np.where(table["media"] == "", -1 - table.index, pd.factorize(table["media"])[0])
            weights = weights / pd.Series(weights).groupby([codes, media]).transform("size").to_numpy()
        if not (totals := np.bincount(codes, weights)).all():
            raise InputError(
                f"In {source}, every image of the template {names[totals.argmin()]!r} has quality 0."
            )
        matrix = sparse.csr_array((weights / totals[codes], (codes, np.arange(len(table)))))
        labels = _labels(images, codes).assign(path=names)
        return cls(images, dataclasses.replace(images, table=labels, root=Path(), of_templates=True), matrix)

    def without(self, refused: np.ndarray) -> "Templates":
        """The marked images lose their weight. A template that has no other is left with none."""
        weights = sparse.csr_array(self.weights.multiply(~refused))
        weights.eliminate_zeros()
        totals = weights.sum(axis=1)
        weights.data /= np.repeat(totals, np.diff(weights.indptr))
        return dataclasses.replace(self, weights=weights)

    def first_images(self) -> np.ndarray:
        """Each template's, as a row of `images`."""
        return self.weights.indices[self.weights.indptr[:-1]]

    def pool(
        self, rows: np.ndarray, vectors: Callable[[np.ndarray], np.ndarray], metric: Metric
    ) -> np.ndarray:
        """The prepared embeddings of these templates. `vectors` gives the images' own, at their lengths."""
        chosen = self.weights[rows]
        pooled = []
        for block in row_blocks(len(rows), 1024 * chosen.nnz // max(len(rows), 1)):  # As if of 1,024 numbers.
            part = chosen[block]
            used = np.unique(part.indices)
            own = vectors(used)
            pooled.append(metric.prepare(part[:, used].astype(np.result_type(own, np.float32)) @ own))
        return np.vstack(pooled)


def _quality(images: Index) -> np.ndarray:
    cells = images.table.get("quality")
    if cells is None or (cells == "").all():
        return np.ones(len(images))
    numbers = to_numbers(cells).to_numpy(float)
    if (wrong := ~(np.isfinite(numbers) & (numbers >= 0))).any():
        raise InputError(
            f"In {images.source}, the template {images.table['template'][wrong.argmax()]!r} has the quality "
            f"{cells[wrong.argmax()]!r}. Give every image a weight of 0 or more, or set --noquality."
        )
    return numbers


def _labels(images: Index, codes: np.ndarray) -> pd.DataFrame:
    table = images.table.drop(columns=[*_OF_IMAGES, *Index.LANDMARKS], errors="ignore")
    first = np.unique(codes, return_index=True)[1]
    labels = table.iloc[first].reset_index(drop=True)
    for column in table.columns.drop("age"):
        cells = table[column].str.lower() if column == "role" else table[column]
        if column not in _SHARED:  # An image without the label does not count against the others.
            labels[column] = cells.mask(cells == "").groupby(codes).first().fillna("")
        usual = (cells.to_numpy()[first] if column in _SHARED else labels[column].to_numpy())[codes]
        differs = (cells != usual) & ((cells != "") | (column in _SHARED))
        if column in _SHARED and differs.any():
            row = differs.argmax()
            raise InputError(
                f"In {images.source}, the template {images.table['template'][row]!r} has images of two "
                f"{_SHARED[column]}, {usual[row]!r} and {cells[row]!r}. Give each template a name of its own."
            )
        labels.loc[np.unique(codes[differs]), column] = ""
    return labels.assign(age=table["age"].groupby(codes).mean())
