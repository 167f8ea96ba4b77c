"""What the thresholds of debias and train give when both faces are degraded, on people whom they never saw.

Each division fits on the photographs of half of BFW's people, without groups, and tests on the others and on
ROF. The faults are those of `benchmarks.other_faults`, and not the ones that debias draws. An FMR is the mean
of the four races' own. A line of JSON is added to --out for each division, so the benchmark resumes.
"""

import contextlib
import dataclasses
import functools
import io
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import tffair
from benchmarks import recount
from benchmarks.other_faults import FITTED_KINDS, LEFT_OUT
from benchmarks.real_sets import ENCODERS, FOLDER_HELP, MODELS, divided, real_set
from benchmarks.resuming import results_of
from launch import cli
from tffair.images.faces import DegradedFace, FaceSettings
from tffair.inference.matcher import Matcher
from tffair.matching.metrics import Metric
from tffair.settings import Settings, setting

_FMR = 0.001
_FITTED_OF_EACH = 20
_DEGRADED_OF_EACH = 2
_FAULTS = FITTED_KINDS | LEFT_OUT
Faces = tuple[pd.DataFrame, np.ndarray]
# The matrix of scores for two sets of the encoder's embeddings, and the lowest score that matches.
System = tuple[Callable[[np.ndarray, np.ndarray], np.ndarray], float]


@dataclasses.dataclass(frozen=True)
class ConditionSettings(Settings):
    encoders: tuple[str, ...] = setting(tuple(MODELS), "Those to run it on.", choices=MODELS)
    divisions: int = setting(10, "Of the people. The first is the set's own.", at_least=0)
    timing: bool = setting(False, "Only time debias against embed, on one division's photographs.")


def _flags(data: str, encoder: str) -> dict[str, Any]:
    file, feeding = MODELS[encoder]
    return {"model": Path(data, "encoders", file), "metric": ENCODERS[encoder][1], **feeding}


@functools.cache
def _checked_faces(data: str, encoder: str) -> dict[str, Faces]:
    """Those that pass the guards: of everyone in BFW with each fault, and ROF's."""
    model = tffair.load(**_flags(data, encoder)).model
    reader = model.reader(FaceSettings(align=False))
    index = real_set(data, "BFW", encoder).index
    rng = np.random.default_rng(0)
    found = {}
    for name, fault in _FAULTS.items():
        some = index.table.groupby("identity").sample(_DEGRADED_OF_EACH, random_state=rng)
        copies = [
            DegradedFace(file, functools.partial(fault, rng=rng)) for file in index.take(some.index).files()
        ]
        rows, reasons = model.encode(copies, reader)
        found[name] = some[reasons == ""], rows
    rof = pd.read_csv(Path(data, "rof/labels.csv"), dtype=str).assign(group="all")
    for condition, own in rof.groupby("condition"):
        rows, reasons = model.encode([str(Path(data, "rof", path)) for path in own["path"]], reader)
        found[f"ROF {condition}"] = own[reasons == ""], rows
    return found


