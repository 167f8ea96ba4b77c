"""From a trained encoder to a checked export. Nothing gets its name before it has passed its check.

The functions fold the encoder in place, so it cannot train afterwards.
"""

import tempfile
import weakref
from pathlib import Path

from tffair import formats, storage
from tffair.audit.reporting.page import write_page
from tffair.audit.sections import Report
from tffair.console import say
from tffair.layers.winograd import by_winograd
from tffair.models.encoder import Encoder
from tffair.serving import release
from tffair.serving.folding import fold
from tffair.serving.loading import ServedEncoder
from tffair.serving.metadata import CARD, METADATA, ExportMetadata, is_audit_of, thresholds_of
from tffair.serving.saved_model import write_saved_model
from tffair.serving.versions import next_version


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
) -> Path:
    """Writes the next version under `base`, with warm-up requests and a model card. Returns its folder."""
    report = report if report is not None and is_audit_of(report, mirror) else None
    if report is not None:
        thresholds = thresholds_of(report)
        origin = {**origin, "threshold": thresholds[0]["threshold"], "thresholds": thresholds}
    sample = release.Sample.of(encoder, mirror, with_verify=report is not None)
    fold(encoder)
    with next_version(base) as draft:
        with by_winograd(winograd):
            write_saved_model(encoder, mirror, origin, draft.path)
        release.write_warm_up(draft.path, sample.requests)
        metadata = storage.read_json(draft.path / METADATA, formats.EXPORT)
        write_page(draft.path / CARD, title=f"Model card: {name}", model=metadata, report=report)
        release.verify_as_served(draft.path, sample)
    if report is None:
        say(
            "Note: The run has no audit with this --mirror, so the export has no threshold and cannot verify."
        )
    return draft.path
