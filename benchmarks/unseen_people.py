"""What debias's threshold gives each race of people whom it never saw, when its data is skewed or unlabelled.

Each division tests half of BFW's people, and fits on some of the others with the default flags. The errors
are counted without the audit's code. Each run adds a line of JSON to --out, so the benchmark resumes.
"""

import contextlib
import dataclasses
import functools
import io
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import tffair
from benchmarks import recount
from benchmarks.real_sets import ENCODERS, FOLDER_HELP, RealSet, divided, real_set
from benchmarks.resuming import results_of
from launch import cli
from tffair.settings import Settings, setting

Fitting = tuple[pd.DataFrame | None, np.ndarray]
Trial = Callable[[RealSet, RealSet, pd.DataFrame, np.random.Generator], Fitting]
_MOST_IN_A_PILE = 8


def _skewed(minority: int, with_lfw: bool, with_gender: bool) -> Trial:
    """All the white people, and so many of each other race."""

    def trial(bfw: RealSet, lfw: RealSet, table: pd.DataFrame, rng: np.random.Generator) -> Fitting:
        people = table.drop_duplicates("identity").sample(frac=1, random_state=rng)
        kept = people[(people["group"] == "white") | (people.groupby("group").cumcount() < minority)]
        table = table[table["identity"].isin(kept["identity"])]
        labels = [table[["identity"]].assign(group=table["gender"])]
        embeddings = [bfw.embeddings[table.index]]
        if with_lfw:
            others = lfw.table[lfw.table.groupby("identity")["path"].transform("size") > 1]
            labels.append(others[["identity", "group"]])
            embeddings.append(lfw.embeddings[others.index])
        return pd.concat(labels)[["identity", "group"] if with_gender else ["identity"]], np.vstack(
            embeddings
        )

    return trial


def _drawn(most: int | None, columns: list[str]) -> Trial:
    """Everyone, each with from one photograph to the `most`, or with all of theirs."""

    def trial(bfw: RealSet, _: RealSet, table: pd.DataFrame, rng: np.random.Generator) -> Fitting:
        if most is not None:
            table = table.sample(frac=1, random_state=rng)
            people = pd.factorize(table["identity"])[0]
            table = table[
                table.groupby("identity").cumcount() < rng.integers(1, most + 1, len(people))[people]
            ]
        return table[columns] if columns else None, bfw.embeddings[table.index]

    return trial


TRIALS = {
    "mixed, genders": _skewed(30, True, True),
    "mixed, no groups": _skewed(30, True, False),
    "small, genders": _skewed(20, False, True),
    "small, no groups": _skewed(20, False, False),
    "balanced, races": _drawn(None, ["identity", "group"]),
    "pile, no labels": _drawn(_MOST_IN_A_PILE, []),
    "pile, identities": _drawn(_MOST_IN_A_PILE, ["identity"]),
    "pile, identities and races": _drawn(_MOST_IN_A_PILE, ["identity", "group"]),
    "one photograph, no labels": _drawn(1, []),
}


@dataclasses.dataclass(frozen=True)
class UnseenSettings(Settings):
    trials: tuple[str, ...] = setting((), "Only the trials whose names have one of these words.")
    encoders: tuple[str, ...] = setting(tuple(ENCODERS)[:2], "Those to run them on.", choices=ENCODERS)
    divisions: int = setting(10, "Of the people. The first is the set's own.", at_least=0)
    test_share: float | None = setting(None, "For debias.")


def _figures(data: str, encoder: str, trial: str, division: int, test_share: float | None) -> dict[str, Any]:
    bfw, lfw = (real_set(data, name, encoder) for name in ("BFW", "LFW"))
    table = divided(bfw, division)
    test = table[table["split"] == "test"]
    labels, embeddings = TRIALS[trial](bfw, lfw, table.drop(test.index), np.random.default_rng(division))
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        run = Path(folder, "run")
        flags: dict[str, Any] = {} if test_share is None else {"test_share": test_share}
        report = tffair.debias(embeddings=embeddings, data=labels, metric=bfw.metric, out=run, **flags)
        model = tffair.load(run, force=True)
    unseen = bfw.embeddings[test.index]
    bare = recount.by_group(recount.of_embeddings(unseen, bfw.metric), test)
    remedied = recount.by_group(recount.of_sides(model.embed(unseen)), test)
    figures = [
        *recount.figures("bare", bare, bfw.fmr, {}),
        *recount.figures("debias", remedied, bfw.fmr, {"served": model.threshold}),
    ]
    return {
        "parts": " + ".join(report["debias"]["parts"]),
        "objects": "do_not_deploy" in report,
        "figures": figures,
    }


def _summarise(runs: list[dict[str, Any]]) -> None:
    keys = ["encoder", "trial", "division"]
    table = pd.json_normalize(runs, "figures", keys)
    worst = 100 * table.groupby([*keys, "system", "rule"])[["fmr", "fnmr"]].max().unstack(["system", "rule"])
    rows = pd.DataFrame(
        {
            "fmr": worst["fmr", "debias", "served"],
            "fnmr": worst["fnmr", "debias", "served"],
            "bare": worst["fnmr", "bare", "equal"],
            "objects": pd.DataFrame(runs).set_index(keys)["objects"],
        }
    )
    rows["change"] = rows["fnmr"] - rows["bare"]
    wanted = {"fmr": ["min", "median", "max"], "fnmr": "mean", "bare": "mean", "change": ["mean", "max"]}
    print("The worst race's rates as served, in percent. Bare is the encoder at a worst-race FMR of 0.1%.")
    summary = rows.groupby(keys[:2]).agg({**wanted, "objects": ["sum", "size"]})
    print(summary.to_string(float_format="{:.3g}".format))


def unseen_people(data: str, out: str, **flags: Any) -> None:
    settings = UnseenSettings.from_flags(flags)
    trials = [name for name in TRIALS if any(word in name for word in settings.trials or [""])]
    measure = functools.partial(_figures, data, test_share=settings.test_share)
    _summarise(
        results_of(measure, out, division=range(settings.divisions), trial=trials, encoder=settings.encoders)
    )


if __name__ == "__main__":
    paths = {"data": FOLDER_HELP, "out": "A .jsonl file."}
    sys.exit(cli.run(unseen_people, None, paths=paths, required=list(paths), settings=[UnseenSettings]))
