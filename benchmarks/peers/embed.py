"""What `embed` is timed against. It runs in an environment with insightface, and without tffair.

python embed.py insightface FOLDER PACK
python embed.py bare FOLDER ENCODER.onnx

Each prints how many of the folder's images gave an embedding.
"""

import os
import sys
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime

_BATCH = 64


def with_insightface(files: list[Path], pack: str) -> int:
    """With its defaults, as its README shows."""
    import cv2
    from insightface.app import FaceAnalysis

    app = FaceAnalysis(pack, allowed_modules=["detection", "recognition"], providers=["CPUExecutionProvider"])
    app.prepare(ctx_id=0)
    found = [app.get(cv2.imread(str(file))) for file in files]
    return sum(any(face.embedding is not None for face in faces) for faces in found)


def bare(files: list[Path], encoder: str) -> int:
    """A loop over aligned crops, which checks nothing."""
    from PIL import Image

    session = onnxruntime.InferenceSession(encoder)
    (image,) = session.get_inputs()
    size = image.shape[0] if isinstance(image.shape[0], int) else _BATCH
    rows = []
    for start in range(0, len(files), size):
        pixels = np.array([Image.open(file) for file in files[start : start + size]])
        batch = pixels.transpose(0, 3, 1, 2).astype(np.float32, order="C") / 127.5 - 1
        rows.append(session.run(None, {image.name: batch})[0])
    return len(np.vstack(rows))


if __name__ == "__main__":
    peer, folder, model = sys.argv[1:]
    embed = {"insightface": with_insightface, "bare": bare}[peer]
    print(embed(sorted(Path(folder).glob("*.jpg")), model))
