"""Whom the guards refuse, what they let pass, which photographs are turned, and which ghost portraits pass.

python -m benchmarks.guard_results --data=FOLDER --out=FOLDER [--detector=FILE] [--images=N]
    [--parts blur refusals turns ghosts] [--people=train]

The parts `turns` and `ghosts` keep their detections in --out, so that another rule can be tried quickly.
Limits are chosen with --people=train, which takes the train and val people, and leaves out ROF and ORL.
"""

import argparse
import concurrent.futures
import hashlib
import json
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from PIL import Image
from scipy import ndimage

import tffair
from benchmarks import staged_photographs as staged
from benchmarks.real_sets import MODELS, run_on_bfw
from tffair.images.default_detector import open_detector
from tffair.images.degrading import blur
from tffair.images.detection import Detections, Detector
from tffair.images.faces import Change, FaceReader, FaceSettings
from tffair.images.locating import locate
from tffair.images.orientation import turned
from tffair.runtime import RuntimeSettings

THRESHOLD = 0.6
_IMAGES_A_PERSON = 4
_FEWEST_PAIRS = 2000
_STAGED = 1200  # Photographs in each of the parts `turns` and `ghosts`.
_PARTS = ("blur", "refusals", "turns", "ghosts")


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
        rows = model.embed([np.rot90(photo, turns) for photo in photos])["embedding"]
        changed = decisions != (np.linalg.norm(rows[:, None] - upright, axis=2) <= THRESHOLD)
        moved = np.linalg.norm(rows - upright, axis=1).max()
        print(
            f"{90 * turns} degrees: {changed.sum()} of {changed.size} decisions change. Vectors move by "
            f"{moved:.3f}."
        )


class CachedDetector(Detector):
    """Keeps a detector's results in `out`, by the images' digests, and counts the calls."""

    def __init__(self, named: str | None, out: Path) -> None:
        self._detector = open_detector(named, RuntimeSettings(threads=1))
        self.LOWEST_SCORE = self._detector.LOWEST_SCORE
        self.TURN_LIMITS = self._detector.TURN_LIMITS
        self.calls = 0
        self._file = out / f"detections-{Path(named or type(self._detector).__name__).stem}.json"
        self._known = json.loads(self._file.read_text()) if self._file.exists() else {}

    def __call__(self, image: Image.Image) -> Detections:
        self.calls += 1
        key = f"{image.size} {hashlib.sha1(image.tobytes()).hexdigest()}"
        if key not in self._known:
            self._known[key] = [part.tolist() for part in self._detector(image)]
        scores, boxes, points = self._known[key]
        return Detections(np.array(scores), np.reshape(boxes, (-1, 4)), np.reshape(points, (-1, 5, 2)))

    def save(self) -> None:
        self._file.parent.mkdir(parents=True, exist_ok=True)
        self._file.write_text(json.dumps(self._known))


def _crops(data: Path, name: str, people: str = "test") -> pd.DataFrame:
    """A set's table in a random order, with each image's `file`."""
    table = pd.read_csv(data / name / "labels.csv")
    if "split" in table:
        table = table[(table["split"] == "test") == (people == "test")]
    return table.assign(file=[data / name / path for path in table["path"]]).sample(frac=1, random_state=1)


def _read(file: Path) -> Image.Image:
    return Image.open(file).convert("RGB")


def upright_faces(data: Path, people: str, images: int) -> Iterator[tuple[str, Image.Image]]:
    """Each with its kind. Every other face of BFW is masked, and half of each kind are loose portraits."""
    for number, file in enumerate(_crops(data, "bfw", people)["file"][:images]):
        rng = np.random.default_rng(number)
        is_masked = number % 2 == 1
        crop = staged.masked(_read(file), rng) if is_masked else _read(file)
        yield "BFW, masked" if is_masked else "BFW", staged.loose(crop, rng) if number % 4 > 1 else crop
    if people == "test":
        for row in _crops(data, "rof").query("condition != 'neutral'").itertuples():
            yield f"ROF, {row.condition}", _read(row.file)


