"""`debias`, adapters on frozen embeddings, and fine-tuning, on the same test people of LFW and FG-NET.

It runs the sweeps of benchmarks/specs. It then counts each system's errors itself, at the pooled threshold
that gives the test people exactly the target FMR. The ratio is women's FMR over men's on LFW, and children's
over older people's on FG-NET.
"""

import itertools
import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import tffair
from benchmarks.command import Data, Out
from benchmarks.real_sets import ENCODERS, debiased, embeddings_file, real_set
from tffair.data.index import Index
from tffair.data.splits import divide_people

_SPECS = Path(__file__).resolve().parents[1] / "specs"
# Each set's spec, and the group with the higher FMR.
_SETS = {"FG-NET": ("fgnet", "up to 12"), "LFW": ("lfw", "female")}
_YEARS = 20  # Images so far apart count for the rank-1 across ages.


def count(scores: np.ndarray, people: pd.DataFrame, fmr: float, worse: str) -> dict[str, float]:
    """People weigh equally. It shares no code with the audit."""
    names, groups, ages = (people[column].to_numpy() for column in ("identity", "group", "age"))
    same = (codes := pd.factorize(names)[0])[:, None] == codes

    def pair_weights(among: np.ndarray) -> np.ndarray:
        shares = among / np.maximum(np.bincount(codes, among), 1)[codes]
        weights = np.outer(shares, shares) * ~same
        return weights / weights.sum()

    order = np.argsort(-scores, axis=None)
    allowed = np.searchsorted(pair_weights(np.ones(len(names))).ravel()[order].cumsum(), fmr, side="right")
    accepted = scores > scores.ravel()[order[allowed]]
    own, others = (
        (pair_weights(each) * accepted).sum() for each in (groups == worse, ~np.isin(groups, [worse, ""]))
    )

    def by_person(values: np.ndarray, rows: np.ndarray) -> float:
        return 100 * pd.Series(values, dtype=float).groupby(codes[rows]).mean().mean()

    first, second = np.nonzero(np.triu(same, 1))
    apart = same & (np.abs(ages[:, None] - ages) >= _YEARS)
    (probes,) = np.nonzero(apart.any(axis=1))
    found = np.where(apart, scores, -np.inf).max(axis=1) > np.where(same, -np.inf, scores).max(axis=1)
    return {
        "ratio": own / others if others else np.inf,
        "fnmr": by_person(~accepted[first, second], first),
        "cross_age": by_person(found[probes], probes),
    }


def scores_of(arrays: Mapping[str, np.ndarray], metric: str) -> np.ndarray:
    if "probe" in arrays:
        return arrays["probe"].astype(float) @ arrays["gallery"].T
    vectors = arrays["embedding"].astype(float)
    squares = (vectors**2).sum(axis=1)
    products = vectors @ vectors.T
    if metric == "euclidean":
        return 2 * products - squares[:, None] - squares
    return products / np.sqrt(np.outer(squares, squares))


def _sweep(spec: str, out: Path, **flags: Any) -> dict[tuple[str, int], Path]:
    runs = tffair.sweep(spec=_SPECS / f"{spec}.toml", out=out, **flags)["runs"]
    return {(each["setting"], each["seed"]): Path(each["folder"]) for each in runs}


def _trained(name: str, encoder: str, out: Path) -> dict[tuple[str, int], Path]:
    prefix = encoder.lower()
    stem = _SETS[name][0]
    flags = {"embeddings": str(embeddings_file(Path(), name, encoder)), "metric": ENCODERS[encoder].metric}
    if name == "LFW":
        tried = _sweep("lfw_margins", out / f"lfw_margins-{prefix}", **flags).values()
        ends = [json.loads((each / "report.json").read_text())["rlrbn"]["groups"] for each in tried]
        best = min(ends, key=lambda groups: abs(groups["female"]["inter_gap"]))
        flags["mrbn_margins"] = ",".join(f"{group}:{end['margin']}" for group, end in best.items())
    return _sweep(stem, out / f"{stem}-{prefix}", **flags)


def _rows(name: str, encoder: str, out: Path) -> Iterator[dict[str, Any]]:
    faces = real_set(Path(), name, encoder)
    _, worse = _SETS[name]
    index = divide_people(faces.index, 0.1, 0.5)
    test = index.table[index.table["split"] == "test"]
    vectors = faces.embeddings[test.index]

    def row(system: str, arrays: Mapping[str, Any]) -> dict[str, Any]:
        figures = count(scores_of(arrays, faces.metric), test, faces.fmr, worse)
        return {"set": name, "encoder": encoder, "system": system, **figures}

    runs = _trained(name, encoder, out)
    yield row("original", {"embedding": vectors})
    data = index.table.drop(columns=Index.ROW)
    _, model = debiased(embeddings=faces.embeddings, data=data, metric=faces.metric, fmr=faces.fmr)
    yield row("debias", model.embed(vectors))
    for (system, _), folder in runs.items():
        yield row(f"train {system}", tffair.load(folder).embed(vectors))
    if (name, encoder) == ("LFW", "dlib"):
        for (system, _), folder in _sweep("fine_tuning", out / "fine_tuning").items():
            yield row(f"tune {system}", tffair.load(folder).embed(index.split("test").files()))


def run(data: Data, out: Out) -> None:
    os.chdir(data)  # The specs' paths start there.
    tables = []
    for name, encoder in itertools.product(_SETS, ENCODERS):
        file = out / f"{name}-{encoder}.csv"
        if not file.exists():
            pd.DataFrame(_rows(name, encoder, out)).to_csv(file, index=False)
        tables.append(pd.read_csv(file))
    systems = pd.concat(tables).groupby(["set", "encoder", "system"], sort=False)
    summary = systems[["ratio", "fnmr", "cross_age"]].agg(["mean", "std"])
    print(summary.to_string(float_format="{:.2f}".format, na_rep=""))
