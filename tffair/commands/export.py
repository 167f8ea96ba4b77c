"""Export a run as the next version for TF Serving, as an ONNX file, or for tffair serve."""

import collections
import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path

from tffair import stack
from tffair.calls import public
from tffair.console import show
from tffair.deploy.exporting import server_format
from tffair.deploy.exporting.formats import (
    LABELS,
    PLUGIN_FORMATS,
    Exported,
    ExportRequest,
    Writer,
    choose_format,
    write_export,
)
from tffair.deploy.exporting.onnx_format.writing import write_remedied
from tffair.discovery import PluginSettings, load_plugins
from tffair.errors import InputError
from tffair.inference.debias_runs import DebiasRun
from tffair.inference.settings import ForceSettings, FusionSettings
from tffair.settings import setting


def _saved_model(request: ExportRequest) -> Exported:
    stack.require_tensorflow("--format=savedmodel")
    from tffair.training.exporting.saved_model.writing import write

    return write(request)


def _onnx(request: ExportRequest) -> Exported:
    if request.out.suffix.lower() == ".onnx" and request.out.exists():
        raise InputError(f"--out={request.out} exists. Choose another.")
    if DebiasRun.is_at(request.run):
        return write_remedied(request)
    stack.require_converter(f"An ONNX export of the trained run {request.run}")
    from tffair.training.exporting.onnx_encoder import write_onnx

    return write_onnx(request)


def _server(request: ExportRequest) -> Exported:
    if DebiasRun.is_at(request.run):
        return server_format.write(request, server_format.write_remedied)
    stack.require_converter(f"A server's export of the trained run {request.run}")
    from tffair.training.exporting.onnx_encoder import write_for_server

    return server_format.write(request, write_for_server)


_OURS: dict[str, Writer] = {"savedmodel": _saved_model, "onnx": _onnx, "server": _server}
FORMATS = collections.ChainMap(PLUGIN_FORMATS, _OURS)


@dataclasses.dataclass(frozen=True)
class ExportSettings(FusionSettings, ForceSettings):
    format: str | None = setting(
        None,
        "What to write. Default: onnx if --out ends in .onnx or the run holds an ONNX encoder, and otherwise "
        "savedmodel.",
        choices=FORMATS,
    )
    winograd: bool = setting(
        False, "Write wide convolutions as matrix products: faster on some CPUs, and not meant for a GPU."
    )
    detector: str | None = setting(
        None, "For --format=server: YuNet or SCRFD as an ONNX file. Default: YuNet, which is downloaded once."
    )
    aligned: bool = setting(
        False, "For --format=server: clients send aligned crops, so it needs no detector."
    )


SETTINGS = (ExportSettings, PluginSettings)


@public
def export(
    *,
    run: str | os.PathLike,
    out: str | os.PathLike | None = None,
    mirror: str | None = None,
    winograd: bool = False,
    plugins: str | Sequence[str] = (),
    format: str | None = None,
    force: bool = False,
    detector: str | os.PathLike | None = None,
    aligned: bool = False,
    verbose: bool = False,
) -> Path:
    """Writes the finished `run` as the next integer version under `out`; returns its folder.

    `out` defaults to `saved_models/<the run's name>`. For ONNX it may name the file, which is returned.
    """
    load_plugins(plugins)
    flags = {"mirror": mirror, "winograd": winograd, "force": force, "detector": detector, "aligned": aligned}
    settings = ExportSettings.from_flags({**flags, "format": format})
    source = Path(run).expanduser()
    if not source.exists():
        raise InputError(f"--run={source} does not exist.")
    base = Path("saved_models", source.resolve().name) if out is None else Path(out).expanduser()
    request = ExportRequest(
        source, base, writers=FORMATS, **{flag: getattr(settings, flag) for flag in flags}
    )
    chosen = choose_format(settings.format, request)
    exported = write_export(chosen, request)
    files = {LABELS.get(chosen, chosen): exported.path, **exported.more, "Model card": exported.card}
    show(*(f"{label}: {path}" for label, path in files.items() if path is not None))
    return exported.path
