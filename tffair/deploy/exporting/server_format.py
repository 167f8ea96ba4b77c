"""Writes a run, with a face detector, as one folder that serves raw photographs without TensorFlow."""

from collections.abc import Callable
from pathlib import Path

from tffair import storage
from tffair.deploy.exporting.formats import Exported, ExportRequest
from tffair.deploy.exporting.remedied import RemedyToExport
from tffair.deploy.exporting.versions import next_version
from tffair.errors import InputError
from tffair.images.default_detector import detector_file
from tffair.images.detection import read_detector
from tffair.images.faces import FaceSettings
from tffair.inference.debias_runs import DebiasRun, reading_of, write_reading
from tffair.inference.metadata import CARD
from tffair.inference.opening import open_model


def write(request: ExportRequest, write_model: Callable[[ExportRequest, Path], None]) -> Exported:
    """`write_model` puts the model and its card into a folder."""
    faces = FaceSettings(detector=request.detector, aligned=request.aligned)
    detector = None
    if not faces.aligned:
        own = reading_of(request.run)
        detector = detector_file(faces.detector or (None if own is None else own.detector))
        read_detector(detector, faces)
    with next_version(storage.output_folder(request.out), "server-") as draft:
        draft.path.mkdir()
        write_model(request, draft.path)
        write_reading(draft.path, detector)
        open_model(draft.path)
    return Exported(draft.path, draft.path / CARD)


def write_remedied(request: ExportRequest, folder: Path) -> None:
    encoder = DebiasRun(request.run).encoder_path
    if encoder is None or encoder.suffix != ".onnx":
        raise InputError(
            f"A server needs the encoder as an ONNX file, and {request.run} does not hold one. Give debias "
            "that file as --model. For a trained run, make it with export --format=onnx."
        )
    remedied = RemedyToExport.of(request, "onnx")
    remedied.run.copy_without_names(folder)
    remedied.write_card(folder / CARD, remedied.metadata, served=what_it_takes(request))


def what_it_takes(request: ExportRequest) -> str:
    return "crops" if request.aligned else "photographs"
