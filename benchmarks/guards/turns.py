"""What becomes of a face that is upright, on either side, or upside down.

The faces are BFW's, of which half get a synthetic mask, and the covered faces of ROF. Half of BFW's are
crops, and half are resized, tilted and given a margin. Some of ROF's crops are stored upside down, and count
as upright here.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from benchmarks import staged_photographs as staged
from benchmarks.command import Data
from benchmarks.guards.crops import DetectorFile, Fitting, Images, detector_of, read, shuffled_crops
from benchmarks.real_sets import DEFAULT_DETECTOR
from tffair.images.locating import locate
from tffair.images.orientation import turned


def _upright_faces(data: Path, images: int, fitting: bool) -> Iterator[tuple[str, Image.Image]]:
    """Each with its kind."""
    for number, file in enumerate(shuffled_crops(data, "bfw", fitting)["file"][:images]):
        rng = np.random.default_rng(number)
        is_masked = number % 2 == 1
        is_loose = number % 4 > 1
        crop = staged.masked(read(file), rng) if is_masked else read(file)
        yield "BFW, masked" if is_masked else "BFW", staged.loose(crop, rng) if is_loose else crop
    if not fitting:
        for row in shuffled_crops(data, "rof").query("condition != 'neutral'").itertuples():
            yield f"ROF, {row.condition}", read(row.file)


def run(
    data: Data, detector: DetectorFile = DEFAULT_DETECTOR, images: Images = 600, fitting: Fitting = False
) -> None:
    detect = detector_of(data, detector)
    rows = []
    for kind, image in _upright_faces(data, images, fitting):
        for turns, lying in enumerate(("upright", "on its side", "upside down", "on its side")):
            found = locate(turned(image, turns), detect)
            is_wrong = found is not None and (turns + found.turns) % 4 != 0
            rows.append({"kind": kind, "lying": lying, "wrong way up": is_wrong, "no face": found is None})
    print(pd.DataFrame(rows).assign(images=1).groupby(["lying", "kind"]).sum().to_string())
