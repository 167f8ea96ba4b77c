"""A server with a gallery and a token."""

import contextlib
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import tffair
from benchmarks.deploy.server_client import ask, free_ports, started, triton
from tests.deploy.server.talking import BLANK, EMBED, FORM, TOKEN, WITH_TOKEN, exchange, fetch, form, metrics


@contextlib.contextmanager
def door_at(gallery, served, *flags):
    """A server, and a way to ask it over gRPC. A text stands for one entry."""
    log = gallery.with_suffix(".log")
    flags = [f"--model={served}", f"--gallery={gallery}", *flags]
    with started(flags, log, TFFAIR_TOKEN=TOKEN) as server, server.client() as client:

        def call(model, **inputs):
            listed = {
                name: [each.encode()] if isinstance(each, str) else each for name, each in inputs.items()
            }
            return ask(client, model, listed, TOKEN)

        yield server, call
    assert TOKEN not in log.read_text()
    assert "Traceback" not in log.read_text()


def face_of(trial, person, number=0):
    return (trial / f"faces/images/person{person}/{number}.jpg").read_bytes()


@pytest.fixture(scope="module")
def gallery(trial, served, tmp_path_factory):
    """It has the first 200 people."""
    folder = tmp_path_factory.mktemp("door") / "staff"
    staff = pd.read_csv(trial / "faces/labels.csv").drop_duplicates("identity")
    staff = staff[staff["identity"].isin([f"person{number}" for number in range(200)])]
    staff.to_csv(trial / "faces/staff.csv", index=False)
    tffair.enrol(model=served, data=trial / "faces/staff.csv", gallery=folder)
    return folder


@pytest.fixture(scope="module")
def door(gallery, served):
    with door_at(gallery, served, "--fpir=0.1") as opened:
        yield opened


def test_a_search_gives_the_best_match_of_load_gallery_and_nothing_else(door, gallery, served, trial):
    _, call = door
    probes = [face_of(trial, person, 1) for person in range(170, 230)]
    with tffair.load_gallery(gallery, model=served, fpir=0.1) as own:
        expected = own.search(probes)
    best = expected["candidates"].drop_duplicates("probe")
    replies = [call("search", probe=[probe]) for probe in probes]
    assert [each["identity"][0].decode() for each in replies] == best["identity"].fillna("").tolist()
    assert [each["decision"][0] for each in replies] == best["identity"].notna().tolist()
    np.testing.assert_allclose([each["score"][0] for each in replies], best["score"], atol=1e-3)
    assert replies[0]["threshold"] == pytest.approx(expected["threshold"])
    assert 3 < best["identity"].notna().sum() < 40

    refused = call("search", probe=[BLANK])
    assert (refused["decision"], refused["identity"], refused["reason"]) == ([False], [b""], [b"flat"])
    assert "one face, not 2" in call("search", probe=probes[:2])


def test_a_person_is_enrolled_found_and_erased(door, trial):
    server, call = door
    face = face_of(trial, 235)
    enrolment = form(("identity", "Zoë"), ("faces", face))
    assert fetch(server, "/v2/models/enrol/infer", enrolment, FORM | WITH_TOKEN).outputs()["added"] == [1]
    assert call("enrol", identity="Zoë", faces=[face])["added"] == [0]
    vector = call("embed", image=[face])["embedding"]
    assert call("search", probe=vector)["identity"] == ["Zoë".encode()]
    assert "Embed the faces again" in call("search", probe=vector, model_digest="another")
    assert call("erase", identity="Zoë")["erased"] == [1]
    assert call("search", probe=[face])["identity"] != ["Zoë".encode()]
    assert call("erase", identity="Person1") == "Nobody is enrolled under this name."  # It has person1.


def test_an_enrolment_that_could_let_an_impostor_in_changes_nothing(door, gallery, served, model, trial):
    _, call = door
    impostor, other = face_of(trial, 236), face_of(trial, 237)
    assert not model.verify(impostor, other)
    with tffair.load_gallery(gallery, model=served) as own:
        before = own.identities()
        for identity, faces, words in [
            ("person3", [impostor], "Somebody is enrolled under this name"),
            (" person\N{ZERO WIDTH SPACE}3", [impostor], "Somebody is enrolled under this name"),
            ("new", [impostor, other], "Entry 2 of faces does not match the first"),
            ("new", [impostor, BLANK], "Entry 2 of faces cannot be used"),
            ("new", np.zeros_like(model.encoded([other]).rows), "all zeros"),
            ("Unknown", [impostor], "placeholder for unknown people"),
            (" ", [impostor], "identity is empty"),
            ("new\nline", [impostor], "without control characters"),
            ([b"Zo\xeb"], [impostor], "UTF-8"),
        ]:
            assert words in call("enrol", identity=identity, faces=faces)
        assert own.identities() == before
    assert call("search", probe=[impostor])["identity"] != [b"person3"]


def test_a_copy_of_anothers_face_is_noted_without_their_name(door, trial):
    _, call = door
    assert call("enrol", identity="first", faces=[face_of(trial, 238)])["added"] == [1]
    reply = call("enrol", identity="second", faces=[face_of(trial, 238)])
    assert reply["notes"].tolist() == [b"enrolled_twice"]
    assert [call("erase", identity=name)["erased"] for name in ("first", "second")] == [1, 1]


