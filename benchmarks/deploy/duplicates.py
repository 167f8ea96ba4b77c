"""What people who are enrolled twice do to a search's threshold, and what it gives an unlabelled minority.

`search` sets its threshold from the gallery alone, for its default FPIR of 1%. Each gallery is tried with the
bare encoder, and with a `cohort` that was fitted on the other set, so that everyone is new to it.
"""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd

import tffair
from benchmarks.command import Data, Encoders
from benchmarks.real_sets import BOTH_ENCODERS, RealSet, real_set

# Each set's enrolled people, the searches of each impostor, and the set that the remedy is fitted on.
_GALLERIES = {"LFW": (600, 1, "BFW"), "BFW": (400, 10, "LFW")}
_TWICE = 0.05
# People of the minority in the gallery, and the people of each kind among the --strangers.
_MINORITY = 100
_COUNTED = 1500
_COUNTED_MINORITY = 35


def _searches(name: str, faces: RealSet, model: Path | None, seed: int) -> Iterator[dict[str, Any]]:
    """The enrolled people have three images or more: an entry, a spare one, and up to three probes."""
    size, searches, _ = _GALLERIES[name]
    table = faces.table.sample(frac=1, random_state=seed)
    place = table.groupby("identity").cumcount()
    enrolled = table["identity"][place == 2].iloc[:size]
    is_enrolled = table["identity"].isin(enrolled)
    first = table.index[is_enrolled & (place == 0)]
    second = table.index[is_enrolled & (place == 1)]
    probes = table.index[is_enrolled & place.between(2, 4)]
    impostors = table.index[~is_enrolled & (place < searches)]
    twice = round(_TWICE * size)
    galleries = {
        "clean": first,
        "5% again, by the same photograph": first.append(first[:twice]),
        "5% again, by another": first.append(second[:twice]),
        "everyone twice": first.append(second),
    }
    people = faces.table["identity"].to_numpy()
    for kind, entries in galleries.items():
        result = tffair.search(
            gallery=faces.embeddings[entries],
            probes=faces.embeddings[probes.append(impostors)],
            metric=faces.metric,
            model=model,
            candidates=1,
        )
        best = result["candidates"]["candidate"]
        own = best.iloc[: len(probes)].dropna().astype(int)
        yield {
            "gallery": kind,
            "found": np.sum(people[entries[own]] == people[probes[own.index]]) / len(probes),
            "fpir": best.iloc[len(probes) :].notna().mean(),
            "listed": len(result["duplicates"]),
        }


def _summary(name: str, faces: RealSet, model: Path | None, seeds: int) -> str:
    table = pd.DataFrame(
        {**row, "seed": seed} for seed in range(seeds) for row in _searches(name, faces, model, seed)
    )
    table["of clean"] = table["found"] / table.groupby("seed")["found"].transform("first")
    table[["found", "fpir", "of clean"]] *= 100
    wanted = {"found": ["mean"], "of clean": ["mean", "min"], "fpir": ["mean", "max"], "listed": ["mean"]}
    return table.groupby("gallery", sort=False).agg(wanted).round(2).to_string()


def _minority(data: Path, encoder: str, seeds: int) -> str:
    """Some of BFW's Asian people join LFW's, without groups. Others of them are the impostors."""
    bfw, lfw = (real_set(data, name, encoder) for name in ("BFW", "LFW"))
    fpirs: dict[str, list[float]] = {"by the gallery": [], "by as few among the --strangers": []}
    for seed in range(seeds):
        majority = lfw.table.sample(frac=1, random_state=seed).drop_duplicates("identity")
        asian = bfw.table[bfw.table["group"] == "asian"].sample(frac=1, random_state=seed)
        people = asian.drop_duplicates("identity")
        joined, counted = people[:_MINORITY], people[_MINORITY : _MINORITY + _COUNTED_MINORITY]
        impostors = asian[asian["identity"].isin(people["identity"][len(joined) + len(counted) :])]
        others = majority.index[:_COUNTED]
        gallery = np.vstack([lfw.embeddings[majority.index[_COUNTED:]], bfw.embeddings[joined.index]])
        other_people = np.vstack([lfw.embeddings[others], bfw.embeddings[counted.index]])
        for found, given in zip(fpirs.values(), (None, other_people), strict=True):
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


def run(
    data: Data, encoders: Encoders = BOTH_ENCODERS, seeds: Annotated[int, "Galleries of each kind."] = 10
) -> None:
    for encoder in encoders:
        print(_minority(data, encoder, seeds), flush=True)
        for name, (_, _, other) in _GALLERIES.items():
            faces = real_set(data, name, encoder)
            print(f"{name}, {encoder}\n{_summary(name, faces, None, seeds)}", flush=True)
            fitting = real_set(data, other, encoder)
            given: dict[str, Any] = {"embeddings": fitting.embeddings, "data": fitting.table}
            with tempfile.TemporaryDirectory() as folder:
                # With a --max_ratio, debias takes a remedy even if its gain is not significant.
                report = tffair.debias(
                    **given, metric=faces.metric, remedies="cohort", max_ratio=99, out=folder
                )
                if report["debias"]["parts"]:
                    print(f"With a cohort\n{_summary(name, faces, Path(folder), seeds)}", flush=True)