def orientations(data: Path, detector: CachedDetector, people: str, images: int) -> None:
    """What becomes of faces that lie each way, beside the rule that takes the turn with the best score."""
    rows = []
    for kind, image in upright_faces(data, people, images):
        scores = [detector(turned(image, turns)).upright().best_score() for turns in range(4)]
        for turns, lying in enumerate(("upright", "on its side", "upside down", "on its side")):
            calls = detector.calls
            found = locate(turned(image, turns), detector)
            rows.append(
                {
                    "kind": kind,
                    "lying": lying,
                    "wrong way up": found is not None and (turns + found.turns) % 4 != 0,
                    "no face": found is None,
                    "no turn tried": detector.calls <= calls + 2,
                    "by best score: wrong": max(scores) > scores[0],
                    "by best score: no face": max(scores) == 0,
                }
            )
    outcomes = pd.DataFrame(rows).assign(images=1)
    print(outcomes.groupby(["lying", "kind"]).sum().to_string(), flush=True)


def _second_faces(data: Path, people: str, images: int) -> Iterator[tuple[str, str, Path, Path]]:
    """The kind of each card, its group, and the files of its two faces."""
    bfw = _crops(data, "bfw", people)
    sets = {"ghost": bfw[:images], "another person": bfw[:images], "two masked people": bfw[: images // 4]}
    if people == "test":
        masked = _crops(data, "rof").query("condition == 'masked'")
        sets["two people of ROF, masked"] = masked.assign(group="", gender="")
        files = sorted((data / "orl").glob("*/*.pgm"))[::2]
        identities = [file.parent.name for file in files]
        sets["two people of ORL"] = pd.DataFrame(
            {"file": files, "identity": identities, "group": "", "gender": ""}
        )
    for kind, table in sets.items():
        for number, row in enumerate(table.itertuples()):
            is_alike = (table["group"] == row.group) & (table["gender"] == row.gender)
            others = table["file"][is_alike & (table["identity"] != row.identity)]
            second = row.file if kind == "ghost" else others.sample(random_state=number).item()
            yield kind, f"{row.group} {row.gender}", row.file, second


def ghosts(data: Path, detector: CachedDetector, people: str, images: int) -> None:
    """Of the cards on which two faces are found: how many are refused, and how many have a copy."""
    rows = []
    for number, (kind, group, *files) in enumerate(_second_faces(data, people, images)):
        rng = np.random.default_rng(number)
        portrait, second = map(_read, files)
        if kind == "two masked people":
            portrait, second = staged.masked(portrait, rng), staged.masked(second, rng)
        style = staged.GHOST_STYLES[number % len(staged.GHOST_STYLES)]
        card = staged.card(portrait, second, rng.uniform(0.3, 0.85), style, rng)
        found = locate(card, detector)
        with mock.patch("tffair.images.locating._without_ghosts", lambda _, faces: faces):
            unchecked = locate(card, detector)
        if found is None or unchecked is None or not (unchecked.has_rival or unchecked.bystanders):
            continue
        with mock.patch("tffair.images.locating._AS_LARGE", 0):  # Every other face is then compared.
            compared = locate(card, detector)
        assert compared is not None
        rows.append(
            {
                "kind": kind,
                "group": group,
                "style": style,
                "taken for a copy": not compared.has_rival,
                "refused": found.has_rival,
                "refused without the check": unchecked.has_rival,
            }
        )
    outcomes = pd.DataFrame(rows).assign(cards=1)
    from_bfw = outcomes[outcomes["kind"].isin(["ghost", "another person"])]
    for table, keys in ((outcomes, ["kind"]), (from_bfw, ["kind", "group"]), (from_bfw, ["kind", "style"])):
        print(table.groupby(keys).sum(numeric_only=True).to_string(), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--detector")
    parser.add_argument("--images", type=int)
    parser.add_argument("--parts", nargs="+", choices=_PARTS, default=_PARTS)
    parser.add_argument("--people", choices=("train", "test"), default="test")
    arguments = parser.parse_args()
    if "blur" in arguments.parts:
        for model in MODELS:
            degraded(arguments.data, model, arguments.out)
    if "refusals" in arguments.parts:
        turning(arguments.data, arguments.detector)
        for data_set in ("lfw", "bfw"):
            refusals(arguments.data, data_set, arguments.detector, arguments.images)
    for part, measure in (("turns", orientations), ("ghosts", ghosts)):
        if part in arguments.parts:
            detector = CachedDetector(arguments.detector, arguments.out)
            measure(arguments.data, detector, arguments.people, arguments.images or _STAGED)
            detector.save()


if __name__ == "__main__":
    main()
