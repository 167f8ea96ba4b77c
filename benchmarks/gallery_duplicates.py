"""What people who are enrolled twice do to a search's threshold: whom it still finds, and its true FPIR."""

import contextlib
import io
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import tffair
from benchmarks.real_sets import ENCODERS, FOLDER_HELP, RealSet, real_set
from launch import cli

_GALLERIES = {"LFW": 600, "BFW": 400}
_SEEDS = 10
_TWICE = 0.05
_MINORITY = 100
_COUNTED = 1500
_COUNTED_MINORITY = 35


def _searches(faces: RealSet, run: Path | None, size: int, seed: int) -> Iterator[dict[str, Any]]:
    """The enrolled people have three images or more: an entry, a spare one, and up to three probes."""
    table = faces.table.sample(frac=1, random_state=seed)
    place = table.groupby("identity").cumcount()
    enrolled = table["identity"][place == 2].iloc[:size]
    is_enrolled = table["identity"].isin(enrolled)
    first = table.index[is_enrolled & (place == 0)]
    second = table.index[is_enrolled & (place == 1)]
    probes = table.index[is_enrolled & place.between(2, 4)]
    strangers = table.index[~is_enrolled & (place < (10 if size < 600 else 1))]
    twice = round(_TWICE * size)
    galleries = {
        "clean": first,
        "5% again, by the same photograph": first.append(first[:twice]),
        "5% again, by another": first.append(second[:twice]),
        "everyone twice": first.append(second),
    }
    people = faces.table["identity"].to_numpy()
    for name, entries in galleries.items():
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            result = tffair.search(
                gallery=faces.embeddings[entries],
                probes=faces.embeddings[probes.append(strangers)],
                metric=faces.metric,
                model=run,
                candidates=1,
            )
        best = result["candidates"]["candidate"]
        own = best.iloc[: len(probes)].dropna().astype(int)
        yield {
            "gallery": name,
            "found": np.sum(people[entries[own]] == people[probes[own.index]]) / len(probes),
            "fpir": best.iloc[len(probes) :].notna().mean(),
            "listed": len(result["duplicates"]),
        }


def _summary(faces: RealSet, run: Path | None, size: int) -> str:
    table = pd.DataFrame(
        {**row, "seed": seed} for seed in range(_SEEDS) for row in _searches(faces, run, size, seed)
    )
    table["of clean"] = table["found"] / table.groupby("seed")["found"].transform("first")
    table[["found", "fpir", "of clean"]] *= 100
    wanted = {"found": ["mean"], "of clean": ["mean", "min"], "fpir": ["mean", "max"], "listed": ["mean"]}
    return table.groupby("gallery", sort=False).agg(wanted).round(2).to_string()


def _minority(data: str, encoder: str) -> str:
    """Some of BFW's Asian people join LFW's, without groups. Others of them are the impostors."""
    bfw, lfw = (real_set(data, name, encoder) for name in ("BFW", "LFW"))
    fpirs: dict[str, list[float]] = {"by the gallery": [], "by as few among the --strangers": []}
    for seed in range(_SEEDS):
        majority = lfw.table.sample(frac=1, random_state=seed).drop_duplicates("identity")
        asian = bfw.table[bfw.table["group"] == "asian"].sample(frac=1, random_state=seed)
        people = asian.drop_duplicates("identity")
        joined, counted = people[:_MINORITY], people[_MINORITY : _MINORITY + _COUNTED_MINORITY]
        impostors = asian[asian["identity"].isin(people["identity"][len(joined) + len(counted) :])]
        others = majority.index[:_COUNTED]
        gallery = np.vstack([lfw.embeddings[majority.index[_COUNTED:]], bfw.embeddings[joined.index]])
        strangers = np.vstack([lfw.embeddings[others], bfw.embeddings[counted.index]])
        for found, given in zip(fpirs.values(), (None, strangers), strict=True):
            with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
                result = tffair.search(
                    gallery=gallery,
                    gallery_labels=np.arange(len(gallery)),
                    probes=bfw.embeddings[impostors.groupby("identity").head(10).index],
                    strangers=given,
                    metric=bfw.metric,
                    candidates=1,
                )
            found.append(100 * result["candidates"]["candidate"].notna().mean())
    return "\n".join(
        f"A minority, {encoder}, {way}: FPIR {np.mean(own):.2f}% ({min(own):.1f} to {max(own):.1f})"
        for way, own in fpirs.items()
    )


def gallery_duplicates(data: str) -> None:
    """The remedy is fitted on the other set, so that everyone here is new to it."""
    for encoder in list(ENCODERS)[:2]:
        print(_minority(data, encoder), flush=True)
    for (name, size), other in zip(_GALLERIES.items(), reversed(_GALLERIES), strict=True):
        for encoder in list(ENCODERS)[:2]:
            faces = real_set(data, name, encoder)
            print(f"{name}, {encoder}, {size} people\n{_summary(faces, None, size)}", flush=True)
            fitting = real_set(data, other, encoder)
            with tempfile.TemporaryDirectory() as folder:
                with contextlib.redirect_stdout(io.StringIO()):
                    flags: dict[str, Any] = {"remedies": "cohort", "max_ratio": 99}
                    report = tffair.debias(
                        embeddings=fitting.embeddings,
                        data=fitting.table,
                        metric=fitting.metric,
                        out=folder,
                        **flags,
                    )
                if report["debias"]["parts"]:
                    print(f"With the remedy cohort\n{_summary(faces, Path(folder), size)}", flush=True)


if __name__ == "__main__":
    sys.exit(cli.run(gallery_duplicates, None, paths={"data": FOLDER_HELP}, required=["data"]))
