"""Adds people to a store, and confirms them a stretch at a time."""

import uuid

import numpy as np

from tffair import formats
from tffair.errors import InputError
from tffair.searching.candidates import require_alike
from tffair.searching.face_sets import FaceSet
from tffair.searching.galleries import sampled_faces
from tffair.searching.stores.base import About, Entries, Store

_STRETCH = 5000


def enrol_faces(store: Store, faces: FaceSet, flag: str) -> int:
    """Returns how many were not there already."""
    if faces.identities is None:
        raise InputError(
            f"--{flag} does not say who each face is. Give a manifest with the column identity as --data, or "
            "give --identity if they are all one person's."
        )
    if store.about is None:
        store.create(
            About(
                format=formats.GALLERY.number,
                id=uuid.uuid4().hex,
                metric=faces.metric.name,
                knows_metric=faces.knows_metric,
                dimensions=faces.vectors.shape[1],
                model_digest=None if faces.origin is None else faces.origin.model_digest,
            )
        )
    require_alike(sampled_faces(store), faces, flag)

    total = len(faces.vectors)
    unknown = np.full(total, "", object)
    paths, groups = (unknown if each is None else each for each in (faces.names, faces.groups))
    entries = Entries(faces.identities.astype(object), paths.astype(object), groups, faces.vectors)
    added = 0
    for start in range(0, total, _STRETCH):
        stretch = entries.take(slice(start, start + _STRETCH))
        added += store.add(stretch._replace(vectors=np.asarray(stretch.vectors, np.float32)))
        print(f"Confirmed: the first {min(start + _STRETCH, total):,} of {total:,} faces.", flush=True)
    store.update_index()
    return added
