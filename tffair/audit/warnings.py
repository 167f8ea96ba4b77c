"""What a reader must know before trusting a report's figures."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from tffair.audit.pairs import allowed_errors
from tffair.audit.rates import MOST_MATRIX_GROUPS
from tffair.audit.sections import KINDS, Histograms, OperatingPoint, Rates, Report

CHANCE = 0.05  # How near to one half the area under the ROC curve counts as guessing.
_FEW_ERRORS = 10
_FEW_PEOPLE = 30
_NAMED = 6


def listing(names: Sequence[str]) -> str:
    more = f" and {len(names) - _NAMED} more" if len(names) > _NAMED else ""
    return ", ".join(names[:_NAMED]) + more


def _area(distributions: Histograms) -> float:
    genuine, impostor = np.array([distributions["genuine"], distributions["impostor"]], float)
    return genuine @ (np.cumsum(impostor) - impostor / 2) / (genuine.sum() * impostor.sum())


def of(report: Report, calibration_pairs: int) -> Iterator[str]:
    first = report["operating_points"][0]
    groups: Mapping[str, Rates] = first.get("groups", {})
    if _area(report["distributions"]) < 0.5 + CHANCE:
        yield (
            "Genuine pairs score no higher than impostors. Either the model is guessing, or the scores or "
            "embeddings are not in the order of their labels."
        )
    if not report["intervals"]["allow_for_shared_people"]:
        yield (
            "The identities are unknown, so the intervals assume independent pairs. They are too narrow if "
            "people recur. A score file can give them as identity_a and identity_b."
        )
    elif thin := [
        name for name, part in (groups or {"all pairs": first}).items() if part["people"] < _FEW_PEOPLE
    ]:
        yield f"Thin data: fewer than {_FEW_PEOPLE} people in {listing(thin)}, so the intervals are rough."
    if len(groups) > MOST_MATRIX_GROUPS:
        yield f"There is no FMR matrix for more than {MOST_MATRIX_GROUPS} groups."
    for name, crossing in first.get("crossings", {}).items():
        classes = crossing["groups"].values()
        if few := sum(min(part[kind.errors] for kind in KINDS) < _FEW_ERRORS for part in classes):
            yield (
                f"Thin data by {name}: {few} of {len(classes)} classes have fewer than {_FEW_ERRORS} errors "
                "of one kind, and a rate of zero leaves ratios undefined."
            )
    for point in report["operating_points"]:
        yield from _of_point(point, calibration_pairs)


def _of_point(point: OperatingPoint, calibration_pairs: int) -> Iterator[str]:
    if (
        "target_fmr" in point
        and (errors := allowed_errors(point["target_fmr"], calibration_pairs)) < _FEW_ERRORS
    ):
        verdict = f"rests on only {errors} errors in" if errors else "is out of reach of"
        yield f"An FMR of {point['target_fmr']:g} {verdict} {calibration_pairs} impostor pairs."
    elif "target_fmr" in point and point["fmr_interval"][0] > point["target_fmr"]:
        yield (
            f"The threshold for FMR {point['target_fmr']:g} gives {point['fmr']:.2g} on "
            f"{point['scored']}, whose impostors are harder than {point['threshold_from']}."
        )
    groups, thin = point.get("groups", {}), []
    for kind in KINDS:
        if few := [
            name for name, part in (groups or {"all pairs": point}).items() if part[kind.errors] < _FEW_ERRORS
        ]:
            thin.append(f"the {kind.rate.upper()} of {listing(few)}")
    if thin:
        undefined = len(groups) > 1 and "inequity_rate" not in point
        yield (
            f"Thin data at threshold {point['threshold']:.4f}: fewer than {_FEW_ERRORS} errors stand behind "
            f"{'; and '.join(thin)}."
            + " A rate of zero or without pairs leaves ratios such as the inequity rate undefined."
            * undefined
        )
