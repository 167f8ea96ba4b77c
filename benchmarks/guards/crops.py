"""The crops from which the guards' photographs are staged, and the flags that choose them."""

from pathlib import Path
from typing import Annotated

import pandas as pd
from PIL import Image

from tffair.images.default_detector import open_detector
from tffair.images.detection import Detector
from tffair.runtime import RuntimeSettings

DetectorFile = Annotated[
    str, "A detector in the data's folder of encoders. An empty name is tffair's choice."
]
Images = Annotated[int, "How many of BFW's faces to take."]
Fitting = Annotated[bool, "Take the people on whom limits are chosen: BFW's train and val people alone."]


def detector_path(data: Path, name: str) -> str | None:
    return str(data / "encoders" / name) if name else None


def detector_of(data: Path, name: str) -> Detector:
    return open_detector(detector_path(data, name), RuntimeSettings(threads=1))


def shuffled_crops(data: Path, name: str, fitting: bool = False) -> pd.DataFrame:
    """The table of a set's test people, or of its others, with each image's `file`."""
    table = pd.read_csv(data / name / "labels.csv")
    if "split" in table:
        table = table[(table["split"] != "test") == fitting]
    return table.assign(file=[data / name / path for path in table["path"]]).sample(frac=1, random_state=1)


def read(file: Path) -> Image.Image:
    return Image.open(file).convert("RGB")