def _fitting(data: str, encoder: str, division: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The manifest to fit on, and the test people's table."""
    faces = real_set(data, "BFW", encoder)
    table = divided(faces, division)
    test = table[table["split"] == "test"]
    some = (
        table.drop(test.index).sample(frac=1, random_state=division).groupby("identity").head(_FITTED_OF_EACH)
    )
    return some[["identity"]].assign(path=faces.index.take(some.index).files()), test


def _debias(folder: str, **flags: Any) -> Matcher:
    run = Path(tempfile.mkdtemp(dir=folder))
    with contextlib.redirect_stdout(io.StringIO()):
        tffair.debias(out=run, **flags)
    return tffair.load(run, force=True)


def _train(folder: str, data: str, encoder: str, manifest: pd.DataFrame) -> Matcher:
    """It only imports the encoder, so that the stored embeddings are the run's too."""
    flags = _flags(data, encoder)
    manifest.to_csv(Path(folder, "labels.csv"), index=False)
    given: dict[str, Any] = {
        "init": str(flags.pop("model")),
        "data": str(Path(folder, "labels.csv")),
        "epochs": 0,
        "fmr": _FMR,
    }
    with contextlib.redirect_stdout(io.StringIO()):
        tffair.train(out=Path(folder, "trained"), **given, **flags)
    return tffair.load(Path(folder, "trained"), force=True)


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


def _rates(system: System, checked: dict[str, Faces], test: pd.DataFrame, clear: np.ndarray) -> list[dict]:
    scores, threshold = system

    def within_races(table: pd.DataFrame, embeddings: np.ndarray) -> dict[str, float]:
        groups = recount.by_group(lambda first, second: scores(embeddings[first], embeddings[second]), table)
        rates = pd.DataFrame([each.rates(threshold) for each in groups.values()])
        return {**rates.mean().to_dict(), "worst_fmr": rates["fmr"].max()}

    rows = [{"condition": "clear", **within_races(test, clear)}]
    for name, (table, embeddings) in checked.items():
        is_unseen = table["identity"].isin(test["identity"]).to_numpy() | name.startswith("ROF")
        table, embeddings = table[is_unseen], embeddings[is_unseen]
        row = {"condition": name, "faces": len(table), **within_races(table, embeddings)}
        if name in _FAULTS:
            is_genuine = table[["identity"]].to_numpy() == test["identity"].to_numpy()
            is_genuine &= table.index.to_numpy()[:, None] != test.index.to_numpy()
            row["one_degraded"] = float(np.mean(scores(embeddings, clear)[is_genuine] < threshold))
        rows.append(row)
    return rows


def _figures(data: str, encoder: str, division: int) -> dict[str, list[dict]]:
    """The run without the photographs is fitted on the same faces' stored embeddings."""
    faces = real_set(data, "BFW", encoder)
    manifest, test = _fitting(data, encoder, division)
    stored = {"embeddings": faces.embeddings[manifest.index], "data": manifest}
    with tempfile.TemporaryDirectory() as folder:
        fair = _debias(folder, **_flags(data, encoder), **stored)
        trained = _train(folder, data, encoder, manifest)
        systems = {
            "embeddings": _as_served(_debias(folder, metric=faces.metric, **stored)),
            "photographs": _as_served(fair),
            "as stated": _as_stated(fair),
            "trained, no discount": _by_metric(trained.model.metric.plain, trained),
            "trained": _by_metric(trained.model.metric, trained),
        }
        checked = _checked_faces(data, encoder)
        clear = faces.embeddings[test.index]
        rows = [
            {"run": name, **row}
            for name, each in systems.items()
            for row in _rates(each, checked, test, clear)
        ]
    return {"figures": rows}


def _time(data: str, encoder: str) -> None:
    manifest, _ = _fitting(data, encoder, 0)
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        start = time.perf_counter()
        tffair.embed(data=manifest, **_flags(data, encoder))
        middle = time.perf_counter()
        tffair.debias(data=manifest, out=Path(folder, "run"), **_flags(data, encoder))
        embedding, fitting = middle - start, time.perf_counter() - middle
    print(
        f"{encoder}, {len(manifest):,} photographs: embed {embedding:.1f} s, "
        f"debias {fitting:.1f} s, {fitting / embedding:.2f} times"
    )


def shared_conditions(data: str, out: str, **flags: Any) -> None:
    settings = ConditionSettings.from_flags(flags)
    if settings.timing:
        for encoder in settings.encoders:
            _time(data, encoder)
        return
    measure = functools.partial(_figures, data)
    runs = results_of(measure, out, encoder=settings.encoders, division=range(settings.divisions))
    table = pd.json_normalize(runs, "figures", ["encoder", "division"])
    rates = ["fmr", "worst_fmr", "fnmr", "one_degraded"]
    means = 100 * table.groupby(["encoder", "condition", "run"], sort=False)[rates].mean().unstack("run")
    print("Percent, as means over the divisions. The FNMRs are for both faces degraded, and for one.")
    print(means.to_string(float_format="{:.3g}".format))


if __name__ == "__main__":
    paths = {"data": FOLDER_HELP, "out": "A .jsonl file."}
    sys.exit(
        cli.run(shared_conditions, None, paths=paths, required=list(paths), settings=[ConditionSettings])
    )
