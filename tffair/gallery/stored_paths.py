"""Which photograph an entry of a store came from.

Its stored path is FOLDER/./NAME: the folder that was enrolled, and the name by which the labels know it. That
is a path to the file, and searches show only the name. Where the folder is unknown, it is the name alone.
"""

import posixpath
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import numpy as np

MARK = "/./"


class Photograph(NamedTuple):
    folder: str
    name: str

    @classmethod
    def of(cls, stored_path: str) -> "Photograph":
        folder, _, name = stored_path.rpartition(MARK)
        return cls(folder, name)

    @property
    def file(self) -> str:
        return posixpath.normpath(posixpath.join(self.folder, self.name))

    def is_same(self, other: "Photograph", same_folders: Collection[str]) -> bool:
        """`same_folders` are where the `other`'s folder used to be."""
        if not (self.name and other.name):
            return False
        if self.folder and other.folder:
            has_moved = self.name == other.name and self.folder in same_folders
            return self.file == other.file or has_moved or self._became(other)
        shorter, longer = sorted([self.file, other.file], key=len)
        return longer == shorter or (bool(self.folder or other.folder) and longer.endswith(f"/{shorter}"))

    @property
    def stem(self) -> str:
        return posixpath.splitext(posixpath.basename(self.name))[0]

    def _became(self, other: "Photograph") -> bool:
        """Whether its file has made way for one of another type."""
        has_other_type = posixpath.splitext(self.file)[0] == posixpath.splitext(other.file)[0]
        return has_other_type and Path(other.file).is_file() and not Path(self.file).exists()


def stored_paths(folder: Path | None, names: np.ndarray) -> np.ndarray:
    """A name that is a stored path already stays as it is."""
    start = "" if folder is None else str(folder.resolve()).encode(errors="replace").decode() + MARK
    paths = []
    for name in map(str, names.tolist()):
        is_absolute = posixpath.isabs(name)
        is_stored = is_absolute and MARK in name
        path = name if is_stored or not name else posixpath.normpath(name)
        paths.append(path if is_absolute else start + path)
    return np.array(paths, object)


def shown_names(paths: np.ndarray) -> np.ndarray:
    return np.array([path.rpartition(MARK)[2] for path in paths.tolist()], object)
