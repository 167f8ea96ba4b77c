"""NumPy's files, which may hold labels and splits beside their vectors."""

import contextlib
import re
import zipfile
import zlib
from collections import UserDict
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from tffair.errors import InputError

SUFFIXES = (".npz", ".npy")
LABEL_NAMES = ("identity", "identities", "label", "labels", "label_strings", "y", "ids", "names", "arr_1")
COLUMN_NAMES = {
    **{f"{name}s": name for name in ("path", "group", "age", "split", "gender", "race", "id", "name")},
    **dict.fromkeys(("identities", "label", "labels", "label_strings", "y", "arr_1"), "identity"),
}
_OF_A_SPLIT = re.compile(r"(?P<before>.*?)_?(?P<split>train|valid|val|test)_?(?P<after>.*)")
# Saved without names, as in np.savez(file, train_x, train_y, test_x, test_y).
_BY_PLACE = {"arr_0": "x_train", "arr_1": "y_train", "arr_2": "x_test", "arr_3": "y_test"}


@contextlib.contextmanager
def reading(name: str) -> Iterator[None]:
    """An archive's arrays are read one by one, and each may be damaged."""
    try:
        yield
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"Cannot read {name}: {error.strerror}.") from None
    except (MemoryError, OverflowError) as error:
        raise InputError(
            f"{name} claims to hold more than fits in memory. It may be damaged. If it is not, save its "
            f"embeddings as an .npy file, which is read a part at a time. ({error})"
        ) from None
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error):
        raise InputError(
            f"Cannot read {name} as NumPy arrays. Give a whole .npz or .npy file, and save paths and labels "
            "as text (dtype=str): pickled objects are not loaded."
        ) from None


class Archive(UserDict[str, Any]):
    """The arrays, by their names in lower case. Each is read when it is asked for.

    Arrays such as x_train and x_test are joined into x, and `split` then says which row came from which.
    """

    def __init__(self, stored: Mapping[str, Any]) -> None:
        self._stored = stored
        names = {key: key.lower() for key in stored}
        if set(names) == set(_BY_PLACE) and [np.ndim(stored[key]) for key in _BY_PLACE] == [2, 1, 2, 1]:
            names = dict(_BY_PLACE)
        by_split: dict[str, dict[str, str]] = {}
        for key, name in names.items():
            match = _OF_A_SPLIT.fullmatch(name)
            if match and (match["before"] or match["after"]):
                by_split.setdefault(match["before"] + match["after"], {})[match["split"]] = key
        self._splits = max(by_split.values(), key=len, default={})
        joined = {
            name: [keys[split] for split in self._splits]
            for name, keys in by_split.items()
            if len(keys) > 1 and keys.keys() == self._splits.keys() and name not in names.values()
        }
        parts = {key for keys in joined.values() for key in keys}
        # For each name, the keys of the stored arrays that make it up.
        self.data = {name: [key] for key, name in names.items() if key not in parts} | joined
        self.is_joined = bool(joined) and "split" not in self
        if self.is_joined:
            self.data["split"] = []

    def __getitem__(self, name: str) -> np.ndarray:
        if name == "split" and self.is_joined:
            return np.repeat(list(self._splits), [len(self._stored[key]) for key in self._splits.values()])
        first, *others = (np.asarray(self._stored[key]) for key in self.data[name])
        return np.concatenate([first, *others]) if others else first

    def first_of(self, names: tuple[str, ...]) -> str | None:
        return next((name for name in names if name in self), None)

    def text(self, name: str | None) -> np.ndarray | None:
        return self[name].astype(str) if name is not None and name in self else None

    def columns(self, rows: int) -> dict[str, np.ndarray]:
        """The arrays that have one entry for each of so many `rows`. Pickled ones are skipped."""
        found = {}
        for name in self:
            with contextlib.suppress(ValueError):
                array = self[name]
                if array.shape in ((rows,), (rows, 1)):
                    found[name] = array.ravel().astype(str) if array.dtype.kind == "S" else array.ravel()
        return found
