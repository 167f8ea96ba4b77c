import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tritonclient import utils
from tritonclient.grpc import service_pb2

from tests.deploy.server import fuzzing
from tffair.deploy.server import grpc_messages, protocol, rest_bodies
from tffair.deploy.server.grpc_messages import MESSAGES
from tffair.deploy.server.protocol import Refusal
from tffair.deploy.server.service import Service

WORDS = st.sampled_from(["probe", "enrolled", "BYTES", "FP32", "FP64", "binary_data_size", "data:", "\ud800"])
ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.just(10**400) | st.floats() | st.text(max_size=8) | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=2),
    max_leaves=5,
)
SPLICES = st.lists(st.tuples(st.integers(-300, 300), st.integers(0, 8), st.binary(max_size=8)), max_size=3)
WIDTH = 128


@pytest.fixture(scope="module")
def service(model):
    return Service(model)


@pytest.fixture(scope="module")
def examples(model, faces):
    return fuzzing.examples(model.encoded(faces[:1]).rows[0])


def test_the_examples_are_answered(service, examples):
    assert all(fuzzing.is_answered(service, *each) for each in examples)


@settings(max_examples=600)
@given(st.integers(0, 5), SPLICES)
def test_a_damaged_body_is_answered_or_refused_briefly(service, examples, number, splices):
    way, body = examples[number]
    for place, length, inserted in splices:
        body = body[:place] + inserted + body[place:][length:]
    fuzzing.is_answered(service, way, body)


@settings(max_examples=400)
@given(
    st.sampled_from(["inputs", "outputs", "id", "parameters", "name", "datatype", "shape", "data"]),
    st.sampled_from([None, 0, 1]),
    ANY_JSON,
)
def test_any_value_in_the_json_is_answered_or_refused_briefly(service, examples, key, place, value):
    document = json.loads(examples[0][1])
    entry = document if place is None else document["inputs"][place]
    entry[key] = value
    fuzzing.is_answered(service, "json", json.dumps(document).encode())


@given(st.lists(st.text(max_size=20), min_size=1, max_size=5))
def test_raw_bytes_are_laid_out_as_tritons(texts):
    entries = [text.encode() for text in texts]
    raw = protocol.as_raw(np.array(texts, object))
    assert list(utils.deserialize_bytes_tensor(raw)) == protocol.of_raw("BYTES", raw) == entries


def test_our_messages_have_the_fields_of_tritons():
    theirs = dict(service_pb2.DESCRIPTOR.message_types_by_name)
    for outer in list(theirs.values()):
        theirs.update(outer.nested_types_by_name)
    for name, message in MESSAGES.items():
        for own_name in ["InferInputTensor", "InferOutputTensor"] if name == "InferTensor" else [name]:
            for field in message.DESCRIPTOR.fields:
                other = theirs[own_name].fields_by_name[field.name]
                assert (field.number, field.type) == (other.number, other.type)


def test_the_most_vectors_and_their_groups_fit_into_a_request():
    rows = np.ones((protocol.MOST_VECTORS, WIDTH), int)
    given = {"probe": rows[0].tolist(), "candidates": rows.tolist(), "candidate_groups": [["A"]] * len(rows)}
    inputs = [{"name": name, "datatype": "FP32", "shape": [1], "data": data} for name, data in given.items()]
    request = rest_bodies.read_request("rescore", "probe", WIDTH, {}, json.dumps({"inputs": inputs}).encode())
    assert len(request.inputs[1].data) == len(rows)


@pytest.mark.parametrize("token", [b"0,", b"[],", b"{},", b'"",', b"["])
def test_json_of_tiny_tokens_is_refused_before_it_is_parsed(token, monkeypatch):
    monkeypatch.delattr(rest_bodies, "json")
    with pytest.raises(Refusal, match="more entries"):
        rest_bodies.read_request("rescore", "probe", WIDTH, {}, b'{"inputs": [' + token * 2**20)


@pytest.mark.parametrize(
    "fields",
    [
        {"inputs": [{}] * 20_000},
        {"outputs": [{}] * 20_000},
        {"inputs": [{"shape": [1] * 20_000}]},
        {"inputs": [{"contents": {"int64_contents": [1] * 20_000}}]},
        {"inputs": [{"contents": {"bytes_contents": [b""] * 20_000}}]},
        {"inputs": [{"datatype": "BYTES"}], "raw_input_contents": [bytes(80_000)]},
    ],
    ids=range(6),
)
def test_a_message_of_tiny_entries_is_refused(fields):
    with pytest.raises(Refusal, match="more entries"):
        grpc_messages.read_request(service_pb2.ModelInferRequest(**fields).SerializeToString())
