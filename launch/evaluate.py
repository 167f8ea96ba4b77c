"""`python -m launch.evaluate`, or `tffair evaluate`."""

from collections.abc import Mapping
from typing import Any

from launch import cli

_SEVERAL = " Several, joined by commas, are compared with the first."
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


main = cli.command_line(
    "evaluate",
    example="--model=sface --data=photos --out=audit",
    sections={
        "What is audited: one of these": ["model", "embeddings", "scores"],
        "Input": ["data", "pairs", "aligned", "skip_unreadable", "labels"],
        "A foreign encoder": ["metric", "input_mean", "input_std"],
        "Measures": ["fmr", "threshold", "fpir", "group_by", "attributes"],
        "Limits for a release": ["max_fmr", "max_fnmr", "max_ratio"],
        "Output": ["out"],
    },
    paths={
        "model": cli.MODEL_HELP + _SEVERAL,
        "embeddings": "An .npz, .npy or table of embeddings, with paths or in the order of --data."
        + _SEVERAL,
        "scores": "A table with the columns score and same, and perhaps group, identity_a and identity_b."
        + _SEVERAL,
        "genuine": "In place of --scores: a file of the genuine pairs' scores, one a line.",
        "impostor": "With --genuine: a file of the impostor pairs' scores, one a line.",
        "distractors": "People to add to the galleries: a folder of their images, or their .npz or .npy.",
        "out": "The folder for report.html and report.json. Without it, only the summary is printed.",
    },
    status=_status,
)

if __name__ == "__main__":
    raise SystemExit(main())
