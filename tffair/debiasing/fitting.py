"""Chooses and fits a remedy. It is given the fitting people alone."""

from typing import NamedTuple

import numpy as np

from tffair.audit.all_pairs import AllPairs
from tffair.audit.inequality import bounded
from tffair.audit.safe_thresholds import served_thresholds
from tffair.audit.sections import CandidateFigures, Threshold
from tffair.console import say
from tffair.debiasing.choice import Candidate, choose, cross_validate, standard_error
from tffair.debiasing.division import Division
from tffair.debiasing.folds import Folds
from tffair.debiasing.held_out import held_out_pairs
from tffair.debiasing.settings import DebiasSettings
from tffair.debiasing.trained import Adapters
from tffair.inference.face_model import HELD_OUT_PAIRS
from tffair.matching.metrics import Metric
from tffair.matching.remedies.base import Labels
from tffair.matching.remedies.geometry import NuisanceRemoval
from tffair.matching.remedies.remedy import Remedy


class Fitted(NamedTuple):
    """`before` has the original's thresholds, and `after` the remedy's.

    One rule sets both, on the same pairs. `original_pairs` are those, as the original scores them.
    """

    remedy: Remedy
    original_pairs: AllPairs
    before: list[Threshold]
    after: list[Threshold]
    candidates: list[CandidateFigures]
    repeats: int
    unjudged: list[str]


def fit_remedy(
    embeddings: np.ndarray, division: Division, labels: Labels, metric: Metric, settings: DebiasSettings
) -> Fitted:
    people, setters = division.fitting, division.sets_threshold
    source = "all pairs of the fitting people"
    original_pairs = AllPairs(people.table[setters], embeddings[setters], source, metric, by_people=True)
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
        candidates = list(cross_validate(faces, folds, allowed, settings.fmr[0], adapters.train))
        original = candidates[0]
        chosen = choose(candidates, settings.max_ratio)
        held_out = held_out_pairs(chosen, faces, labels, people.table, setters, settings.seed, adapters.train)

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
        return figures if candidate.ratio is None else {**figures, "ratio": bounded(candidate.ratio)}

    return Fitted(
        Remedy(metric, plain.origin, groups, chosen.fit(faces, labels, on_everyone.__getitem__)),
        original_pairs,
        served_thresholds(original_pairs, settings.fmr, settings.confidence, source),
        served_thresholds(held_out, settings.fmr, settings.confidence, HELD_OUT_PAIRS),
        list(map(described, candidates)),
        folds.repeats,
        [groups[n] for n in np.flatnonzero(~folds.judged)],
    )
