"""The index: one row an image, whatever the source."""

import dataclasses
import functools
import hashlib
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from tffair import storage
from tffair.data.image_paths import holder
from tffair.data.report_schema import ImageCounts

SPLITS = ("train", "val", "test")
MAX_AGE = 130  # Older than anyone has been, so a higher number is a fault or a code.


@dataclasses.dataclass(frozen=True, eq=False)
class Index:
    """A table of images.

    Attributes:
        table: `path`, `identity`, `group` and `split` are text, empty where unknown. `age` is a float, NaN
            where unknown. Any other column is text.
        root: The folder that paths are relative to.
        source: The data's name in messages.
        layout: How the source was read, in words.
        synthetic: Whether the faces are synthetic.
        in_folder_order: Whether the rows' order is only how we sort a folder's names.
        identified: Whether the identities are real. In a pack they only tell the two kinds of pair apart.
        notes: What the user should know about the reading.
        template_pairs: The list of pairs of templates that comes with the set, if one does.
        of_templates: Whether a row stands for a template, and not for an image.
        derived: The columns that only repeat parts of another, and so are no part of the fingerprint.
    """

    ROW: ClassVar[str] = "Row"  # A column for numbering the rows. Those of users are in lower case.
    AGE_TEXT: ClassVar[str] = "Age"  # The ages as they were written, if they are not all numbers of years.
    SIDE: ClassVar[str] = "Side"  # True or false, where only pairs across two kinds of image count.
    LIKELY: ClassVar[str] = "Likely"  # Marks the images whose identity was guessed from their faces.
    NO_ATTRIBUTES: ClassVar[tuple[str, ...]] = ("path", "identity", "split", ROW, AGE_TEXT, SIDE, LIKELY)
    LANDMARKS: ClassVar[list[str]] = [f"{axis}{point}" for point in range(1, 6) for axis in "xy"]

    table: pd.DataFrame
    root: Path
    source: str
    layout: str
    synthetic: bool = False
    notes: tuple[str, ...] = ()
    identified: bool = True
    in_folder_order: bool = False
    template_pairs: Path | None = None
    of_templates: bool = False
    derived: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        blanks = {"group": "", "age": np.nan, "split": ""}
        absent = {name: blank for name, blank in blanks.items() if name not in self.table}
        object.__setattr__(self, "table", self.table.assign(**absent).reset_index(drop=True))

    def __len__(self) -> int:
        return len(self.table)

    def column(self, name: str) -> np.ndarray:
        return self.table[name].to_numpy()

    def files(self) -> list[str]:
        root = "" if self.root == Path() else os.path.join(self.root, "")
        return [path if os.path.isabs(path) else root + path for path in self.table["path"].tolist()]

    def take(self, rows: np.ndarray) -> "Index":
        """Selects rows by position or by mask."""
        return dataclasses.replace(self, table=self.table.iloc[rows])

    def assign(self, /, **columns: Any) -> "Index":
        """A copy in which these columns are added or replaced."""
        return dataclasses.replace(self, table=self.table.assign(**columns))

    def split(self, name: str) -> "Index":
        return self.take(self.column("split") == name)

    @property
    def is_split(self) -> bool:
        return bool((self.table["split"] != "").any())

    def names(self, column: str) -> list[str]:
        """The sorted values of a text column, without the empty one."""
        return sorted(set(self.table[column].unique()) - {""})

    def codes(self, column: str, names: Sequence[str]) -> np.ndarray:
        """Each row's position in `names`, or -1."""
        return pd.Index(names, dtype=object).get_indexer(self.table[column]).astype(np.int32)

    def person_groups(self) -> pd.Series:
        """Each person's most frequent group, or "" if no row of theirs has one."""
        known = self.table[self.table["group"] != ""]
        counts = known.groupby(["identity", "group"]).size().sort_values(ascending=False, kind="stable")
        groups = counts.reset_index().drop_duplicates("identity").set_index("identity")["group"]
        return groups.reindex(self.names("identity"), fill_value="")

    def counts(self) -> ImageCounts:
        return {
            "images": len(self),
            "people": int(self.table["identity"].nunique()),
            "without_group": int((self.table["group"] == "").sum()),
            "without_age": int(self.table["age"].isna().sum()),
        }

    def fingerprint(self) -> str:
        """A digest of the labels and the files' sizes. It survives moving or copying the data."""
        size_of = functools.lru_cache(1)(_size)  # The images of a RecordIO set share one file.
        sizes = [size_of(holder(file)) for file in self.files()]
        labels = self.table.drop(columns=list(self.derived)).sort_index(axis=1)
        text = labels.to_csv(index=False, lineterminator="\n")
        return hashlib.sha256(f"{text}{sizes}".encode(errors="surrogateescape")).hexdigest()


def _size(file: str) -> int:
    try:
        return os.stat(file).st_size
    except OSError:
        return -1


def digest_of_images(files: Iterable[str]) -> str:
    """Unlike a fingerprint, it reads every file. It passes over those that cannot be opened."""
    held = dict.fromkeys(map(holder, files))
    return storage.digest(Path(file) for file in held if os.path.isfile(file) and os.access(file, os.R_OK))
