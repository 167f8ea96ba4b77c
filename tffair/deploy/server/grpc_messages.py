"""The protocol's gRPC messages, with those of their fields that the server uses.

The names and numbers are those of open_inference_grpc.proto in github.com/kserve/open-inference-protocol
(Apache-2.0). Generated code would suit only some versions of protobuf, and would clash with a client's own in
the same process. So the classes are made here, in a pool of their own.
"""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

SERVICE = "inference.GRPCInferenceService"
_PACKAGE = "inference"

# Each field's number and type. A type in a list is repeated.
_FIELDS: dict[str, dict[str, tuple[int, str | list[str]]]] = {
    "ServerLiveResponse": {"live": (1, "bool")},
    "ServerReadyResponse": {"ready": (1, "bool")},
    "ModelReadyRequest": {"name": (1, "string"), "version": (2, "string")},
    "ModelReadyResponse": {"ready": (1, "bool")},
    "ServerMetadataResponse": {
        "name": (1, "string"),
        "version": (2, "string"),
        "extensions": (3, ["string"]),
    },
    "ModelMetadataRequest": {"name": (1, "string"), "version": (2, "string")},
    "TensorMetadata": {"name": (1, "string"), "datatype": (2, "string"), "shape": (3, ["int64"])},
    "ModelMetadataResponse": {
        "name": (1, "string"),
        "platform": (3, "string"),
        "inputs": (4, ["TensorMetadata"]),
        "outputs": (5, ["TensorMetadata"]),
    },
    "InferTensorContents": {
        "bool_contents": (1, ["bool"]),
        "int64_contents": (3, ["int64"]),
        "fp32_contents": (6, ["float"]),
        "fp64_contents": (7, ["double"]),
        "bytes_contents": (8, ["bytes"]),
    },
    # The protocol's InferInputTensor and InferOutputTensor, which have the same fields.
    "InferTensor": {
        "name": (1, "string"),
        "datatype": (2, "string"),
        "shape": (3, ["int64"]),
        "contents": (5, "InferTensorContents"),
    },
    "InferRequestedOutputTensor": {"name": (1, "string")},
    "ModelInferRequest": {
        "model_name": (1, "string"),
        "model_version": (2, "string"),
        "id": (3, "string"),
        "inputs": (5, ["InferTensor"]),
        "outputs": (6, ["InferRequestedOutputTensor"]),
        "raw_input_contents": (7, ["bytes"]),
    },
    "ModelInferResponse": {
        "model_name": (1, "string"),
        "id": (3, "string"),
        "outputs": (5, ["InferTensor"]),
        "raw_output_contents": (6, ["bytes"]),
    },
}


def _classes() -> dict[str, Any]:
    field_proto = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="inference.proto", package=_PACKAGE, syntax="proto3")
    for message_name, fields in _FIELDS.items():
        message = file.message_type.add(name=message_name)
        for name, (number, declared) in fields.items():
            kind = declared[0] if isinstance(declared, list) else declared
            field = message.field.add(name=name, number=number)
            field.label = field_proto.LABEL_OPTIONAL if kind == declared else field_proto.LABEL_REPEATED
            if kind in _FIELDS:
                field.type = field_proto.TYPE_MESSAGE
                field.type_name = f".{_PACKAGE}.{kind}"
            else:
                field.type = field_proto.Type.Value(f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {
        name: message_factory.GetMessageClass(pool.FindMessageTypeByName(f"{_PACKAGE}.{name}"))
        for name in _FIELDS
    }


MESSAGES = _classes()
