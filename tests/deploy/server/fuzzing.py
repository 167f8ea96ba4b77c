"""What must hold for any body. `python -m tests.deploy.server.fuzzing MODEL CORPUS` searches with Atheris."""

import sys
from pathlib import Path

import numpy as np
import tritonclient.http as triton_http
from tritonclient.grpc import service_pb2

from benchmarks.deploy.server_client import as_json, tensors_for
from tests.deploy.server.talking import FORM, form
from tests.leaks.forms import JPEG
from tffair.errors import InputError

WAYS = ("json", "binary", "form", "file", "grpc")
_BREAK = b"\0\0"  # It stands for the length of the JSON before binary tensors.


def examples(row):
    """A good request for each way."""
    inputs = {"probe": [JPEG], "enrolled": row[None]}
    body, length = triton_http.InferenceServerClient.generate_request_body(tensors_for(triton_http, inputs))
    raw = service_pb2.ModelInferRequest(model_name="verify", raw_input_contents=[row.tobytes()] * 2)
    typed = service_pb2.ModelInferRequest(model_name="verify", id="1", outputs=[{"name": "score"}])
    for name in inputs:
        raw.inputs.add(name=name, datatype="FP32", shape=row.shape)
    typed.inputs.add(name="probe", datatype="BYTES", shape=[1]).contents.bytes_contents.append(JPEG)
    typed.inputs.add(name="enrolled", datatype="FP32", shape=row.shape).contents.fp32_contents.extend(row)
    return [
        ("json", as_json(inputs)),
        ("binary", body[:length] + _BREAK + body[length:]),
        ("form", form(("probe", JPEG), ("enrolled", JPEG))),
        ("file", JPEG),
        ("grpc", raw.SerializeToString()),
        ("grpc", typed.SerializeToString()),
    ]


def is_answered(service, way, body):
    """Otherwise it is refused, briefly. Any other error is a fault."""
    from tffair.deploy.server import grpc_messages, rest_bodies
    from tffair.deploy.server.inputs import Inputs

    model = "embed" if way == "file" else "verify"
    headers = {"json": {"Content-Type": "application/json"}, "form": FORM}.get(way, {})
    if way == "binary":
        text, _, tensors = body.partition(_BREAK)
        body = text + tensors
        headers = {rest_bodies.JSON_LENGTH: str(len(text))}
    try:
        if way == "grpc":
            request = grpc_messages.read_request(body)
        else:
            request = rest_bodies.read_request(model, "image", service.dimensions, headers, body)
        outputs = service.answer(model, Inputs(request.inputs, service.signatures[model]))
    except InputError as error:
        assert len(str(error)) < 400
        return False
    assert (grpc_messages if way == "grpc" else rest_bodies).write_reply(request, outputs)
    return True


def main(model, corpus, *flags):
    import atheris

    with atheris.instrument_imports(include=["tffair", "multipart"], enable_loader_override=False):
        import tffair
        from tffair.deploy.server import (
            rest_bodies,  # noqa: F401
        )
        from tffair.deploy.server.service import Service

    service = Service(tffair.load(model))
    Path(corpus).mkdir(exist_ok=True)
    row = np.random.default_rng(0).normal(size=service.dimensions).astype(np.float32)
    for number, (way, body) in enumerate(examples(row)):
        Path(corpus, f"example{number}").write_bytes(bytes([WAYS.index(way)]) + body)

    def one(data):
        if data:
            is_answered(service, WAYS[data[0] % len(WAYS)], data[1:])

    atheris.Setup([sys.argv[0], corpus, *flags], one)
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
