"""Train, export and score an encoder."""

import os
from collections.abc import Sequence
from typing import Any

from tffair.audit.sections import Report
from tffair.calls import public
from tffair.console import show
from tffair.exporting.finishing import export_and_audit
from tffair.reporting.summary import summarise
from tffair.training.request import Request
from tffair.training.running import complete_run


@public
def train(
    *,
    out: str | os.PathLike | None = None,
    data: str | os.PathLike[str] | None = None,
    method: str | Sequence[str] | None = None,
    init: str | os.PathLike[str] | None = None,
    epochs: int | None = None,
    seed: int | None = None,
    verbose: bool = False,
    **flags: Any,
) -> Report:
    """Trains an encoder in the run folder `out`, or resumes it there, and returns its report.

    Each keyword is the command's flag of that name: `train(out="runs/a", method="dal", epochs=3)`.
    """
    flags |= {"data": data, "method": method, "init": init, "epochs": epochs, "seed": seed}
    request = Request.of(out, flags)
    run = request.run
    report, remarks, is_chief = complete_run(request, export_and_audit)
    files = [f"Report: {run.page if run.page.exists() else run.report}", f"SavedModel: {run.encoder}"]
    show(*summarise(report), *remarks, *(files if is_chief else []))
    return report
