"""Whether a ghost portrait on an identity card is recognised as a copy, and another person's face is not.

Each synthetic card has a portrait from BFW, and a second face at 0.3 to 0.85 of its size. The second is
plain, grey, faded, tinted, overprinted or mirrored, and the card is then skewed, blurred, given noise and
compressed. Another person is one of the same race and gender. Only cards on which both faces are found count.
"""

from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd

from benchmarks import staged_photographs as staged
from benchmarks.command import Data
from benchmarks.guards.crops import DetectorFile, Fitting, Images, detector_of, read, shuffled_crops
from benchmarks.real_sets import DEFAULT_DETECTOR
from tffair.images import locating


def _two_faces(table: pd.DataFrame) -> Iterator[tuple[str, str, Path, Path]]:
    """The kind of each card, its group, and the files of its two faces."""
    for row in table.itertuples():
        yield "ghost", f"{row.group} {row.gender}", row.file, row.file
    for number, row in enumerate(table.itertuples()):
        is_alike = (table["group"] == row.group) & (table["gender"] == row.gender)
        others = table["file"][is_alike & (table["identity"] != row.identity)]
        second = others.sample(random_state=number).item()
        yield "another person", f"{row.group} {row.gender}", row.file, second


def run(
    data: Data, detector: DetectorFile = DEFAULT_DETECTOR, images: Images = 600, fitting: Fitting = False
) -> None:
    detect = detector_of(data, detector)
    table = shuffled_crops(data, "bfw", fitting)[:images]
    rows = []
    for number, (kind, group, portrait, second) in enumerate(_two_faces(table)):
        rng = np.random.default_rng(number)
        style = staged.GHOST_STYLES[number % len(staged.GHOST_STYLES)]
        card = staged.card(read(portrait), read(second), rng.uniform(0.3, 0.85), style, rng)
        found = locating.locate(card, detect)
        with mock.patch.object(locating, "_without_ghosts", lambda _, faces: faces):
            unchecked = locating.locate(card, detect)
        if found is None or unchecked is None or not (unchecked.has_rival or unchecked.bystanders):
            continue
        with mock.patch.object(locating, "_AS_LARGE", 0):  # Every other face is then compared.
            compared = locating.locate(card, detect)
        assert compared is not None
        outcome = {"taken for a copy": not compared.has_rival, "refused": found.has_rival}
        rows.append({"kind": kind, "group": group, "style": style, "cards": 1, **outcome})
    for keys in (["kind"], ["kind", "group"], ["kind", "style"]):
        print(pd.DataFrame(rows).groupby(keys).sum(numeric_only=True).to_string())
