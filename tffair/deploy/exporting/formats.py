"""What every export format is given and gives, and the check that an export answers as its run does."""

import dataclasses
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from tffair import discovery, formats, storage
from tffair.errors import InputError, TffairError
from tffair.inference.debias_runs import DebiasRun
from tffair.inference.face_model import require_deployable
from tffair.inference.opening import open_model
from tffair.inference.settings import ModelSettings

# Choices that lie well above the rounding of float32 and float16, and well below what a wrong graph gives.
_TOLERANCE = 1e-3
_HALF_TOLERANCE = 3e-2


class Exported(NamedTuple):
    """The export's file or folder, and its model card. `more` has any other files, by what they are."""

    path: Path
    card: Path | None = None
    more: dict[str, Path] = {}  # noqa: RUF012


@dataclasses.dataclass(frozen=True)
class ExportRequest:
    """A finished `run` is to be written to `out`. `writers` has each format's, and the rest are the flags."""

    run: Path
    out: Path
    mirror: str | None = None
    winograd: bool = False
    force: bool = False
    detector: str | None = None
    aligned: bool = False
    writers: Mapping[str, "Writer"] = dataclasses.field(default_factory=dict, repr=False)

    @property
    def name(self) -> str:
        return self.run.resolve().name

    def export_as(self, format: str, out: Path) -> Exported:
        """The same run in another format, checked against the run, for a plug-in to convert."""
        return write_export(format, dataclasses.replace(self, out=out))


Writer = Callable[[ExportRequest], Exported]
W = TypeVar("W", bound=Writer)

LABELS = {"savedmodel": "SavedModel", "onnx": "ONNX", "server": "For tffair serve"}
PLUGIN_FORMATS: dict[str, Writer] = {}


def register_format(name: str) -> Callable[[W], W]:
    """Decorates a function from an `ExportRequest` to an `Exported`, for `export --format=name`."""
    module = discovery.caller()

    def register(write: W) -> W:
        discovery.claim("format", name, module, is_taken=name in LABELS or name in PLUGIN_FORMATS)
        PLUGIN_FORMATS[name] = write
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
    holds_onnx_encoder = DebiasRun.is_at(request.run) and (request.run / "encoder.onnx").exists()
    return "onnx" if holds_onnx_encoder else "savedmodel"


def write_export(format: str, request: ExportRequest) -> Exported:
    """Whatever the format, a run whose own report says not to deploy it is refused."""
    if format != "server" and (request.detector or request.aligned):
        raise InputError("--detector and --aligned apply only to --format=server. Other formats take crops.")
    if format in ("onnx", "server") and request.winograd:
        raise InputError("--winograd applies only to a SavedModel.")
    if DebiasRun.is_at(request.run):
        open_model(request.run, ModelSettings(mirror=request.mirror)).require_deployable(request.force)
        if request.winograd:
            raise InputError("--winograd does not apply to a debias run, whose encoder is exported already.")
    elif (request.run / "report.json").exists():
        report = storage.read_json(request.run / "report.json", formats.REPORT)
        require_deployable(str(request.run), report.get("do_not_deploy", ()), request.force)
    with storage.naming_a_full_disk(request.out):
        return request.writers[format](request)


def as_a_pair(inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The inputs of two faces, under the names by which an export verifies them: NAME_a and NAME_b."""
    return {
        f"{name.removesuffix('_bytes')}_{side}": rows[[place]]
        for name, rows in inputs.items()
        for place, side in enumerate("ab")
    }


def require_close(name: str, found: np.ndarray, expected: np.ndarray, is_half: bool = False) -> None:
    """`is_half` is for a network that computes in float16."""
    tolerance = _HALF_TOLERANCE if is_half else _TOLERANCE
    error = np.abs(found - expected).max()
    if not error < tolerance * max(np.abs(expected).max(), 1):
        raise TffairError(
            f"The export's {name} differs from the run's encoder by {error:.2g}, so it was not kept."
        )
