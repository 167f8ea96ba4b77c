"""Whom the guards refuse, what they let pass, and whether turning a photograph changes a decision.

python -m benchmarks.guard_results --data=FOLDER --out=FOLDER [--detector=FILE] [--images=N]
"""

import argparse
import concurrent.futures
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from scipy import ndimage

import tffair
from benchmarks.real_sets import MODELS, run_on_bfw
from tffair.images.degrading import blur
from tffair.images.faces import Change, FaceReader, FaceSettings

THRESHOLD = 0.6
_IMAGES_A_PERSON = 4
_FEWEST_PAIRS = 2000


def _motion(length: int, axis: int) -> Change:
    return lambda pixels: ndimage.uniform_filter1d(pixels, length, axis)


def _enlarged(side: int, method: Image.Resampling) -> Change:
    def change(pixels: np.ndarray) -> np.ndarray:
        small = Image.fromarray(pixels.astype(np.uint8)).resize((side, side), Image.Resampling.LANCZOS)
        return np.asarray(small.resize(pixels.shape[:2], method))

    return change


_DEGRADATIONS = {
    **{f"a blur of {deviation}": blur(deviation) for deviation in (1.5, 2, 2.5)},
    **{f"moving {length} sideways": _motion(length, 1) for length in (7, 11)},
    "enlarged from 24": _enlarged(24, Image.Resampling.BICUBIC),
    "blocks from 16": _enlarged(16, Image.Resampling.NEAREST),
}


def degraded(data: Path, encoder: str, out: Path) -> None:
    """The FMR within races among the faces that pass, if both of a pair are degraded and if one is."""
    matcher = tffair.load(run_on_bfw(str(data), encoder, out))
    table = pd.read_csv(data / "bfw/labels.csv").query("split == 'test'")
    table = table.sample(frac=1, random_state=0).groupby("identity").head(_IMAGES_A_PERSON)
    faces = [np.asarray(Image.open(data / "bfw" / path).convert("RGB"), np.float32) for path in table["path"]]
    people = pd.factorize(table["identity"])[0]
    races = pd.factorize(table["group"])[0]
    are_strangers = (people[:, None] != people) & (races[:, None] == races)
    reader = matcher.model.reader(FaceSettings(align=False))

    def passing(change: Change) -> tuple[np.ndarray, np.ndarray]:
        found = matcher.model.embed([change(face).round().astype(np.uint8) for face in faces], reader)
        return found.reasons == "", found.rows

    def fmr(probes: tuple[np.ndarray, np.ndarray], enrolled: tuple[np.ndarray, np.ndarray]) -> str:
        counted = are_strangers[probes[0]][:, enrolled[0]]
        if counted.sum() < _FEWEST_PAIRS:
            return "too few"
        scores = np.hsplit(probes[1], 2)[0] @ np.hsplit(enrolled[1], 2)[1].T
        return f"{np.mean(scores[counted] >= matcher.threshold):.2%}"

    sharp = passing(lambda pixels: pixels)
    print(f"{encoder}: {sharp[0].mean():.1%} pass as they are, with an FMR of {fmr(sharp, sharp)}.")
    for name, change in _DEGRADATIONS.items():
        changed = passing(change)
        rates = f"both {fmr(changed, changed)}, one {fmr(changed, sharp)}"
        print(f"{encoder}, {name}: {changed[0].mean():.1%} pass; {rates}.", flush=True)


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
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--detector")
    parser.add_argument("--images", type=int)
    arguments = parser.parse_args()
    for model in MODELS:
        degraded(arguments.data, model, arguments.out)
    turning(arguments.data, arguments.detector)
    for data_set in ("lfw", "bfw"):
        refusals(arguments.data, data_set, arguments.detector, arguments.images)
