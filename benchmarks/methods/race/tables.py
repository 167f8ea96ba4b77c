"""The trial's tables, with intervals over seeds and people."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

from benchmarks.methods.race import plan
from benchmarks.methods.race.faces import TESTED, images_of
from benchmarks.methods.race.measures import Figures, figures_of, stored_embeddings
from benchmarks.real_sets import ENCODERS

ORIGINAL = "The original"
_COMPARED = ("worst", "with debias", "mean", "STD", "LFW")


def _judging(start: str) -> tuple[str, str | None]:
    """The metric, and the encoder that chooses the hard pairs. From scratch, those would be at chance."""
    if start == plan.SCRATCH:
        return "cosine", None
    return ENCODERS[start].metric, "dlib" if start == "MobileFaceNet" else "MobileFaceNet"


def figures_in(file: Path, start: str) -> Figures:
    """Those of a run's embeddings. They are kept beside it."""
    kept = file.with_suffix(".figures.npz")
    if not kept.exists():
        with np.load(file) as stored:
            found = figures_of(stored, *_judging(start))
            races = images_of("test").names("group")
            if "margins" in stored:
                found |= {
                    f"margin, {race}": own[None] for race, own in zip(races, stored["margins"], strict=True)
                }
        np.savez(kept, **found)
    return dict(np.load(kept))


def of_original(start: str) -> Figures:
    return figures_of({part: stored_embeddings(start, part) for part in TESTED}, *_judging(start))


def change(runs: Sequence[Figures], baseline: Sequence[Figures], figure: str) -> str:
    """Seed by seed and person by person, with half of its 95% interval. The two kinds of noise add up."""
    ours = np.array([run[figure] for run in runs])
    theirs = np.array([run[figure] for run in baseline[: len(runs)]])
    differences = ours - theirs
    seeds = len(differences)
    over_seeds = stats.t.ppf(0.975, seeds - 1) * stats.sem(differences[:, 0]) if seeds > 1 else np.nan
    over_people = stats.norm.ppf(0.975) * differences[:, 1:].mean(axis=0).std()
    return f"{differences[:, 0].mean():+.2f} ± {np.hypot(over_seeds, over_people):.2f}"


def describe(start: str, people: str, runs: Mapping[str, Sequence[Figures]]) -> Iterator[str]:
    """`runs` has each entry's figures, seed by seed."""
    means = {
        name: {figure: np.mean([run[figure][0] for run in own]) for figure in own[0]}
        for name, own in runs.items()
    }
    yield f"From {start}, on the {people} people"
    yield pd.DataFrame(means).T.to_string(float_format="{:.2f}".format, na_rep="")
    changes = {}
    for name, entry in plan.entries(start).items():
        usual = entry.baseline if entry.baseline in runs else "CosFace"
        other = ORIGINAL if name == usual else usual
        if name in runs and other in runs:
            changes[name, other] = {each: change(runs[name], runs[other], each) for each in _COMPARED}
    yield pd.DataFrame(changes).T.to_string()
