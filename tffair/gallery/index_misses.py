"""How often an approximate index loses a match that an exact search finds, by group."""

import numpy as np
import pandas as pd

from tffair.audit.pages.findings import percent, span
from tffair.audit.statistics.classes import WHOLE
from tffair.audit.statistics.counting import count_images
from tffair.audit.statistics.intervals import wilson
from tffair.gallery.face_sets import FaceSet
from tffair.gallery.galleries import StoredGallery


def index_misses(gallery: StoredGallery, probes: FaceSet, threshold: float) -> pd.DataFrame:
    """A row for each group, after one for everyone. The intervals allow for one person's many probes.

    A probe is a match if an exact search gives it a candidate. It is also a miss if the index then gives
    none, or another person first.
    """
    columns = ["group", "matches", "misses", "rate", "low", "high"]
    if not len(probes.vectors):
        return pd.DataFrame(columns=columns)
    scores, _, identities = gallery.exact_best(probes, gallery.numbers)
    matches = np.flatnonzero(scores >= threshold)
    if not len(matches):
        return pd.DataFrame(columns=columns)
    found = gallery.nearest(probes, 1)
    assert found.identities is not None
    is_found = (found.identities[:, 0] == identities) & (found.scores[:, 0].astype(float) >= threshold)
    people = pd.factorize(identities)[0]
    overall, by_group = count_images(people, probes.classes(), matches, ~is_found[matches])
    rows = [
        (name, count.pairs, count.errors, count.rate, *wilson(count))
        for name, count in [(WHOLE, overall), *by_group.items()]
    ]
    return pd.DataFrame(rows, columns=columns)


def describe_misses(table: pd.DataFrame) -> str:
    if table.empty:
        return "No probe has a candidate in an exact search, so the index could not be checked."
    lines = [
        f"  {row.group}: {row.misses:,} of {row.matches:,}, {percent(row.rate)} ({span([row.low, row.high])})"
        for row in table.itertuples()
    ]
    return "\n".join(["Matches of an exact search that the index misses:", *lines])
