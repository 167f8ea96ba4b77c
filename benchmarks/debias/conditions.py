"""What the thresholds of `debias` and `train` give when both faces are covered or degraded.

Each division fits on the photographs of half of BFW's people, with identities and no groups. It tests on the
others and on ROF. The faults are those of faults.py, and not the ones that `debias` fits on. Only faces that
pass the guards count, and an FMR is the mean of the four races' own.
"""

import functools
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

import tffair
from benchmarks import recount
from benchmarks.command import Data, Divisions, Encoders, Out
from benchmarks.debias.faults import FITTED_KINDS, LEFT_OUT
from benchmarks.debias.resuming import results_of
from benchmarks.real_sets import BOTH_ENCODERS, RealSet, debiased, divided, encoder_flags, real_set
from tffair.images.faces import DegradedFace, FaceSettings
from tffair.inference.matcher import Matcher
from tffair.matching.metrics import Metric

# Photographs of each person.
_FITTED_OF_EACH = 20
_DEGRADED_OF_EACH = 2
_FAULTS = FITTED_KINDS | LEFT_OUT
# Labels, and the encoder's embeddings.
Faces = tuple[pd.DataFrame, np.ndarray]
# The matrix of scores for two sets of the encoder's embeddings, and the lowest score that matches.
System = tuple[Callable[[np.ndarray, np.ndarray], np.ndarray], float]


@functools.cache
def _degraded_faces(data: Path, encoder: str) -> dict[str, Faces]:
    """Those that pass the guards: of everyone in BFW with each fault, and ROF's."""
    model = tffair.load(**encoder_flags(data, encoder)).model
    reader = model.reader(FaceSettings(aligned=True))
    index = real_set(data, "BFW", encoder).index
    rng = np.random.default_rng(0)
    found = {}
    for name, fault in _FAULTS.items():
        some = index.table.groupby("identity").sample(_DEGRADED_OF_EACH, random_state=rng)
        files = index.take(some.index).files()
        copies = [DegradedFace(file, functools.partial(fault, rng=rng)) for file in files]
        rows, reasons = model.before_remedy.embed(copies, reader)
        found[name] = some[reasons == ""], rows
    rof = pd.read_csv(data / "rof/labels.csv", dtype=str).assign(group="all")
    for condition, own in rof.groupby("condition"):
        rows, reasons = model.before_remedy.embed([str(data / "rof" / path) for path in own["path"]], reader)
        found[f"ROF {condition}"] = own[reasons == ""], rows
    return found


def manifest_and_test(faces: RealSet, division: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The manifest to fit on, and the test people's table."""
    table = divided(faces, division)
    test = table[table["split"] == "test"]
    shuffled = table.drop(test.index).sample(frac=1, random_state=division)
    fitting = shuffled.groupby("identity").head(_FITTED_OF_EACH)
    return fitting[["identity"]].assign(path=faces.index.take(fitting.index).files()), test


def _trained(data: Path, encoder: str, manifest: pd.DataFrame, fmr: float) -> Matcher:
    """It only imports the encoder, so that the stored embeddings are the run's too."""
    flags = encoder_flags(data, encoder)
    flags["init"] = flags.pop("model")
    with tempfile.TemporaryDirectory() as folder:
        manifest.to_csv(Path(folder, "labels.csv"), index=False)
        tffair.train(out=Path(folder, "run"), data=Path(folder, "labels.csv"), epochs=0, fmr=fmr, **flags)
        return tffair.load(Path(folder, "run"), force=True)


def _as_served(model: Matcher) -> System:
    def scores(probes: np.ndarray, entries: np.ndarray) -> np.ndarray:
        return model.embed(probes)["probe"] @ model.embed(entries)["gallery"].T

    return scores, model.threshold


def _as_stated(model: Matcher) -> System:
    """A pair counts as a match if its stated impostor rate is within the target."""
    shortfall = model.model.metadata.get("shortfall")
    if shortfall is None:
        return _as_served(model)

    def scores(probes: np.ndarray, entries: np.ndarray) -> np.ndarray:
        one, other = model.embed(probes), model.embed(entries)
        shared = [each["probe"][:, -shortfall["columns"] :] for each in (one, other)]
        share = np.clip(shared[0] @ shared[1].T / shortfall["allowance"], 0, 1)
        return one["probe"] @ other["gallery"].T - share * shortfall["rise"]

    return scores, model.threshold


def _by_metric(metric: Metric, model: Matcher) -> System:
    def scores(probes: np.ndarray, entries: np.ndarray) -> np.ndarray:
        return metric.matrix(metric.prepare(probes), metric.prepare(entries))

    return scores, metric.shown(model.threshold)


def _rates(system: System, degraded: dict[str, Faces], test: pd.DataFrame, clear: np.ndarray) -> list[dict]:
    scores, threshold = system

    def within_races(table: pd.DataFrame, embeddings: np.ndarray) -> dict[str, float]:
        groups = recount.by_group(lambda first, second: scores(embeddings[first], embeddings[second]), table)
        return pd.DataFrame([each.rates(threshold) for each in groups.values()]).mean().to_dict()

    rows = [{"condition": "clear", **within_races(test, clear)}]
    for name, (table, embeddings) in degraded.items():
        is_unseen = table["identity"].isin(test["identity"]).to_numpy() | name.startswith("ROF")
        rows.append({"condition": name, **within_races(table[is_unseen], embeddings[is_unseen])})
    return rows


def _figures(data: Path, encoder: str, division: int) -> dict[str, list[dict]]:
    """The run without the photographs is fitted on the same faces' stored embeddings."""
    faces = real_set(data, "BFW", encoder)
    manifest, test = manifest_and_test(faces, division)
    stored = {"embeddings": faces.embeddings[manifest.index], "data": manifest}
    _, from_embeddings = debiased(metric=faces.metric, **stored)
    _, from_photographs = debiased(**encoder_flags(data, encoder), **stored)
    trained = _trained(data, encoder, manifest, faces.fmr)
    systems = {
        "embeddings": _as_served(from_embeddings),
        "photographs": _as_served(from_photographs),
        "as stated": _as_stated(from_photographs),
        "trained": _by_metric(trained.model.metric, trained),
    }
    rows = []
    for name, system in systems.items():
        for row in _rates(system, _degraded_faces(data, encoder), test, faces.embeddings[test.index]):
            rows.append({"run": name, **row})
    return {"figures": rows}


def run(data: Data, out: Out, encoders: Encoders = BOTH_ENCODERS, divisions: Divisions = 10) -> None:
    measure = functools.partial(_figures, data)
    runs = results_of(measure, out / "conditions.jsonl", encoder=encoders, division=range(divisions))
    table = pd.json_normalize(runs, "figures", ["encoder", "division"])
    means = table.groupby(["encoder", "condition", "run"], sort=False)[["fmr", "fnmr"]].mean()
    print("Percent, as means over the divisions:")
    print((100 * means.unstack("run")).to_string(float_format="{:.3g}".format))
