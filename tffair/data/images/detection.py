"""Finds the landmarks of an image's central face, with the mtcnn extra."""

import threading

import numpy as np
from PIL import Image

from tffair.errors import InputError

_LONGEST_SIDE = 640
_POINTS = ("left_eye", "right_eye", "nose", "mouth_left", "mouth_right")


def central(faces: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Of `faces` [N, 5, 2], the nearest to the middle in its own widths, so that no bystander wins."""
    middles = faces.mean(axis=1, keepdims=True)
    extents = np.linalg.norm(faces - middles, axis=2).mean(axis=1)
    offsets = np.linalg.norm(middles[:, 0] - np.divide(size, 2), axis=1) + max(size) / 10
    return faces[np.argmax(extents / offsets)]


class Detector:
    def __init__(self, purpose: str, otherwise: str) -> None:
        """The two texts make the error for a missing extra."""
        try:
            from mtcnn import MTCNN
        except ImportError:
            raise InputError(
                f"{purpose} needs the mtcnn extra: pip install 'tffair[mtcnn]'. {otherwise}"
            ) from None
        self._network, self._lock = MTCNN(), threading.Lock()

    def __call__(self, image: Image.Image) -> np.ndarray | None:
        small = image.copy()
        small.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
        with self._lock:
            found = self._network.detect_faces(np.asarray(small))
        if not found:
            return None
        faces = np.array([[face["keypoints"][point] for point in _POINTS] for face in found], float)
        return (central(faces, small.size) + 0.5) * np.divide(image.size, small.size) - 0.5
