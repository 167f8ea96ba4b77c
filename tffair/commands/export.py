"""Export a run as the next version for TF Serving, or as an ONNX file."""

import os
from collections.abc import Sequence
from pathlib import Path

from tffair import storage
from tffair.audit.objections import require_deployable
from tffair.discovery import PluginSettings, load_plugins
from tffair.errors import InputError
from tffair.evaluation.models import open_remedied
from tffair.serving.metadata import CARD
from tffair.serving.remedied.exporting import export_remedy
from tffair.serving.remedied.run import DebiasRun
from tffair.serving.settings import ForceSettings, FormatSettings, FusionSettings, GraphSettings
from tffair.serving.versions import file_of_pairs, goes_as_onnx

SETTINGS = (FormatSettings, FusionSettings, GraphSettings, ForceSettings, PluginSettings)


def export(
    *,
    run: str | os.PathLike,
    out: str | os.PathLike | None = None,
    mirror: str | None = None,
    winograd: bool = False,
    plugins: str | Sequence[str] = (),
    format: str | None = None,
    force: bool = False,
) -> Path:
    """Writes the finished `run` as the next integer version under `out`; returns its folder.

    `out` defaults to `saved_models/<the run's name>`. For ONNX it may name the file, which is returned.
    """
    fusion, graph, kind = FusionSettings(mirror), GraphSettings(winograd), FormatSettings(format).format
    source = Path(run).expanduser()
    base = Path("saved_models", source.resolve().name) if out is None else Path(out).expanduser()
    with storage.naming_a_full_disk(base):
        if DebiasRun.is_at(source):
            remedied = open_remedied(source, {"mirror": fusion.mirror})
            assert isinstance(remedied, DebiasRun)
            require_deployable(str(source), remedied.objections, force)
            if graph.winograd:
                raise InputError(
                    "--winograd does not apply to a debias run, whose encoder is exported already."
                )
            exported, card = export_remedy(remedied, kind, base)
        else:
            load_plugins(plugins)
            exported, card = _export_trained(
                source, base, goes_as_onnx(kind, base), fusion.mirror, graph.winograd, force
            )
    print(f"{'ONNX' if exported.is_file() else 'SavedModel'}: {exported}")
    if exported.is_file() and file_of_pairs(exported).exists():
        print(f"ONNX for pairs: {file_of_pairs(exported)}")
    print(f"Model card: {card}")
    return exported


def _export_trained(
    source: Path, out: Path, is_onnx: bool, mirror: str | None, winograd: bool, force: bool
) -> tuple[Path, Path]:
    from tffair.serving.exporting import export_onnx, export_version  # A remedy in ONNX needs no TensorFlow.
    from tffair.training.run_folder import RunFolder

    run, name = RunFolder.finished(source), source.resolve().name
    if is_onnx and winograd:
        raise InputError("--winograd applies only to a SavedModel.")
    report = run.read_report() if run.report.exists() else None
    audited = run.served(None) if run.has_results() else None
    origin = run.origin
    if audited is not None:
        require_deployable(str(source), audited.objections, force)
        origin["model_sha256"] = str(audited.sha256)
        if audited.objections:
            origin["do_not_deploy"] = list(audited.objections)
    encoder = run.load_encoder()
    fusion = run.fusion(mirror)
    if is_onnx:
        saved = audited if audited is not None and fusion == run.mirror else run.served(mirror)
        return export_onnx(encoder, saved, origin, out, name=name, report=report)
    base = storage.output_folder(out)
    folder = export_version(
        encoder, fusion, origin, base, name=name, report=report, winograd=winograd, audited=audited
    )
    return folder, folder / CARD
