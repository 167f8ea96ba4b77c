"""Replays BFW's test people as twelve periods: unchanged, blurred, with duplicates and without accounts.

A replay deals the images to the periods at random, and uses each once. The run has race labels and a target
FMR of 0.1%. To triple one race's FMR, its images are blurred from the seventh period on. A faulty door
moves the faces of 40 impostors of one race towards one point.
"""

import math
from pathlib import Path
from typing import Annotated

import numpy as np
import pandas as pd

from benchmarks.command import Data, Encoders, Out
from benchmarks.real_sets import BOTH_ENCODERS, real_set, run_on_bfw
from tffair.commands.monitor import target_of
from tffair.deploy.monitor.alarms import EXCEEDS
from tffair.deploy.monitor.log import Log
from tffair.deploy.monitor.report import monitor_log
from tffair.deploy.monitor.report_schema import Monitoring
from tffair.deploy.monitor.settings import MonitorSettings
from tffair.deploy.monitor.times import periods_of
from tffair.deploy.monitor.wording import MOST_RETRIES
from tffair.images.conditions import gaussian_blur
from tffair.images.faces import FaceSettings
from tffair.inference.opening import open_model

_PERIODS = 12
_CHANGE = 6  # The change comes after so many periods.
# The blur is sought that multiplies a race's FMR by this factor, within the tolerance.
_FACTOR = 3
_TOLERANCE = 0.05
_FIRST_BLUR = 1.3
_MOST_TRIES = 5
_FEW_PERIODS = 3  # The returning impostors need no more.
_RETURNING = (5, 20)  # Impostors.
_UNRECOGNISED = 20  # Genuine users.
_AT_THE_DOOR = 40
_FAULTS = (0.35, 0.5)  # The share of the way by which the door moves each face towards one point.


class Stream:
    def __init__(self, data: Path, encoder: str, out: Path) -> None:
        faces = real_set(data, "BFW", encoder)
        self._out = out / f"{encoder.lower()}-blurred"
        # The blur stands for a fault that the run has not learnt to discount.
        self.model = open_model(run_on_bfw(data, encoder, out, without=["condition"]))
        self.target = target_of(self.model, MonitorSettings(), None)
        self.index = faces.index.split("test")
        self.table = self.index.table[["identity", "group"]].assign(reason="")
        self.vectors = faces.embeddings[self.index.column("Row")].astype(np.float32)
        self.rows = self.model.of_vectors(self.vectors)

    def fmr(self, rows: np.ndarray, members: np.ndarray, threshold: float) -> float:
        """By a plain count of all their pairs, which shares nothing with the monitor's."""
        probes, galleries = np.hsplit(rows[members], 2)
        people = pd.factorize(self.index.column("identity")[members])[0]
        return float(np.mean((probes @ galleries.T)[people[:, None] != people] >= threshold))

    def blurred(self, group: str) -> dict[str, np.ndarray]:
        """With the blur that triples the group's FMR. Faces that the guards refuse keep their old vectors."""
        file = self._out / f"{group}.npz"
        members = self.index.column("group") == group
        before = self.fmr(self.rows, members, self.target.threshold)
        reader = self.model.reader(FaceSettings(aligned=True))
        deviation = _FIRST_BLUR
        for _ in range(0 if file.exists() else _MOST_TRIES):
            found = self.model.before_remedy.embed(
                self.index.take(members).files(), reader, None, gaussian_blur(deviation)
            )
            vectors = self.vectors.copy()
            vectors[np.flatnonzero(members)[found.reasons == ""]] = found.rows
            factor = self.fmr(self.model.of_vectors(vectors), members, self.target.threshold) / before
            self._out.mkdir(exist_ok=True)
            np.savez(file, vectors=vectors, deviation=deviation, before=before, factor=factor)
            if abs(factor / _FACTOR - 1) < _TOLERANCE:
                break
            # The factor's logarithm grows about as the cube of the blur.
            deviation *= (math.log(_FACTOR) / math.log(max(factor, 1.2))) ** (1 / 3)
        return dict(np.load(file))

    def deal(self, seed: int) -> np.ndarray:
        return np.random.default_rng(seed).permutation(len(self.table)) % _PERIODS

    def watch(
        self, table: pd.DataFrame, periods: np.ndarray, vectors: np.ndarray, rows: np.ndarray
    ) -> Monitoring:
        times = periods_of(pd.Series(periods), None)
        columns = list(table.filter(["door"]))
        log = Log(table.reset_index(drop=True), times, columns, vectors.__getitem__, rows.__getitem__)
        has_doors = bool(columns)  # The other trials' accounts are known to be people.
        return monitor_log(log, self.model, self.target, MonitorSettings(), finds_placeholders=has_doors)


