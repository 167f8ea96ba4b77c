"""Search a large gallery in FAISS or PostgreSQL, and compare that with an exact search of the same entries.

BFW's people enrol one image each, and search with ten others. The other entries are drawn from a Gaussian
for each race and gender, which is fitted to the training people's embeddings.
"""

import concurrent.futures
import contextlib
import dataclasses
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd

import tffair
from benchmarks.real_sets import FOLDER_HELP, MODELS, RealSet, real_set, run_on_bfw
from launch import cli
from tffair.gallery.galleries import IndexSettings
from tffair.gallery.open_gallery import OpenGallery
from tffair.settings import setting

_PROBES_OF_EACH = 10
_STRANGERS = 4000
_TIMED = 100
_CHANGES = 20
_THREADS = 2


@dataclasses.dataclass(frozen=True)
class TrialSettings(IndexSettings):
    encoder: str = setting("MobileFaceNet", "The encoder.", choices=MODELS)
    entries: int = setting(1_000_000, "The gallery's size.", at_least=1000)
    split: str = setting("test", "Who is enrolled and searches.", choices=("val", "test"))
    database: str | None = setting(None, "PostgreSQL's address. Default: FAISS.")
    hnsw: bool = setting(False, "Search PostgreSQL through its own index, with none in memory.")


def _drawn(faces: RealSet, count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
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
    seconds: dict[OpenGallery, list[float]] = {indexed: [], exact: []}
    for probe in probes[:: len(probes) // _TIMED]:
        for searcher, own in seconds.items():
            start = time.perf_counter()
            searcher.search(probe)
            own.append(time.perf_counter() - start)
    fast, slow = (statistics.median(each) for each in seconds.values())
    return f"A single probe: {1000 * fast:.1f} ms against {1000 * slow:.0f} ms, or {slow / fast:.1f} times."


def _seconds(step: Callable[..., object], *arguments: Any, **keywords: Any) -> float:
    start = time.perf_counter()
    with contextlib.redirect_stdout(sys.stderr):
        step(*arguments, **keywords)
    return time.perf_counter() - start


def _side_by_side(indexed: OpenGallery, probes: np.ndarray) -> str:
    def search_with(threads: int) -> None:
        with concurrent.futures.ThreadPoolExecutor(threads) as pool:
            list(pool.map(indexed.search, probes[:_TIMED]))

    ratio = statistics.median(_seconds(search_with, 1) / _seconds(search_with, _THREADS) for _ in range(3))
    return f"{_THREADS} threads search at {ratio:.2f} times the rate of one."


def _changes(indexed: OpenGallery, where: dict[str, Any], run: Path, faces: pd.DataFrame) -> str:
    """The commands open the gallery each time, as another process would."""
    rounds = []
    for face, group in faces[:_CHANGES].itertuples(index=False):
        given = {"model": run, "embeddings": face[None], "data": {"identity": ["new"], "group": [group]}}
        seconds = {
            "gallery.enrol": _seconds(indexed.enrol, "new", face, group),
            "the search after it": _seconds(indexed.search, face),
            "gallery.erase": _seconds(indexed.erase, "new"),
            "the search after that": _seconds(indexed.search, face),
            "tffair.enrol": _seconds(tffair.enrol, **given, **where),
            "tffair.erase": _seconds(tffair.erase, identity="new", **where),
        }
        rounds.append(seconds)
    return f"Seconds for one person:\n{pd.DataFrame(rounds).agg(['median', 'max']).T.round(2).to_string()}"


def store_trial(data: str, out: str, **flags: Any) -> None:
    settings = TrialSettings.from_flags(flags)
    if settings.hnsw:
        mock.patch("tffair.gallery.stores.postgres_store._MOST_IN_MEMORY", 0).start()
    faces = real_set(data, "BFW", settings.encoder)
    run = run_on_bfw(data, settings.encoder, Path(out))
    people = faces.table[faces.table["split"] == settings.split].sample(frac=1, random_state=0)
    place = people.groupby("identity").cumcount()
    enrolled = people[place == 0]
    mated = people[place.between(1, _PROBES_OF_EACH)]
    others, races = _drawn(faces, settings.entries - len(enrolled), seed=0)
    vectors = np.vstack([others, faces.embeddings[enrolled.index]])
    names = np.array([*map("drawn{}".format, range(len(others))), *enrolled["identity"]], object)
    probes = faces.embeddings[mated.index].astype(np.float32)

    name = f"{settings.encoder}_{settings.split}_{settings.entries}".lower()
    where: dict[str, Any] = (
        {"gallery": settings.database, "table": name} if settings.database else {"gallery": Path(out, name)}
    )
    labels = {"identity": names, "group": [*races, *enrolled["group"]]}
    start = time.perf_counter()
    with contextlib.redirect_stdout(sys.stderr):
        added = tffair.enrol(model=run, embeddings=vectors, data=labels, **where)
    print(f"Enrolling {added:,} new entries took {time.perf_counter() - start:.0f} s.", flush=True)

    index = {**where, "model": run, "fetch": settings.fetch, "breadth": settings.breadth}
    start = time.perf_counter()
    indexed = tffair.load_gallery(**index)
    threshold = indexed.searcher.choice().threshold
    print(f"Opening it and setting the threshold took {time.perf_counter() - start:.1f} s.")
    model = tffair.load(run).model
    rows = model.of_vectors(vectors)
    scores, best = _exact_best(model.of_vectors(probes), rows)
    has_candidate = scores >= threshold
    agrees = _first_candidates(indexed, probes) == np.where(has_candidate, names[best], "")
    agrees_anyhow = _first_candidates(tffair.load_gallery(**index, threshold=-1e9), probes) == names[best]
    table = pd.DataFrame(
        {
            "agrees": agrees,
            "has a candidate": has_candidate,
            "agrees, of those": np.where(has_candidate, agrees, np.nan),
            "agrees with no threshold": agrees_anyhow,
        }
    )
    print((100 * table.groupby(mated["group"].to_numpy()).mean()).round(1).to_string())

    strangers, races = _drawn(faces, _STRANGERS, seed=1)
    found = pd.Series(_first_candidates(indexed, strangers) != "").groupby(races).mean()
    print(f"At {threshold:.3f}, the FPIRs of drawn strangers are {', '.join(map('{:.2%}'.format, found))}.")
    del rows
    exact = tffair.load_gallery(vectors, model=run, threshold=threshold)
    print(_speed(indexed, exact, probes))
    print(_side_by_side(indexed, probes))
    print(_changes(indexed, where, run, pd.DataFrame({"face": list(strangers), "group": races})))


if __name__ == "__main__":
    paths = {"data": FOLDER_HELP, "out": "A folder for the runs and the galleries."}
    sys.exit(cli.run(store_trial, None, paths=paths, required=list(paths), settings=[TrialSettings]))
