"""Groups made from the index's columns: by their values, by bands of a number, or by intersecting them."""

import contextlib
import dataclasses
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from tffair.data.index import MAX_AGE, Index
from tffair.data.readers.labels.columns import clean_ages
from tffair.data.readers.tabular.cells import (
    each_distinct,
    is_blank_number,
    missing_markers,
    number_problem,
    to_numbers,
)
from tffair.data.spelling import spelled_alike, usual_spellings
from tffair.errors import InputError
from tffair.notes import Note

JOIN = " & "
_AGE_BAND = (
    r"(?i)\W*(\d+\s*(-|\u2013|to|,)\s*\d+|(more than|over|above|under|below|less than|up to)\s*\d+"
    r"|\d+\s*\+|[<>]=?\s*\d+|[a-z ]+)\W*"
)


@dataclasses.dataclass(frozen=True)
class Bands:
    """A number's band is how many of the rising `edges` it exceeds."""

    edges: tuple[float, ...]

    @property
    def names(self) -> tuple[str, ...]:
        inner = (f"over {low:g} to {high:g}" for low, high in itertools.pairwise(self.edges))
        return f"up to {self.edges[0]:g}", *inner, f"over {self.edges[-1]:g}"

    def codes(self, numbers: np.ndarray) -> np.ndarray:
        """Each number's band, or -1 where it is unknown."""
        return np.where(np.isfinite(numbers), np.searchsorted(self.edges, numbers), -1).astype(np.int32)


AGE_GROUPS = Bands((12, 18, 25, 35, 45, 55, 65))  # As in public implementations of DAL and MTLFace.


class Attribute(NamedTuple):
    """A column, as `--group_by` and `--attributes` name it: `gender`, `age`, or with bands `age:12:40`."""

    column: str
    bands: Bands | None

    @classmethod
    def parse(cls, text: str) -> "Attribute":
        column, *edges = re.split(r":(?=[\s\d.:+-]*$)", text.strip().lower())
        with contextlib.suppress(ValueError):
            numbers = tuple(map(float, edges))
            if all(low < high for low, high in itertools.pairwise(numbers)):
                return cls(column.strip(), Bands(numbers) if numbers else None)
        raise InputError(f"Write a column's bands as their rising upper ends, as in age:12:40, not {text!r}.")

    def labels(self, table: pd.DataFrame, flag: str, source: str) -> pd.Categorical:
        """Each row's class, or "" where it is unknown. The categories are in their natural order."""
        usable = [name for name in table if name not in Index.NO_ATTRIBUTES]
        if self.column not in usable:
            raise InputError(f"--{flag} can use {', '.join(usable)} in {source}, but not {self.column!r}.")
        cells = table[self.column]
        bands = self.bands
        if self.column == "age":
            if Index.AGE_TEXT in table:
                return _age_bands(table[Index.AGE_TEXT], bands, source)
            bands = bands or AGE_GROUPS
        if bands is None:
            cells = spelled_alike(source, cells)
            return pd.Categorical(cells, sorted({"", *cells.unique()}))
        numbers = to_numbers(cells)
        if cells.dtype != float and len(wrong := cells[numbers.isna() & ~is_blank_number(cells)]):
            fault = f"{wrong.iloc[0]!r} {number_problem(wrong.iloc[0], 'is not a number')}"
            raise InputError(f"--{flag} cuts {self.column} into bands, but in {source} its {fault}.")
        return pd.Categorical.from_codes(bands.codes(numbers.to_numpy()) + 1, ["", *bands.names])


def _first_faulty_age(text: pd.Series) -> str:
    return text[~to_numbers(text).between(0, MAX_AGE) & ~is_blank_number(text)].iloc[0]


def _age_bands(text: pd.Series, bands: Bands | None, source: str) -> pd.Categorical:
    """Ages that were written as bands stay as they are."""
    labels = text.astype(object).mask(is_blank_number(text), "")
    is_band = each_distinct(labels, lambda each: each.str.fullmatch(_AGE_BAND) | (each == ""))
    if not is_band.all():
        wrong = labels[~is_band].iloc[0] if to_numbers(labels).isna().all() else _first_faulty_age(text)
        raise InputError(
            f"In {source}, the age {wrong!r} does not fit. Write all ages as numbers of years from 0 to "
            f"{MAX_AGE}, or all as bands such as 20-29, and leave an unknown age empty. A spreadsheet turns "
            "a band such as 3-9 into a date."
        )
    if bands is not None:
        raise InputError(f"The ages in {source} are bands already. Name the column without any of your own.")
    labels = spelled_alike(source, labels.rename("age"))
    by_age = sorted({"", *labels.unique()}, key=lambda name: [*map(int, re.findall(r"\d+", name)), len(name)])
    return pd.Categorical(labels, by_age)


