"""Writes the synthetic faces to a cache folder, with a manifest and a pair list like any real set's."""

import dataclasses
import hashlib
from pathlib import Path

import numpy as np
import pandas as pd
from filelock import FileLock
from PIL import Image

from tffair import storage
from tffair.console import progress
from tffair.data.crop_format import as_jpeg
from tffair.data.index import SPLITS, Index
from tffair.data.pairs import USUAL_FOLDS
from tffair.data.synthetic.drawing import draw_photos
from tffair.data.synthetic.people import GROUPS, OLDEST, draw_person
from tffair.errors import InputError
from tffair.settings import Settings, setting

_VERSION = 1  # Raise it when the drawing changes, or caches will serve the old faces.
_PAIRS_A_PERSON = 25  # Of each kind. A choice, which gives the default lists 8,000 pairs, near LFW's 6,000.


@dataclasses.dataclass(frozen=True)
class SyntheticSettings(Settings):
    PREFIX = "synthetic_"

    people: int = setting(500, "Synthetic training people.", at_least=4)
    held_out: int = setting(40, "Synthetic val people in each group, and as many test people.", at_least=2)
    images: int = setting(10, "Images of each synthetic person.", at_least=2)
    shares: tuple[float, ...] = setting(
        (0.55, 0.15, 0.15, 0.15), "Relative sizes of the synthetic groups A to D in training.", at_least=0
    )
    difficulty: tuple[float, ...] = setting(
        (1.0, 1.0, 1.1, 1.2), "How alike the people of each synthetic group look.", above=0
    )
    span: float | None = setting(
        None,
        "Years that a synthetic training person's images cover. Default: 10 to 55, as for the other people.",
        at_least=0,
        below=OLDEST,
    )
    size: int = setting(48, "Side of the synthetic images in pixels.", at_least=16, below=513)
    seed: int = setting(0, "Seed of the synthetic faces, apart from --seed.", at_least=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("shares", "difficulty"):
            if len(getattr(self, name)) != len(GROUPS) or not any(getattr(self, name)):
                raise InputError(f"--synthetic_{name} needs {len(GROUPS)} numbers, not all zero.")

    def group_sizes(self, split: str) -> np.ndarray:
        if split != "train":
            return np.full(len(GROUPS), self.held_out)
        bounds = np.round(np.cumsum(self.shares) / sum(self.shares) * self.people).astype(int)
        return np.diff(bounds, prepend=0)


def synthetic_manifest(settings: SyntheticSettings) -> Path:
    """Draws the set, unless the cache has it, and returns its manifest."""
    cache = storage.cache_folder()
    flags = {flag: value for flag, value in settings.as_flags().items() if value is not None}
    key = hashlib.sha256(f"{_VERSION} {flags}".encode()).hexdigest()[:12]
    folder = cache / f"synthetic-{key}"
    cache.mkdir(parents=True, exist_ok=True)
    with FileLock(cache / "lock"):
        if not folder.exists():
            storage.remove_partial(cache)
            with storage.staged(folder) as partial:
                _write(settings, partial)
    return folder / "labels.csv"


def synthetic_pairs(index: Index, split: str) -> Path:
    return index.root / f"pairs_{split}.txt"


def _write(settings: SyntheticSettings, folder: Path) -> None:
    people = [
        (split, group, number)
        for split in SPLITS
        for group, size in enumerate(settings.group_sizes(split))
        for number in range(size)
    ]
    rows = []
    with progress("Drawing synthetic faces", len(people) * settings.images) as bar:
        for split, group, number in people:
            # Each person has their own stream, so the test people stay the same when the training set grows.
            rng = np.random.default_rng([settings.seed, SPLITS.index(split), group, number])
            span = settings.span if split == "train" else None
            photos = draw_person(group, settings.difficulty[group], settings.images, rng, span)
            name = f"synthetic-{split}-{GROUPS[group]}{number:05d}"
            (folder / name).mkdir(parents=True)
            for shot, pixels in enumerate(draw_photos(photos, settings.size, rng)):
                path = f"{name}/{name}_{shot + 1:04d}.jpg"
                (folder / path).write_bytes(as_jpeg(Image.fromarray(pixels)))
                rows.append((path, name, GROUPS[group], photos.age[shot], split, photos.yaw[shot]))
            bar.update(settings.images)
    table = pd.DataFrame(rows, columns=["path", "identity", "group", "age", "split", "pose"])
    table.to_csv(folder / "labels.csv", index=False)
    index = Index(table, folder, "synthetic", "synthetic")
    for split in SPLITS[1:]:
        synthetic_pairs(index, split).write_text(_pair_list(index.split(split), settings), encoding="utf-8")


def _pair_list(index: Index, settings: SyntheticSettings) -> str:
    """LFW's format. Every fold has equally many genuine and impostor pairs from within each group."""
    rng = np.random.default_rng(settings.seed)
    names = np.reshape(index.names("identity"), (len(GROUPS), settings.held_out))
    count = settings.held_out * _PAIRS_A_PERSON // USUAL_FOLDS
    lines = [f"{USUAL_FOLDS}\t{count * len(GROUPS)}"]
    for same in [True, False] * USUAL_FOLDS:
        for people in np.repeat(names, count, axis=0):
            one, other = rng.choice(people, 2, replace=False)
            i, j = 1 + rng.choice(settings.images, 2, replace=False)
            lines.append(f"{one}\t{i}\t{j}" if same else f"{one}\t{i}\t{other}\t{j}")
    return "\n".join(lines) + "\n"
