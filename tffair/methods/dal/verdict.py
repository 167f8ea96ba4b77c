"""Says whether DAL helped across ages, or why the run cannot tell and which sweep would."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tffair import formats, outputs, storage
from tffair.audit.measures.identification import CROSS_AGE_YEARS
from tffair.audit.pages.wording import percent, points, span
from tffair.data.index import Index

_FILE = "ablation.toml"
_COMMAND = f"tffair sweep --spec=RUN/{_FILE} --out=RUN-ablation, where RUN is this run's folder."
_FEWEST_PEOPLE = 10  # A choice: an interval over fewer people is not to be trusted.
_MEASURE = f"Rank-1 across {CROSS_AGE_YEARS} years or more"


def verdict(report: Mapping[str, Any], nuisance: str) -> list[str]:
    """The answer, and then the command that compares with the same training without DAL, if that can tell."""
    answer, *advice = _answer(report, nuisance)
    return [f"Did DAL help across ages? {answer}", *advice]


def _answer(report: Mapping[str, Any], nuisance: str) -> list[str]:
    if nuisance not in ("age", Index.AGE_TEXT):
        return [f"This run cannot tell, because it removes {nuisance}, and not age."]
    if "cross_age_rank1" not in report.get("identification", {}):
        return [f"This run cannot tell, because {_what_is_lacking(report)}."]
    if "tuning" in report:
        return _against_initial_encoder(report)
    search = report["identification"]
    return [
        "One run from scratch cannot tell, because it has no encoder without DAL to compare with. "
        f"{_MEASURE} is {percent(search['cross_age_rank1'])} "
        f"(95% interval over people {span(search['cross_age_rank1_interval'])}).",
        f"To find out, train with and without DAL: {_COMMAND}",
    ]


def _what_is_lacking(report: Mapping[str, Any]) -> str:
    if "identification" not in report:
        return "it scored no people with several images to search among"
    if "age_gaps" not in report["operating_points"][0]:
        return "no scored pair of one person's images has both ages in years"
    return f"no scored person has two images {CROSS_AGE_YEARS} years or more apart"


def _against_initial_encoder(report: Mapping[str, Any]) -> list[str]:
    """The change is that of all the training. Only an ablation shows how much of it is due to DAL."""
    tuning = report["tuning"]
    if not tuning["kept_epoch"]:
        return ["No. The run kept the encoder that it started from, so nothing changed."]
    was, now = (percent(each["identification"]["cross_age_rank1"]) for each in (report["before"], report))
    went = f"{_MEASURE} went from {was} before training to {now}"
    change = tuning.get("cross_age_rank1")
    if change is None:
        return [f"This run cannot tell, because an earlier release gave its report no interval. {went}."]
    if change["people"] < _FEWEST_PEOPLE:
        return [
            f"This run cannot tell. It needs {_FEWEST_PEOPLE} scored people with images {CROSS_AGE_YEARS} "
            f"years or more apart, and has {change['people']}."
        ]
    if not change["beyond_noise"]:
        lead = "This run cannot tell, because the change is not significant."
    elif change["difference"] > 0:
        lead = "Training with DAL improved on the initial encoder."
    else:
        lead = "No, training with DAL made the initial encoder worse."
    return [
        f"{lead} {went}, on {change['people']} people that it did not train on "
        f"({points(change['difference'])} points, 95% interval {span(change['interval'], points)}).",
        f"Training without DAL might do the same. To find out: {_COMMAND}",
    ]


def write_ablation_spec(folder: Path, ablation: str) -> None:
    """Leaves a sweep's spec in a run's folder, which repeats the run with and without DAL."""
    given = storage.read_json(folder / "config.json", formats.RUN)["flags"]
    shared = {flag: value for flag, value in given.items() if flag not in ("seed", "dal_ablation")}
    lines = [
        "# This run with and without DAL. Start the sweep where the run was started, so that the paths hold.",
        "seeds = [0, 1, 2, 3, 4]",
        "",
        "[flags]",
        # A flag's value is written alike in JSON and in TOML.
        *(f"{flag} = {json.dumps(value, ensure_ascii=False)}" for flag, value in shared.items()),
        "",
        "[settings]",
        'without_dal = { dal_ablation = "identity" }',
        f'with_dal = {{ dal_ablation = "{ablation}" }}',
        "",
    ]
    text = "\n".join(lines).encode(errors="backslashreplace").decode()  # A path may be no valid UTF-8.
    outputs.write_text(folder / _FILE, text)