def test_an_enrolment_can_be_sent_again_and_a_vanished_gallery_is_a_fault(served, trial, tmp_path):
    face = face_of(trial, 1)
    with door_at(tmp_path / "door", served, "--fpir=0.01") as (_, call):
        assert [call("enrol", identity="one", faces=[face])["added"] for _ in range(2)] == [[1], [0]]
        with tffair.load_gallery(tmp_path / "door", model=served) as own:
            assert [own.has_already("one", each) for each in (face, face_of(trial, 1, 1))] == [True, False]
        (tmp_path / "door").rename(tmp_path / "away")
        for model, inputs in {
            "search": {"probe": [face]},
            "enrol": {"identity": "two", "faces": [face]},
        }.items():
            assert "The gallery failed" in call(model, **inputs)
        assert not (tmp_path / "door").exists()
        (tmp_path / "away").rename(tmp_path / "door")
        assert call("erase", identity="one")["erased"] == [1]
    assert "no longer exists" in (tmp_path / "door.log").read_text()


def test_only_the_probes_need_no_token(door, faces):
    server, _ = door
    for wrong in (None, TOKEN[:-1], TOKEN + "x", "é" * 20):
        headers = {"Authorization": f"Bearer {wrong}"} if wrong else {}
        for path, body in [
            (EMBED, faces[0]),
            ("/v2/models/enrol/infer", b"{}"),
            ("/v2", None),
            ("/metrics", None),
        ]:
            reply = fetch(server, path, body, headers)
            assert (reply.status, reply.headers["WWW-Authenticate"]) == (401, "Bearer")
    assert fetch(server, EMBED, faces[0], {"Authorization": f"Basic {TOKEN}"}).status == 401
    assert fetch(server, EMBED, faces[0], {"Host": "door.example", **WITH_TOKEN}).status == 200
    assert fetch(server, "/v2/health/ready").status == 200
    assert TOKEN.encode() not in exchange(
        server, f"GET / HTTP/1.1\r\nAuthorization : {TOKEN}\r\n\r\n".encode()
    )
    with server.client() as client:
        assert client.is_server_live()
        for wrong in (None, TOKEN[:-1]):
            assert "token is missing or wrong" in ask(client, "search", {"probe": faces[:1]}, wrong)
        with pytest.raises(triton.InferenceServerException, match="UNAUTHENTICATED"):
            client.get_model_metadata("search")
    assert metrics(server, WITH_TOKEN)["refusals_total", "grpc", "wrong_token"] == 3


def test_a_new_gallery_takes_rival_enrolments_and_searches_at_once(served, model, trial, tmp_path):
    (port,) = free_ports(1)
    faces = [face_of(trial, person) for person in range(8)]
    with door_at(tmp_path / "new", served, f"--metrics_port={port}") as (server, call):
        empty = call("search", probe=faces[:1])
        assert (empty["decision"], empty["notes"]) == ([False], [b"empty_gallery"])

        def enrol_and_search(number):
            shared = call("enrol", identity="shared", faces=[face_of(trial, 20 + 3 * number)])
            call("enrol", identity=f"own{number}", faces=[faces[number]])
            return shared, call("search", probe=[faces[number]])["identity"][0].decode()

        with ThreadPoolExecutor(8) as clients:
            shared, found = zip(*clients.map(enrol_and_search, range(8)), strict=True)
        assert found == tuple(f"own{number}" for number in range(8))
        assert sum(not isinstance(reply, str) for reply in shared) == 1

        scraped = server._replace(port=port)
        assert metrics(scraped, WITH_TOKEN)["refusals_total", "grpc", "name_taken"] == 7
        assert fetch(scraped, EMBED, faces[0], WITH_TOKEN).status == 404


def test_a_kill_among_enrolments_loses_none_that_was_confirmed(served, trial, tmp_path):
    confirmed = []
    some_are_confirmed = threading.Event()
    with door_at(tmp_path / "new", served) as (server, call), ThreadPoolExecutor(4) as clients:

        def enrol(person):
            if not isinstance(call("enrol", identity=str(person), faces=[face_of(trial, person)]), str):
                confirmed.append(str(person))
            if len(confirmed) >= 5 or person > 20:
                some_are_confirmed.set()

        clients.map(enrol, range(200))
        some_are_confirmed.wait()
        server.process.kill()
    assert 5 <= len(confirmed) < 200
    with tffair.load_gallery(tmp_path / "new", model=served) as gallery:
        kept = gallery.identities()
        found = gallery.search([face_of(trial, person) for person in kept])["candidates"]
    assert set(confirmed) <= set(kept)
    assert found.drop_duplicates("probe")["identity"].tolist() == kept


def test_a_broken_gallery_matches_nobody_and_tells_only_the_log_why(gallery, served, trial, tmp_path):
    copy = shutil.copytree(gallery, tmp_path / "copy")
    with door_at(copy, served) as (_, call):
        shutil.rmtree(copy)
        copy.mkdir()
        (copy / "entries.sqlite").write_bytes(b"damaged" * 1000)
        refusal = call("search", probe=[face_of(trial, 0)])
        assert refusal == "The gallery failed. The server's log has the cause."
        assert call("embed", image=[face_of(trial, 0)])["reason"] == [b""]
    assert str(copy) in (tmp_path / "copy.log").read_text()
