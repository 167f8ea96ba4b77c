"""Five landmarks for each image: both eyes, the nose and the mouth's corners, from the image's left."""

from pathlib import Path, PurePosixPath

import numpy as np
import pandas as pd

from tffair.data.index import Index
from tffair.data.readers.tabular.cells import is_blank_number, refuse_rows, to_numbers
from tffair.data.readers.tabular.delimited_text import numbered_lines
from tffair.errors import InputError


def given(index: Index) -> np.ndarray:
    """[N, 5, 2] from the index's columns, with NaN for an image that has none."""
    if set(Index.LANDMARKS).isdisjoint(index.table):
        return np.full((len(index), 5, 2), np.nan)
    if absent := [name for name in Index.LANDMARKS if name not in index.table]:
        raise InputError(f"{index.source} has landmarks, but lacks {absent[0]}. Give x1, y1 to x5, y5.")
    cells = index.table.set_index("path").rename_axis("image")
    numbers = cells[Index.LANDMARKS].apply(to_numbers)
    blank = cells[Index.LANDMARKS].apply(is_blank_number)
    for name in Index.LANDMARKS:
        wrong = ~np.isfinite(numbers[name]) & ~blank.all(axis=1)
        refuse_rows(index.source, cells[name], wrong, "is no number; give all ten or none")
    return numbers.to_numpy().reshape(-1, 5, 2)


def from_lists(index: Index, lists: list[Path]) -> Index:
    """The index with the landmarks of lists whose lines are a path, a label and ten numbers.

    Their paths start elsewhere than ours, so they are matched by as much of their end as tells images apart.
    """
    rows = {}
    for path in lists:
        for line, text in numbered_lines(path).items():
            fields = text.strip().split("\t" if "\t" in text else None)
            if len(fields) != 2 + len(Index.LANDMARKS):
                raise InputError(f"{path}, line {line}: expected a path, a label and ten coordinates.")
            parts = PurePosixPath(fields[0].replace("\\", "/")).parts
            # One name can recur across groups, and RFW has a list for each.
            groups = [part for part in (*parts[:-2], path.stem.removesuffix("_lmk")) if part]
            rows.update({(group, parts[-2:]): fields[2:] for group in groups})
    blank = [""] * len(Index.LANDMARKS)
    found = []
    for file, group in zip(index.column("path"), index.column("group"), strict=True):
        parts = tuple(file.split("/"))
        found.append(rows.get((group, parts[-2:])) or rows.get((group, parts[-1:]), blank))
    if all(row is blank for row in found):
        raise InputError(f"{lists[0]} names no image of {index.source} as GROUP/PERSON/IMAGE.")
    return index.assign(**pd.DataFrame(found, columns=Index.LANDMARKS))
