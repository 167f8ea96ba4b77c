"""Writes a run as the next version for TF Serving, with warm-up requests and a model card."""

from pathlib import Path

from tffair import formats, storage
from tffair.deploy.exporting.formats import Exported, ExportRequest
from tffair.deploy.exporting.remedied import RemedyToExport
from tffair.deploy.exporting.versions import next_version
from tffair.inference.debias_runs import DebiasRun
from tffair.inference.metadata import CARD, METADATA
from tffair.layers.switches import by_winograd
from tffair.tf32 import without_tf32
from tffair.training.exporting.folding import fold
from tffair.training.exporting.saved_model import encoder_graph, release, remedy_graph
from tffair.training.exporting.trained import EncoderToExport


@without_tf32()
def write(request: ExportRequest) -> Exported:
    base = storage.output_folder(request.out)
    folder = _of_remedy(request, base) if DebiasRun.is_at(request.run) else _of_encoder(request, base)
    return Exported(folder, folder / CARD)


def _of_remedy(request: ExportRequest, base: Path) -> Path:
    remedy = RemedyToExport.of(request, "savedmodel")
    with next_version(base) as draft:
        remedy_graph.write_saved_model(remedy.run, remedy.holds_encoder, draft.path)
        storage.write_json(draft.path / METADATA, formats.EXPORT, remedy.metadata)
        remedy.write_card(draft.path / CARD, remedy.metadata)
    return draft.path


def _of_encoder(request: ExportRequest, base: Path) -> Path:
    trained = EncoderToExport.of(request)
    sample = trained.checked_sample()
    fold(trained.encoder)
    with next_version(base) as draft:
        with by_winograd(request.winograd):
            encoder_graph.write_saved_model(trained.encoder, trained.mirror, trained.origin, draft.path)
        release.write_warm_up(draft.path, sample.requests)
        metadata = storage.read_json(draft.path / METADATA, formats.EXPORT)
        trained.write_card(draft.path / CARD, metadata, is_onnx=False)
        release.verify_as_served(draft.path, sample)
    return draft.path
