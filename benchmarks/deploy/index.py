"""Searches a large gallery in FAISS or PostgreSQL, and compares that with an exact search.

BFW's test people enrol one image each, and search with ten others, at the threshold for an FPIR of 1%. The
other entries come from a Gaussian for each race and gender, which is fitted to the training people.
"""

from typing import Annotated, Any
from unittest import mock

import numpy as np
import pandas as pd

import tffair
from benchmarks.command import Data, Out
from benchmarks.real_sets import RealSet, real_set, run_on_bfw
from benchmarks.timing import seconds_of
from tffair.gallery.open_gallery import OpenGallery

_PROBES_OF_EACH = 10
_TIMED = 100  # Single probes.
_CHANGES = 20


def _synthetic(faces: RealSet, count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Vectors of people who do not exist, and their races."""
    rng = np.random.default_rng(seed)
    kinds = faces.table[faces.table["split"] == "train"].groupby(["group", "gender"]).groups
    chosen = rng.integers(len(kinds), size=count)
    vectors = np.empty((count, faces.embeddings.shape[1]), np.float32)
    for number, rows in enumerate(kinds.values()):
        real = faces.embeddings[rows].astype(float)
        vectors[chosen == number] = rng.multivariate_normal(
            real.mean(0), np.cov(real.T), np.sum(chosen == number)
        )
    return vectors, np.array([group for group, _ in kinds], object)[chosen]


def _exact_best(probes: np.ndarray, gallery: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """By plain products of the remedy's rows, which shares nothing with `search`."""
    half = probes.shape[1] // 2
    scores = np.full(len(probes), -np.inf)
    rows = np.zeros(len(probes), int)
    for start in range(0, len(gallery), 10_000):
        block = probes[:, :half] @ gallery[start : start + 10_000, half:].T
        best = block.max(axis=1)
        better = np.flatnonzero(best > scores)
        scores[better] = best[better]
        rows[better] = start + block[better].argmax(axis=1)
    return scores, rows


def _first_candidates(searcher: OpenGallery, probes: np.ndarray) -> np.ndarray:
    table = searcher.search(probes)["candidates"]
    return table.drop_duplicates("probe")["identity"].fillna("").to_numpy(object)


def _speed(indexed: OpenGallery, exact: OpenGallery, probes: np.ndarray) -> str:
    """They take turns on single probes."""
    timed = probes[:: len(probes) // _TIMED]
    turns = [(seconds_of(indexed.search, probe), seconds_of(exact.search, probe)) for probe in timed]
    fast, slow = np.median(turns, axis=0)
    return f"A single probe: {1000 * fast:.1f} ms against {1000 * slow:.0f} ms, or {slow / fast:.1f} times."


def _changes(indexed: OpenGallery, faces: np.ndarray, groups: np.ndarray) -> str:
    rounds = [
        {
            "enrolling": seconds_of(indexed.enrol, "new", face, group),
            "the next search": seconds_of(indexed.search, face),
            "erasing": seconds_of(indexed.erase, "new"),
            "the search after that": seconds_of(indexed.search, face),
        }
        for face, group in zip(faces, groups, strict=True)
    ]
    return f"Seconds for one person:\n{pd.DataFrame(rounds).agg(['median', 'max']).T.round(2).to_string()}"


def run(
    data: Data,
    out: Out,
    encoder: Annotated[str, "dlib or MobileFaceNet."] = "MobileFaceNet",
    entries: Annotated[int, "The gallery's size."] = 1_000_000,
    database: Annotated[str, "PostgreSQL's address. Without one, the gallery is in FAISS."] = "",
    hnsw: Annotated[bool, "Search PostgreSQL through its own index, with none in memory."] = False,
) -> None:
    if hnsw:
        mock.patch("tffair.gallery.stores.postgres_store._MOST_IN_MEMORY", 0).start()
    faces = real_set(data, "BFW", encoder)
    people = faces.table[faces.table["split"] == "test"].sample(frac=1, random_state=0)
    place = people.groupby("identity").cumcount()
    enrolled = people[place == 0]
    mated = people[place.between(1, _PROBES_OF_EACH)]
    others, races = _synthetic(faces, entries - len(enrolled), seed=0)
    vectors = np.vstack([others, faces.embeddings[enrolled.index]])
    names = np.array([*map("synthetic{}".format, range(len(others))), *enrolled["identity"]], object)
    probes = faces.embeddings[mated.index].astype(np.float32)

    fitted = run_on_bfw(data, encoder, out)
    name = f"{encoder.lower()}_{entries}"
    where: dict[str, Any] = {"gallery": database, "table": name} if database else {"gallery": out / name}
    labels = {"identity": names, "group": [*races, *enrolled["group"]]}
    seconds = seconds_of(tffair.enrol, model=fitted, embeddings=vectors, data=labels, **where)
    print(f"Enrolling took {seconds:.0f} s.", flush=True)

    indexed = tffair.load_gallery(model=fitted, **where)
    threshold = indexed.searcher.choice().threshold
    model = tffair.load(fitted).model
    scores, best = _exact_best(model.of_vectors(probes), model.of_vectors(vectors))
    has_candidate = scores >= threshold
    agrees = _first_candidates(indexed, probes) == np.where(has_candidate, names[best], "")
    unlimited = tffair.load_gallery(model=fitted, **where, threshold=-1e9)
    table = pd.DataFrame(
        {
            "has a candidate": has_candidate,
            "agrees, of those": np.where(has_candidate, agrees, np.nan),
            "agrees with no threshold": _first_candidates(unlimited, probes) == names[best],
        }
    )
    print((100 * table.groupby(mated["group"].to_numpy()).mean()).round(1).to_string())
    print(_speed(indexed, tffair.load_gallery(vectors, model=fitted, threshold=threshold), probes))
    print(_changes(indexed, *_synthetic(faces, _CHANGES, seed=1)))
