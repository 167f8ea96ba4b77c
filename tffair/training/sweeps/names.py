"""What a sweep's page calls its figures."""

import re

_WORDS = {
    "accuracy": "Pair accuracy",
    "spread": "Spread of the groups' accuracies",
    "SER": "Highest error rate over the lowest (SER)",
    "FNMR": "False non-match rate (FNMR)",
    "FMR": "False match rate (FMR)",
    "FNMR gap": "FNMR gap: highest group less lowest",
    "FMR gap": "FMR gap: highest group less lowest",
    "FMR ratio": "FMR ratio: highest group over lowest",
    "rank-1": "Right person first (rank-1)",
    "cross-age rank-1": "Rank-1 across ages",
    "minutes": "Minutes to run",
}
_PARTS = {
    **{name: name.upper() for name in ("fmr", "fnmr", "fpir", "fnir", "dal", "gac", "ser", "fdr", "garbe")},
    "rlrbn": "RL-RBN",
    "mrbn": "M-RBN",
    "rank1": "rank-1",
    "std": "standard deviation",
    "r2": "R²",
}
_RATE = re.compile(r"(.*\.)?(fmr|fnmr|fpir|fnir|accuracy|average|std|fnmr_std|(cross_age_)?rank1)")


def is_shown_as_rate(key: str) -> bool:
    """For a key of report.json."""
    return bool(_RATE.fullmatch(key))


def in_words(figure: str) -> str:
    """The key operating_points.1.groups.a.fmr becomes "FMR, group a, threshold 2"."""
    if figure in _WORDS:
        return _WORDS[figure]
    if figure.startswith("accuracy: "):
        return f"Pair accuracy, group {figure.removeprefix('accuracy: ')}"
    places = list[str]()
    rest = figure
    for pattern, label in (
        (r"^audits\.([^.]+)\.", lambda found: f"on {found}"),
        (r"(?:operating_points|open_set|folds)\.(\d+)\.", lambda found: f"threshold {int(found) + 1}"),
        (r"(?<![^.])groups\.(.+?)\.(?=[a-z0-9_]+(\.ratio|\.difference)?$)", lambda found: f"group {found}"),
    ):
        if match := re.search(pattern, rest):
            places = [label(match[1]), *places]
            rest = rest[: match.start()] + rest[match.end() :]
    rest = rest.replace("_gap.ratio", " over the others'").replace("_gap.difference", " less the others'")
    text = ", ".join([" ".join(_PARTS.get(word, word) for word in re.split("[._ ]", rest)), *places])
    return text[:1].upper() + text[1:]