def _unchanged(stream: Stream, replays: int, has_groups: bool) -> str:
    table = stream.table if has_groups else stream.table.assign(group="")
    reports = [stream.watch(table, stream.deal(seed), stream.vectors, stream.rows) for seed in range(replays)]
    alarms = sum(bool(each["alarms"]) for each in reports)
    rises = sum(bool(each["rises"]) for each in reports)
    drifts = sum(bool(each["drifts"]) for each in reports)
    by = "group" if has_groups else "cluster"
    return f"Unchanged, by {by}: {alarms} alarms, {rises} rises and {drifts} drifts in {replays}."


def _tripled(stream: Stream, group: str, replays: int) -> str:
    """The monitor sees the log up to the second period after the change."""
    blurred = stream.blurred(group)
    blurred_rows = stream.model.of_vectors(blurred["vectors"])
    members = stream.index.column("group") == group
    kinds = []
    later_rates = []
    drifts = 0
    for seed in range(replays):
        periods = stream.deal(seed)
        seen = periods < _CHANGE + 2
        has_changed = (periods >= _CHANGE)[:, None]
        vectors = np.where(has_changed, blurred["vectors"], stream.vectors)
        rows = np.where(has_changed, blurred_rows, stream.rows)
        report = stream.watch(stream.table[seen], periods[seen], vectors[seen], rows[seen])
        own = [each for each in (*report["alarms"], *report["rises"]) if each["group"] == group]
        kinds.append(own[0]["kind"] if own else "missed")
        drifts += any(each["group"] == group for each in report["drifts"])
        if report["proposed_threshold"] is not None:
            later_rates.append(stream.fmr(rows, members & ~seen, report["proposed_threshold"]))
    held = sum(rate <= stream.target.fmr for rate in later_rates)
    counts = ", ".join(f"{kind} {kinds.count(kind)}" for kind in (EXCEEDS, "rose", "rising", "missed"))
    return (
        f"{group}: a blur of {blurred['deviation']:.2f} takes the FMR from {blurred['before']:.3%} to "
        f"{blurred['before'] * blurred['factor']:.3%}. Of {replays}: {counts}, and {drifts} drifts. "
        f"The proposed threshold held on the later periods in {held} of {len(later_rates)}."
    )


