"""LFW, BFW and FG-NET with two published encoders' embeddings, and `debias` runs on them."""

import dataclasses
import functools
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import tffair
from tffair.data.index import Index
from tffair.data.readers.labels.grouping import regroup
from tffair.data.readers.sources import load_index
from tffair.data.readers.vectors.embeddings import read_embeddings
from tffair.data.readers.vectors.row_matching import match_rows, numbered
from tffair.data.report_schema import Report
from tffair.data.synthetic.dataset import SyntheticSettings
from tffair.inference.matcher import Matcher
from tffair.matching.remedies.remedy import DEFAULT_PARTS


class PublishedEncoder(NamedTuple):
    """`feeding` has the flags that say how its input is scaled."""

    file: str
    metric: str
    feeding: dict[str, tuple[float, ...]]

    def feeding_arguments(self) -> list[str]:
        return [f"--{flag}={','.join(map(str, values))}" for flag, values in self.feeding.items()]


_IMAGENET: dict[str, tuple[float, ...]] = {
    "input_mean": (123.675, 116.28, 103.53),
    "input_std": (58.395, 57.12, 57.375),
}
ENCODERS = {
    "dlib": PublishedEncoder("dlib112.onnx", "euclidean", {}),
    "MobileFaceNet": PublishedEncoder("mobilefacenet.onnx", "cosine", _IMAGENET),
}
BOTH_ENCODERS = tuple(ENCODERS)
DEFAULT_DETECTOR = "yunet_2023mar.onnx"  # The file that tffair would download.
# For each set: its folder, its labels, its --group_by, and an FMR that it has enough pairs to show.
_SETS = {
    "FG-NET": ("fgnet", "images", ["age:12"], 0.01),
    "LFW": ("lfw", "labels.csv", [], 0.001),
    "BFW": ("bfw", "labels.csv", [], 0.001),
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


def encoder_flags(data: Path, encoder: str) -> dict[str, Any]:
    file, metric, feeding = ENCODERS[encoder]
    return {"model": data / "encoders" / file, "metric": metric, **feeding}


def embeddings_file(data: Path, name: str, encoder: str) -> Path:
    return data / "encoders" / f"{encoder.lower()}_{_SETS[name][0]}.npz"


@functools.cache
def real_set(data: Path, name: str, encoder: str) -> RealSet:
    folder, labels, group_by, fmr = _SETS[name]
    index = regroup(load_index(data / folder / labels, SyntheticSettings()), group_by)
    stored = read_embeddings(embeddings_file(data, name, encoder), encoder)
    embeddings = stored.rows[match_rows(stored, index).rows]
    return RealSet(numbered(index), embeddings, ENCODERS[encoder].metric, fmr)


def divided(faces: RealSet, division: int) -> pd.DataFrame:
    """Division 0 is the set's own, or tests FG-NET's even numbers. The others test half of each kind."""
    table = faces.table.sort_values("identity", kind="stable")
    if division == 0:
        is_test = table["split"] == "test" if table["split"].any() else table["identity"].astype(int) % 2 == 0
    else:
        people = table.drop_duplicates("identity")
        kinds = people.groupby([column for column in ("group", "gender") if column in people])
        is_test = table["identity"].isin(kinds.sample(frac=0.5, random_state=division)["identity"])
    return table.assign(split=np.where(is_test, "test", "train"))


def debiased(**flags: Any) -> tuple[Report, Matcher]:
    """A `debias` run that is not kept. Its model scores embeddings, even if the report advises against it."""
    with tempfile.TemporaryDirectory() as folder:
        report = tffair.debias(out=Path(folder, "run"), **flags)
        return report, tffair.load(Path(folder, "run"), force=True)


def bfw_flags(data: Path, encoder: str) -> dict[str, Any]:
    """For a run on BFW with its races and its split, which holds the encoder and reads stored embeddings."""
    stored = embeddings_file(data, "BFW", encoder)
    return {**encoder_flags(data, encoder), "embeddings": stored, "data": data / "bfw/labels.csv"}


def run_on_bfw(data: Path, encoder: str, out: Path, without: Iterable[str] = ()) -> Path:
    """A `debias` run that has not seen BFW's test people, `without` some parts. It is made once."""
    run = out / "-no-".join([encoder.lower(), *without])
    left_out = {"nuisance", "known_shift", *without}  # The first two need ages, and groups from the client.
    if not run.exists():
        remedies = [name for name in DEFAULT_PARTS if name not in left_out]
        tffair.debias(**bfw_flags(data, encoder), remedies=remedies, out=run)
    return run
