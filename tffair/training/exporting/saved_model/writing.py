"""Writes a run as the next version for TF Serving, with warm-up requests and a model card."""

from tffair import formats, storage
from tffair.deploy.exporting.formats import Exported, ExportRequest
from tffair.deploy.exporting.remedied import RemedyToExport
from tffair.deploy.exporting.versions import next_version
from tffair.inference.debias_runs import DebiasRun
from tffair.inference.metadata import CARD, METADATA
from tffair.layers.switches import by_winograd
from tffair.tf32 import without_tf32
from tffair.training.exporting.folding import fold
from tffair.training.exporting.saved_model import release, remedy_graph
from tffair.training.exporting.saved_model.encoder_graph import write_saved_model
from tffair.training.exporting.trained import EncoderToExport


@without_tf32()
def write(request: ExportRequest) -> Exported:
    base = storage.output_folder(request.out)
    is_remedy = DebiasRun.is_at(request.run)
    source: RemedyToExport | EncoderToExport
    source = RemedyToExport.of(request, "savedmodel") if is_remedy else EncoderToExport.of(request)
    with next_version(base) as draft:
        if isinstance(source, RemedyToExport):
            sample = remedy_graph.check_requests(source.run, source.holds_encoder)
            remedy_graph.write_saved_model(source.run, source.holds_encoder, draft.path)
            storage.write_json(draft.path / METADATA, formats.EXPORT, source.metadata)
            source.write_card(draft.path / CARD, source.metadata)
        else:
            sample = source.checked_sample()
            fold(source.encoder)
            with by_winograd(request.winograd):
                metadata = write_saved_model(source.encoder, source.mirror, source.origin, draft.path)
            source.write_card(draft.path / CARD, metadata, is_onnx=False)
        release.write_warm_up(draft.path, sample.requests)
        release.verify_as_served(draft.path, sample)
    return Exported(draft.path, draft.path / CARD)
