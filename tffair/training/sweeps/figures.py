"""The figures that a sweep compares: where a report has them, and how they are named and shown."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple


class FigureKind(NamedTuple):
    """`direction` is 1 where more is better, and -1 where less is. By default the `bounds` are a rate's."""

    title: str
    direction: int
    bounds: tuple[float, float] = (0, 1)


# By their names in summary.csv. Any other figure is a group's accuracy, or a key of report.json.
_KINDS = {
    "accuracy": FigureKind("Pair accuracy", 1),
    "spread": FigureKind("Standard deviation of the groups' accuracies", -1),
    "SER": FigureKind("Highest error rate over the lowest (SER)", -1, (1, math.inf)),
    "FNMR": FigureKind("False non-match rate (FNMR)", -1),
    "FMR": FigureKind("False match rate (FMR)", -1),
    "FNMR gap": FigureKind("FNMR gap: highest group minus lowest", -1),
    "FMR gap": FigureKind("FMR gap: highest group minus lowest", -1),
    "FMR ratio": FigureKind("FMR ratio: highest group over lowest", -1, (1, math.inf)),
    "rank-1": FigureKind("Rank-1 identification rate", 1),
    "cross-age rank-1": FigureKind("Rank-1 across ages", 1),
    "minutes": FigureKind("Minutes to run", 0, (0, math.inf)),
}
GROUP_ACCURACY = "accuracy: "  # The group's name follows.
_PARTS = {
    **{name: name.upper() for name in ("fmr", "fnmr", "fpir", "fnir", "dal", "gac", "ser", "fdr", "garbe")},
    "rlrbn": "RL-RBN",
    "mrbn": "M-RBN",
    "rank1": "rank-1",
    "std": "standard deviation",
    "r2": "R²",
}
_RATE = re.compile(r"(.*\.)?(fmr|fnmr|fpir|fnir|accuracy|average|std|fnmr_std|(cross_age_)?rank1)")


def kind_of(figure: str) -> FigureKind:
    if figure.startswith(GROUP_ACCURACY):
        return FigureKind(f"Pair accuracy, group {figure.removeprefix(GROUP_ACCURACY)}", 1)
    return _KINDS.get(figure) or FigureKind(_key_in_words(figure), 0, (-math.inf, math.inf))


def in_words(figure: str) -> str:
    return kind_of(figure).title


def is_rate(figure: str) -> bool:
    """Whether it is shown in percent."""
    return kind_of(figure).bounds == (0, 1) or bool(_RATE.fullmatch(figure))


def _key_in_words(key: str) -> str:
    """The key operating_points.1.groups.a.fmr becomes "FMR, group a, threshold 2"."""
    places = list[str]()
    rest = key
    for pattern, label in (
        (r"^audits\.([^.]+)\.", lambda found: f"on {found}"),
        (r"(?:operating_points|open_set|folds)\.(\d+)\.", lambda found: f"threshold {int(found) + 1}"),
        (r"(?<![^.])groups\.(.+?)\.(?=[a-z0-9_]+(\.ratio|\.difference)?$)", lambda found: f"group {found}"),
    ):
        if match := re.search(pattern, rest):
            places = [label(match[1]), *places]
            rest = rest[: match.start()] + rest[match.end() :]
    rest = rest.replace("_gap.ratio", " over the others'").replace("_gap.difference", " minus the others'")
    text = ", ".join([" ".join(_PARTS.get(word, word) for word in re.split("[._ ]", rest)), *places])
    return text[:1].upper() + text[1:]


def _numbers(part: Any, key: str = "") -> Iterator[tuple[str, float]]:
    if isinstance(part, dict | list):
        for name, inner in part.items() if isinstance(part, dict) else enumerate(part):
            yield from _numbers(inner, f"{key}.{name}" if key else str(name))
    elif isinstance(part, int | float):
        yield key, part


def numbers_at(report: Mapping[str, Any], keys: Iterable[str]) -> dict[str, float]:
    """Those that it has. The `keys` are such as pairs.groups.A.accuracy."""
    numbers = dict(_numbers(report))
    return {key: numbers[key] for key in keys if key in numbers}


def figures_of(report: Mapping[str, Any], extra: Sequence[str]) -> dict[str, float]:
    """Error rates are at the pooled threshold of the first target. What is lacking is left out."""
    pairs = report.get("pairs", {})
    identification = report.get("identification", {})
    point = (report.get("all_pairs_points", report.get("operating_points")) or [{}])[0]
    groups = point.get("groups", {}).values()
    fnmrs = [group["fnmr"] for group in groups if "fnmr" in group]
    fmrs = [group["fmr"] for group in groups if "fmr" in group]
    found = {
        "accuracy": pairs.get("average", pairs.get("accuracy")),
        "spread": pairs.get("std"),
        "SER": pairs.get("ser"),
        **{GROUP_ACCURACY + name: group.get("accuracy") for name, group in pairs.get("groups", {}).items()},
        "FNMR": point.get("fnmr"),
        "FNMR gap": max(fnmrs) - min(fnmrs) if len(fnmrs) > 1 else None,
        "FMR": point.get("fmr"),
        "FMR gap": max(fmrs) - min(fmrs) if len(fmrs) > 1 else None,
        "FMR ratio": max(fmrs) / min(fmrs) if len(fmrs) > 1 and min(fmrs) else None,
        "rank-1": identification.get("rank1"),
        "cross-age rank-1": identification.get("cross_age_rank1"),
    }
    return {name: value for name, value in found.items() if value is not None} | numbers_at(report, extra)
