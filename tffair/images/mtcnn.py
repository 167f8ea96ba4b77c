"""MTCNN (Zhang and others, 2016) in ONNX Runtime, with the weights that the mtcnn extra installs.

One network proposes boxes at many scales, a second sifts them, and a third sifts again and gives landmarks.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path

import joblib
import numpy as np
from PIL import Image

from tffair.images.detection import Detections, Detector, TurnLimits, distinct_boxes, on_one_thread, scaled
from tffair.onnx_writer import Value, Writer
from tffair.runtime import ProviderSettings, open_session

# What the first network sees at once, and how far it moves.
_CELL = 12
_CELL_STRIDE = 2
# The mtcnn package's defaults.
_SMALLEST_FACE = 20
_SCALE_STEP = 0.709
_LOWEST_SCORES = (0.6, 0.7, 0.8)
_MOST_OVERLAP = 0.7
# Our own choices.
_MOST_EARLY_OVERLAP = 0.9  # Lenient, so that the last network decides.
_FACE_IN_A_CROP = np.array([8, 16, 104, 112]) / 112
_MOST_PROPOSALS = 100  # It bounds the time that a cluttered photograph takes.

# After each convolution: the size and padding of its pooling, or None.
_POOLINGS: dict[str, Sequence[tuple[int, str] | None]] = {
    "pnet": [(2, "SAME_UPPER"), None, None],
    "rnet": [(3, "SAME_UPPER"), (3, "VALID"), None],
    "onet": [(3, "SAME_UPPER"), (3, "VALID"), (2, "SAME_UPPER"), None],
}


def _network(weights: Sequence[np.ndarray], poolings: Sequence[tuple[int, str] | None]) -> bytes:
    """An ONNX graph from Keras's list of weights. Its last output has the logits of no face and face."""
    write = Writer()
    waiting = list(weights)

    def linear(value: Value) -> Value:
        kernel, bias = waiting.pop(0), waiting.pop(0)
        if kernel.ndim == 2:
            return write("Gemm", value, kernel, bias)
        return write("Conv", value, kernel.transpose(3, 2, 0, 1), bias)

    maps = write.input("image", ["N", 3, "H", "W"])
    for pooling in poolings:
        maps = write("PRelu", linear(maps), waiting.pop(0).reshape(-1, 1, 1))
        if pooling is not None:
            size, padding = pooling
            maps = write("MaxPool", maps, kernel_shape=[size, size], strides=[2, 2], auto_pad=padding)
    if waiting[0].ndim == 2:  # A dense layer, which reads the maps column by column.
        columns = write("Flatten", write("Transpose", maps, perm=[0, 3, 2, 1]))
        maps = write("PRelu", linear(columns), waiting.pop(0))
    for number in range(len(waiting) // 2):
        write.output(f"output{number}", linear(maps), None)
    return write.model().SerializeToString()


class Mtcnn(Detector):
    LOWEST_SCORE = _LOWEST_SCORES[-1]
    TURN_LIMITS = TurnLimits(
        sure_score=0.9997, likely_score=0.99, thumbnail_lead=0.2, least_support=1.0, least_lead=0.3
    )

    def __init__(self, package: Path, runtime: ProviderSettings) -> None:
        """Importing the `package` would import TensorFlow, so only its files are read."""
        self._sessions = {}
        for name, poolings in _POOLINGS.items():
            weights = joblib.load(package / "assets" / "weights" / f"{name}.lz4")
            self._sessions[name] = open_session(_network(weights, poolings), on_one_thread(runtime))

    def _run(self, name: str, images: Sequence[Image.Image]) -> list[np.ndarray]:
        """The last output becomes the probability of a face."""
        pixels = np.array(images, np.float32).transpose(0, 3, 1, 2)
        *outputs, logits = self._sessions[name].run(None, {"image": scaled(pixels)})
        return [*outputs, 1 / (1 + np.exp(logits[:, 0].astype(float) - logits[:, 1]))]

    def __call__(self, image: Image.Image) -> Detections:
        proposals = np.vstack([np.empty((0, 5)), *self._propose(image)])
        best = distinct_boxes(proposals[:, :4], proposals[:, 4], _MOST_EARLY_OVERLAP)[:_MOST_PROPOSALS]
        boxes = _squared(proposals[best, :4])
        if len(boxes):
            shifts, scores = self._run("rnet", _patches(image, boxes, 24))
            likely = scores >= _LOWEST_SCORES[1]
            boxes = _shifted(boxes, shifts)[likely]
            boxes = boxes[distinct_boxes(boxes, scores[likely], _MOST_EARLY_OVERLAP)]
        # The first two networks often miss a face that fills the image.
        boxes = _squared(np.vstack([boxes, _FACE_IN_A_CROP * np.tile(image.size, 2)]))

        shifts, places, scores = self._run("onet", _patches(image, boxes, 48))
        sizes = boxes[:, None, 2:] - boxes[:, None, :2]
        points = boxes[:, None, :2] + sizes * places.reshape(-1, 2, 5).transpose(0, 2, 1) - 0.5
        found = Detections(scores, _shifted(boxes, shifts), points).take(scores >= _LOWEST_SCORES[2])
        return found.take(distinct_boxes(found.boxes, found.scores, _MOST_OVERLAP))

    def _propose(self, image: Image.Image) -> Iterator[np.ndarray]:
        """For each scale, rows of a box and its score."""
        scale = _CELL / _SMALLEST_FACE
        while min(image.size) * scale >= _CELL:
            size = [round(side * scale) for side in image.size]
            shifts, scores = self._run("pnet", [image.resize(size, Image.Resampling.BOX)])
            rows, columns = np.nonzero(scores[0] >= _LOWEST_SCORES[0])
            corners = _CELL_STRIDE * np.stack([columns, rows], axis=1)
            cells = np.hstack([corners, corners + _CELL]) / scale
            kept = distinct_boxes(cells, scores[0, rows, columns], _MOST_OVERLAP)
            boxes = _shifted(cells, shifts[0, :, rows, columns])
            yield np.column_stack([boxes, scores[0, rows, columns]])[kept]
            scale *= _SCALE_STEP


def _shifted(boxes: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """Moves each side by a share of the box's size."""
    return boxes + shifts * np.tile(boxes[:, 2:] - boxes[:, :2], 2)


def _squared(boxes: np.ndarray) -> np.ndarray:
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2
    half_sides = (boxes[:, 2:] - boxes[:, :2]).max(axis=1, keepdims=True, initial=2) / 2
    return np.round(np.hstack([centres - half_sides, centres + half_sides]))


def _patches(image: Image.Image, boxes: np.ndarray, side: int) -> list[Image.Image]:
    return [image.crop(box).resize((side, side), Image.Resampling.BILINEAR) for box in boxes.tolist()]
