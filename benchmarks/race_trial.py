"""Fine-tune an encoder on BFW's training people as a sweep's spec says, and judge each run by race.

The sweep and the embeddings of each run stay in --out, so the benchmark resumes.
"""

import contextlib
import dataclasses
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import tffair
from benchmarks import recount
from benchmarks.debias_trials import Run
from benchmarks.real_sets import ENCODERS, FOLDER_HELP, MODELS, RealSet, real_set
from launch import cli
from tffair.audit.verification import kfold_errors
from tffair.images.faces import FaceSettings
from tffair.settings import Settings, setting

_SPEC = Path(__file__).resolve().with_name("specs") / "bfw.toml"
_PAIRS_OF_A_KIND = 3000
_FOLDS = 10
_HARD_GENUINE, _HARD_IMPOSTORS = 0.5, 0.05  # Shares of all such pairs.


@dataclasses.dataclass(frozen=True)
class TrialSettings(Settings):
    encoders: tuple[str, ...] = setting(tuple(MODELS), "Those to fine-tune.", choices=MODELS)


def _unseen(faces: RealSet, name: str) -> pd.DataFrame:
    splits = {"BFW": ["val", "test"], "LFW": ["test"], "FG-NET": [""]}[name]
    return faces.table[faces.table["split"].isin(splits)]


def _embedded(faces: RealSet, name: str, run: Path) -> RealSet:
    """The rows of people whom the trial does not score are zeros."""
    file, rows = run.with_name(f"{run.name}-{name}.npy"), _unseen(faces, name).index.to_numpy()
    if not file.exists():
        model = tffair.load(run, force=True).model
        reader = model.reader(FaceSettings.from_flags({"align": False, "guards": False}))
        np.save(file, model.encode(faces.index.take(rows).files(), reader).rows)
    embeddings = np.zeros(faces.embeddings.shape, np.float32)
    embeddings[rows] = np.load(file)
    return dataclasses.replace(faces, embeddings=embeddings)


def _hard_pair_accuracies(faces: RealSet, chooser: RealSet, test: pd.DataFrame) -> pd.Series:
    """Each race has 6,000 pairs, as in RFW. The `chooser` is another encoder, so they favour no system."""
    rng, found = np.random.default_rng(0), {}
    for race, own in test.groupby("group", observed=True):
        everyone, upper = np.arange(len(own)), np.triu_indices(len(own), 1)
        scores, judged = (
            recount.of_embeddings(each.embeddings[own.index], each.metric)(everyone, everyone)[upper]
            for each in (faces, chooser)
        )
        people = pd.factorize(own["identity"])[0]
        same = people[upper[0]] == people[upper[1]]
        genuine = same & (judged <= np.quantile(judged[same], _HARD_GENUINE))
        impostors = ~same & (judged >= np.quantile(judged[~same], 1 - _HARD_IMPOSTORS))
        pairs = np.concatenate(
            [rng.choice(np.flatnonzero(kind), _PAIRS_OF_A_KIND, False) for kind in (genuine, impostors)]
        )
        wrong = kfold_errors(scores[pairs], same[pairs], np.arange(len(pairs)) % _FOLDS, is_cosine=False)
        found[race] = 100 * (1 - wrong.mean())
    return pd.Series(found)


def _fnmrs(score: recount.Score, table: pd.DataFrame, fmr: float) -> dict[str, float]:
    rows = recount.figures("", recount.by_group(score, table), fmr, {})
    return {row["group"]: 100 * row["fnmr"] for row in rows}


def _judged(sets: dict[str, RealSet], chooser: RealSet) -> dict[str, Any]:
    """FNMRs are at equal security. The remedy is fitted on the val people, whom no run trains on."""
    faces, found = sets["BFW"], {}
    run = Run.of(faces, _unseen(faces, "BFW"))
    vectors = faces.embeddings[run.test.index]
    found["BFW"] = _fnmrs(recount.of_embeddings(vectors, faces.metric), run.test, faces.fmr)
    found["with debias"] = _fnmrs(recount.of_sides(run.model.embed(vectors)), run.test, faces.fmr)
    accuracies = _hard_pair_accuracies(faces, chooser, run.test)
    errors = 100 - accuracies
    found["hard pairs"] = {
        "mean": accuracies.mean(),
        "STD": accuracies.std(),
        "SER": errors.max() / errors.min(),
    }
    for name in ("LFW", "FG-NET"):
        other, table = sets[name], _unseen(sets[name], name)
        score = recount.of_embeddings(other.embeddings[table.index], other.metric)
        found[name] = _fnmrs(score, table, other.fmr)
    return found


def _rows(encoder: str, out: Path) -> Iterator[dict[str, Any]]:
    file, feeding = MODELS[encoder]
    flags = {"init": f"encoders/{file}", "metric": ENCODERS[encoder][1], **feeding}
    sweep = tffair.sweep(spec=_SPEC, out=out / encoder.lower(), **flags)
    sets = {name: real_set(".", name, encoder) for name in ("BFW", "LFW", "FG-NET")}
    chooser = real_set(".", "BFW", next(other for other in MODELS if other != encoder))
    yield {"encoder": encoder, "setting": "original", **_judged(sets, chooser)}
    for run in sweep["runs"]:
        tuned = {name: _embedded(faces, name, Path(run["folder"])) for name, faces in sets.items()}
        yield {"encoder": encoder, "setting": run["setting"], **_judged(tuned, chooser)}


def race_trial(data: str, out: str, **flags: Any) -> None:
    folder = Path(out).resolve()
    os.chdir(data)
    with contextlib.redirect_stdout(sys.stderr):
        rows = [row for encoder in TrialSettings.from_flags(flags).encoders for row in _rows(encoder, folder)]
    means = pd.json_normalize(rows, sep=": ").groupby(["encoder", "setting"], sort=False).mean()
    print(means.T.to_string(float_format="{:.2f}".format))


if __name__ == "__main__":
    paths = {"data": FOLDER_HELP, "out": "A folder for the runs."}
    sys.exit(cli.run(race_trial, None, paths=paths, required=list(paths), settings=[TrialSettings]))
