"""LFW, BFW and FG-NET with several encoders' embeddings, and a quiet `debias`."""

import contextlib
import dataclasses
import functools
import io
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

import tffair
from tffair.data.index import Index
from tffair.data.readers.embeddings import read_embeddings
from tffair.data.readers.grouping import regroup
from tffair.data.readers.saved_embeddings import match_rows, numbered
from tffair.data.readers.sources import load_index
from tffair.data.report_schema import Report
from tffair.data.synthetic.dataset import SyntheticSettings
from tffair.images.faces import FaceSettings
from tffair.matching.remedies.remedy import DEFAULT_PARTS

FOLDER_HELP = "The folder of real test data, which CONTRIBUTING.md describes."
ENCODERS = {
    "dlib": ("dlib", "euclidean"),
    "MobileFaceNet": ("mobilefacenet", "cosine"),
    "dlib by cosine": ("dlib", "cosine"),
    "pixels": (None, "cosine"),
}
MODELS: dict[str, tuple[str, dict[str, Any]]] = {
    "dlib": ("dlib112.onnx", {}),
    "MobileFaceNet": (
        "mobilefacenet.onnx",
        {"input_mean": (123.675, 116.28, 103.53), "input_std": (58.395, 57.12, 57.375)},
    ),
}
_SETS = {
    "FG-NET": ("fgnet", "fgnet/images", ["age:12"], 0.01),
    "LFW": ("lfw", "lfw/labels.csv", [], 0.001),
    "BFW": ("bfw", "bfw/labels.csv", [], 0.001),
}


@dataclasses.dataclass(frozen=True)
class RealSet:
    """`index` has the groups, and the set's own split. Its rows are numbered as those of the `embeddings`."""

    index: Index
    embeddings: np.ndarray
    metric: str
    fmr: float

    @property
    def table(self) -> pd.DataFrame:
        return self.index.table.drop(columns=Index.ROW)

    def debias(self, table: pd.DataFrame, **flags: Any) -> Report:
        """On the rows of `table`, which are some of its own with any labels."""
        with (
            tempfile.TemporaryDirectory() as folder,
            contextlib.redirect_stdout(io.StringIO()),
            contextlib.redirect_stderr(io.StringIO()),
        ):
            given = {"embeddings": self.embeddings[table.index], "metric": self.metric, "fmr": self.fmr}
            return tffair.debias(data=table, out=Path(folder, "run"), **given, **flags)


@functools.cache
def real_set(folder: str, name: str, encoder: str) -> RealSet:
    stem, place, group_by, fmr = _SETS[name]
    prefix, metric = ENCODERS[encoder]
    index = regroup(load_index(Path(folder, place), SyntheticSettings()), group_by)
    if prefix is None:
        pixels = np.array(
            [Image.open(file).convert("L").resize((24, 24)) for file in index.files()], np.float32
        )
        embeddings = (pixels - pixels.mean(axis=(1, 2), keepdims=True)).reshape(len(index), -1)
    else:
        stored = read_embeddings(Path(folder, "encoders", f"{prefix}_{stem}.npz"), encoder)
        embeddings = stored.rows[match_rows(stored, index).rows]
    return RealSet(numbered(index), embeddings, metric, fmr)


def divided(faces: RealSet, division: int) -> pd.DataFrame:
    """Division 0 is the set's own, or tests FG-NET's even numbers. The others test half of each kind."""
    table = faces.table.sort_values("identity", kind="stable")
    if not division:
        is_test = table["split"] == "test" if table["split"].any() else table["identity"].astype(int) % 2 == 0
    else:
        people = table.drop_duplicates("identity")
        kinds = people.groupby([column for column in ("group", "gender") if column in people])
        is_test = table["identity"].isin(kinds.sample(frac=0.5, random_state=division)["identity"])
    return table.assign(split=np.where(is_test, "test", "train"))


def run_on_bfw(folder: str, encoder: str, out: Path, with_conditions: bool = True) -> Path:
    """A debias run that holds the `encoder`, and has not seen BFW's test people. It is made once."""
    run = out / (encoder.lower() if with_conditions else f"{encoder.lower()}-clear")
    left_out = {"nuisance", "known_shift"}  # They need ages, and groups from the client.
    if not with_conditions:
        left_out.add("condition")
    if not run.exists():
        file, feeding = MODELS[encoder]
        prefix, metric = ENCODERS[encoder]
        with contextlib.redirect_stdout(io.StringIO()):
            tffair.debias(
                model=Path(folder, "encoders", file),
                embeddings=Path(folder, "encoders", f"{prefix}_bfw.npz"),
                data=Path(folder, "bfw/labels.csv"),
                metric=metric,
                out=run,
                remedies=[name for name in DEFAULT_PARTS if name not in left_out],
                **feeding,
            )
    return run


@functools.cache
def with_mirror_images(folder: str, name: str, encoder: str) -> RealSet:
    """As `--mirror=sum` embeds the images. That takes minutes."""
    faces = real_set(folder, name, encoder)
    file, feeding = MODELS[encoder]
    model = tffair.load(Path(folder, "encoders", file), metric=faces.metric, mirror="sum", **feeding).model
    reader = model.reader(FaceSettings.from_flags({"align": False, "guards": False}))
    return dataclasses.replace(faces, embeddings=model.encode(faces.index.files(), reader).rows)
