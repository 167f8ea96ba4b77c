"""Reads a request's tensors, and refuses bad or oversized ones. No message repeats what was sent."""

import base64
import math
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from tffair.deploy.server.protocol import (
    FLOAT_TYPES,
    LONGEST_TEXT,
    MOST_IMAGES,
    MOST_PIXELS,
    MOST_VECTORS,
    Tensor,
)
from tffair.errors import InputError
from tffair.images.decoding import Extent, extent_of

_LARGEST_NUMBER = 1e8  # Float32 still holds its fourth power.
_URL_SAFE = bytes.maketrans(b"-_", b"+/")


class Port(NamedTuple):
    """An input or an output, as a model's metadata describes it. A side of -1 may have any length."""

    name: str
    datatype: str = "BYTES"
    shape: Sequence[int] = (1,)


class Signature(NamedTuple):
    """The inputs that `take_images` may be vectors instead."""

    required: Sequence[Port]
    optional: Sequence[Port]
    outputs: Sequence[Port]
    take_images: Collection[str] = ()


class Inputs:
    """The images' headers have been read, so their `extents` are known before any is decoded."""

    def __init__(self, tensors: Sequence[Tensor], signature: Signature) -> None:
        required = [port.name for port in signature.required]
        optional = [port.name for port in signature.optional]
        self._tensors = {each.name: each for each in tensors}
        names = self._tensors.keys()
        if len(names) < len(tensors) or not set(required) <= names <= {*required, *optional}:
            more = f" It may also have {', '.join(optional)}." if optional else ""
            raise InputError(f"The request must have one input each named {' and '.join(required)}.{more}")
        self.extents: list[Extent] = []
        self._images = {name: self._files(name) for name in signature.take_images if self.holds_images(name)}

    def holds_images(self, name: str) -> bool:
        return self._tensors[name].datatype == "BYTES"

    def images(self, name: str) -> list[bytes]:
        if name not in self._images:
            raise InputError(f"{name} must be BYTES of shape [N], with N images.")
        return self._images[name]

    def _files(self, name: str) -> list[bytes]:
        items = self._items(name, MOST_IMAGES, "images")
        try:
            files = [_of_base64(each) if isinstance(each, str) else each for each in items]
        except ValueError:
            raise InputError(f"As text, each entry of {name} must be a file in base64.") from None
        self._tensors[name] = self._tensors[name]._replace(data=files)  # The base64 is no longer needed.
        for place, file in enumerate(files, start=1):
            self.extents.append(extent_of(f"entry {place} of {name}", file))
            if sum(extent.pixels for extent in self.extents) > MOST_PIXELS:
                raise InputError(f"The request's images have more than {MOST_PIXELS:,} pixels, the limit.")
        return files

    def vectors(self, name: str) -> np.ndarray:
        """Rows [N, D], which may be given as [D] if there is one."""
        tensor = self._tensors[name]
        if tensor.datatype not in FLOAT_TYPES or len(tensor.shape) not in (1, 2) or min(tensor.shape) < 1:
            raise _not_vectors(name)
        if math.prod(tensor.shape[:-1]) > MOST_VECTORS:
            raise InputError(f"{name} has more than {MOST_VECTORS:,} vectors, the limit.")
        try:
            with np.errstate(over="ignore", invalid="ignore"):
                rows = np.atleast_2d(np.array(tensor.data, np.float32).reshape(tensor.shape))
        except (TypeError, ValueError, OverflowError):
            raise _not_vectors(name) from None
        if not (np.abs(rows) < _LARGEST_NUMBER).all():
            raise InputError(f"{name} has a number that is NaN, infinite, or too large for an embedding.")
        return rows

    def texts(self, name: str) -> list[str] | None:
        if name not in self._tensors:
            return None
        items = self._items(name, MOST_VECTORS, "texts")
        texts = [each if isinstance(each, str) else each.decode(errors="replace") for each in items]
        if max(map(len, texts)) > LONGEST_TEXT:
            raise InputError(f"{name} has a text of more than {LONGEST_TEXT} characters, the limit.")
        return texts

    def text(self, name: str) -> str | None:
        texts = self.texts(name)
        if texts is not None and len(texts) > 1:
            raise InputError(f"{name} must have one entry, not {len(texts)}.")
        return None if texts is None else texts[0]

    def _items(self, name: str, most: int, kind: str) -> list[Any]:
        """JSON may nest those of the shape [N, 1]."""
        tensor = self._tensors[name]
        given = tensor.data if isinstance(tensor.data, list) else [tensor.data]
        if len(given) > most:
            raise InputError(f"{name} has {len(given):,} {kind}, and the limit is {most:,}.")
        items = [each[0] if isinstance(each, list) and len(each) == 1 else each for each in given]
        are_bytes = tensor.datatype == "BYTES" and all(isinstance(each, str | bytes) for each in items)
        if not are_bytes or not items or list(tensor.shape) not in ([len(items)], [len(items), 1]):
            raise InputError(f"{name} must be BYTES of shape [N], with N {kind}.")
        return items


def _not_vectors(name: str) -> InputError:
    return InputError(f"{name} must be FP32 of shape [N, D], with as many numbers as the shape says.")


def _of_base64(text: str) -> bytes:
    """In either alphabet, with or without padding, wrapped into lines, or as a browser's data URL."""
    if text.startswith("data:"):
        _, _, text = text.partition(";base64,")
    letters = text.encode("ascii").translate(_URL_SAFE, delete=b" \t\r\n").rstrip(b"=")
    return base64.b64decode(letters + b"=" * (-len(letters) % 4), validate=True)
