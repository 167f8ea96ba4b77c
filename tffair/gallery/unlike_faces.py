"""Finds names in a store under which two people may be enrolled, as namesakes or after a wrong photograph."""

import numpy as np
import pandas as pd

from tffair.gallery.galleries import sampled_faces
from tffair.gallery.stores.base import Store
from tffair.notes import Note

_FEWEST_PEOPLE = 5  # Fewer say too little of how alike different people are.
_SAMPLE = 400  # Of entries, for the impostors' scores.
_MOST_CHECKED = 20_000  # Entries.
_AS_ALIKE = 0.95  # A face is in doubt if its name's other faces are no nearer than this share of impostors.
_MOST_NAMED = 5


def on_unlike_faces(store: Store, entries: pd.DataFrame) -> list[str]:
    """`entries` has the `id` and the `identity` of all the entries of the people to check."""
    entries = entries[entries["identity"].duplicated(keep=False)].sort_values("identity")[:_MOST_CHECKED]
    if entries.empty:
        return []
    metric = store.metric
    sample = sampled_faces(store, _SAMPLE)
    people = sample.people()
    if people.max() + 1 < _FEWEST_PEOPLE:
        return []
    rows = metric.prepare(sample.vectors)
    limit = np.quantile(metric.matrix(rows, rows)[people[:, None] != people], _AS_ALIKE)

    own, _ = store.numbered(entries["id"].to_numpy(np.int64))
    doubtful = []
    for name, places in pd.Series(own.identities).groupby(own.identities).indices.items():
        rows = metric.prepare(own.vectors[places[:_SAMPLE]])
        scores = metric.matrix(rows, rows)
        np.fill_diagonal(scores, -np.inf)
        if len(rows) > 1 and scores.max(axis=1).min() < limit:
            doubtful.append(name)
    text = (
        f"Under {len(doubtful):,} of the names, a face looks no more like the others than an impostor's may: "
        f"{', '.join(map(repr, doubtful[:_MOST_NAMED]))}. Each of those faces finds that name. If one is a "
        "namesake's or a wrong photograph, erase the name and enrol it again."
    )
    return [Note("unlike_faces", text)] if doubtful else []
