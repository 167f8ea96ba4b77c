"""Reads the body of a REST request, and writes the reply's.

A body is the protocol's JSON, that JSON followed by Triton's binary tensors, a form with files, or one file.
"""

import json
import re
from collections.abc import Mapping
from typing import Any

import multipart
import numpy as np

from tffair.deploy.server import protocol
from tffair.deploy.server.protocol import MOST_PARTS, InferenceRequest, Outputs, Reason, Refusal, Tensor

JSON_LENGTH = "Inference-Header-Content-Length"
_JSON = "application/json"
_BEGINS_AS_JSON = re.compile(rb"\s{0,100}\{")
# A choice, so that a few files too many are refused by their input's name.
_MOST_FORM_FIELDS = 4 * protocol.MOST_IMAGES


def read_request(
    model: str, file_input: str, dimensions: int, headers: Mapping[str, str], body: bytes
) -> InferenceRequest:
    """A lone file becomes the `model`'s `file_input`. Its vectors have so many `dimensions`."""
    kind, options = multipart.parse_options_header(headers.get("Content-Type", ""))
    if JSON_LENGTH in headers:
        length = _json_length(headers[JSON_LENGTH], len(body))
    elif kind == "multipart/form-data":
        return InferenceRequest(model, _of_form(body, options.get("boundary", "")))
    else:
        length = len(body) if kind == _JSON or _BEGINS_AS_JSON.match(body) else 0
    if body and not length:
        return InferenceRequest(model, [Tensor(file_input, "BYTES", [1], [body])])
    document = _parsed(body[:length], most_numbers=(protocol.MOST_VECTORS + 1) * dimensions)
    return _of_document(model, document, memoryview(body)[length:])


def _json_length(header: str, body_length: int) -> int:
    if not re.fullmatch("[0-9]{1,10}", header) or int(header) > body_length:
        raise Refusal(Reason.MALFORMED, f"{JSON_LENGTH} must be the length of the JSON that begins the body.")
    return int(header)


def _of_form(body: bytes, boundary: str) -> list[Tensor]:
    """Fields of one name make one input. A field without a file's name is text, if it can be."""
    fields: list[tuple[multipart.MultipartSegment, list[Any]]] = []
    try:
        with multipart.PushMultipartParser(boundary, max_segment_count=_MOST_FORM_FIELDS) as parser:
            for event in parser.parse(body):
                if isinstance(event, multipart.MultipartSegment):
                    fields.append((event, []))
                elif event:
                    fields[-1][1].append(event)
    except multipart.MultipartError:
        text = f"The form is damaged or cut short, or has more than {_MOST_FORM_FIELDS} fields."
        raise Refusal(Reason.MALFORMED, text) from None
    inputs: dict[str, list[str | bytes]] = {}
    for field, chunks in fields:
        content = b"".join(chunks)
        is_text = field.filename is None and content.isascii()
        inputs.setdefault(field.name, []).append(content.decode() if is_text else content)
    return [Tensor(name, "BYTES", [len(entries)], entries) for name, entries in inputs.items()]


def _parsed(text: bytes, most_numbers: int) -> Any:
    """Python would take 25 times the size of a text like [[],[],...], so the punctuation is counted first."""
    containers = text.count(b"[") + text.count(b"{")
    strings = text.count(b'"') // 2
    if containers + strings > MOST_PARTS or text.count(b",") > most_numbers + MOST_PARTS:
        raise protocol.too_many_parts()
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        raise _malformed() from None


def _of_document(model: str, document: Any, binary: memoryview) -> InferenceRequest:
    tensors = []
    for entry in _field(document, "inputs", list):
        datatype = _field(entry, "datatype", str)
        shape = _field(entry, "shape", list)
        if not all(type(side) is int for side in shape):
            raise _malformed()
        size = _parameters(entry).get("binary_data_size")
        if size is None:
            data = _field(entry, "data", object)
        elif type(size) is int and 0 <= size <= len(binary):
            data = protocol.of_raw(datatype, binary[:size])
            binary = binary[size:]
        else:
            raise _wrong_sizes()
        tensors.append(Tensor(_field(entry, "name", str), datatype, shape, data))
    if binary:
        raise _wrong_sizes()

    prefers_raw = _parameters(document).get("binary_data_output") is True
    is_raw = {
        _field(entry, "name", str): _parameters(entry).get("binary_data", prefers_raw) is True
        for entry in _field(document, "outputs", list, default=[])
    }
    return InferenceRequest(
        model,
        tensors,
        id=_field(document, "id", str, default=""),
        outputs=list(is_raw),
        raw_outputs=[name for name in is_raw if is_raw[name]],
        all_raw=prefers_raw and not is_raw,
    )


def _field(entry: Any, key: str, kind: type, default: Any = None) -> Any:
    if not isinstance(entry, dict):
        raise _malformed()
    value = default if entry.get(key) is None else entry[key]
    if value is None or not isinstance(value, kind):
        raise _malformed()
    return value


def _parameters(entry: Any) -> dict[str, Any]:
    return _field(entry, "parameters", dict, default={})


def _malformed() -> Refusal:
    return Refusal(
        Reason.MALFORMED,
        "The body must be JSON, with a list of inputs that each have a name, a datatype, a shape and data. "
        "An image's data is its file in base64.",
    )


def _wrong_sizes() -> Refusal:
    return Refusal(Reason.MALFORMED, "The inputs' binary_data_size must add up to the bytes after the JSON.")


def write_reply(request: InferenceRequest, outputs: Outputs) -> tuple[bytes, dict[str, str]]:
    """The body and its headers."""
    entries = []
    raw = []
    for name, output in outputs.items():
        datatype = protocol.datatype_of(output)
        entry: dict[str, Any] = {"name": name, "datatype": datatype, "shape": output.shape}
        if request.wants_raw(name):
            raw.append(protocol.as_raw(output))
            entry["parameters"] = {"binary_data_size": len(raw[-1])}
        else:
            entry["data"] = _as_list(output)
        entries.append(entry)
    text = json.dumps({"model_name": request.model, "outputs": entries, "id": request.reply_id()}).encode()
    if not raw:
        return text, {"Content-Type": _JSON}
    return b"".join([text, *raw]), {"Content-Type": "application/octet-stream", JSON_LENGTH: str(len(text))}


def _as_list(output: np.ndarray) -> list[Any]:
    """JSON has null for NaN."""
    if output.dtype.kind == "f" and not np.isfinite(output).all():
        output = np.where(np.isfinite(output), output, np.array(None))
    return output.ravel().tolist()
