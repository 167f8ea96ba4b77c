"""Reads the message of a gRPC request, and writes the reply's."""

from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from tffair.deploy.server import protocol
from tffair.deploy.server.grpc_messages import MESSAGES
from tffair.deploy.server.protocol import FLOAT_TYPES, MOST_PARTS, InferenceRequest, Outputs, Tensor
from tffair.deploy.server.refusals import Reason, Refusal

# Protobuf's wire types.
_VARINT = 0
_WITH_LENGTH = 2
_FIXED_SIZES = {1: 8, 5: 4}
_LONGEST_VARINT = 10


def parsed(name: str, body: bytes) -> Any:
    """The message of that name. Protobuf would take a gigabyte for 32 MB of empty entries."""
    try:
        _count_down(MESSAGES[name].DESCRIPTOR, memoryview(body), MOST_PARTS)
        return MESSAGES[name].FromString(body)
    except DecodeError:
        raise Refusal(Reason.MALFORMED, f"The message is no {name}.") from None


def _count_down(descriptor: Any, rest: memoryview, room: int) -> int:
    """The `room` that is left after a message's entries. Floats take no more memory than they came in."""
    while rest:
        room -= 1
        tag, rest = _varint(rest)
        field = descriptor.fields_by_number.get(tag >> 3 & 0x1FFFFFFF)
        content, rest = _content(tag & 7, rest)
        if field is not None and tag & 7 == _WITH_LENGTH:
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
