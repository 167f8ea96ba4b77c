"""Labels for data that lacks them, from a table or a `.lst` file beside it."""

import dataclasses
import re
from collections.abc import Collection, Mapping
from pathlib import Path

import pandas as pd

from tffair.data.index import Index
from tffair.data.readers.labels.columns import clean_labels, clean_paths, refuse_two_splits
from tffair.data.readers.tabular.cells import each_distinct, refuse_empty, refuse_rows
from tffair.data.readers.tabular.delimited_text import numbered_lines
from tffair.data.readers.tabular.tables import Columns, read_table
from tffair.data.spelling import as_seen, in_any_case
from tffair.errors import InputError
from tffair.notes import Note

_LST_LINE = re.compile(r"\s*(?!\d+\s)\S.*?\s+(\d+)\s+(\d+)\s*")


def list_near(records: Path, people: Collection[str]) -> Path | None:
    """The one `.lst` of groups beside the records. im2rec's lists have another form.

    BUPT has its list one folder higher. That one is taken only if it names exactly these `people`.
    """

    def has_groups(path: Path) -> bool:
        with path.open("rb") as file:
            return bool(_LST_LINE.fullmatch(file.readline(4096).decode("latin1")))

    found = list(filter(has_groups, records.parent.glob("*.lst")))
    if not found:
        above = filter(has_groups, records.resolve().parent.parent.glob("*.lst"))
        found = [path for path in above if set(_read_list(path)["identity"]) == set(people)]
    return found[0] if len(found) == 1 else None


def _read_list(path: Path) -> pd.DataFrame:
    rows: dict[tuple[str, str], int] = {}
    for line, text in numbered_lines(path).items():
        if not (match := _LST_LINE.fullmatch(text)):
            raise InputError(f"{path}, line {line}: expected a path, a person's number and a group's number.")
        rows.setdefault((str(int(match[1])), match[2]), line)
    return pd.DataFrame(list(rows), list(rows.values()), ["identity", "group"])


def _spelled(names: pd.Series) -> pd.Series:
    return each_distinct(names, lambda distinct: distinct.map(as_seen))


def _values(column: pd.Series) -> set[str]:
    return {in_any_case(str(each)) for each in column.dropna().unique()} - {""}


def _is_one_labelling(own: pd.Series, added: pd.Series) -> bool:
    """Races may be added to races, but they must not be mixed with genders."""
    return pd.api.types.is_numeric_dtype(own) or bool(_values(own) & _values(added))


def with_labels(index: Index, path: Path, renames: Mapping[str, str]) -> Index:
    """Rows are matched by `path` if the table has that column, and otherwise by `identity`.

    An image without a row keeps its own labels, unless the table labels its images in another way.
    """
    if path.suffix.lower() == ".lst":
        table = _read_list(path)
    else:
        columns = Columns([("path",), ("identity",)], renames)
        table = clean_labels(str(path), read_table(path, str(path), columns))
    key = "path" if "path" in table else "identity"
    if key == "path":
        table = table.assign(path=clean_paths(table["path"])).drop(columns="identity", errors="ignore")
    table = table.assign(**{key: _spelled(table[key])}).drop_duplicates()
    wanted = _spelled(index.table[key])
    refuse_empty(path, table[key])
    refuse_rows(path, table[key], table[key].duplicated(), "is listed twice, with other labels")
    missing = ~wanted.isin(table[key])
    if missing.all() or ("split" in table and missing.any()):
        raise InputError(
            f"{path} has no row for the {key} {index.table[key][missing].iloc[0]!r} of {index.source}. "
            "--labels must match some of the data, and all of it to give a split."
        )
    added = table.set_index(key).reindex(wanted).reset_index(drop=True)
    text = added.columns.drop("age", errors="ignore")
    added[text] = added[text].fillna("")
    sentences = [f"{path} gives the {', '.join(dict.fromkeys(added.columns.str.lower()))}."]
    if missing.any():
        sentences.append(f"It has no row for {missing.sum():,} of the images.")
    for column in added.columns.intersection(index.table.columns):
        own = index.table[column].reset_index(drop=True)
        if _is_one_labelling(own, added[column]):
            added[column] = added[column].mask(missing.to_numpy(), own)
        elif _values(own):
            sentences.append(f"Its {column} has other values than the data's own, and replaces that.")
    joined = index.table.assign(**added)
    refuse_two_splits(index.source, joined.rename_axis("row"))
    note = Note("side_table", " ".join(sentences))
    return dataclasses.replace(index, table=joined, notes=(*index.notes, note))
