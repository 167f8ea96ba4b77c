"""Turns a column of the index, such as age or pose, into classes."""

import dataclasses

import numpy as np

from tffair.data.bands import AGE_GROUPS, Bands
from tffair.data.index import Index
from tffair.data.readers.cells import is_blank_number, to_numbers
from tffair.data.readers.grouping import Attribute
from tffair.errors import InputError

_NUMERIC_CLASSES = 8
_MOST_CLASSES = 1000
_NUMBER_WITH_SIGNS = r"\W*\d[\d.,]*\W*"


@dataclasses.dataclass(frozen=True)
class Nuisance:
    """The classes of one column. Those of a number are its `bands`, and text has none."""

    column: str
    classes: tuple[str, ...]
    bands: Bands | None = None

    @classmethod
    def fit(cls, train: Index, column: str) -> "Nuisance":
        """Age has DAL's eight groups. Other numbers are cut at their octiles, and text is taken as it is."""
        usable = [
            name
            for name in train.table
            if name not in ("path", "identity", "split", Index.ROW, Index.AGE_TEXT)
        ]
        if column not in usable:
            raise InputError(
                f"--dal_nuisance must be one of {', '.join(usable)} for this data, not {column!r}."
            )
        if column == "age" and Index.AGE_TEXT in train.table:
            written = Attribute("age", None).labels(train.table, "dal_nuisance", train.source)
            train = dataclasses.replace(
                train, table=train.table.assign(**{Index.AGE_TEXT: written.astype(object)})
            )
            column = Index.AGE_TEXT
        numbers = _numbers(train, column)
        known = numbers[np.isfinite(numbers)]
        cells = train.table[column]
        if column == "age":
            nuisance = cls(column, AGE_GROUPS.names, AGE_GROUPS)
        elif (
            cells[np.isfinite(numbers) | cells.str.fullmatch(_NUMBER_WITH_SIGNS)].nunique() > _NUMERIC_CLASSES
        ):
            stray = cells[~np.isfinite(numbers) & ~is_blank_number(cells)]
            if len(stray):
                raise InputError(
                    f"The column {column!r} of {train.source} holds numbers, but also {stray.iloc[0]!r}. "
                    "Write each as a plain number such as -12.5, or leave the cell empty."
                )
            edges = np.quantile(known, np.arange(1, _NUMERIC_CLASSES) / _NUMERIC_CLASSES)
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


def _numbers(index: Index, column: str) -> np.ndarray:
    return index.column(column) if column == "age" else to_numbers(index.table[column]).to_numpy()
