"""Every remedy of debias and train on the same test people, as the table in docs/results.md.

It runs the sweeps of benchmarks/specs into --out, where it resumes. It then counts each system's errors
itself, at the threshold that gives the test people exactly the target FMR.
"""

import contextlib
import json
import os
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import tffair
from benchmarks.real_sets import ENCODERS, FOLDER_HELP, real_set
from launch import cli
from tffair.data.index import Index
from tffair.data.splits import divide_people

_SPECS = Path(__file__).resolve().with_name("specs")
_SETS = {"FG-NET": ("fgnet", "up to 12"), "LFW": ("lfw", "female")}
_YEARS = 20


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
    return {(run["setting"], run["seed"]): Path(run["folder"]) for run in runs}


def _trained(name: str, encoder: str, out: Path) -> dict[tuple[str, int], Path]:
    prefix, metric = ENCODERS[encoder]
    stem = _SETS[name][0]
    flags = {"embeddings": f"encoders/{prefix}_{stem}.npz", "metric": metric}
    if name == "LFW":
        tried = _sweep("lfw_margins", out / f"lfw_margins-{prefix}", **flags).values()
        ends = [json.loads((run / "report.json").read_text())["rlrbn"]["groups"] for run in tried]
        best = min(ends, key=lambda groups: abs(groups["female"]["inter_gap"]))
        flags["mrbn_margins"] = ",".join(f"{group}:{end['margin']}" for group, end in best.items())
    return _sweep(stem, out / f"{stem}-{prefix}", **flags)


def _rows(name: str, encoder: str, out: Path) -> Iterator[dict[str, Any]]:
    faces = real_set(".", name, encoder)
    stem, worse = _SETS[name]
    index = divide_people(faces.index, 0.1, 0.5)
    test = index.table[index.table["split"] == "test"]
    vectors = faces.embeddings[test.index]

    def row(system: str, arrays: Mapping[str, Any], **more: Any) -> dict[str, Any]:
        figures = count(scores_of(arrays, faces.metric), test, faces.fmr, worse)
        return {"set": name, "encoder": encoder, "system": system, **figures, **more}

    runs = _trained(name, encoder, out)
    yield row("original", {"embedding": vectors})
    run = out / f"debias-{stem}-{ENCODERS[encoder][0]}"
    if not run.exists():
        data = index.table.drop(columns=Index.ROW)
        tffair.debias(embeddings=faces.embeddings, data=data, metric=faces.metric, fmr=faces.fmr, out=run)
    parts = json.loads((run / "report.json").read_text())["debias"]["parts"]
    yield row("debias", tffair.load(run).embed(vectors), parts=" + ".join(parts))
    for (system, seed), run in runs.items():
        yield row(f"train {system}", tffair.load(run).embed(vectors), seed=seed)
    if (name, encoder) == ("LFW", "dlib"):
        for (system, seed), run in _sweep("fine_tuning", out / "fine_tuning").items():
            yield row(f"tune {system}", tffair.load(run).embed(index.split("test").files()), seed=seed)


def remedy_table(data: str, out: str) -> None:
    folder = Path(out).resolve()
    tables = []
    os.chdir(data)
    for name, encoder in ((name, encoder) for name in _SETS for encoder in ("MobileFaceNet", "dlib")):
        if not (file := folder / f"{name}-{encoder}.csv").exists():
            with contextlib.redirect_stdout(sys.stderr):
                pd.DataFrame(_rows(name, encoder, folder)).to_csv(file, index=False)
        tables.append(pd.read_csv(file))
    systems = pd.concat(tables).groupby(["set", "encoder", "system"], sort=False)
    summary = systems[["ratio", "fnmr", "cross_age"]].agg(["mean", "std"])
    print(summary.assign(parts=systems["parts"].first()).to_string(float_format="{:.2f}".format, na_rep=""))


if __name__ == "__main__":
    paths = {"data": FOLDER_HELP, "out": "A folder for the runs."}
    sys.exit(cli.run(remedy_table, None, paths=paths, required=list(paths)))
