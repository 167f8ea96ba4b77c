"""insightface's verification packs: a pickle of 2N encoded images and N flags.

Nothing that the pickle names is imported or called. The few names that NumPy's arrays need get stand-ins.
"""

import pickle
from pathlib import Path
from typing import Any

import numpy as np

from tffair.errors import InputError

MOST_BYTES = 2**31
_NUMBERS = {"b1", "u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f4", "f8"}


class _Type:
    def __init__(self, name: str | bytes, *_: Any) -> None:
        self.name = name.decode() if isinstance(name, bytes) else name
        if self.name not in _NUMBERS:
            raise pickle.UnpicklingError(f"it holds an array of the type {self.name!r}")

    def __setstate__(self, state: Any) -> None:
        pass


class _Array:
    def __init__(self, *_: Any) -> None:
        self.values = np.empty(0)

    def __setstate__(self, state: Any) -> None:
        self.values = np.frombuffer(state[4], state[2].name)


def _values(entry: Any) -> Any:
    return entry.values if isinstance(entry, _Array) else entry


def _bytes(content: bytes | str = b"", encoding: Any = None) -> bytes:
    return content.encode("latin1") if isinstance(content, str) else bytes(memoryview(content))


_STAND_INS: dict[str, Any] = {
    "numpy.dtype": _Type,
    "numpy.ndarray": _Array,
    "numpy.core.multiarray._reconstruct": _Array,
    "numpy.core.multiarray.scalar": lambda kind, raw: np.frombuffer(raw, kind.name).item(),
    "numpy.core.numeric._frombuffer": lambda raw, kind, *_: np.frombuffer(raw, kind.name),
    **dict.fromkeys(["_codecs.encode", "builtins.bytearray", "__builtin__.bytearray"], _bytes),
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        known = f"{module}.{name}".replace("numpy._core", "numpy.core")
        if known not in _STAND_INS:
            raise pickle.UnpicklingError(f"it asks to run {module}.{name}, which no pack needs")
        return lambda *arguments: _STAND_INS[known](*arguments)  # A new function, which the pickle may alter.


class VerificationPack:
    """The images 2n and 2n + 1 make pair n, which is genuine if `same[n]`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        if path.stat().st_size > MOST_BYTES:
            raise InputError(f"{path} is larger than {MOST_BYTES >> 30} GB, the limit for a pack.")
        try:
            with path.open("rb") as file:
                images, flags = _Unpickler(file, encoding="bytes").load()
            # A pickle can name one object many times, so each is copied only once.
            distinct = {id(entry): entry for entry in images}
            copies = {key: bytes(memoryview(_values(entry))) for key, entry in distinct.items()}
            self.images = [copies[id(entry)] for entry in images]
            self.same = np.array([{0: False, 1: True}[flag] for flag in _values(flags)], bool)
        except Exception as error:  # A damaged pickle can raise anything.
            cause = error if isinstance(error, pickle.UnpicklingError) else "it must hold images and flags"
            raise InputError(f"{path} is not a whole verification pack: {cause}.") from None
        if len(self.images) != 2 * len(self.same) or not self.images:
            raise InputError(
                f"{path} has {len(self.images)} images for {len(self.same)} pairs, not two each."
            )

    def image(self, key: int) -> bytes:
        if key >= len(self.images):
            raise InputError(f"{self.path} has no image {key}.")
        return self.images[key]
