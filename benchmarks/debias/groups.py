"""`debias` with its defaults on labelled embeddings: by race, gender and age, and on another data set.

Each division fits on half of a set's people, and the other half's errors are counted on all pairs within
each group. The rates of searches and of several enrolled photographs are the reports' own.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any

import pandas as pd

import tffair
from benchmarks import recount
from benchmarks.command import Data, Divisions, Encoders, Out
from benchmarks.debias.resuming import results_of
from benchmarks.real_sets import BOTH_ENCODERS, RealSet, debiased, divided, encoder_flags, real_set
from tffair.audit.scoring.all_pairs import AllPairs
from tffair.audit.scoring.faircal import FairCal
from tffair.data.report_schema import Report
from tffair.images.faces import FaceSettings
from tffair.inference.matcher import Matcher
from tffair.matching.metrics import METRICS

Rows = Iterator[dict[str, Any]]
_FPIR = 0.05


def _fit(faces: RealSet, table: pd.DataFrame, **flags: Any) -> tuple[Report, Matcher]:
    embeddings = faces.embeddings[table.index]
    return debiased(embeddings=embeddings, data=table, metric=faces.metric, fmr=faces.fmr, **flags)


def _before_and_after(report: Report, model: Matcher, faces: RealSet, table: pd.DataFrame) -> Rows:
    test = table[table["split"] == "test"]
    embeddings = faces.embeddings[test.index]
    before = recount.by_group(recount.of_embeddings(embeddings, faces.metric), test)
    served = METRICS[faces.metric].shown(report["before"]["operating_points"][0]["threshold"])
    yield from recount.figures("bare", before, faces.fmr, served=served)
    after = recount.by_group(recount.of_sides(model.embed(embeddings)), test)
    pooled = report["all_pairs_points"][0]["threshold"]
    yield from recount.figures("debias", after, faces.fmr, served=model.threshold, pooled=pooled)


def _published_remedies(faces: RealSet, table: pd.DataFrame) -> Rows:
    """FairCal, and a threshold for each known group."""
    metric = METRICS[faces.metric]
    fitting = table[table["split"] != "test"]
    test = table[table["split"] == "test"]
    fitted, tested = (
        AllPairs(each, metric.prepare(faces.embeddings[each.index]), metric=metric)
        for each in (fitting, test)
    )
    adjust = FairCal(fitted).adjustment(tested)
    plain = recount.of_embeddings(faces.embeddings[test.index], faces.metric)
    known = recount.by_group(recount.of_embeddings(faces.embeddings[fitting.index], faces.metric), fitting)
    shifts = test["group"].map({group: each.threshold_for(faces.fmr) for group, each in known.items()})
    systems: dict[str, recount.Score] = {
        "FairCal": lambda one, other: adjust(plain(one, other), one[:, None], other[None]),
        "group thresholds": lambda one, other: plain(one, other) - shifts.to_numpy(float)[one, None],
    }
    for system, score in systems.items():
        yield from recount.figures(system, recount.by_group(score, test), faces.fmr)


def _within(name: str, data: Path, encoder: str, division: int) -> Rows:
    faces = real_set(data, name, encoder)
    table = divided(faces, division)
    report, model = _fit(faces, table)
    yield from _before_and_after(report, model, faces, table)
    yield from _published_remedies(faces, table)
    for lever in report["debias"]["levers"]:
        system = f"{lever['lever']} {lever.get('photographs', '')}"
        for group, rates in lever["groups"].items():
            yield {"system": system, "rule": "worst-group", "group": group, "fnmr": rates.get("fnmr")}


@functools.cache
def _with_mirror_images(data: Path, encoder: str) -> RealSet:
    """BFW, as `--mirror=sum` embeds it. That takes minutes."""
    faces = real_set(data, "BFW", encoder)
    model = tffair.load(**encoder_flags(data, encoder), mirror="sum").model
    reader = model.reader(FaceSettings.from_flags({"aligned": True, "guards": False}))
    return dataclasses.replace(faces, embeddings=model.before_remedy.embed(faces.index.files(), reader).rows)


def _mirrored(data: Path, encoder: str, division: int) -> Rows:
    faces = _with_mirror_images(data, encoder)
    table = divided(faces, division)
    return _before_and_after(*_fit(faces, table), faces, table)


def _across(source: str, target: str, data: Path, encoder: str, division: int) -> Rows:
    fitted, tested = (real_set(data, name, encoder) for name in (source, target))
    return _before_and_after(*_fit(fitted, divided(fitted, division)), tested, divided(tested, division))


def _searches(data: Path, encoder: str, division: int) -> Rows:
    """Half of LFW's test people enrol. The FPIR and the FNIR stand in the columns of the FMR and the FNMR."""
    faces = real_set(data, "LFW", encoder)
    report, _ = _fit(faces, divided(faces, division), fpir=_FPIR, gallery_seed=division)
    for system, own in (("bare", report["before"]), ("debias", report)):
        for group, rates in own["open_set"][0]["groups"].items():
            errors = {"fmr": rates["fpir"], "fnmr": rates.get("fnir")}
            yield {"system": system, "rule": "searches", "group": group, **errors}


TRIALS: dict[str, Callable[[Path, str, int], Rows]] = {
    **{name: functools.partial(_within, name) for name in ("BFW", "LFW", "FG-NET")},
    "BFW to LFW": functools.partial(_across, "BFW", "LFW"),
    "LFW to BFW": functools.partial(_across, "LFW", "BFW"),
    "searches": _searches,
    "mirrored": _mirrored,
}


def run(
    data: Data,
    out: Out,
    trials: Annotated[Sequence[str], "The trials to run."] = tuple(TRIALS),
    encoders: Encoders = BOTH_ENCODERS,
    divisions: Divisions = 6,
) -> None:
    def measure(division: int, trial: str, encoder: str) -> dict[str, Any]:
        return {"figures": list(TRIALS[trial](data, encoder, division))}

    runs = results_of(
        measure, out / "groups.jsonl", division=range(divisions), trial=trials, encoder=encoders
    )
    table = pd.json_normalize(runs, "figures", ["trial", "encoder", "division"])
    table[["fmr", "fnmr"]] *= 100
    keys = ["encoder", "system", "rule"]
    for trial, own in table.groupby("trial", sort=False):
        means = own.groupby([*keys, "group"], sort=False)[["fmr", "fnmr"]].mean().unstack("group")
        worst = own.groupby([*keys, "division"], sort=False)[["fmr", "fnmr"]].max()
        ranges = worst.groupby(keys, sort=False).agg(["mean", "min", "max"])
        for title, shown in (("each group's mean rates", means), ("the worst group's rates", ranges)):
            print(f"\n{trial}: {title} in percent, over the divisions")
            print(shown.to_string(float_format="{:.3g}".format, na_rep=""))
