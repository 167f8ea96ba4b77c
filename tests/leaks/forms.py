"""An image and a vector in the forms in which people pass them by mistake, and a way to find their traces."""

import base64
import io
import json
import textwrap
import urllib.parse

import numpy as np
from PIL import Image

_RNG = np.random.default_rng(0)
PIXELS = _RNG.integers(256, size=(24, 24, 3), dtype=np.uint8)
VECTOR = _RNG.normal(size=64).astype(np.float32)


def _file(kind):
    with io.BytesIO() as file:
        Image.fromarray(PIXELS).save(file, kind)
        return file.getvalue()


JPEG = _file("JPEG")
BASE64 = base64.b64encode(JPEG).decode()
TEXTS = {
    "a data URL": f"data:image/jpeg;base64,{BASE64}",
    "base64": BASE64,
    "a PNG in base64 for URLs": base64.urlsafe_b64encode(_file("PNG")).decode(),
    "base64 in lines": "\n".join(textwrap.wrap(BASE64, 76)),
    "quoted base64": urllib.parse.quote(BASE64, safe=""),
    "hexadecimal": JPEG.hex(),
    "printed bytes": str(JPEG),
    "bytes read as text": JPEG.replace(b"\0", b"").decode("latin-1"),
    "a vector in JSON": json.dumps(VECTOR.tolist()),
    "a vector as NumPy prints it": str(VECTOR),
    "a vector with semicolons": ";".join(f"{value:.5f}" for value in VECTOR),
    "a vector in base64": base64.b64encode(VECTOR.tobytes()).decode(),
}
OBJECTS = {"bytes": JPEG, "pixels": PIXELS, "a vector": VECTOR, "a list": VECTOR.tolist()}

_PIECE = 24
_WRITTEN = [*TEXTS.values(), repr(PIXELS), str(PIXELS), str(PIXELS.tolist())]
_PIECES = {
    text[start : start + _PIECE] for text in _WRITTEN for start in range(40, len(text) - _PIECE, _PIECE)
}
_NUMBERS = [f"{abs(value):.7f}"[:5] for value in VECTOR]
_MOST_BY_CHANCE = 3


def holds_data(text):
    numbers = sum(number in text for number in _NUMBERS)
    return numbers > _MOST_BY_CHANCE or any(piece in text for piece in _PIECES if len(set(piece)) > 6)
