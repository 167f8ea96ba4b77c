"""From a trained encoder to a checked export. Nothing gets its name before it has passed its check.

The functions fold the encoder in place, so it cannot train afterwards.
"""

import tempfile
import weakref
from pathlib import Path

from tffair import formats, storage
from tffair.audit.paths import remove_paths
from tffair.audit.sections import Report
from tffair.console import say
from tffair.layers.winograd import by_winograd
from tffair.models.encoder import Encoder
from tffair.reporting.page import write_page
from tffair.serving import release
from tffair.serving.agreement import require_close
from tffair.serving.folding import fold
from tffair.serving.loading import OnnxEncoder, ServedEncoder
from tffair.serving.metadata import CARD, METADATA, ExportMetadata, is_audit_of, thresholds_of
from tffair.serving.onnx_files import onnx_session, require_onnx, save_described
from tffair.serving.saved_model import describe, write_saved_model
from tffair.serving.versions import next_version, place_onnx


def export_for_audit(encoder: Encoder, mirror: str, origin: ExportMetadata, folder: Path) -> ServedEncoder:
    """Writes the SavedModel `folder`, and returns it loaded."""
    sample = release.Sample.of(encoder, mirror)
    fold(encoder)
    with storage.staged(folder) as partial:
        write_saved_model(encoder, mirror, origin, partial)
        served = ServedEncoder(partial)
        sample.verify(served.answer)
    served.folder = folder
    return served


def export_for_now(encoder: Encoder, mirror: str, origin: ExportMetadata) -> ServedEncoder:
    """The same, in a folder that lasts as long as the result."""
    folder = tempfile.TemporaryDirectory()
    served = export_for_audit(encoder, mirror, origin, Path(folder.name, "encoder"))
    weakref.finalize(served, folder.cleanup)
    return served


def export_version(
    encoder: Encoder,
    mirror: str,
    origin: ExportMetadata,
    base: Path,
    *,
    name: str,
    report: Report | None,
    winograd: bool,
    audited: ServedEncoder | None = None,
) -> Path:
    """Writes the next version under `base`, with warm-up requests and a model card. Returns its folder.

    It must agree with the `audited` encoder, for which the thresholds were set.
    """
    origin, report = _with_thresholds(origin, report, mirror)
    sample = release.Sample.of(encoder, mirror, with_verify=report is not None)
    if audited is not None and report is not None:
        found = audited.answer("serving_default", sample.requests["serving_default"])
        require_close("output", found["embedding"], sample.expected["serving_default"]["embedding"])
    fold(encoder)
    with next_version(base) as draft:
        with by_winograd(winograd):
            write_saved_model(encoder, mirror, origin, draft.path)
        release.write_warm_up(draft.path, sample.requests)
        metadata = storage.read_json(draft.path / METADATA, formats.EXPORT)
        write_page(
            draft.path / CARD, title=f"Model card: {name}", model=metadata, report=report, is_onnx=False
        )
        release.verify_as_served(draft.path, sample)
    return draft.path


def export_onnx(
    encoder: Encoder,
    saved: ServedEncoder,
    origin: ExportMetadata,
    out: Path,
    *,
    name: str,
    report: Report | None,
) -> tuple[Path, Path]:
    """Returns the file and its card. It is held to `saved`, the same encoder's SavedModel."""
    require_onnx("--format=onnx", "tf2onnx")
    from tffair.serving.to_onnx import convert

    mirror = saved.metadata["mirror"]
    origin, report = _with_thresholds(origin, report, mirror)
    metadata = describe(encoder, mirror, origin, saved.metadata["dimensions"])
    inputs = release.Sample.of(encoder, mirror).requests["serving_default"]
    fold(encoder)

    def write(file: Path, of_pairs: Path) -> ExportMetadata:
        save_described(convert(encoder, mirror), metadata, file)
        written = OnnxEncoder(file, metadata, onnx_session(file))
        require_close(
            "output", *(each.answer("serving_default", inputs)["embedding"] for each in (written, saved))
        )
        return metadata

    def write_card(file: Path, metadata: ExportMetadata) -> None:
        write_page(file, CARD.name, title=f"Model card: {name}", model=metadata, report=report, is_onnx=True)

    return place_onnx(out, write, write_card)


def _with_thresholds(
    origin: ExportMetadata, report: Report | None, mirror: str
) -> tuple[ExportMetadata, Report | None]:
    """Both as they are for an export with this `mirror` fusion."""
    if report is None or not is_audit_of(report, mirror):
        say(
            "Note: The run has no audit with this --mirror, so the export has no threshold and cannot verify."
        )
        return origin, None
    thresholds = thresholds_of(report)
    remove_paths(report)
    return {**origin, "threshold": thresholds[0]["threshold"], "thresholds": thresholds}, report
