"""What a reader must know before trusting a report's figures."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd

from tffair.audit.measures.rates import MOST_MATRIX_GROUPS
from tffair.audit.scoring.pairs import Cut, Pairs, allowed_errors
from tffair.audit.statistics.classes import WHOLE
from tffair.data.readers.labels.grouping import JOIN
from tffair.data.report_schema import (
    FMR,
    FNMR,
    KINDS,
    AttributeRates,
    Condition,
    ErrorKind,
    OperatingPoint,
    Rates,
    Report,
    Threshold,
)
from tffair.inference.objections import broken_promises, conditions_above
from tffair.matching.metrics import row_blocks
from tffair.notes import Note, listing

_NEAR_CHANCE = 0.7  # An area under the ROC curve. Any encoder in use is above 0.9.
_DOMINANT = 0.3  # A person in this share of the pairs dominates them, if that is 2.5 times an even share.
FEW_ERRORS = 10  # A choice: a rate from fewer has a relative standard error above 30%.
FEW_PEOPLE = 30  # With so many, the FMR's intervals are already a little too narrow: docs/results.md.
# For duplicates, in the largest entry. They are coarser than rounding between batches, and finer than a face.
_STEPS = 2**14

NOT_TRIED_ELSEWHERE = Note(
    "fine_tuned",
    "Training changed the embeddings, so every gallery must be enrolled again. The result was judged on "
    "these people alone, and may be worse on other faces, such as children's. Before you use it on others, "
    "give evaluate both models and a set of those.",
)


def of_conditions_above(conditions: Mapping[str, Condition], target: float) -> list[str]:
    above = conditions_above(conditions, target)
    if not above:
        return []
    text = (
        "Where both faces share one of these conditions, the FMR stays significantly above the target: "
        f"{', '.join(above)}. A larger penalty on their scores would reject too many genuine users."
    )
    return [Note("conditions_above_target", text)]


def of_uncovered_conditions(advice: str) -> Note:
    return Note(
        "conditions_not_covered",
        "The threshold does not cover two faces that share a mask, sunglasses, glare, noise or another "
        f"degradation, unless these faces had it. Such impostors can match far more often. {advice}",
    )


def by_attribute(point: OperatingPoint) -> dict[str, AttributeRates]:
    """The groups' rates, and those of every other attribute and intersection."""
    return {"group": point, **point.get("crossings", {})}


def divisions(point: OperatingPoint) -> dict[str, AttributeRates]:
    """Those with two classes or more."""
    return {name: own for name, own in by_attribute(point).items() if len(own.get("groups", ())) > 1}


def outside_scores(point: OperatingPoint) -> str | None:
    if "fmr" not in point or "fnmr" not in point:
        return None
    if point["fmr"] == 0 and point["fnmr"] == 1:
        return "rejects every pair"
    return "accepts every pair" if point["fmr"] == 1 and point["fnmr"] == 0 else None


def area_under_roc(genuine: np.ndarray, impostor: np.ndarray) -> float:
    """How often a genuine pair scores above an impostor pair, with a tie as a half."""
    ordered = np.sort(impostor)
    probes = np.sort(genuine)
    below = np.searchsorted(ordered, probes, "left").mean() + np.searchsorted(ordered, probes, "right").mean()
    return float(below / 2 / len(ordered))


def of_scores(scored: Pairs) -> Iterator[str]:
    if not len(scored.genuine.scores):
        return
    area = area_under_roc(scored.genuine.sample().scores, scored.sample_impostors().scores)
    if area < _NEAR_CHANCE:
        yield Note(
            "near_chance",
            f"The result is near chance: a genuine pair beats an impostor pair only {area:.0%} of the "
            "time. The model may be weak or wrongly fed (check its input flags and the faces' "
            "alignment), or the scores or embeddings are not in the order of their labels. Until that "
            "is ruled out, do not trust any gap.",
        )


