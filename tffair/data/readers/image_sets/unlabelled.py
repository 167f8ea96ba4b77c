"""Images that come without identities: one file, a flat folder or a list of paths."""

import os
import re
from pathlib import Path
from typing import Any

import pandas as pd

from tffair.data.image_paths import IMAGE_NAME
from tffair.data.index import Index
from tffair.data.readers import file_names
from tffair.data.readers.delimited_text import HEAD_LINES, read_text
from tffair.data.readers.folders import find_images
from tffair.data.readers.manifest import with_checked_paths

_LISTS = (".txt", ".lst", ".list", ".csv", ".tsv", "")
_SEPARATORS = "\t,;"


def read_unlabelled(source: Path | Any, may_lack: bool) -> Index | None:
    """None for any other source. Every identity is empty."""

    def index(paths: pd.Series, root: Path, name: str, layout: str) -> Index:
        table = paths.astype(object).rename_axis(paths.index.name or "item").to_frame("path")
        table = with_checked_paths(table, root, name, may_lack)
        return Index(table.assign(identity=""), root, name, f"{layout}, without identities")

    is_sequence = isinstance(source, list | tuple) and len(source) > 0
    if is_sequence and all(isinstance(each, str | os.PathLike) for each in source):
        return index(pd.Series(map(os.fspath, source)), Path(), "the list of images", "list of paths")
    if not isinstance(source, Path):
        return None
    if source.is_dir():
        images = find_images(source)
        if any(len(image.parts) > 1 for image in images) or file_names.labels_in_names(images):
            return None
        table = pd.DataFrame({"path": map(str, images), "identity": ""})
        return Index(table, source, str(source), "flat folder, without identities", in_folder_order=True)
    if re.fullmatch(IMAGE_NAME, source.name):
        return index(pd.Series([source.name]), source.parent, str(source), "one image")
    if source.suffix.lower() in _LISTS and _is_list(source):
        return index(_lines(source), source.parent, str(source), "list of paths")
    return None


def _lines(file: Path, most: int | None = None) -> pd.Series:
    """By their numbers, from the first that names an image. A title or a header may stand above it."""
    lines = pd.Series(read_text(file, most).split("\n"), dtype=object).str.rstrip(" \t,;").str.strip('" ')
    lines.index = pd.RangeIndex(1, len(lines) + 1, name="line")
    return lines[lines.str.fullmatch(IMAGE_NAME).cummax() & (lines != "")]


def _is_list(file: Path) -> bool:
    """A path may hold any separator, so it is a list if some whole line is a file.

    In a table, that is a row without labels. A header with several names stands above it.
    """
    lines = _lines(file, HEAD_LINES)
    if not any(os.path.isfile(file.parent / line.replace("\\", "/")) for line in lines):  # noqa: PTH113
        return False
    *above, first = read_text(file, HEAD_LINES).split("\n")[: lines.index[0]]
    padding = first.rstrip(" \r")[-1]
    return padding not in _SEPARATORS or not any(padding in line.strip(f" \r{padding}") for line in above)
