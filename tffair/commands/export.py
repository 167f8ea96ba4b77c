"""Export a run's encoder as the next version for TF Serving."""

import os
from collections.abc import Sequence
from pathlib import Path

from tffair import storage
from tffair.discovery import PluginSettings, load_plugins
from tffair.serving.exporting import CARD, export_version
from tffair.serving.settings import FusionSettings, GraphSettings
from tffair.training.run_folder import RunFolder

SETTINGS = (FusionSettings, GraphSettings, PluginSettings)


def export(
    *,
    run: str | os.PathLike,
    out: str | os.PathLike | None = None,
    mirror: str | None = None,
    winograd: bool = False,
    plugins: str | Sequence[str] = (),
) -> Path:
    """Writes the finished `run`'s encoder as the next integer version under `out`; returns its folder.

    `out` defaults to `saved_models/<the run's name>`.
    """
    fusion, graph = FusionSettings(mirror), GraphSettings(winograd)
    load_plugins(plugins)
    source = RunFolder.finished(Path(run).expanduser())
    name = source.path.resolve().name
    version = export_version(
        source.load_encoder(),
        fusion.mirror or source.mirror,
        source.origin,
        storage.output_folder(Path("saved_models", name) if out is None else out),
        name=name,
        report=source.read_report() if source.report.exists() else None,
        winograd=graph.winograd,
    )
    print(f"SavedModel: {version}\nModel card: {version / CARD}")
    return version
