"""How often an approximate index finds a remedy's best entry: from the remedy's vectors, and by rescoring."""

import contextlib
import io
import sys
import tempfile

import faiss
import numpy as np

import tffair
from benchmarks.real_sets import FOLDER_HELP, real_set
from launch import cli

_LINKS = 32
_CANDIDATES = 20


def _index(vectors: np.ndarray, metric: int) -> faiss.Index:
    index = faiss.IndexHNSWFlat(vectors.shape[1], _LINKS, metric)
    index.hnsw.efSearch = 64
    index.add(vectors)
    return index


def rescoring(data: str) -> None:
    """Everyone in LFW enrols one image, and their second images search. The remedy is fitted on BFW."""
    faces, fitting = (real_set(data, name, "dlib") for name in ("LFW", "BFW"))
    place = faces.table.groupby("identity").cumcount().to_numpy()
    gallery, probes = (faces.embeddings[place == n].astype(np.float32) for n in (0, 1))
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        tffair.debias(
            embeddings=fitting.embeddings,
            data=fitting.table,
            metric=fitting.metric,
            remedies="cohort",
            out=folder,
        )
        model = tffair.load(folder)
    queries = model.embed(probes)["probe"]
    entries = model.embed(gallery)["gallery"]
    best = (queries @ entries.T).argmax(axis=1)
    direct = _index(entries, faiss.METRIC_INNER_PRODUCT).search(queries, 1)[1][:, 0]
    candidates = _index(gallery, faiss.METRIC_L2).search(probes, _CANDIDATES)[1]
    rescored = [
        rows[model.rescore(probe, gallery[rows]).argmax()]
        for probe, rows in zip(probes, candidates, strict=True)
    ]
    print(f"{len(probes):,} probes among {len(gallery):,} entries.")
    print(f"An index of the remedy's vectors: {np.mean(direct == best):.1%}")
    print(f"Rescoring {_CANDIDATES} candidates of the encoder's index: {np.mean(rescored == best):.1%}")


if __name__ == "__main__":
    sys.exit(cli.run(rescoring, None, paths={"data": FOLDER_HELP}, required=["data"]))
