"""Remedies that change the scores instead of the model. Each is fitted on the val people."""

import copy
from collections.abc import Callable, Sequence

import numpy as np

from tffair.audit.measures import differences, rates
from tffair.audit.scoring import faircal
from tffair.audit.scoring.all_pairs import AllPairs
from tffair.audit.scoring.pairs import Adjust, Pairs, allowed_errors
from tffair.audit.thresholds import safe_thresholds
from tffair.data.report_schema import OperatingPoint, PostHocPoint
from tffair.notes import Note

Rescoring = Callable[[Pairs], Adjust]
_FEWEST_ERRORS = 5  # A choice: a group's own threshold must rest on so many false matches.


def group_shifts(validation: Pairs, target: float, threshold: float) -> dict[str, float]:
    """How far above `threshold` each group's own threshold lies. A group with too few pairs has none."""
    counts = validation.impostor_design(validation.groups).counter().counts()
    return {
        name: validation.of_group(code).counted_thresholds([target])[0] - threshold
        for code, (name, count) in enumerate(counts.items())
        if allowed_errors(target, count.pairs) >= _FEWEST_ERRORS
    }


def _shifting(shifts: dict[str, float]) -> Rescoring:
    """A pair's score falls by the mean of its images' shifts. An image without one takes their average."""

    def remedy(pairs: Pairs) -> Adjust:
        own = pairs.images["group"].astype(object).map(shifts).astype(float)
        each = own.fillna(np.mean(list(shifts.values())))
        halves = each.to_numpy(pairs.genuine.scores.dtype) / 2
        return lambda scores, first, second: scores - (halves[first] + halves[second])

    return remedy


def baselines(
    scored: Pairs,
    validation: Pairs,
    plain: OperatingPoint,
    clusters: int | None,
    notes: list[str],
    held: Sequence[safe_thresholds.HeldClasses] = (),
) -> dict[str, PostHocPoint]:
    """Each remedy's operating point, and its `change` from the `plain` one. One rule sets all thresholds.

    `held` is what that rule holds among the `validation` images, if not simply their groups.
    """
    target = plain["target_fmr"]
    threshold = scored.metric.shown(plain["threshold"])

    def threshold_on(pairs: Pairs) -> float:
        if "confidence" in plain:
            return safe_thresholds.for_pairs(pairs, [target], plain["confidence"], held)[0].threshold
        return pairs.counted_thresholds([target])[0]

    remedies: dict[str, tuple[Rescoring, PostHocPoint]] = {}
    shifts = group_shifts(validation, target, threshold)
    if len(shifts) > 1:
        shown = {name: scored.metric.shown(shift) for name, shift in shifts.items()}
        remedies["group_shifts"] = _shifting(shifts), {"shifts": shown}
    if small := [name for name in scored.groups.names if name not in shifts]:
        outcome = "They take the others' mean shift." if len(shifts) > 1 else "That baseline is left out."
        text = f"The val people are too few to shift the threshold of: {', '.join(small)}. {outcome}"
        notes.append(Note("few_people", text))
    if isinstance(validation, AllPairs) and len(validation.genuine.scores):
        model = faircal.FairCal(validation, clusters)
        remedies["faircal"] = model.adjustment, {"clusters": model.clusters}

    section: dict[str, PostHocPoint] = {}
    for name, (remedy, facts) in remedies.items():
        own = threshold_on(validation.adjusted(remedy(validation)))
        adjusted = scored.adjusted(remedy(scored))
        if name == "faircal":
            adjusted.metric = copy.copy(scored.metric)
            adjusted.metric.is_distance = False  # Its scores are probabilities, whatever it began with.
        adjusted.counted_thresholds([target])  # One pass then serves all that follows.
        (point,) = rates.operating_points(adjusted, [own])
        change = differences.of_rates(scored, threshold, adjusted, own)
        section[name] = {**facts, "target_fmr": target, **point, "change": change}
    return section
