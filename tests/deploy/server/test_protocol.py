"""A real server, as real clients see it."""

import base64
import gzip
import itertools
import json
import textwrap
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
import tritonclient.http as triton_http
from tritonclient.grpc import service_pb2, service_pb2_grpc

import tffair
from benchmarks.deploy import server_faults
from benchmarks.deploy.server_client import as_json, ask, tensors_for, triton
from benchmarks.deploy.server_requests import PROTOCOLS, Request, sender
from tests.deploy.server.talking import BLANK, EMBED, FORM, exchange, fetch, form, metrics
from tests.leaks.forms import BASE64, JPEG, TEXTS, VECTOR, holds_data

VERIFY = "/v2/models/verify/infer"


def image_input(*entries, **more):
    return {"name": "image", "datatype": "BYTES", "shape": [len(entries)], "data": list(entries), **more}


@pytest.fixture(params=[triton, triton_http], ids=["grpc", "http"])
def tritons(request, server):
    """One of Triton's libraries, and a client from it."""
    port = server.grpc_port if request.param is triton else server.port
    with request.param.InferenceServerClient(server.address(port)) as client:
        yield request.param, client


def test_sixteen_clients_get_the_answers_of_load_whatever_the_others_send(server, model, faces):
    pairs = [(faces[n % 50], [faces[(n + n // 50 + 1) % 50]]) for n in range(160)]
    good = [Request.of(model, *pair) for pair in pairs]
    bad = [
        Request.of(model, faces[0][:300], faces[:1]),
        Request.of(model, faces[0], np.ones((1, 7), np.float32)),
        Request.of(model, BLANK, faces[:1]),
    ]
    faults = [*server_faults.MALFORMED, lambda server: server_faults.over_grpc(server, bytes(40 << 20))]

    def client(number):
        if number < len(faults):
            assert len(faults[number](server)) < 200
        with sender(server, PROTOCOLS[number % 2]) as send:
            return all(each.is_answered_by(send(each)) for each in [*bad, *good[number::16]])

    with ThreadPoolExecutor(16) as clients:
        assert all(clients.map(client, range(16)))
    assert 15 < sum(each.expected[0] for each in good) < 145


def test_tritons_clients_send_and_get_binary_tensors(tritons, model, faces):
    library, client = tritons
    embedded = client.infer("embed", tensors_for(library, {"image": [BLANK, *faces[:3]]}), request_id="42")
    assert embedded.as_numpy("reason").tolist() == [b"flat", b"", b"", b""]
    rows = embedded.as_numpy("embedding")[1:]
    np.testing.assert_allclose(rows, model.encoded(faces[:3]).rows, atol=1e-4)
    reply = embedded.get_response()
    assert (reply["id"] if library is triton_http else reply.id) == "42"

    verified = client.infer("verify", tensors_for(library, {"probe": faces[:1], "enrolled": rows[:1]}))
    assert verified.as_numpy("decision").tolist() == [True]
    scores = client.infer("rescore", tensors_for(library, {"probe": rows[0], "candidates": rows}))
    np.testing.assert_allclose(scores.as_numpy("score"), model.score(faces[0], faces[:3]), atol=1e-3)


def test_only_the_requested_outputs_come_back(tritons, faces):
    library, client = tritons
    inputs = tensors_for(library, {"probe": faces[:1], "enrolled": faces[:1]})
    reply = client.infer("verify", inputs, outputs=[library.InferRequestedOutput("decision")])
    assert (reply.as_numpy("decision"), reply.as_numpy("score")) == ([True], None)
    with pytest.raises(triton.InferenceServerException, match="outputs of verify are decision, reason"):
        client.infer("verify", inputs, outputs=[library.InferRequestedOutput("embedding")])


def test_binary_and_json_tensors_mix_in_one_request_and_its_reply(server, model, faces):
    (probe,) = tensors_for(triton_http, {"probe": faces[:1]})
    enrolled = triton_http.InferInput("enrolled", [1], "BYTES")
    enrolled.set_data_from_numpy(np.array([base64.b64encode(faces[1])], object), binary_data=False)
    outputs = [triton_http.InferRequestedOutput(name, name == "score") for name in ("threshold", "score")]
    with triton_http.InferenceServerClient(server.address(server.port)) as client:
        reply = client.infer("verify", [enrolled, probe], outputs=outputs)
    assert reply.get_output("threshold")["data"] == [model.threshold]
    assert "data" not in reply.get_output("score")
    assert reply.as_numpy("score") == pytest.approx(model.score(*faces[:2]), abs=1e-4)


def test_typed_contents_get_typed_contents_back(server, model, faces):
    row = model.encoded(faces[:1]).rows[0]
    request = service_pb2.ModelInferRequest(model_name="verify")
    request.parameters["unused"].string_param = "ignored"
    request.inputs.add(name="probe", datatype="BYTES", shape=[1]).contents.bytes_contents.append(faces[0])
    request.inputs.add(name="enrolled", datatype="FP32", shape=row.shape).contents.fp32_contents.extend(row)
    with grpc.insecure_channel(server.address(server.grpc_port)) as channel:
        reply = service_pb2_grpc.GRPCInferenceServiceStub(channel).ModelInfer(request)
    contents = {each.name: each.contents for each in reply.outputs}
    assert (contents["decision"].bool_contents, contents["reason"].bytes_contents) == ([True], [b""])
    assert contents["threshold"].fp64_contents == [model.threshold]


def test_the_metadata_describes_what_a_model_takes_and_gives(tritons, faces):
    library, client = tritons
    as_dictionary = {"as_json": True} if library is triton else {}
    assert client.is_server_live() and client.is_server_ready() and client.is_model_ready("rescore")
    assert client.get_server_metadata(**as_dictionary)["version"] == tffair.__version__
    rows = client.infer("embed", tensors_for(library, {"image": faces[:2]})).as_numpy("embedding")
    for name, inputs in {
        "embed": {"image": faces[:2]},
        "verify": {"probe": faces[:1], "enrolled": faces[:2]},
        "rescore": {"probe": rows[0], "candidates": rows},
    }.items():
        described = client.get_model_metadata(name, **as_dictionary)
        assert [each["name"] for each in described["inputs"]][: len(inputs)] == list(inputs)
        outputs = client.infer(name, tensors_for(library, inputs)).get_response(**as_dictionary)["outputs"]
        for port, output in zip(described["outputs"], outputs, strict=True):
            assert (port["name"], port["datatype"]) == (output["name"], output["datatype"])
            assert [2 if int(side) < 0 else int(side) for side in port["shape"]] == [
                *map(int, output["shape"])
            ]
    with pytest.raises(triton.InferenceServerException, match="started without --gallery"):
        client.get_model_metadata("search")
    with pytest.raises(triton.InferenceServerException, match="no versions"):
        client.get_model_metadata("embed", "1")


def test_every_way_to_send_a_file_gives_one_embedding(server, faces):
    face = faces[0] + bytes(-len(faces[0]) % 3 + 1)  # Its base64 is then padded.
    text = base64.b64encode(face).decode()
    spellings = [
        base64.urlsafe_b64encode(face).decode().rstrip("="),
        "\r\n".join(textwrap.wrap(text, 76)) + "\n",
        f"data:image/jpeg;base64,{text}",
    ]
    requests = [({"inputs": [image_input(each)]}, {}) for each in spellings]
    requests += [
        ({"inputs": [image_input([text], shape=[1, 1])], "id": None, "outputs": None}, {}),
        (iter([as_json({"image": [face]})]), {}),  # In chunks, without a length.
        (face, {"Content-Type": "image/jpeg"}),
        (face, {"Content-Type": "application/x-www-form-urlencoded"}),  # curl's default.
        (face, {"Inference-Header-Content-Length": "0"}),
        (form(("image", face)), FORM),
        (form(("image", spellings[-1])), FORM),
    ]
    expected = fetch(server, EMBED, {"inputs": [image_input(text)]}).outputs()
    assert expected["reason"] == [""]
    for body, headers in requests:
        assert fetch(server, EMBED, body, headers).outputs() == expected


def test_a_refused_face_has_null_for_its_score(server, faces):
    reply = fetch(
        server, VERIFY, form(("probe", BLANK), ("enrolled", faces[0]), ("enrolled", faces[1])), FORM
    )
    assert b"NaN" not in reply.body
    assert [reply.outputs()[name] for name in ("decision", "reason", "score")] == [[False], ["flat"], [None]]


@pytest.mark.parametrize(
    ("path", "body", "headers", "status", "words"),
    [
        (EMBED, lambda: bytes(33 << 20), {}, 413, "larger than 32 MB"),
        (EMBED, lambda: itertools.repeat(bytes(1 << 20), 33), {}, 413, "larger than 32 MB"),
        (EMBED, gzip.compress(b"{}"), {"Content-Encoding": "gzip"}, 415, "uncompressed"),
        (EMBED, b"{", {}, 422, "must be JSON"),
        (EMBED, b"", {}, 422, "must be JSON"),
        (EMBED, b'{"inputs":' + b"[" * 15_000, {}, 422, "must be JSON"),
        (EMBED, b"{}", {"Inference-Header-Content-Length": "3"}, 422, "length of the JSON"),
        (EMBED, b'{"inputs": []}more', {"Inference-Header-Content-Length": "14"}, 422, "must add up"),
        (EMBED, form(("image", BLANK))[:-9], FORM, 422, "cut short"),
        (EMBED, form(*[("image", BLANK)] * 65), FORM, 400, "the limit is 64"),
        (EMBED, {"inputs": [], "id": "a" * 201}, {}, 400, "id has more than 200"),
        (EMBED, None, {}, 405, "only POST"),
        (VERIFY, BLANK, {}, 400, "named probe and enrolled"),
        ("/v2/models/enrol/infer", b"{}", {}, 404, "without --gallery"),
        ("/v2/repository/models/embed/unload", b"{}", {}, 404, "Send requests to"),
        (EMBED, BLANK, {"Host": "rebound.example:8080"}, 403, "header Host"),
        (EMBED, form(("image", BLANK)), {**FORM, "Origin": "https://other.example"}, 403, "another site"),
        (EMBED, BLANK, {"Origin": "null"}, 403, "another site"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_has_the_protocols_body(server, path, body, headers, status, words):
    reply = fetch(server, path, body() if callable(body) else body, headers)
    assert (reply.status, list(reply.json())) == (status, ["error"])
    assert words in reply.json()["error"]


def test_a_page_on_this_machine_may_ask(server, faces):
    headers = {"Host": "localhost:8080", "Origin": "http://[::1]:3000"}
    assert fetch(server, EMBED, faces[0], headers).outputs()["reason"] == [""]


def test_grpc_refuses_with_its_own_codes(server, faces):
    inputs = tensors_for(triton, {"image": faces[:1]})
    with server.client() as client:
        for code, model, flags in [
            ("NOT_FOUND", "other", {}),
            ("INVALID_ARGUMENT", "verify", {}),
            ("UNIMPLEMENTED", "embed", {"compression_algorithm": "gzip"}),
        ]:
            with pytest.raises(triton.InferenceServerException, match=code):
                client.infer(model, inputs, **flags)


def test_a_client_that_hangs_up_does_not_hurt_the_others(server, faces):
    inputs = tensors_for(triton, {"image": faces})
    for length in (10, len(faces[0])):
        connection = server.connection()
        connection.request("POST", EMBED, faces[0][:length], {"Content-Length": str(len(faces[0]))})
        connection.close()
    with server.client() as client:
        for _ in range(10):
            client.async_infer("embed", inputs, lambda result, error: None, client_timeout=0.01)
        assert ask(client, "embed", {"image": faces[:1]})["reason"] == [b""]


def test_it_counts_requests_refusals_and_latency(server, faces):
    before = metrics(server)
    fetch(server, EMBED, BLANK)
    fetch(server, EMBED, b"{")
    with server.client() as client:
        ask(client, "verify", {"probe": faces[:1], "enrolled": faces[:1]})
        ask(client, "a name that a client chose", {"image": faces[:1]})
    after = metrics(server)
    expected = {
        ("requests_total", "embed", "rest"): 2,
        ("requests_total", "verify", "grpc"): 1,
        ("requests_total", "unknown", "grpc"): 1,
        ("request_seconds_count", "embed", "rest"): 1,
        ("request_seconds_count", "verify", "grpc"): 1,
        ("refusals_total", "rest", "malformed"): 1,
        ("refusals_total", "grpc", "not_found"): 1,
        ("unusable_faces_total", "flat"): 1,
    }
    assert {key: after[key] - before.get(key, 0) for key in expected} == expected


def test_no_reply_holds_an_image_or_a_vector(server):
    image = image_input(BASE64)
    bodies = [JPEG, form((BASE64, JPEG)), json.dumps({"inputs": [image]})[:-1], json.dumps(VECTOR.tolist())]
    for given in (*TEXTS.values(), VECTOR.tolist()):
        requests = [given, {"image": given}, {"inputs": given}, {"inputs": [{"data": given}]}]
        requests += [{"inputs": [{**image, key: given}]} for key in image]
        requests += [{"inputs": [image], "id": given}, {"inputs": [image], "outputs": [{"name": given}]}]
        bodies += map(json.dumps, requests)
    kinds = ["application/json", "image/jpeg", FORM["Content-Type"]]
    for body, kind in itertools.product(bodies, kinds):
        reply = fetch(server, EMBED, body, {"Content-Type": kind})
        assert reply.status < 500
        assert not holds_data(reply.body.decode()), reply.body[:200]
    assert not holds_data(fetch(server, f"/v2/models/{TEXTS['a PNG in base64 for URLs']}").body.decode())

    with server.client() as client:
        for model, inputs in [
            ("embed", {"image": [BASE64.encode()]}),
            ("embed", {"image": VECTOR}),
            ("embed", {BASE64: [JPEG]}),
            (BASE64, {"image": [JPEG]}),
            ("rescore", {"probe": VECTOR[:61], "candidates": [JPEG]}),
        ]:
            refusal = ask(client, model, inputs)
            assert isinstance(refusal, str)
            assert not holds_data(refusal)


@pytest.mark.parametrize(
    "sent",
    [
        f"{BASE64}\r\n\r\n",
        f"POST {EMBED} HTTP/1.1\r\nHost: localhost\r\nAuthorization : {BASE64}\r\n\r\n",
        f"POST {EMBED} HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n{BASE64}\r\n",
    ],
    ids=["line", "header", "chunk"],
)
def test_broken_http_is_not_repeated(server, sent):
    reply = exchange(server, sent.encode()).decode()
    assert json.loads(reply.partition("\r\n\r\n")[2])["error"].startswith("The request is not valid HTTP")
    assert not holds_data(reply)
