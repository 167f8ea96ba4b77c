"""The share of each group's crops that the guards refuse, in LFW and BFW.

In a set of crops the pixels alone are judged. A single crop, as `verify` gets it, also needs a face found.
"""

from concurrent.futures import ThreadPoolExecutor
from typing import Annotated

import pandas as pd

from benchmarks.command import Data
from benchmarks.guards.crops import DetectorFile, detector_path
from benchmarks.real_sets import DEFAULT_DETECTOR
from tffair.images.faces import FaceReader, FaceSettings


def run(
    data: Data,
    detector: DetectorFile = DEFAULT_DETECTOR,
    images: Annotated[int, "How many crops to take from each set. 0 takes all."] = 0,
) -> None:
    readers = {
        "in a set": FaceReader(FaceSettings(aligned=True)),
        "singly": FaceReader(FaceSettings(detector=detector_path(data, detector), threads=1)),
    }
    for name in ("lfw", "bfw"):
        table = pd.read_csv(data / name / "labels.csv").dropna(subset="group")
        if images:
            table = table.sample(images, random_state=0)
        files = [str(data / name / path) for path in table["path"]]
        for label, reader in readers.items():
            with ThreadPoolExecutor(2) as pool:
                reasons = pd.Series([face.reason for face in pool.map(reader.face, files)], table.index)
            shares = 100 * (reasons != "").groupby(table["group"]).mean()
            counts = reasons[reasons != ""].value_counts()
            print(f"{name}, {label}: {shares.round(2).to_dict()} %; {counts.to_dict()}", flush=True)
