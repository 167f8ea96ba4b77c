"""Reads and writes the protocol's gRPC messages, with those of their fields that the server uses.

The names and numbers are those of open_inference_grpc.proto in github.com/kserve/open-inference-protocol
(Apache-2.0). Generated code would suit only some versions of protobuf, and would clash with a client's own in
the same process. So the classes are made here, in a pool of their own.
"""

from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from tffair.deploy.server import protocol
from tffair.deploy.server.protocol import (
    FLOAT_TYPES,
    MOST_PARTS,
    InferenceRequest,
    Outputs,
    Reason,
    Refusal,
    Tensor,
)

SERVICE = "inference.GRPCInferenceService"
_PACKAGE = "inference"
# Protobuf's wire types.
_VARINT = 0
_WITH_LENGTH = 2
_FIXED_SIZES = {1: 8, 5: 4}
_LONGEST_VARINT = 10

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


def parsed(name: str, body: bytes) -> Any:
    """The message of that name. Protobuf would take a gigabyte for 32 MB of empty entries."""
    try:
        _count_down(MESSAGES[name].DESCRIPTOR, memoryview(body), MOST_PARTS)
        return MESSAGES[name].FromString(body)
    except DecodeError:
        raise Refusal(Reason.MALFORMED, f"The message is not a valid {name}.") from None


def _count_down(descriptor: Any, rest: memoryview, room: int) -> int:
    """The `room` that is left after a message's entries. Floats take no more memory than they came in."""
    while rest:
        room -= 1
        tag, rest = _varint(rest)
        number, wire_type = divmod(tag % 2**32, 8)
        field = descriptor.fields_by_number.get(number)
        content, rest = _content(wire_type, rest)
        if field is not None and wire_type == _WITH_LENGTH:
            if field.type == field.TYPE_MESSAGE:
                room = _count_down(field.message_type, content, room)
            elif field.type == field.TYPE_INT64:
                room -= len(content)
        if room < 0:
            raise protocol.too_many_parts()
    return room


def _content(wire_type: int, rest: memoryview) -> tuple[memoryview, memoryview]:
    """A field's bytes, and those after it."""
    if wire_type == _VARINT:
        size = len(rest) - len(_varint(rest)[1])
    elif wire_type == _WITH_LENGTH:
        size, rest = _varint(rest)
    elif wire_type in _FIXED_SIZES:
        size = _FIXED_SIZES[wire_type]
    else:
        raise DecodeError
    return rest[:size], rest[size:]


def _varint(rest: memoryview) -> tuple[int, memoryview]:
    value = 0
    for place, byte in enumerate(rest[:_LONGEST_VARINT]):
        value |= (byte & 0x7F) << 7 * place
        if byte < 0x80:
            return value, rest[place + 1 :]
    raise DecodeError


def read_request(body: bytes) -> InferenceRequest:
    """A client that sends raw tensors gets raw ones back."""
    message = parsed("ModelInferRequest", body)
    raw = message.raw_input_contents
    if raw and len(raw) != len(message.inputs):
        raise Refusal(Reason.MALFORMED, "raw_input_contents must have an entry for each input, or none.")
    tensors = []
    for place, entry in enumerate(message.inputs):
        data = protocol.of_raw(entry.datatype, raw[place]) if raw else _of_contents(entry)
        tensors.append(Tensor(entry.name, entry.datatype, list(entry.shape), data))
    return InferenceRequest(
        message.model_name,
        tensors,
        version=message.model_version,
        id=message.id,
        outputs=[entry.name for entry in message.outputs],
        all_raw=bool(raw),
    )


def _contents(tensor: Any) -> Any:
    return getattr(tensor.contents, f"{tensor.datatype.lower()}_contents")


def _of_contents(tensor: Any) -> Any:
    if tensor.datatype in FLOAT_TYPES:
        return np.fromiter(_contents(tensor), FLOAT_TYPES[tensor.datatype], len(_contents(tensor)))
    return list(_contents(tensor)) if tensor.datatype == "BYTES" else None


def write_reply(request: InferenceRequest, outputs: Outputs) -> bytes:
    reply = MESSAGES["ModelInferResponse"](model_name=request.model, id=request.reply_id())
    for name, output in outputs.items():
        tensor = reply.outputs.add(name=name, datatype=protocol.datatype_of(output), shape=output.shape)
        if request.wants_raw(name):
            reply.raw_output_contents.append(protocol.as_raw(output))
        elif output.dtype == object:
            _contents(tensor).extend(text.encode() for text in output)
        else:
            _contents(tensor).extend(output.ravel().tolist())
    return reply.SerializeToString()
