"""The trials of `benchmarks.debias_results`. Each runs debias once, and recounts its test people's errors."""

import contextlib
import dataclasses
import io
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import tffair
from benchmarks import recount
from benchmarks.real_sets import RealSet, divided, real_set, with_mirror_images
from tffair.audit.scoring.all_pairs import AllPairs
from tffair.audit.scoring.faircal import FairCal
from tffair.data.report_schema import Report
from tffair.debiasing.enrolments import draw_sets
from tffair.inference.matcher import Matcher
from tffair.matching.metrics import METRICS

Row = dict[str, Any]
_LABELLED_SHARE = 0.15
_FPIR = 0.05


@dataclasses.dataclass
class Run:
    faces: RealSet
    table: pd.DataFrame
    report: Report
    model: Matcher

    @classmethod
    def of(cls, faces: RealSet, table: pd.DataFrame, **flags: Any) -> "Run":
        flags = {"metric": faces.metric, "fmr": faces.fmr, **flags}
        with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
            run = Path(folder, "run")
            report = tffair.debias(embeddings=faces.embeddings[table.index], data=table, out=run, **flags)
            return cls(faces, table, report, tffair.load(run, force=True))

    @property
    def test(self) -> pd.DataFrame:
        return self.table[self.table["split"] == "test"]

    def before_and_after(self, test: pd.DataFrame, embeddings: np.ndarray) -> list[Row]:
        metric = self.faces.metric
        fmr = self.faces.fmr
        old = METRICS[metric].shown(self.report["before"]["operating_points"][0]["threshold"])
        new = {"served": self.model.threshold, "all pairs": self.report["all_pairs_points"][0]["threshold"]}
        before = recount.by_group(recount.of_embeddings(embeddings[test.index], metric), test)
        after = recount.by_group(recount.of_sides(self.model.embed(embeddings[test.index])), test)
        return [
            *recount.figures("original", before, fmr, {"served": old}),
            *recount.figures("debias", after, fmr, new),
        ]

    def published_remedies(self) -> Iterator[Row]:
        faces = self.faces
        test = self.test
        metric = METRICS[self.faces.metric]
        fitting = self.table[self.table["split"] != "test"]
        fitted, tested = (
            AllPairs(each, metric.prepare(faces.embeddings[each.index]), metric=metric)
            for each in (fitting, test)
        )
        adjust = FairCal(fitted).adjustment(tested)
        plain = recount.of_embeddings(faces.embeddings[test.index], faces.metric)
        known = recount.by_group(
            recount.of_embeddings(faces.embeddings[fitting.index], faces.metric), fitting
        )
        shifts = test["group"].map({group: each.threshold_for(faces.fmr) for group, each in known.items()})
        systems: dict[str, recount.Score] = {
            "FairCal": lambda one, other: adjust(plain(one, other), one[:, None], other[None]),
            "group thresholds": lambda one, other: plain(one, other) - shifts.to_numpy(float)[one, None],
        }
        for system, score in systems.items():
            yield from recount.figures(system, recount.by_group(score, test), faces.fmr, {})

    def enrolled(self, count: int) -> Iterator[Row]:
        """With more than five photographs, the score is the mean over runs of five."""
        remedy = self.model.model.fitted
        curves = self.model.model.curves
        test = self.test
        assert remedy is not None
        vectors = self.faces.embeddings[test.index]
        sets = draw_sets(pd.factorize(test["identity"])[0], count, 6, np.random.default_rng(1))
        pooled = min(count, max(curves))
        runs = [np.roll(sets, start, axis=1)[:, :pooled] for start in range(count if count > pooled else 1)]
        rows = np.mean([remedy.for_pooled(pooled).rows(remedy.pool(vectors[each])) for each in runs], axis=0)
        score = recount.of_sides(self.model.embed(vectors), {"gallery": np.hsplit(rows, 2)[1]})
        served = curves[pooled].thresholds[curves[pooled].rates.index(self.faces.fmr)]
        groups = recount.by_group(score, test, sets)
        yield from recount.figures(f"{count} enrolled", groups, self.faces.fmr, {"served": served})

    def later_choices(self) -> Iterator[Row]:
        """Other FMRs than the run was fitted for, and vectors that have lost their lengths."""
        vectors = self.faces.embeddings[self.test.index].astype(np.float32)
        groups = recount.by_group(recount.of_sides(self.model.embed(vectors)), self.test)
        later = {f"{fmr:g}": self.model.model.served_score(fmr) or 0 for fmr in (0.02, 0.005, 0.0004)}
        yield from recount.figures("chosen later", groups, self.faces.fmr, later)
        if self.faces.metric == "cosine":
            units = self.model.embed(vectors / np.linalg.norm(vectors, axis=1, keepdims=True))
            groups = recount.by_group(recount.of_sides(units), self.test)
            yield from recount.figures(
                "unit vectors", groups, self.faces.fmr, {"served": self.model.threshold}
            )

    def result(self, figures: list[Row]) -> Row:
        section = self.report["debias"]
        gaps: Any = section["gap"]
        return {
            "parts": " + ".join(section["parts"]),
            "verdict": ", ".join(
                f"{rate} {gaps[rate]['verdict']}" for rate in ("fmr", "fnmr", "fpir") if rate in gaps
            ),
            "do_not_deploy": "do_not_deploy" in self.report,
            "harmed": [
                name
                for name, change in section["equal_security"]["changes"].items()
                if change["beyond_noise"] and change["difference"] > 0
            ],
            "reported": section["equal_security"]["worst_after"],
            "levers": section["levers"],
            "without_suspects": section["suspects"].get(
                "worst_after", section["equal_security"]["worst_after"]
            ),
            "figures": figures,
        }


