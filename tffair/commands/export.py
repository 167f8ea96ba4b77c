"""Export a run as the next version for TF Serving, or a debias run as an ONNX file."""

import os
from collections.abc import Sequence
from pathlib import Path

from tffair import storage
from tffair.discovery import PluginSettings, load_plugins
from tffair.errors import InputError
from tffair.evaluation.models import open_remedied
from tffair.serving.metadata import CARD
from tffair.serving.remedied.exporting import export_remedy
from tffair.serving.remedied.run import DebiasRun
from tffair.serving.settings import FormatSettings, FusionSettings, GraphSettings

SETTINGS = (FormatSettings, FusionSettings, GraphSettings, PluginSettings)


def export(
    *,
    run: str | os.PathLike,
    out: str | os.PathLike | None = None,
    mirror: str | None = None,
    winograd: bool = False,
    plugins: str | Sequence[str] = (),
    format: str | None = None,
) -> Path:
    """Writes the finished `run` as the next integer version under `out`; returns its folder.

    `out` defaults to `saved_models/<the run's name>`. For ONNX it may name the file, which is returned.
    """
    fusion, graph, kind = FusionSettings(mirror), GraphSettings(winograd), FormatSettings(format).format
    source = Path(run).expanduser()
    base = Path("saved_models", source.resolve().name) if out is None else Path(out).expanduser()
    if DebiasRun.is_at(source):
        remedied = open_remedied(source, {"mirror": fusion.mirror})
        assert isinstance(remedied, DebiasRun)
        if graph.winograd:
            raise InputError("--winograd does not apply to a debias run, whose encoder is exported already.")
        exported, card = export_remedy(remedied, kind, base)
    else:
        from tffair.serving.exporting import export_version  # A remedy in ONNX needs no TensorFlow.
        from tffair.training.run_folder import RunFolder

        load_plugins(plugins)
        trained = RunFolder.finished(source)
        if kind == "onnx":
            raise InputError(f"{source} is a trained run, and --format=onnx takes only debias runs.")
        exported = export_version(
            trained.load_encoder(),
            trained.fusion(fusion.mirror),
            trained.origin,
            storage.output_folder(base),
            name=source.resolve().name,
            report=trained.read_report() if trained.report.exists() else None,
            winograd=graph.winograd,
        )
        card = exported / CARD
    print(f"{'ONNX' if exported.is_file() else 'SavedModel'}: {exported}\nModel card: {card}")
    return exported
