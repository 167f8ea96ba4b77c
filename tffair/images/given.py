"""A face in whichever form a program holds it: a path, an upload, a Pillow image, pixels or an embedding."""

import base64
import os
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
from PIL import Image

from tffair.data.image_paths import MOST_BYTES
from tffair.errors import InputError
from tffair.images.decoding import ImageSource, upright_rgb

Channels = Literal["rgb", "bgr"]

_BUFFERS = (bytes, bytearray, memoryview)
_WIDEST_EMBEDDING = 4096  # VGG-Face's. A longer row of bytes is a file's content.
_CHANNEL_COUNTS = (1, 3, 4)
_SHORTEST_IMAGE_TEXT = 1024  # Longer than any path.


def require_channels(channels: Any) -> None:
    if channels not in ("rgb", "bgr"):
        raise InputError(f'channels must be "rgb" or "bgr", not {channels!r}.')


def each_of(faces: Any, channels: Channels) -> tuple[list[ImageSource | None], bool]:
    """One face or each of several, and whether they came as a batch.

    An array with one axis is an embedding. None is a missing face, such as a frame that a camera dropped.
    """
    if faces is None:
        raise InputError("The face is None. OpenCV's imread gives that for a file that it cannot read.")
    if isinstance(faces, Mapping):
        faces = _embedding_in(faces)
    if _is_one(faces):
        return [_one(faces, channels)], False
    listed = np.asarray(faces) if hasattr(faces, "__array__") else faces
    several = [_one(face, channels) for face in listed]
    if not several:
        raise InputError("There are no faces.")
    return several, True


def is_in_memory(faces: Any) -> bool:
    """Whether any of them is an image that is no file, or is a record that `faces` gave."""
    if isinstance(faces, list | tuple):
        return any(map(is_in_memory, faces))
    if isinstance(faces, np.ndarray):
        return faces.ndim > 2
    if isinstance(faces, str):
        return faces.startswith("data:")
    is_record = isinstance(faces, Mapping) and "box" in faces
    return is_record or isinstance(faces, (*_BUFFERS, Image.Image)) or _stream_of(faces) is not None


def _is_one(faces: Any) -> bool:
    if isinstance(faces, (str, os.PathLike, *_BUFFERS, Image.Image)) or _stream_of(faces) is not None:
        return True
    if isinstance(faces, list | tuple):
        return bool(faces) and isinstance(faces[0], int | float | np.number)
    if not hasattr(faces, "__array__"):
        return not hasattr(faces, "__iter__")
    array = np.asarray(faces)
    if array.dtype.kind not in "fiub":
        return False
    if array.ndim == 2:  # Grey levels, or rows of embeddings.
        return array.dtype == np.uint8
    is_stack_of_greys = array.ndim == 3 and not {array.shape[0], array.shape[2]} & set(_CHANNEL_COUNTS)
    return array.ndim < 4 and not is_stack_of_greys


def _one(face: Any, channels: Channels) -> ImageSource | None:
    if isinstance(face, Mapping):
        face = _embedding_in(face)
    if face is None:
        return None
    if isinstance(face, _BUFFERS):
        return bytes(face)
    if isinstance(face, str | os.PathLike):
        return _of_text(os.fspath(face))
    if isinstance(face, Image.Image):
        return np.asarray(upright_rgb(face))
    if (stream := _stream_of(face)) is not None:
        return _content_of(stream)
    if isinstance(face, list | tuple) and any(each is None for each in face):  # As JSON has NaN.
        return None
    array = np.asarray(face)
    if array.dtype.kind not in "fiub" or not array.ndim:
        raise InputError(
            f"A face cannot be of the type {type(face).__name__}. Give a path, a file's bytes, a stream, a "
            "data URL, a Pillow image, pixels or an embedding."
        )
    if array.ndim == 1 and array.dtype == np.uint8 and len(array) > _WIDEST_EMBEDDING:
        return array.tobytes()  # A file's content, as OpenCV's imdecode takes it.
    if array.ndim == 1:
        return None if np.isnan(array).all() else array
    return _of_pixels(array, channels)


def _embedding_in(record: Mapping[str, Any]) -> Any:
    if "embedding" not in record:
        raise InputError(f"A dictionary of faces needs the key embedding, but has: {', '.join(record)}.")
    return record["embedding"]


def _of_text(text: str) -> str | bytes:
    if text.startswith("data:"):
        header, _, content = text.partition(",")
        if not header.endswith(";base64"):
            raise InputError("A data URL must have its image in base64.")
        try:
            return base64.b64decode(content)
        except ValueError:
            raise InputError("The data URL's base64 is damaged or cut short.") from None
    if text.startswith(("http://", "https://")):
        raise InputError("tffair downloads no images. Fetch this one yourself, and give its bytes.")
    if len(text) > _SHORTEST_IMAGE_TEXT:
        raise InputError("This text is too long for a path. If it is base64, give its decoded bytes.")
    return os.path.expanduser(text)  # noqa: PTH111


def _stream_of(face: Any) -> Any:
    """The uploads of some web frameworks can only be read asynchronously, but have their `file`."""
    stream = getattr(face, "file", face)
    return stream if callable(getattr(stream, "read", None)) else None


def _content_of(stream: Any) -> bytes:
    """It leaves the stream where it was, so that one upload can be searched for and then enrolled."""
    if getattr(stream, "closed", False):
        raise InputError("The stream is closed.")
    can_seek = hasattr(stream, "seekable") and stream.seekable()
    start = stream.tell() if can_seek else None
    if not isinstance(stream.read(0), bytes):
        raise InputError('The stream does not give bytes. Open a file with the mode "rb".')
    content = stream.read(MOST_BYTES + 1)
    if start is not None:
        stream.seek(start)
    if len(content) > MOST_BYTES:
        raise InputError(f"The stream is larger than {MOST_BYTES >> 20} MB, the limit.")
    if start and not content:
        raise InputError("The stream has been read to its end already. Call its seek(0) first.")
    return content


def _of_pixels(pixels: np.ndarray, channels: Channels) -> np.ndarray:
    if pixels.dtype != np.uint8:
        raise InputError(f"Pixels must be uint8, from 0 to 255, and not {pixels.dtype}.")
    layers = pixels[..., None] if pixels.ndim == 2 else pixels
    if layers.ndim != 3 or layers.shape[2] not in _CHANNEL_COUNTS or not layers.size:
        raise InputError(
            f"Pixels must be [H, W] or [H, W, C] with 1, 3 or 4 channels, not {list(pixels.shape)}."
        )
    if layers.shape[2] == 1:
        return layers.repeat(3, axis=2)
    return layers[..., 2::-1] if channels == "bgr" else layers[..., :3]
