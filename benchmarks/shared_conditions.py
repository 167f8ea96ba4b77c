"""What debias's threshold gives when both faces are covered or degraded, on people whom it never saw.

Each division fits on the photographs of half of BFW's people, without groups, and tests on the others and on
ROF. The faults are those of `benchmarks.other_faults`, and not the ones that debias draws. An FMR is the mean
of the four races' own. A line of JSON is added to --out for each division, so the benchmark resumes.
"""

import contextlib
import dataclasses
import functools
import io
import itertools
import json
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import tffair
from benchmarks import recount
from benchmarks.other_faults import FITTED_KINDS, LEFT_OUT
from benchmarks.real_sets import ENCODERS, FOLDER_HELP, MODELS, divided, real_set
from launch import cli
from tffair.images.faces import Degraded, FaceSettings
from tffair.inference.matcher import Matcher
from tffair.settings import Settings, setting

_FITTED_OF_EACH = 20
_DEGRADED_OF_EACH = 2
_FAULTS = FITTED_KINDS | LEFT_OUT
Faces = tuple[pd.DataFrame, np.ndarray]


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
            Degraded(file, functools.partial(fault, rng=rng)) for file in index.take(some.index).files()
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


def _rates(model: Matcher, checked: dict[str, Faces], test: pd.DataFrame, clear: np.ndarray) -> list[dict]:
    def within_races(table: pd.DataFrame, sides: dict[str, np.ndarray]) -> dict[str, float]:
        groups = recount.by_group(recount.of_sides(sides), table).values()
        return pd.DataFrame([each.rates(model.threshold) for each in groups]).mean().to_dict()

    of_clear = model.embed(clear)
    rows = [{"condition": "clear", **within_races(test, of_clear)}]
    for name, (table, embeddings) in checked.items():
        is_unseen = table["identity"].isin(test["identity"]).to_numpy() | name.startswith("ROF")
        table = table[is_unseen]
        sides = model.embed(embeddings[is_unseen])
        row = {"condition": name, "faces": len(table), **within_races(table, sides)}
        if name in _FAULTS:
            is_genuine = table[["identity"]].to_numpy() == test["identity"].to_numpy()
            is_genuine &= table.index.to_numpy()[:, None] != test.index.to_numpy()
            row["one_degraded"] = float(
                np.mean((sides["probe"] @ of_clear["gallery"].T)[is_genuine] < model.threshold)
            )
        rows.append(row)
    return rows


def _figures(data: str, encoder: str, division: int) -> list[dict]:
    """The run without the photographs is fitted on the same faces' stored embeddings."""
    faces = real_set(data, "BFW", encoder)
    manifest, test = _fitting(data, encoder, division)
    stored = {"embeddings": faces.embeddings[manifest.index], "data": manifest}
    with tempfile.TemporaryDirectory() as folder:
        runs = {
            "embeddings": _debias(folder, metric=faces.metric, **stored),
            "photographs": _debias(folder, **_flags(data, encoder), **stored),
        }
        checked = _checked_faces(data, encoder)
        clear = faces.embeddings[test.index]
        return [
            {"run": name, **row} for name, run in runs.items() for row in _rates(run, checked, test, clear)
        ]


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
    file = Path(out)
    file.touch()
    runs = [json.loads(line) for line in file.read_text().splitlines()]
    done = {(run["encoder"], run["division"]) for run in runs}
    for encoder, division in itertools.product(settings.encoders, range(settings.divisions)):
        if (encoder, division) not in done:
            runs.append(
                {"encoder": encoder, "division": division, "figures": _figures(data, encoder, division)}
            )
            with file.open("a") as opened:
                print(json.dumps(runs[-1]), file=opened)
    table = pd.json_normalize(runs, "figures", ["encoder", "division"])
    rates = ["fmr", "fnmr", "one_degraded"]
    means = 100 * table.groupby(["encoder", "condition", "run"], sort=False)[rates].mean().unstack("run")
    print("Percent, as means over the divisions. The FNMRs are for both faces degraded, and for one.")
    print(means.to_string(float_format="{:.3g}".format))


if __name__ == "__main__":
    paths = {"data": FOLDER_HELP, "out": "A .jsonl file."}
    sys.exit(
        cli.run(shared_conditions, None, paths=paths, required=list(paths), settings=[ConditionSettings])
    )