def count_duplicates(pairs: Pairs) -> tuple[int, list[str]]:
    """How many images repeat an earlier one, by their embeddings, and a note if any does.

    A pack stores an image again for each of its pairs, so there is nothing to learn without identities.
    """
    if (vectors := pairs.embeddings) is None or not pairs.identified:
        return 0, []
    scale = _STEPS / (max(float(vectors.max()), -float(vectors.min())) or 1)
    multipliers = np.random.default_rng(0).integers(2**63, size=vectors.shape[1], dtype=np.int64)
    blocks = row_blocks(len(vectors), 16 * vectors.shape[1])
    digests = [np.rint(vectors[rows] * scale).astype(np.int64) @ multipliers for rows in blocks]
    table = pd.DataFrame({"digest": np.concatenate(digests), "person": pairs.people})
    copies = int(table["digest"].duplicated().sum())
    text = (
        f"{copies:,} of the {len(table):,} scored images are duplicates: they have the embedding of another. "
        "A pair of copies always matches, which flatters FNMR and rank-1."
    )
    if across_people := copies - int(table.duplicated().sum()):
        text += f" {across_people:,} of them are under another person's name, which raises FMR."
    return copies, [Note("duplicate_images", text)] if copies else []


def of_ties(cut: Cut, target: float, calibration: Pairs) -> Iterator[str]:
    if cut.ties > max(allowed_errors(target, calibration.impostors) / 2, 1):
        yield Note(
            "tied_scores",
            f"At least {cut.ties:,} impostor pairs tie at the score {calibration.metric.shown(cut.score):g}. "
            f"No threshold gives an FMR of {target:g}, so the next stricter one is used.",
        )


def _of_dominant_people(point: OperatingPoint, weight: str) -> Iterator[str]:
    parts: dict[str, Rates] = {} if point.get("groups") else {"the": point}
    for attribute, division in by_attribute(point).items():
        if JOIN not in attribute:
            parts.update({f"{attribute} {name}'s": part for name, part in division.get("groups", {}).items()})
    found = [
        f"{part[kind.largest_share]:.0%} of {name} {kind.attempts}"
        for name, part in parts.items()
        for kind, people_in_a_pair in ((FNMR, 1), (FMR, 2))
        if part.get(kind.largest_share, 0) > max(_DOMINANT, 2.5 * people_in_a_pair / max(part["people"], 1))
    ]
    if found:
        text = (
            f"One person dominates a rate, by being in {listing(found)}. Such a rate says much about "
            "that person and little about the rest, and its interval is wide."
        )
        if weight == "pairs":
            text += " --weight=people lets every person count equally."
        yield Note("dominant_person", text)


def _parts(point: OperatingPoint) -> Mapping[str, Rates]:
    return point.get("groups") or {"the whole set": point}


def of(report: Report, calibration_pairs: int) -> Iterator[str]:
    first = report["operating_points"][0]
    yield from _of_dominant_people(first, report["weight"])
    if not report["intervals"]["allow_for_shared_people"]:
        yield Note(
            "unknown_identities",
            "The identities are unknown, so the intervals assume independent pairs. They are too narrow "
            "if people recur. A score file can give them as identity_a and identity_b.",
        )
    elif small := [name for name, part in _parts(first).items() if part["people"] < FEW_PEOPLE]:
        text = f"Under {FEW_PEOPLE} people were scored in {listing(small)}, so the intervals are rough."
        yield Note("few_people", text)
    if len(_parts(first)) > MOST_MATRIX_GROUPS:
        yield Note("no_fmr_matrix", f"There is no FMR matrix for more than {MOST_MATRIX_GROUPS} groups.")
    for name, division in first.get("crossings", {}).items():
        classes = division["groups"].values()
        if few := sum(min(part[kind.errors] for kind in KINDS) < FEW_ERRORS for part in classes):
            yield Note(
                "few_errors",
                f"By {name}, {few} of {len(classes)} classes have fewer than {FEW_ERRORS} "
                "errors of one kind, and a rate of zero leaves ratios undefined.",
            )
    for point in report["operating_points"]:
        yield from _of_point(point, calibration_pairs, report["metric"])


