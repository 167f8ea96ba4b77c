"""Whom the guards refuse, and whether turning a photograph changes a decision.

python -m benchmarks.guard_results --data=FOLDER [--detector=FILE] [--images=N]
"""

import argparse
import concurrent.futures
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

import tffair
from tffair.images.faces import FaceReader, FaceSettings

THRESHOLD = 0.6


def refusals(data: Path, name: str, detector: str | None, images: int | None) -> None:
    """In a set the pixels alone are judged. A single crop, as `verify` gets it, also needs a face found."""
    table = pd.read_csv(data / name / "labels.csv").dropna(subset="group")
    if images is not None:
        table = table.sample(images, random_state=0)
    files = [str(data / name / path) for path in table["path"]]
    readers = {"in a set": FaceSettings(align=False), "singly": FaceSettings(detector=detector, threads=1)}
    for label, settings in readers.items():
        with concurrent.futures.ThreadPoolExecutor(2) as pool:
            reasons = pd.Series(
                [face.reason for face in pool.map(FaceReader(settings).face, files)], table.index
            )
        shares = 100 * (reasons != "").groupby(table["group"]).mean()
        print(
            f"{name}, {label}: {shares.round(2).to_dict()} %; "
            f"{reasons[reasons != ''].value_counts().to_dict()}"
        )


def turning(data: Path, detector: str | None) -> None:
    files = sorted([*(data / "raw/lfw").glob("*/*.jpg"), *(data / "raw/fgnet").glob("*.JPG")])
    photos = [np.asarray(Image.open(file).convert("RGB")) for file in files]
    model = tffair.load(
        data / "encoders/dlib112.onnx", metric="euclidean", threshold=THRESHOLD, detector=detector
    )
    upright = model.embed(photos)["embedding"]
    decisions = np.linalg.norm(upright[:, None] - upright, axis=2) <= THRESHOLD
    for turns in (1, 2, 3):
        turned = model.embed([np.rot90(photo, turns) for photo in photos])["embedding"]
        changed = decisions != (np.linalg.norm(turned[:, None] - upright, axis=2) <= THRESHOLD)
        moved = np.linalg.norm(turned - upright, axis=1).max()
        print(
            f"{90 * turns} degrees: {changed.sum()} of {changed.size} decisions change. Vectors move by "
            f"{moved:.3f}."
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--detector")
    parser.add_argument("--images", type=int)
    arguments = parser.parse_args()
    turning(arguments.data, arguments.detector)
    for data_set in ("lfw", "bfw"):
        refusals(arguments.data, data_set, arguments.detector, arguments.images)
