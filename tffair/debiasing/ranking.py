"""Ranks encoders by how often their debias runs reject genuine users, and says what each costs in time."""

import time
from collections.abc import Sequence

import numpy as np
import pandas as pd

from tffair.audit.pages.wording import percent, span
from tffair.audit.thresholds.tails import FEWEST_PEOPLE
from tffair.data.report_schema import Rates, Report
from tffair.images.faces import FaceReader, InABatch
from tffair.inference.face_model import FaceModel

EVERYONE = ""
# The notes that can differ between encoders, and bear on the choice.
_OF_ONE_ENCODER = {"conditions_above_target", "near_chance", "seen_in_training", "uneven_lengths"}


def milliseconds_for(model: FaceModel, reader: FaceReader, files: Sequence[str]) -> float:
    """The median from one photograph's file to its vectors, as at a door. The first call only warms up."""
    seconds = []
    for file in (files[0], *files):
        start = time.perf_counter()
        model.embed([InABatch(file)], reader, [""] if model.needed_groups else None)
        seconds.append(time.perf_counter() - start)
    return 1000 * float(np.median(seconds[1:]))


def rejections_in(report: Report) -> dict[str, object]:
    """Those of the worst-served group, or else of everyone. Each encoder has other clusters, so none is used.

    A face that could not be used counts as rejected, so that no detector gains by refusing hard faces.
    """
    point = report["operating_points"][0]
    classes: dict[str, Rates] = {}
    if report["debias"]["fitted_by"] == "groups":
        groups = point.get("groups", {}).items()
        classes = {name: own for name, own in groups if "fnmr" in own and own["people"] >= FEWEST_PEOPLE}
    classes = classes or {EVERYONE: point}
    worst = max(classes, key=lambda name: _rejected(classes[name]))
    own = classes[worst]
    low, high = np.minimum(np.array(own["fnmr_interval"]) + _rejected(own) - own["fnmr"], 1)
    notes = zip(report["notes"], report["note_codes"], strict=True)
    return {
        "worst_group": worst,
        "worst_fnmr": _rejected(own),
        "worst_fnmr_low": low,
        "worst_fnmr_high": high,
        "fnmr": _rejected(point),
        "people": point["people"],
        "deployable": not report.get("do_not_deploy"),
        "notes": " ".join(note for note, code in notes if code in _OF_ONE_ENCODER),
    }


def _rejected(rates: Rates) -> float:
    return rates.get("fnmr_with_refusals", rates["fnmr"])


def ranked(rows: Sequence[dict[str, object]]) -> pd.DataFrame:
    """The best comes first, and those that must not be deployed last."""
    return pd.DataFrame(rows).sort_values(
        ["deployable", "worst_fnmr"], ascending=[False, True], ignore_index=True
    )


def summary_of(table: pd.DataFrame, fmr: float) -> list[str]:
    has_groups = (table["worst_group"] != EVERYONE).any()
    shown = pd.DataFrame(
        {
            "Worst group": table["worst_group"],
            "Its FNMR" if has_groups else "FNMR": table["worst_fnmr"].map(percent),
            "95% interval": [span([row.worst_fnmr_low, row.worst_fnmr_high]) for row in table.itertuples()],
            "People": table["people"],
            "ms a photograph": table["milliseconds"].round(1),
        }
    ).set_axis(list(table["model"]))
    lines = shown.drop(columns=[] if has_groups else "Worst group").to_string().splitlines()
    lines.append(f"Each is at its own run's threshold for an FMR of {percent(fmr)}.")
    if not has_groups:
        lines.append("Too few people have a group, so these overall rates may hide a minority's errors.")
    lines += [
        f"Do not deploy the run of {name}. Its report says why."
        for name in table["model"][~table["deployable"]]
    ]
    lines += [f"Note on {row.model}: {row.notes}" for row in table.itertuples() if row.notes]
    return [*lines, *_verdict(table[table["deployable"]])]


def _verdict(table: pd.DataFrame) -> list[str]:
    if table.empty:
        return []
    best = table.iloc[0]
    others = table.iloc[1:]
    rivals = others["model"][others["worst_fnmr_low"] <= best["worst_fnmr_high"]]
    doubt = f", but its interval overlaps that of {', '.join(rivals)}" if len(rivals) else ""
    return [f"{best['model']} rejects the fewest{doubt}. Its run is {best['run']}"]