def of_absent_groups(scored: Sequence[str], setting: Sequence[str]) -> list[str]:
    """A note, if a scored group had nobody among the people who set a served threshold."""
    absent = [name for name in scored if name not in setting]
    text = f"Nobody of {listing(absent)} was among those who set the threshold, so their FMR may be higher."
    return [Note("group_not_promised", text)] if absent else []


def of_few_errors_at_target(kind: ErrorKind, target: float, attempts: int) -> Iterator[str]:
    """For a threshold that was counted on so many impostors' `attempts`."""
    errors = allowed_errors(target, attempts)
    if errors < FEW_ERRORS:
        verdict = f"rests on only {errors} errors in" if errors else "is too low to measure on"
        text = f"An {kind.rate.upper()} of {target:g} {verdict} {attempts:,} {kind.attempts}."
        yield Note("few_errors", text)


def of_few_errors(
    point: OperatingPoint, kinds: Sequence[ErrorKind], where: str, more: str = ""
) -> Iterator[str]:
    rates = []
    for kind in kinds:
        if few := [name for name, part in _parts(point).items() if part[kind.errors] < FEW_ERRORS]:
            rates.append(f"the {kind.rate.upper()} of {listing(few)}")
    if rates:
        text = f"{where}, fewer than {FEW_ERRORS} errors were counted for {'; and '.join(rates)}.{more}"
        yield Note("few_errors", text)


def of_shortfall(threshold: Threshold) -> str:
    shortfall = threshold["too_few_people"]
    if "target_fmr" in threshold:
        rate = f"FMR of {threshold['target_fmr']:g}"
        who = "people"
    else:
        rate = f"FPIR of {threshold['target_fpir']:g}"
        who = "impostors"
    if list(shortfall["people"]) == [WHOLE]:
        have = f"there are {shortfall['people'][WHOLE]:,}"
        each = ""
    else:
        have = listing([f"{name} has {people:,}" for name, people in shortfall["people"].items()])
        each = " in each group"
    return Note(
        "too_few_people",
        f"Too few {who} set the threshold to support an {rate} with {threshold['confidence']:.0%} "
        f"confidence: {have}. About {shortfall['needed']:,}{each} would do for that target. "
        "So the threshold errs on the strict side, and probably rejects more people than it needs to.",
    )


def _of_point(point: OperatingPoint, calibration_pairs: int, metric: str) -> Iterator[str]:
    if "too_few_people" in point:
        yield of_shortfall(point)
    if side := outside_scores(point):
        text = f"The threshold {point['printed_threshold']} lies outside the scores: it {side}."
        if "target_fmr" not in point and metric in ("cosine", "similarity"):
            text += " If it is a distance, set --metric=euclidean."
        yield Note("threshold_outside_scores", text)
        return
    if "confidence" in point:
        yield from broken_promises(point)
    elif "target_fmr" in point:
        target = point["target_fmr"]
        too_few = list(of_few_errors_at_target(FMR, target, calibration_pairs))
        yield from too_few
        if not too_few and point["fmr_interval"][0] > target:
            yield Note(
                "harder_impostors",
                f"The threshold for FMR {target:g} gives {point['fmr']:.2g} on {point['scored']}, whose "
                f"impostors are harder than {point['threshold_from']}.",
            )
    more = ""
    if len(_parts(point)) > 1 and "inequity_rate" not in point:
        more = " A rate of zero or without pairs leaves ratios such as the inequity rate undefined."
    measured = [kind for kind in KINDS if point[kind.pairs]]
    yield from of_few_errors(point, measured, f"At threshold {point['printed_threshold']}", more)
