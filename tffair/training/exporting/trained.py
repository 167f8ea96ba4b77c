"""What every format takes from a trained run, and the export that its audit runs.

Exporting folds an encoder in place, so it cannot train afterwards.
"""

import dataclasses
import tempfile
import weakref
from pathlib import Path

from tffair import storage
from tffair.audit.pages.page import write_page
from tffair.audit.publishing import remove_paths
from tffair.data.report_schema import Report
from tffair.deploy.exporting.formats import ExportRequest, require_close
from tffair.inference.face_model import FaceModel
from tffair.inference.metadata import CARD, ExportMetadata, is_audit_of, thresholds_of
from tffair.inference.opening import of_saved_export, open_model
from tffair.inference.saved_models import SavedModelExport
from tffair.matching.discounted import Discounted
from tffair.models.encoder import Encoder
from tffair.notes import Note, say_notes
from tffair.tf32 import without_tf32
from tffair.training.exporting.folding import fold
from tffair.training.exporting.saved_model import release
from tffair.training.exporting.saved_model.encoder_graph import write_saved_model
from tffair.training.run_folder import RunFolder


@without_tf32()
def export_for_audit(encoder: Encoder, mirror: str, origin: ExportMetadata, folder: Path) -> FaceModel:
    """Writes the SavedModel `folder`, which gets its name only when it has passed its check."""
    sample = release.CheckRequests.of(encoder, mirror)
    fold(encoder)
    with storage.staged(folder) as partial:
        write_saved_model(encoder, mirror, origin, partial)
        export = SavedModelExport(partial)
        sample.verify(export.answer)
    export.folder = folder
    return of_saved_export(export)


def export_for_now(encoder: Encoder, mirror: str, origin: ExportMetadata) -> FaceModel:
    """The same, in a folder that lasts as long as the result."""
    folder = tempfile.TemporaryDirectory()
    model = export_for_audit(encoder, mirror, origin, Path(folder.name, "encoder"))
    weakref.finalize(model, folder.cleanup)
    return model


@without_tf32()
def export_run_for_now(path: Path, mirror: str | None) -> FaceModel:
    run = RunFolder.finished(path)
    fusion = run.fusion(mirror)
    return export_for_now(run.load_encoder(), fusion, run.origin)


@dataclasses.dataclass(frozen=True)
class EncoderToExport:
    """`audited` is the model that the thresholds were set for. Both it and `report` may be missing."""

    name: str
    encoder: Encoder
    mirror: str
    origin: ExportMetadata
    report: Report | None
    audited: FaceModel | None

    @classmethod
    def of(cls, request: ExportRequest) -> "EncoderToExport":
        run = RunFolder.finished(request.run)
        encoder = run.load_encoder()
        mirror = run.fusion(request.mirror)
        origin = run.origin
        audited = open_model(request.run) if run.has_results() else None
        if audited is not None:
            origin["model_sha256"] = str(audited.sha256)
            if audited.missed_conditions:
                origin["missed_conditions"] = list(audited.missed_conditions)
            if audited.objections:
                origin["do_not_deploy"] = list(audited.objections)
        report = run.read_report() if run.report.exists() else None
        if report is None or not is_audit_of(report, mirror):
            text = (
                "The run has no audit with this --mirror, so the export has no threshold and cannot verify."
            )
            say_notes([Note("export_without_threshold", text)])
            return cls(request.name, encoder, mirror, origin, None, None)
        origin["thresholds"] = thresholds_of(report)
        origin["threshold"] = origin["thresholds"][0]["threshold"]
        if audited is not None and isinstance(audited.metric, Discounted):
            origin["discount"] = audited.metric.as_text()
        remove_paths(report)
        return cls(request.name, encoder, mirror, origin, report, audited)

    def checked_sample(self) -> release.CheckRequests:
        """Requests with the encoder's answers, which must be the audited model's too."""
        profile = None if self.audited is None else self.audited.profile
        scoring = None
        if self.report is not None:
            scoring = self.encoder.settings.metric if self.audited is None else self.audited.metric
        sample = release.CheckRequests.of(self.encoder, self.mirror, scoring, profile)
        if self.audited is not None:
            require_close(
                "output", sample.rows_of(self.audited), sample.expected["serving_default"]["embedding"]
            )
        return sample

    def write_card(self, file: Path, metadata: ExportMetadata, is_onnx: bool, served: str = "") -> None:
        """`served` is what a server takes: "photographs" or "crops"."""
        title = f"Model card: {self.name}"
        write_page(
            file, CARD.name, title=title, model=metadata, report=self.report, is_onnx=is_onnx, served=served
        )
