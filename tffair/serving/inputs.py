"""Reads a request's tensors, and refuses bad or oversized ones. No message repeats what was sent."""

import base64
import math
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from tffair.errors import InputError
from tffair.images.decoding import pixel_count

MOST_BYTES = 32 * 2**20
MOST_IMAGES = 64
MOST_PIXELS = 100_000_000
MOST_VECTORS = 4096
_LONGEST_TEXT = 200


class Tensor(NamedTuple):
    """As the Open Inference Protocol has it. Over REST, BYTES are text, and an image's are in base64."""

    name: str
    datatype: str
    shape: Sequence[int]
    data: Any


class Inputs:
    def __init__(
        self, tensors: Sequence[Tensor], required: Collection[str], optional: Collection[str]
    ) -> None:
        self._tensors = {each.name: each for each in tensors}
        names = self._tensors.keys()
        if len(names) < len(tensors) or not set(required) <= names <= {*required, *optional}:
            more = f" It may also have {', '.join(optional)}." if optional else ""
            raise InputError(f"The request must have one input each named {' and '.join(required)}.{more}")
        self._pixels = 0

    def holds_images(self, name: str) -> bool:
        return self._tensors[name].datatype == "BYTES"

    def images(self, name: str) -> list[bytes]:
        items = self._items(name, MOST_IMAGES, "images")
        try:
            files = [_of_base64(each) if isinstance(each, str) else each for each in items]
        except ValueError:
            raise InputError(f"Over REST, each entry of {name} must be a file in standard base64.") from None
        for place, file in enumerate(files, start=1):
            self._pixels += pixel_count(f"entry {place} of {name}", file)
        if self._pixels > MOST_PIXELS:
            raise InputError(f"The request's images have more than {MOST_PIXELS:,} pixels, the limit.")
        return files

    def vectors(self, name: str) -> np.ndarray:
        """Rows [N, D], which may be given as [D] if there is one."""
        tensor = self._tensors[name]
        wrong = InputError(f"{name} must be FP32 of shape [N, D], with as many numbers as the shape says.")
        if (
            tensor.datatype not in ("FP32", "FP64")
            or len(tensor.shape) not in (1, 2)
            or min(tensor.shape) < 1
        ):
            raise wrong
        if math.prod(tensor.shape[:-1]) > MOST_VECTORS:
            raise InputError(f"{name} has more than {MOST_VECTORS:,} vectors, the limit.")
        try:
            with np.errstate(over="ignore"):  # Infinite entries are refused later.
                return np.atleast_2d(np.array(tensor.data, np.float32).reshape(tensor.shape))
        except (TypeError, ValueError, OverflowError):
            raise wrong from None

    def texts(self, name: str) -> list[str] | None:
        if name not in self._tensors:
            return None
        items = self._items(name, MOST_VECTORS, "texts")
        if max(map(len, items)) > _LONGEST_TEXT:
            raise InputError(f"{name} has a text of more than {_LONGEST_TEXT} characters, the limit.")
        return [each if isinstance(each, str) else each.decode(errors="replace") for each in items]

    def text(self, name: str) -> str | None:
        texts = self.texts(name)
        if texts is not None and len(texts) > 1:
            raise InputError(f"{name} must have one entry, not {len(texts)}.")
        return None if texts is None else texts[0]

    def _items(self, name: str, most: int, kind: str) -> list[Any]:
        tensor = self._tensors[name]
        items = tensor.data if isinstance(tensor.data, list) else [tensor.data]
        are_bytes = tensor.datatype == "BYTES" and all(isinstance(each, str | bytes) for each in items)
        if not are_bytes or not items or list(tensor.shape) not in ([len(items)], [len(items), 1]):
            raise InputError(f"{name} must be BYTES of shape [N], with N {kind}.")
        if len(items) > most:
            raise InputError(f"{name} has {len(items):,} {kind}, and the limit is {most:,}.")
        return items


def _of_base64(text: str) -> bytes:
    """The program base64 wraps its lines."""
    return base64.b64decode(text.replace("\r", "").replace("\n", ""), validate=True)
