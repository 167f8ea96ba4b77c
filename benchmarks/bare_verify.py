"""The least that compares two photographs with ONNX Runtime. It checks nothing, and tries no other turn.

ORT_DISABLE_TELEMETRY=1 python bare_verify.py ENCODER YUNET MEAN STD A.jpg B.jpg
"""

import sys

import numpy as np
import onnxruntime
from PIL import Image

TEMPLATE = np.array([38.29 + 51.70j, 73.53 + 51.50j, 56.03 + 71.74j, 41.55 + 92.37j, 70.73 + 92.20j])


def landmarks(detector: onnxruntime.InferenceSession, image: Image.Image) -> np.ndarray:
    """Those of the best face, as x + iy."""
    height, width = (-(-side // 32) * 32 for side in image.size[::-1])
    canvas = np.zeros((1, 3, height, width), np.float32)
    canvas[0, :, : image.height, : image.width] = np.asarray(image)[..., ::-1].transpose(2, 0, 1)
    outputs = detector.run(None, {"input": canvas})
    best = []
    for level, stride in enumerate((8, 16, 32)):
        scores = (outputs[level] * outputs[3 + level]).ravel()
        row, column = divmod(int(scores.argmax()), width // stride)
        offsets = outputs[9 + level][0, scores.argmax()].reshape(5, 2) @ [1, 1j]
        best.append((scores.max(), stride * (column + 1j * row + offsets)))
    return max(best, key=lambda each: each[0])[1]


def aligned(image: Image.Image, points: np.ndarray) -> np.ndarray:
    scale, shift = np.polyfit(TEMPLATE, points, 1)
    coefficients = (scale.real, -scale.imag, shift.real, scale.imag, scale.real, shift.imag)
    return np.asarray(
        image.transform((112, 112), Image.Transform.AFFINE, coefficients, Image.Resampling.BILINEAR)
    )


if __name__ == "__main__":
    encoder, yunet = map(onnxruntime.InferenceSession, sys.argv[1:3])
    mean, std = (np.array(text.split(","), np.float32) for text in sys.argv[3:5])
    vectors = []
    for file in sys.argv[5:]:
        photo = Image.open(file).convert("RGB")
        batch = ((aligned(photo, landmarks(yunet, photo)) - mean) / std).transpose(2, 0, 1)[None]
        vectors.append(encoder.run(None, {encoder.get_inputs()[0].name: batch})[0][0])
    print(np.linalg.norm(vectors[0] - vectors[1]))