def intersectional_groups(parts: Sequence[pd.Categorical]) -> tuple[np.ndarray, list[str]]:
    """Each row's intersectional group, or -1 if one of its classes is unknown, and those groups' names."""
    shape = [len(part.categories) for part in parts]
    keys = np.ravel_multi_index([part.codes for part in parts], shape)
    known = np.all([part.codes > 0 for part in parts], axis=0)
    present = np.sort(pd.unique(keys[known]))
    classes = [part.categories[n] for part, n in zip(parts, np.unravel_index(present, shape), strict=True)]
    names = [JOIN.join(each) for each in zip(*classes, strict=True)]
    return np.where(known, np.searchsorted(present, keys), -1), names


def regroup(index: Index, columns: Sequence[str]) -> Index:
    """Makes intersectional groups of `columns`. Without any, it only checks the index's own groups."""
    if not columns:
        return index.assign(group=spelled_alike(index.source, index.table["group"]))
    attributes = dict.fromkeys(map(Attribute.parse, columns))
    codes, names = intersectional_groups(
        [each.labels(index.table, "group_by", index.source) for each in attributes]
    )
    return index.assign(group=np.array([*names, ""], object)[codes])


def doubts(index: Index, columns: Sequence[str], markers_settled: bool) -> Iterator[str]:
    """Notes on labels that may not be what they seem, among the identities, the ages and these `columns`."""
    table = index.table
    if Index.AGE_TEXT in table:
        yield Note(
            "ages_not_years",
            f"The ages in {index.source} are not all numbers of years, such as "
            f"{_first_faulty_age(table[Index.AGE_TEXT])!r}, so the measures that need years are left out.",
        )
    if index.identified and table["identity"].dtype.kind != "i":
        people = pd.Series(list(table["identity"].unique()), dtype=object)
        folded = people.str.casefold()
        if len(repeated := folded[folded.duplicated()]):
            one, other, *_ = people[folded == repeated.iloc[0]]
            text = f"The identities {one!r} and {other!r} count as two people. If wrong, spell them alike."
            yield Note("similar_identities", text)
    for column in dict.fromkeys(Attribute.parse(each).column for each in columns):
        if column not in table or column == "age":
            continue
        markers = [] if markers_settled else missing_markers(table[column])
        if markers:
            yield Note(
                "marker_as_class",
                f"In the column {column}, {' and '.join(map(repr, markers))} counts as a class of its own. "
                f"If it means unknown, add --missing={','.join(markers)}. If it is real, --missing= silences "
                "this note.",
            )
        merged = [f"{rare!a} as {usual!a}" for rare, usual in usual_spellings(table[column]).items()]
        if merged:
            examples = ", and ".join(merged[:3])
            yield Note("spellings_merged", f"In the column {column}, tffair reads {examples}.")


def without_markers(index: Index, markers: Sequence[str]) -> Index:
    """Empties the cells that hold one of `markers`, in every column of labels."""
    table = index.table.copy(deep=False)
    lowered = [marker.lower() for marker in markers]
    for name in table.columns.drop(["path", "identity", "split", "age"], errors="ignore"):
        marked = each_distinct(table[name], lambda text: text.str.lower().isin(lowered))
        table[name] = table[name].astype(object).mask(marked, "") if marked.any() else table[name]
    if Index.AGE_TEXT in table:  # A marker such as -1 may have been all that was wrong with the ages.
        table = clean_ages(table.assign(age=table[Index.AGE_TEXT]).drop(columns=Index.AGE_TEXT))
    return dataclasses.replace(index, table=table)


def with_sides(index: Index, column: str | None) -> Index:
    """Marks one of the `column`'s two values, so that only pairs across the two count."""
    if column is None:
        return index
    kinds = Attribute.parse(column).labels(index.table, "pairs_across", index.source)
    names = [name for name in kinds.unique() if name]
    if len(names) != 2 or "" in kinds:
        found = ", ".join(map(repr, kinds.unique()[:5]))
        raise InputError(
            f"--pairs_across={column} needs one of two values in every row, such as document and selfie. "
            f"{index.source} has {found}."
        )
    return index.assign(**{Index.SIDE: kinds == min(names)})
