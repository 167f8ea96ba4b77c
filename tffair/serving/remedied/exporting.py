"""From a debias run to a checked export, with its model card."""

from pathlib import Path

from tffair import formats, storage
from tffair.audit.paths import remove_paths
from tffair.console import say
from tffair.reporting.page import write_page
from tffair.serving.metadata import CARD, METADATA, ExportMetadata, without_names
from tffair.serving.onnx_files import require_onnx
from tffair.serving.remedied.run import DebiasRun
from tffair.serving.versions import goes_as_onnx, next_version, place_onnx


def export_remedy(run: DebiasRun, kind: str | None, out: Path) -> tuple[Path, Path]:
    """Returns the export and its card. Without a `kind` of file, it is the encoder's, so that it fits inside.

    `out` is the folder of versions, or an .onnx file.
    """
    has_onnx = run.encoder_path is not None and run.encoder_path.suffix == ".onnx"
    is_onnx = goes_as_onnx(kind, out, has_onnx)
    with_encoder, report = run.takes_images and is_onnx == has_onnx, run.read_report()
    remove_paths(report)
    metadata = run.metadata.copy()
    metadata["trained_on"] = without_names(metadata["trained_on"])
    metadata["threshold"] = run.thresholds[0]["threshold"]
    metadata["model_sha256"] = report["about"]["model_sha256"]
    metadata["remedy"] = {**metadata["remedy"], "takes": "images" if with_encoder else "embeddings"}
    if run.takes_images and not with_encoder:
        other = "onnx" if has_onnx else "savedmodel"
        say(
            f"Note: This export takes the encoder's embeddings. With --format={other} it holds the encoder "
            "too."
        )

    def write_card(file: Path, described: ExportMetadata) -> None:
        title = f"Model card: {run.path.resolve().name}"
        write_page(file, "remedy_card.html", title=title, model=described, report=report, is_onnx=is_onnx)

    if is_onnx:
        require_onnx("--format=onnx")
        from tffair.serving.remedied.onnx_model import write_onnx

        return place_onnx(out, lambda file, of_pairs: write_onnx(run, metadata, file, of_pairs), write_card)
    from tffair.serving.remedied.saved_model import write_saved_model  # ONNX may not need TensorFlow.

    with next_version(storage.output_folder(out)) as draft:
        write_saved_model(run, with_encoder, draft.path)
        storage.write_json(draft.path / METADATA, formats.EXPORT, metadata)
        write_card(draft.path / CARD, metadata)
    return draft.path, draft.path / CARD
