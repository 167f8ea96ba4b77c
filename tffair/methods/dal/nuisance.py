"""What DAL takes out, such as age or pose: a column's classes, and its directions in the embedding."""

import dataclasses

import numpy as np
import pandas as pd

from tffair.data.index import Index
from tffair.data.readers.labels.grouping import AGE_GROUPS, Attribute, Bands
from tffair.data.readers.tabular.cells import is_blank_number, to_numbers
from tffair.errors import InputError
from tffair.layers.decorrelation import ResidualFactorisation
from tffair.matching.remedies.base import Labels, RemediedFaces
from tffair.matching.remedies.geometry import NuisanceRemoval

_NUMERIC_CLASSES = 8  # As many as the paper's age groups.
_MOST_CLASSES = 1000  # A choice: a column with more values is likely to hold identifiers.


@dataclasses.dataclass(frozen=True)
class Nuisance:
    """The classes of one column. Those of a number are its `bands`, and text has none."""

    column: str
    classes: tuple[str, ...]
    bands: Bands | None = None

    @classmethod
    def fit(cls, train: Index, column: str) -> "Nuisance":
        """Age has DAL's eight groups. Other numbers are cut at their octiles, and text is taken as it is."""
        reserved = ("path", "identity", "split", Index.ROW, Index.AGE_TEXT)
        usable = [name for name in train.table if name not in reserved]
        if column not in usable:
            raise InputError(
                f"--dal_nuisance must be one of {', '.join(usable)} for this data, not {column!r}."
            )
        if column == "age" and Index.AGE_TEXT in train.table:
            written = Attribute("age", None).labels(train.table, "dal_nuisance", train.source)
            column = Index.AGE_TEXT
            train = train.assign(**{column: written.astype(object)})
        numbers = _numbers(train, column)
        cells = train.table[column]
        if column == "age":
            nuisance = cls(column, AGE_GROUPS.names, AGE_GROUPS)
        elif _count_numbers(cells, numbers) > _NUMERIC_CLASSES:
            stray = cells[~np.isfinite(numbers) & ~is_blank_number(cells)]
            if len(stray):
                raise InputError(
                    f"The column {column!r} of {train.source} holds numbers, but also {stray.iloc[0]!r}. "
                    "Write each as a plain number such as -12.5, or leave the cell empty."
                )
            edges = np.quantile(
                numbers[np.isfinite(numbers)], np.arange(1, _NUMERIC_CLASSES) / _NUMERIC_CLASSES
            )
            bands = Bands(tuple(np.unique(edges).tolist()))
            nuisance = cls(column, bands.names, bands)
        else:
            nuisance = cls(column, tuple(train.names(column)))
        count = len(set(nuisance.codes(train)) - {-1})
        if not 2 <= count <= _MOST_CLASSES:
            raise InputError(
                f"DAL needs 2 to {_MOST_CLASSES} classes of {column!r} among the training images, and "
                f"{train.source} has {count}. Fill in that column, or name another with --dal_nuisance."
            )
        return nuisance

    def codes(self, index: Index) -> np.ndarray:
        """Each row's class, or -1 where it is unknown."""
        if self.bands is None:
            return index.codes(self.column, self.classes)
        return self.bands.codes(_numbers(index, self.column))

    def targets(self, index: Index) -> np.ndarray | None:
        """What a regression should predict, if the column is numeric. Faces change with the log of age."""
        if self.bands is None:
            return None
        numbers = _numbers(index, self.column)
        return np.log1p(numbers) if self.column == "age" else numbers


def _count_numbers(cells: pd.Series, numbers: np.ndarray) -> int:
    """The distinct values that are numbers, or would be without a sign such as % or °."""
    return cells[np.isfinite(numbers) | cells.str.fullmatch(r"\W*\d[\d.,]*\W*")].nunique()


def _numbers(index: Index, column: str) -> np.ndarray:
    return index.column(column) if column == "age" else to_numbers(index.table[column]).to_numpy()


def nuisance_axes(vectors: np.ndarray, index: Index, nuisance: Nuisance) -> np.ndarray:
    """The orthonormal columns that the remedy `nuisance` of `debias` would project out.

    They follow the changes within each person, or those among all images if nobody's nuisance varies.
    """
    numbers = nuisance.targets(index)
    codes = nuisance.codes(index)
    if numbers is None:
        terms = np.where(codes[:, None] < 0, np.nan, codes[:, None] == np.arange(len(nuisance.classes)))
    else:
        terms = ((numbers - np.nanmean(numbers)) / np.nanstd(numbers))[:, None] ** [1, 2, 3]
    people = pd.factorize(index.column("identity"))[0]
    if not (pd.DataFrame(terms).groupby(people).nunique() > 1).any(axis=None):
        people = np.zeros_like(people)
    labels = Labels(people, codes, len(nuisance.classes), terms, np.zeros_like(people))
    removal = NuisanceRemoval.fit(RemediedFaces(vectors, vectors, False), labels)
    return removal.axes[:, removal.shares > 0]


def project_out(layer: ResidualFactorisation, axes: np.ndarray) -> None:
    """Makes a neutral `layer` remove the `axes`. Each takes two hidden units: u = ReLU(u) - ReLU(-u)."""
    axes = axes[:, : len(axes) // 2]
    both = np.hstack([axes, -axes])
    first, second = layer.kernel1.numpy(), layer.kernel2.numpy()
    first[:, : both.shape[1]] = both
    second[: both.shape[1]] = both.T
    layer.kernel1.assign(first)
    layer.kernel2.assign(second)
