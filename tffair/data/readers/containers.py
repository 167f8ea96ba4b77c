"""The indexes of RecordIO sets and verification packs."""

import functools
import os
from pathlib import Path

import numpy as np
import pandas as pd

from tffair.data.image_paths import RECORDS
from tffair.data.index import Index
from tffair.data.readers.packs import VerificationPack
from tffair.data.readers.recordio import RecordFile


def container(path: str) -> RecordFile | VerificationPack:
    status = os.stat(path)
    return _opened(path, status.st_ino, status.st_mtime_ns, status.st_size)


@functools.lru_cache(8)
def _opened(path: str, *version: int) -> RecordFile | VerificationPack:
    return RecordFile(Path(path)) if path.lower().endswith(RECORDS) else VerificationPack(Path(path))


def read_recordio(path: Path) -> Index:
    records = container(str(path))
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
    pack = container(str(path))
    assert isinstance(pack, VerificationPack)
    keys = range(len(pack.images))
    people = [f"{path.name}#{key - key % 2 * pack.same[key // 2]}" for key in keys]
    table = pd.DataFrame({"path": [f"{path.name}#{key}" for key in keys], "identity": people})
    return Index(table, path.parent, str(path), "verification pack", identified=False), pack.same
