"""From a trained encoder to a checked export. Nothing gets its name before it has passed its check.

Both functions fold the encoder in place, so it cannot train afterwards.
"""

from pathlib import Path

from tffair import formats, storage
from tffair.audit.reporting.page import write_page
from tffair.audit.sections import Report
from tffair.console import say
from tffair.errors import InputError
from tffair.layers.winograd import by_winograd
from tffair.models.encoder import Encoder
from tffair.serving import release
from tffair.serving.folding import fold
from tffair.serving.loading import ServedEncoder
from tffair.serving.metadata import METADATA, ExportMetadata
from tffair.serving.saved_model import write_saved_model
from tffair.serving.versions import next_version

CARD = Path("assets.extra", "model_card.html")


def export_for_audit(encoder: Encoder, mirror: str, origin: ExportMetadata, folder: Path) -> ServedEncoder:
    """Writes the SavedModel `folder`, and returns it loaded."""
    sample = release.Sample.of(encoder, mirror)
    fold(encoder)
    with storage.staged(folder) as partial:
        write_saved_model(encoder, mirror, origin, partial)
        served = ServedEncoder(partial)
        sample.verify(served.answer)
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
    if (base / "saved_model.pb").exists():
        raise InputError(f"--out={base} is itself a SavedModel. Name the folder that holds the versions.")
    audited = report is not None and "intervals" in report and report["model"]["mirror"] == mirror
    sample = release.Sample.of(encoder, mirror)
    fold(encoder)
    with next_version(base) as draft:
        with by_winograd(winograd):
            write_saved_model(encoder, mirror, origin, draft.path)
        release.write_warm_up(draft.path, sample.requests)
        metadata = storage.read_json(draft.path / METADATA, formats.EXPORT)
        write_page(draft.path / CARD, title=f"Model card: {name}", model=metadata, report=audited and report)
        release.verify_as_served(draft.path, sample)
    if not audited:
        say("Note: The run has no audit with this --mirror, so the model card gives no threshold.")
    return draft.path
