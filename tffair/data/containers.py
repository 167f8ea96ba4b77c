"""The indexes of RecordIO sets and verification packs."""

from pathlib import Path

import numpy as np
import pandas as pd

from tffair.data import contents
from tffair.data.index import Index
from tffair.data.packs import Pack
from tffair.data.recordio import RecordFile


def read_recordio(path: Path) -> Index:
    records = contents.container(str(path))
    assert isinstance(records, RecordFile)
    labels = records.identities()
    codes, people = pd.factorize(labels)
    names = np.array([str(person) for person in people], object)
    table = pd.DataFrame(
        {"path": [f"{path.name}#{key}" for key in labels.index.tolist()], "identity": names[codes]}
    )
    return Index(table, path.parent, str(path), "RecordIO")


def read_pack(path: Path) -> tuple[Index, np.ndarray]:
    """The images, and which pairs are genuine. A pack names nobody, so each pair gets people of its own."""
    pack = contents.container(str(path))
    assert isinstance(pack, Pack)
    keys = range(len(pack.images))
    people = [f"{path.name}#{key - key % 2 * pack.same[key // 2]}" for key in keys]
    table = pd.DataFrame({"path": [f"{path.name}#{key}" for key in keys], "identity": people})
    return Index(table, path.parent, str(path), "verification pack", identified=False), pack.same
