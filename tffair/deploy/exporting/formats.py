"""The names that `export --format` takes, ours and the plug-ins'."""

import dataclasses
import importlib
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, TypeVar

from tffair import discovery, formats, storage
from tffair.errors import InputError
from tffair.inference.debias_runs import DebiasRun
from tffair.inference.face_model import require_deployable
from tffair.inference.opening import open_model
from tffair.inference.settings import ModelSettings


class Exported(NamedTuple):
    """The export's file or folder, and its model card. `more` has any other files, by what they are."""

    path: Path
    card: Path | None = None
    more: dict[str, Path] = {}  # noqa: RUF012


@dataclasses.dataclass(frozen=True)
class ExportRequest:
    """A finished `run` is to be written to `out`. The rest are the command's flags."""

    run: Path
    out: Path
    mirror: str | None = None
    winograd: bool = False
    force: bool = False
    detector: str | None = None
    aligned: bool = False

    @property
    def name(self) -> str:
        return self.run.resolve().name

    def export_as(self, format: str, out: Path) -> Exported:
        """The same run in another format, checked against the run, for a plug-in to convert."""
        return FORMATS[format](dataclasses.replace(self, out=out))


Writer = Callable[[ExportRequest], Exported]
W = TypeVar("W", bound=Writer)


def _in_package(name: str) -> Writer:
    """It is imported when it is used, since only some formats need TensorFlow."""
    return lambda request: importlib.import_module(f"tffair.{name}").write(request)


FORMATS: dict[str, Writer] = {
    "savedmodel": _in_package("training.exporting.saved_model.writing"),
    "onnx": _in_package("deploy.exporting.onnx_format.writing"),
    "server": _in_package("deploy.exporting.server_format"),
}
LABELS = {"savedmodel": "SavedModel", "onnx": "ONNX", "server": "For tffair serve"}


def register_format(name: str) -> Callable[[W], W]:
    """Decorates a function from an `ExportRequest` to an `Exported`, for `export --format=name`."""
    module = discovery.caller()

    def register(write: W) -> W:
        discovery.claim("format", name, module, is_taken=name in FORMATS)
        FORMATS[name] = write
        return write

    return register


def choose_format(named: str | None, request: ExportRequest) -> str:
    """By default a debias run takes its encoder's, so that the encoder fits inside."""
    if request.out.suffix.lower() == ".onnx":
        if named not in (None, "onnx"):
            raise InputError(f"--out={request.out} names an ONNX file, so it needs --format=onnx.")
        return "onnx"
    if named is not None:
        return named
    return (
        "onnx" if DebiasRun.is_at(request.run) and (request.run / "encoder.onnx").exists() else "savedmodel"
    )


def write_export(format: str, request: ExportRequest) -> Exported:
    """Whatever the format, a run whose own report says not to deploy it is refused."""
    if format != "server" and (request.detector or request.aligned):
        raise InputError("--detector and --aligned apply only to --format=server. Other formats take crops.")
    if DebiasRun.is_at(request.run):
        open_model(request.run, ModelSettings(mirror=request.mirror)).require_deployable(request.force)
        if request.winograd:
            raise InputError("--winograd does not apply to a debias run, whose encoder is exported already.")
    elif (request.run / "report.json").exists():
        report = storage.read_json(request.run / "report.json", formats.REPORT)
        require_deployable(str(request.run), report.get("do_not_deploy", ()), request.force)
    with storage.naming_a_full_disk(request.out):
        return FORMATS[format](request)
