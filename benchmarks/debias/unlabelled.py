"""What the threshold of `debias` gives each race of unseen people, when its data is skewed or unlabelled.

Each division tests half of BFW's people, and fits on some of the others with the default flags.
"""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd

from benchmarks import recount
from benchmarks.command import Data, Divisions, Encoders, Out
from benchmarks.debias.resuming import results_of
from benchmarks.real_sets import BOTH_ENCODERS, RealSet, debiased, divided, real_set

# The labels and the embeddings that `debias` is given.
Fitting = tuple[pd.DataFrame | None, np.ndarray]
Trial = Callable[[RealSet, RealSet, pd.DataFrame, np.random.Generator], Fitting]
_MOST_IN_A_PILE = 8  # Photographs of one person.


def _skewed(minority: int, with_lfw: bool) -> Trial:
    """All the white people, and so many of each other race, with identities and no groups."""

    def trial(bfw: RealSet, lfw: RealSet, table: pd.DataFrame, rng: np.random.Generator) -> Fitting:
        people = table.drop_duplicates("identity").sample(frac=1, random_state=rng)
        kept = people[(people["group"] == "white") | (people.groupby("group").cumcount() < minority)]
        table = table[table["identity"].isin(kept["identity"])]
        embeddings = bfw.embeddings[table.index]
        if with_lfw:
            others = lfw.table[lfw.table.groupby("identity")["path"].transform("size") > 1]
            table = pd.concat([table, others])
            embeddings = np.vstack([embeddings, lfw.embeddings[others.index]])
        return table[["identity"]], embeddings

    return trial


def _balanced(most: int | None, columns: list[str]) -> Trial:
    """Everyone, each with from one photograph to the `most`, or with all of theirs."""

    def trial(bfw: RealSet, _: RealSet, table: pd.DataFrame, rng: np.random.Generator) -> Fitting:
        if most is not None:
            table = table.sample(frac=1, random_state=rng)
            people = pd.factorize(table["identity"])[0]
            counts = rng.integers(1, most + 1, len(people))
            table = table[table.groupby("identity").cumcount() < counts[people]]
        return table[columns] if columns else None, bfw.embeddings[table.index]

    return trial


TRIALS = {
    "pile": _balanced(_MOST_IN_A_PILE, []),
    "pile with races": _balanced(_MOST_IN_A_PILE, ["identity", "group"]),
    "one photograph": _balanced(1, []),
    "mixed": _skewed(30, with_lfw=True),
    "small": _skewed(20, with_lfw=False),
}


def _figures(data: Path, encoder: str, trial: str, division: int) -> dict[str, Any]:
    bfw, lfw = (real_set(data, name, encoder) for name in ("BFW", "LFW"))
    table = divided(bfw, division)
    test = table[table["split"] == "test"]
    labels, embeddings = TRIALS[trial](bfw, lfw, table.drop(test.index), np.random.default_rng(division))
    _, model = debiased(embeddings=embeddings, data=labels, metric=bfw.metric)
    unseen = bfw.embeddings[test.index]
    bare = recount.by_group(recount.of_embeddings(unseen, bfw.metric), test)
    remedied = recount.by_group(recount.of_sides(model.embed(unseen)), test)
    figures = [
        *recount.figures("bare", bare, bfw.fmr),
        *recount.figures("debias", remedied, bfw.fmr, served=model.threshold),
    ]
    return {"figures": figures}


def run(
    data: Data,
    out: Out,
    trials: Annotated[Sequence[str], "The sets to fit on."] = tuple(TRIALS),
    encoders: Encoders = BOTH_ENCODERS,
    divisions: Divisions = 10,
) -> None:
    measure = functools.partial(_figures, data)
    file = out / "unlabelled.jsonl"
    runs = results_of(measure, file, division=range(divisions), trial=trials, encoder=encoders)
    table = pd.json_normalize(runs, "figures", ["encoder", "trial", "division"])
    keys = ["encoder", "trial", "system", "rule"]
    worst = 100 * table.groupby([*keys, "division"])[["fmr", "fnmr"]].max()
    summary = worst.groupby(keys).agg({"fmr": ["min", "median", "max"], "fnmr": "mean"})
    print("The worst race's rates in percent, over the divisions:")
    print(summary.to_string(float_format="{:.3g}".format))