def race(data: str, encoder: str, division: int) -> Row:
    faces = real_set(data, "BFW", encoder)
    run = Run.of(faces, divided(faces, division))
    figures = [*run.before_and_after(run.test, faces.embeddings), *run.published_remedies()]
    return run.result([*figures, *run.enrolled(3), *run.enrolled(8), *run.later_choices()])


def mirrored(data: str, encoder: str, division: int) -> Row:
    faces = with_mirror_images(data, "BFW", encoder)
    run = Run.of(faces, divided(faces, division))
    return run.result([*run.before_and_after(run.test, faces.embeddings), *run.enrolled(3)])


def race_and_gender(data: str, encoder: str, division: int) -> Row:
    faces = real_set(data, "BFW", encoder)
    run = Run.of(faces, divided(faces, division), group_by="group,gender")
    crossed = run.test.assign(group=run.test["group"] + " " + run.test["gender"])
    return run.result(run.before_and_after(crossed, faces.embeddings))


def _with_labels(share: float) -> Callable[[str, str, int], Row]:
    def trial(data: str, encoder: str, division: int) -> Row:
        faces = real_set(data, "BFW", encoder)
        table = divided(faces, division)
        labelled = table["identity"].drop_duplicates().sample(frac=share, random_state=division)
        run = Run.of(faces, table.assign(group=table["group"].where(table["identity"].isin(labelled), "")))
        return run.result(run.before_and_after(table[table["split"] == "test"], faces.embeddings))

    return trial


def _of_other_set(name: str, is_for_searches: bool) -> Callable[[str, str, int], Row]:
    """The rates of searches are the report's."""

    def trial(data: str, encoder: str, division: int) -> Row:
        faces = real_set(data, name, encoder)
        run = Run.of(
            faces, divided(faces, division), fpir=_FPIR if is_for_searches else (), gallery_seed=division
        )
        searches = [
            {
                "system": system,
                "rule": "searches",
                "group": group,
                "fmr": part["fpir"],
                "fnmr": part.get("fnir"),
            }
            for system, report in (("original", run.report["before"]), ("debias", run.report))
            for group, part in report["open_set"][0]["groups"].items()
        ]
        others = searches if is_for_searches else run.published_remedies()
        return run.result([*run.before_and_after(run.test, faces.embeddings), *others])

    return trial


def _carried(source: str, target: str) -> Callable[[str, str, int], Row]:
    def trial(data: str, encoder: str, division: int) -> Row:
        faces = real_set(data, source, encoder)
        others = real_set(data, target, encoder)
        run = Run.of(faces, divided(faces, division))
        return run.result(
            run.before_and_after(divided(others, division).query("split == 'test'"), others.embeddings)
        )

    return trial


TRIALS = {
    "race": race,
    "race and gender": race_and_gender,
    "no labels": _with_labels(0),
    "few labels": _with_labels(_LABELLED_SHARE),
    "LFW": _of_other_set("LFW", False),
    "FG-NET": _of_other_set("FG-NET", False),
    "LFW searches": _of_other_set("LFW", True),
    "FG-NET searches": _of_other_set("FG-NET", True),
    "BFW to LFW": _carried("BFW", "LFW"),
    "LFW to BFW": _carried("LFW", "BFW"),
    "mirrored": mirrored,
}
