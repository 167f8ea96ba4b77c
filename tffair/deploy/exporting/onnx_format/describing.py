"""The metadata inside our ONNX files."""

import json
from pathlib import Path

import onnx

from tffair import formats
from tffair.inference.face_model import FaceModel
from tffair.inference.metadata import ExportMetadata
from tffair.inference.onnx_models import METADATA_KEY, UNCHECKED
from tffair.inference.opening import of_onnx_export
from tffair.runtime import AS_WRITTEN, open_session


def save_described(model: onnx.ModelProto, metadata: ExportMetadata, file: Path) -> None:
    properties = {each.key: each.value for each in model.metadata_props}
    properties[METADATA_KEY] = json.dumps({**metadata, "format": formats.EXPORT.number})
    properties[UNCHECKED] = "An output with this prefix is as it was before the checks of the input."
    onnx.helper.set_model_props(model, properties)
    onnx.save(model, file, "protobuf")


def read_back(file: Path, metadata: ExportMetadata) -> FaceModel:
    """For checking a file that does not have its name yet."""
    return of_onnx_export(file, metadata, open_session(file), AS_WRITTEN)
