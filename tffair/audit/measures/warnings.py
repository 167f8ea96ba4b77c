"""What a reader must know before trusting a report's figures."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from tffair.audit.measures.rates import MOST_MATRIX_GROUPS
from tffair.audit.scoring.pairs import Cut, Pairs, allowed_errors
from tffair.audit.statistics.classes import WHOLE
from tffair.data.readers.grouping import JOIN
from tffair.data.report_schema import (
    FMR,
    FNMR,
    KINDS,
    AttributeRates,
    Condition,
    OperatingPoint,
    Rates,
    Report,
    Threshold,
)
from tffair.inference.objections import broken_promises, conditions_above
from tffair.notes import Note, listing

_NEAR_CHANCE = 0.7  # An area under the ROC curve. Any encoder in use is above 0.9.
_DOMINANT = 0.3
FEW_ERRORS = 10
FEW_PEOPLE = 30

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
        f"{', '.join(above)}. A stronger discount would reject too many genuine users."
    )
    return [Note("conditions_above_target", text)]


def of_uncovered_conditions(advice: str) -> Note:
    return Note(
        "conditions_not_covered",
        "The threshold does not cover two faces that share a mask, sunglasses, glare, noise or another "
        "fault of the photograph, unless these faces had it. Such impostors can match far more often. "
        f"{advice}",
    )


def divisions(point: OperatingPoint) -> dict[str, AttributeRates]:
    """By name, the groups and every other attribute or crossing that has two classes or more."""
    found = {"group": point, **point.get("crossings", {})}
    return {name: division for name, division in found.items() if len(division.get("groups", ())) > 1}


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


def of_ties(cut: Cut, target: float, calibration: Pairs) -> Iterator[str]:
    if cut.ties > max(allowed_errors(target, calibration.impostors) / 2, 1):
        yield Note(
            "tied_scores",
            f"Impostor pairs tie at the score {calibration.metric.shown(cut.score):g}: at least "
            f"{cut.ties:,} "
            f"of them. No threshold gives an FMR of {target:g}, so the next stricter one is used.",
        )


def _of_dominant_people(point: OperatingPoint, weight: str) -> Iterator[str]:
    parts: dict[str, Rates] = {} if point.get("groups") else {"the": point}
    for attribute, division in {"group": point, **point.get("crossings", {})}.items():
        if JOIN not in attribute:
            parts.update({f"{attribute} {name}'s": part for name, part in division.get("groups", {}).items()})
    found = [
        f"{part[kind.largest_share]:.0%} of {name} {kind.pairs.replace('_', ' ')}"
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


def of(report: Report, calibration_pairs: int) -> Iterator[str]:
    first = report["operating_points"][0]
    groups: Mapping[str, Rates] = first.get("groups", {})
    yield from _of_dominant_people(first, report["weight"])
    if not report["intervals"]["allow_for_shared_people"]:
        yield Note(
            "unknown_identities",
            "The identities are unknown, so the intervals assume independent pairs. They are too narrow "
            "if people recur. A score file can give them as identity_a and identity_b.",
        )
    elif thin := [
        name for name, part in (groups or {"all pairs": first}).items() if part["people"] < FEW_PEOPLE
    ]:
        yield Note(
            "few_people",
            f"Thin data: fewer than {FEW_PEOPLE} people in {listing(thin)}, so the intervals are rough.",
        )
    if len(groups) > MOST_MATRIX_GROUPS:
        yield Note("no_fmr_matrix", f"There is no FMR matrix for more than {MOST_MATRIX_GROUPS} groups.")
    for name, crossing in first.get("crossings", {}).items():
        classes = crossing["groups"].values()
        if few := sum(min(part[kind.errors] for kind in KINDS) < FEW_ERRORS for part in classes):
            yield Note(
                "few_errors",
                f"Thin data by {name}: {few} of {len(classes)} classes have fewer than {FEW_ERRORS} "
                "errors of one kind, and a rate of zero leaves ratios undefined.",
            )
    for point in report["operating_points"]:
        yield from _of_point(point, calibration_pairs, report["metric"])


def of_absent_groups(scored: Sequence[str], setting: Sequence[str]) -> list[str]:
    """A note, if a scored group had nobody among the people who set a served threshold."""
    absent = [name for name in scored if name not in setting]
    if not absent:
        return []
    return [
        Note(
            "group_not_promised",
            f"Nobody of {listing(absent)} was among those who set the threshold, so it promises them "
            "nothing.",
        )
    ]


def _of_counted_threshold(point: OperatingPoint, calibration_pairs: int) -> Iterator[str]:
    target = point["target_fmr"]
    errors = allowed_errors(target, calibration_pairs)
    if errors < FEW_ERRORS:
        verdict = f"rests on only {errors} errors in" if errors else "is out of reach of"
        yield Note("few_errors", f"An FMR of {target:g} {verdict} {calibration_pairs} impostor pairs.")
    elif point["fmr_interval"][0] > target:
        yield Note(
            "harder_impostors",
            f"The threshold for FMR {target:g} gives {point['fmr']:.2g} on "
            f"{point['scored']}, whose impostors are harder than {point['threshold_from']}.",
        )


def of_shortfall(threshold: Threshold) -> str:
    shortfall = threshold["too_few_people"]
    if "target_fmr" in threshold:
        rate = f"FMR of {threshold['target_fmr']:g}"
        who = "people"
    else:
        rate = f"FPIR of {threshold['target_fpir']:g}"
        who = "strangers"
    if list(shortfall["people"]) == [WHOLE]:
        have = f"there are {shortfall['people'][WHOLE]:,}"
        each = ""
    else:
        have = listing([f"{name} has {people:,}" for name, people in shortfall["people"].items()])
        each = " in each group"
    return Note(
        "too_few_people",
        f"Too few {who} set the threshold to support an {rate} with {threshold['confidence']:.0%} "
        f"confidence: {have}. About {shortfall['needed']:,}{each} would do. "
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
        yield from _of_counted_threshold(point, calibration_pairs)
    groups = point.get("groups", {})
    parts = groups or {"all pairs": point}
    thin = []
    for kind in (each for each in KINDS if point[each.pairs]):
        few = [name for name, part in parts.items() if part[kind.errors] < FEW_ERRORS]
        if few:
            thin.append(f"the {kind.rate.upper()} of {listing(few)}")
    if thin:
        text = (
            f"Thin data at threshold {point['printed_threshold']}: fewer than {FEW_ERRORS} errors stand "
            f"behind {'; and '.join(thin)}."
        )
        if len(groups) > 1 and "inequity_rate" not in point:
            text += " A rate of zero or without pairs leaves ratios such as the inequity rate undefined."
        yield Note("few_errors", text)
