"""Export a run as the next version for TF Serving, as an ONNX file, or for tffair serve."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path

from tffair.calls import public
from tffair.console import show
from tffair.deploy.exporting.formats import FORMATS, LABELS, ExportRequest, choose_format, write_export
from tffair.discovery import PluginSettings, load_plugins
from tffair.errors import InputError
from tffair.inference.settings import ForceSettings, FusionSettings
from tffair.settings import setting


@dataclasses.dataclass(frozen=True)
class ExportSettings(FusionSettings, ForceSettings):
    format: str | None = setting(
        None,
        "Default: savedmodel, or onnx for an .onnx file, and for a debias run on an ONNX encoder.",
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
    request = ExportRequest(source, base, **{flag: getattr(settings, flag) for flag in flags})
    chosen = choose_format(settings.format, request)
    exported = write_export(chosen, request)
    files = {LABELS.get(chosen, chosen): exported.path, **exported.more, "Model card": exported.card}
    show(*(f"{label}: {path}" for label, path in files.items() if path is not None))
    return exported.path
