"""Compare encoders or runs on your photographs, each after debias, by the worst group's FNMR and by speed."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from tffair import outputs, storage
from tffair.audit.inputs.splits import DataSettings, open_data
from tffair.audit.inputs.systems import System, SystemSettings, name_systems, with_flags
from tffair.calls import public
from tffair.commands import debias
from tffair.commands._models import open_model
from tffair.console import say, show, without_results
from tffair.data.index import Index
from tffair.data.readers.sources import ReadSettings
from tffair.data.readers.tabular.tables import write_table
from tffair.data.splits import sample_rows
from tffair.debiasing import ranking
from tffair.debiasing.fitting_set import FEWEST_WITH_TWO_IMAGES, people_with_pairs
from tffair.debiasing.settings import DebiasSettings
from tffair.discovery import PluginSettings, load_plugins
from tffair.errors import InputError
from tffair.images.crops_or_photographs import settle_for_set
from tffair.images.faces import FaceSettings
from tffair.inference.settings import ForeignSettings, FusionSettings, ModelSettings
from tffair.runtime import RuntimeSettings
from tffair.settings import clean_flags, options_of

_OF_EACH = (FusionSettings, ForeignSettings)
SETTINGS = (
    DebiasSettings,
    SystemSettings,
    ReadSettings,
    FaceSettings,
    *_OF_EACH,
    RuntimeSettings,
    PluginSettings,
)
_TABLE = "comparison.csv"
_LONGEST_NAME = 40  # Of a run's folder. A choice, which keeps the table's rows short.
_TIMED_PHOTOGRAPHS = 30  # A choice that keeps the timing to seconds.


@public
def compare(
    *,
    model: Any,
    data: Any,
    out: str | os.PathLike[str],
    fmr: float | None = None,
    metric: str | Sequence[str] | None = None,
    group_by: str | Sequence[str] | None = None,
    verbose: bool = False,
    **flags: Any,
) -> pd.DataFrame:
    """Returns a row for each of the `model`s, the best first. `out` gets that table, and each one's run.

    Each other keyword is the command's flag of that name.
    """
    load_plugins(flags.get("plugins"))
    flags.update(fmr=fmr, metric=metric, group_by=group_by)
    flags = clean_flags(flags, SETTINGS)
    flags["fmr"] = DebiasSettings.from_flags(flags).fmr  # A run that is fitted again would keep its own.
    folder = storage.output_folder(out)
    outputs.require_empty(folder, _TABLE)
    systems = with_flags(name_systems(model, "model"), flags, options_of(_OF_EACH))
    index = open_data(data, DataSettings.of(flags), None, anonymous=True, keeps_unknown=True)
    _require_comparable(systems, index)

    rows = []
    for number, system in enumerate(systems, start=1):
        say(f"Fitting {system.name}, which is {number} of {len(systems)}.")
        run = folder / f"{number}-{_plain(system.name)}"
        own = {flag: value for flag, value in system.flags.items() if flag not in ("names", "model_flags")}
        with without_results():
            report = debias.debias(model=system.source, data=data, out=run, **own)
        if "fnmr" not in report["operating_points"][0]:
            raise InputError(f"The run {run} has no FNMR, so it cannot be compared. Its report says why.")
        speed = _milliseconds(run, index, own)
        rows.append(
            {"model": system.name, **ranking.rejections_in(report), "milliseconds": speed, "run": str(run)}
        )

    table = ranking.ranked(rows)
    write_table(table, folder / _TABLE)
    show(*ranking.summary_of(table, flags["fmr"][0]), f"Table: {folder / _TABLE}")
    return table


def _require_comparable(systems: Sequence[System], index: Index) -> None:
    """Before any work."""
    known = index.table[index.table["identity"] != ""]
    if people_with_pairs(known) < FEWEST_WITH_TWO_IMAGES:
        raise InputError(
            "Encoders are compared by how often they reject genuine users, which needs two photographs of "
            f"at least {FEWEST_WITH_TWO_IMAGES} named people. Give {index.source} a folder for each person, "
            "or a table with the column identity."
        )
    for system in systems:
        if not isinstance(system.source, Path):
            raise InputError(
                "A model in memory cannot be timed as it would be served. Save it, and give its path."
            )
        if not open_model(system.source, ModelSettings.from_flags(system.flags)).takes_images:
            raise InputError(f"{system.name} holds no encoder, so it cannot take the photographs.")


def _plain(name: str) -> str:
    return re.sub(r"[^\w-]+", "-", Path(name).name.removesuffix(".onnx"))[:_LONGEST_NAME].strip("-")


def _milliseconds(run: Path, index: Index, flags: dict[str, Any]) -> float:
    served = open_model(run, ModelSettings.from_flags(RuntimeSettings.from_flags(flags).changed()))
    reader = settle_for_set(served.reader(FaceSettings.from_flags(flags)), index)
    return ranking.milliseconds_for(served, reader, sample_rows(index, _TIMED_PHOTOGRAPHS).files())
