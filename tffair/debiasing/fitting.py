"""Chooses and fits a remedy. It is given the fitting people alone."""

from typing import NamedTuple

import numpy as np

from tffair.audit.report import Calibration
from tffair.audit.sections import CandidateFigures
from tffair.console import say
from tffair.data.index import Index
from tffair.debiasing.choice import Candidate, choose, cross_validate, standard_error
from tffair.debiasing.folds import Folds
from tffair.debiasing.settings import DebiasSettings
from tffair.debiasing.trained import Adapters
from tffair.matching.metrics import Metric
from tffair.matching.remedies.base import Labels
from tffair.matching.remedies.geometry import NuisanceRemoval
from tffair.matching.remedies.remedy import Remedy
from tffair.serving.remedied.system import HELD_OUT_PAIRS


class Fitted(NamedTuple):
    """`before` has the original's thresholds, and `after` the remedy's. Both come from the same pairs."""

    remedy: Remedy
    before: Calibration
    after: Calibration
    candidates: list[CandidateFigures]
    repeats: int
    unjudged: list[str]


def fit_remedy(
    embeddings: np.ndarray, people: Index, labels: Labels, metric: Metric, settings: DebiasSettings
) -> Fitted:
    embeddings, groups = np.asarray(embeddings, np.float32), people.names("group")
    plain = Remedy(metric, np.average(embeddings, axis=0, weights=labels.weights).astype(np.float32), groups)
    faces, folds = (
        plain.faces(embeddings, plain.one_hot(labels.groups)),
        Folds(labels, settings.fmr[0], settings.seed),
    )
    allowed = settings.allowed_parts - (set() if labels.nuisance.shape[1] else {NuisanceRemoval.NAME})
    with Adapters(people, faces.vector, metric, settings) as adapters:
        on_everyone = {name: adapters.train(np.arange(len(people)), name) for name in settings.trained}
        say(f"Cross-validating the remedies on {labels.people.max() + 1:,} people.")
        candidates = list(cross_validate(faces, folds, allowed, settings.fmr, adapters.train))
    original, chosen = candidates[0], choose(candidates, settings.max_ratio)

    def described(candidate: Candidate) -> CandidateFigures:
        figures = CandidateFigures(
            parts=list(candidate.parts),
            fnmr=candidate.fnmr,
            standard_error=standard_error(candidate, original),
            group_fmrs={
                groups[n]: float(candidate.figures.group_fmrs[n]) for n in np.flatnonzero(folds.judged)
            },
            meets_limit=candidate.meets(settings.max_ratio),
        )
        return figures if candidate.ratio is None else {**figures, "ratio": candidate.ratio}

    # Doing nothing scores a pair at minus half its squared distance, where the audit has minus its distance.
    own = [
        -(max(-2 * each, 0) ** 0.5) if metric.is_distance else each for each in original.figures.thresholds
    ]
    return Fitted(
        Remedy(metric, plain.origin, groups, chosen.fit(faces, labels, on_everyone.__getitem__)),
        Calibration(settings.fmr, own, HELD_OUT_PAIRS, folds.impostors),
        Calibration(settings.fmr, chosen.figures.thresholds, HELD_OUT_PAIRS, folds.impostors),
        list(map(described, candidates)),
        folds.repeats,
        [groups[n] for n in np.flatnonzero(~folds.judged)],
    )