def _with_duplicates(stream: Stream, replays: int) -> str:
    """One person in a hundred uses a second account for half of their attempts."""
    alarms = planted = listed = others = 0
    for seed in range(replays):
        rng = np.random.default_rng(seed)
        owners = stream.table["identity"]
        doubled = rng.choice(np.array(owners.unique()), owners.nunique() // 100, replace=False)
        accounts = owners.mask(owners.isin(doubled) & (rng.random(len(owners)) < 0.5), owners + "+")
        table = stream.table.assign(identity=accounts)
        report = stream.watch(table, stream.deal(seed), stream.vectors, stream.rows)
        pairs = {tuple(sorted([each["account_a"], each["account_b"]])) for each in report["duplicates"]}
        found = pairs & {(each, each + "+") for each in doubled}
        alarms += bool(report["alarms"])
        planted += len(doubled)
        listed += len(found)
        others += len(pairs - found)
    return (
        f"Duplicates: {alarms} alarms in {replays}. {listed} of {planted} pairs were listed, and "
        f"{others / replays:.1f} others in each replay."
    )


def _of_one_group(stream: Stream, count: int, rng: np.random.Generator) -> np.ndarray:
    group = rng.choice(stream.index.names("group"))
    people = stream.table["identity"][stream.table["group"] == group].unique()
    return rng.choice(np.array(people), count, replace=False)


def _without_accounts(stream: Stream, impostors: int, replays: int) -> str:
    """A sound door logs returning impostors, and half of some genuine users' attempts, without an account."""
    alarms = placeholders = 0
    owners = stream.table["identity"]
    for seed in range(replays):
        rng = np.random.default_rng(seed)
        people = _of_one_group(stream, impostors + _UNRECOGNISED * (seed % 2), rng)
        is_unrecognised = owners.isin(people[impostors:]) & (rng.random(len(owners)) < 0.5)
        is_unknown = owners.isin(people[:impostors]) | is_unrecognised
        table = stream.table.assign(
            identity=owners.mask(is_unknown, ""), door=np.where(is_unknown, "back", "")
        )
        report = stream.watch(table, stream.deal(seed) % _FEW_PERIODS, stream.vectors, stream.rows)
        alarms += bool(report["alarms"])
        placeholders += len(report["without_account"]["placeholders"])
    return (
        f"{impostors} returning impostors without accounts: {alarms} alarms in {replays}. "
        f"{placeholders / replays:.1f} real accounts were taken for placeholders in each."
    )


def _at_a_faulty_door(stream: Stream, fault: float, replays: int) -> str:
    """Impostors come once each in a single period, and are logged under their own names, none, or one."""
    alarms = {"own": 0, "": 0, "one": 0}
    warned = 0
    rates = []
    owners = stream.table["identity"]
    for seed in range(replays):
        rng = np.random.default_rng(seed)
        are_impostors = owners.isin(_of_one_group(stream, _AT_THE_DOOR, rng)).to_numpy()
        at_door = are_impostors & ~owners.duplicated().to_numpy()
        seen = at_door | ~are_impostors
        vectors = stream.vectors.copy()
        vectors[at_door] += fault * (vectors[rng.integers(len(vectors))] - vectors[at_door])
        rows = stream.rows.copy()
        rows[at_door] = stream.model.of_vectors(vectors[at_door])
        rates.append(stream.fmr(rows, at_door, stream.target.threshold))
        periods = np.zeros(len(owners), int)
        for name in alarms:
            logged = owners if name == "own" else owners.mask(at_door, name)
            table = stream.table.assign(identity=logged, door=np.where(at_door, "back", ""))
            report = stream.watch(table[seen], periods[seen], vectors[seen], rows[seen])
            alarms[name] += bool(report["alarms"])
            if name == "" and not report["alarms"]:
                warned += report["without_account"]["most_of_one"] > MOST_RETRIES
    return (
        f"A door with a median FMR of {np.median(rates):.1%}, alarms in {replays}: {alarms['own']} under the "
        f"impostors' own names, {alarms['']} without accounts, where {warned} others ask for a check, and "
        f"{alarms['one']} under one name."
    )


def run(
    data: Data,
    out: Out,
    encoders: Encoders = BOTH_ENCODERS,
    replays: Annotated[int, "Of each kind, and at least 4. The races share the blurred ones."] = 20,
) -> None:
    for encoder in encoders:
        stream = Stream(data, encoder, out)
        print(encoder, flush=True)
        groups = stream.index.names("group")
        for group in groups:
            print(_tripled(stream, group, replays // len(groups)), flush=True)
        for has_groups in (True, False):
            print(_unchanged(stream, replays, has_groups), flush=True)
        print(_with_duplicates(stream, replays), flush=True)
        for impostors in _RETURNING:
            print(_without_accounts(stream, impostors, replays), flush=True)
        for fault in _FAULTS:
            print(_at_a_faulty_door(stream, fault, replays), flush=True)
