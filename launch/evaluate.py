"""`python -m launch.evaluate`, or `tffair evaluate`."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

from launch import cli
from launch.help_text import Help

HELP = Help(
    "--model=sface --data=photos --out=audit",
    {
        "What is audited: one of these": ["model", "embeddings", "scores"],
        "Input": ["data", "pairs", "metric", "aligned", "labels", "columns"],
        "Measures": ["fmr", "threshold", "fpir", "group_by", "attributes"],
        "Limits for a release": ["max_fmr", "max_fnmr", "max_ratio"],
        "Output": ["out"],
    },
)

_TOO_LITTLE_DATA = 4


def _status(report: Mapping[str, Any]) -> int:
    from tffair.audit.report.gate import is_past_limit

    gate = report.get("gate")
    if gate is None or gate["passed"]:
        return 0
    looks_broken = gate["obstacles"] or any(map(is_past_limit, gate["checks"]))
    if gate["outcome"] == "not_met" or (looks_broken and not gate["strict"]):
        return cli.FAILED
    return _TOO_LITTLE_DATA


def main(argv: Sequence[str] | None = None) -> int:
    with cli.starting("evaluate"):
        from tffair.commands.evaluate import SETTINGS, evaluate
        from tffair.inference.settings import MODEL_HELP

    several = " Several, joined by commas, are compared with the first."
    paths = {
        "model": MODEL_HELP + several,
        "embeddings": "An .npz, .npy or table of embeddings, with paths or in the order of --data." + several,
        "scores": "A table with the columns score and same, and perhaps group, identity_a and identity_b."
        + several,
        "genuine": "In place of --scores: a file of the genuine pairs' scores, one a line.",
        "impostor": "Likewise, the impostor pairs' scores.",
        "distractors": (
            "Other people for the searches' galleries: a folder of their images, or their .npz or .npy."
        ),
        "out": "The folder for report.html and report.json. Without it, only the summary is printed.",
    }
    return cli.run(evaluate, argv, help=HELP, paths=paths, settings=SETTINGS, status=_status)


if __name__ == "__main__":
    sys.exit(main())
