"""Export a run's encoder as the next version for TF Serving."""

import os
from pathlib import Path

from tffair import storage
from tffair.audit.page import write_page
from tffair.console import say
from tffair.errors import InputError
from tffair.layers.winograd import by_winograd
from tffair.serving import release
from tffair.serving.saved_model import DESCRIPTION
from tffair.serving.settings import FusionSettings, GraphSettings
from tffair.serving.versions import next_version
from tffair.training.run_folder import RunFolder

SETTINGS = (FusionSettings, GraphSettings)
CARD = Path("assets.extra", "model_card.html")


def export(
    *,
    run: str | os.PathLike,
    out: str | os.PathLike | None = None,
    mirror: str | None = None,
    winograd: bool = False,
) -> Path:
    """Writes the finished `run`'s encoder as the next integer version under `out`; returns its folder.

    `out` defaults to `saved_models/<the run's name>`.
    """
    fusion, graph = FusionSettings(mirror), GraphSettings(winograd)
    source = RunFolder.finished(Path(run).expanduser())
    base = storage.output_folder(Path("saved_models", source.path.resolve().name) if out is None else out)
    if (base / "saved_model.pb").exists():
        raise InputError(f"--out={base} is itself a SavedModel. Name the folder that holds the versions.")
    reference = source.load_encoder()
    requests, scaled = release.sample_requests(reference)
    with next_version(base) as draft:
        with by_winograd(graph.winograd):
            source.export(draft.path, fusion.mirror)
        described = storage.read_json(draft.path / DESCRIPTION)
        release.write_warm_up(draft.path, requests)
        report = storage.read_json(source.report) if source.report.exists() else {}
        audited = "intervals" in report and report["model"]["mirror"] == described["mirror"]
        card = {"title": f"Model card: {source.path.resolve().name}", "report": audited and report}
        write_page(draft.path / CARD, model=described, **card)
        release.verify(draft.path, requests, reference, scaled, described["mirror"])
    if not audited:
        say("Note: The run has no audit with this --mirror, so the model card gives no threshold.")
    print(f"SavedModel: {draft.path}\nModel card: {draft.path / CARD}")
    return draft.path
