"""The bounds on time, memory and the queue. The server runs in this process, so that they can be small."""

import asyncio
import contextlib
import io
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from PIL import ExifTags, Image

from benchmarks.deploy import server_faults
from benchmarks.deploy.server_client import Server, ask, free_ports
from tests.deploy.server.talking import EMBED, exchange, fetch, metrics
from tests.leaks.forms import BASE64, holds_data
from tffair import console
from tffair.deploy.server import admission, dispatcher, grpc_server, rest_server
from tffair.deploy.server.access import Access
from tffair.deploy.server.admission import MB
from tffair.deploy.server.protocol import Refusal
from tffair.deploy.server.service import Service
from tffair.images import decoding
from tffair.images.decoding import extent_of

HERE = ["127.0.0.1"]


@pytest.fixture
def service(model):
    return Service(model)


def with_a_server(service, talk):
    """It has one worker. `talk` gets it, in another thread."""
    own = dispatcher.Dispatcher(service, None, workers=1)
    access = Access(None, HERE[0])
    rest = rest_server.RestServer(own, access)
    port, grpc_port = free_ports(2)

    async def serve():
        async with (
            rest.listening(rest.routes(), HERE, port, grace=0.2),
            grpc_server.listening(own, access, HERE, grpc_port, grace=0.2),
        ):
            watching = asyncio.create_task(own.uploads.watch())
            await asyncio.to_thread(talk, Server(None, HERE[0], port, grpc_port))
            watching.cancel()

    with contextlib.closing(own):
        asyncio.run(serve())


def wait_for(server, gauge, value):
    while metrics(server)[gauge,] != value:
        threading.Event().wait(0.01)


def picture(kind, mode="RGB", side=100, **options):
    with io.BytesIO() as file:
        Image.new(mode, (side, side)).save(file, kind, **options)
        return file.getvalue()


def test_stalled_uploads_and_headers_are_ended(service, monkeypatch):
    for module in (admission, rest_server):
        monkeypatch.setattr(module, "UPLOAD_SECONDS", 0.5)

    def talk(server):
        for stall in server_faults.STALLED:
            assert "did not arrive in full" in stall(server, 100_000)
        assert exchange(server, b"POST / HTTP/1.1\r\nHost: loc") == b""

    with_a_server(service, talk)


def test_stalled_uploads_keep_nobody_waiting_and_are_dropped_if_memory_grows(service, faces, monkeypatch):
    resident = [100 * MB]
    monkeypatch.setattr(admission, "resident_memory", lambda: resident[0])

    def talk(server):
        with ThreadPoolExecutor(8) as clients, server.client() as client:
            stalled = [clients.submit(stall, server, 100_000) for stall in server_faults.STALLED * 4]
            wait_for(server, "arriving_requests", 8)
            assert ask(client, "embed", {"image": faces[:1]})["reason"] == [b""]
            assert not any(each.done() for each in stalled)
            resident[0] += 600 * MB
            assert all("too busy" in each.result() for each in stalled)

    with_a_server(service, talk)


def test_memory_that_no_upload_took_becomes_the_new_level(monkeypatch):
    resident = [100 * MB]
    monkeypatch.setattr(admission, "resident_memory", lambda: resident[0])

    async def slowly(uploads):
        for _ in range(10):
            uploads.tick()
            await asyncio.sleep(0)
        return [b"whole"]

    async def grow_and_upload():
        uploads = admission.Uploads(admission.Budget(1))
        resident[0] += 600 * MB  # As a gallery may.
        uploads.tick()
        return await uploads.receive(slowly(uploads))

    assert asyncio.run(grow_and_upload()) == [b"whole"]


@pytest.mark.parametrize(
    ("module", "limit", "value"), [(admission, "_MOST_WAITING", 1), (dispatcher, "WAITING_SECONDS", 1)]
)
def test_a_full_or_slow_queue_refuses_and_work_that_began_is_answered(
    service, faces, monkeypatch, module, limit, value
):
    monkeypatch.setattr(module, limit, value)
    has_begun, may_end = threading.Event(), threading.Event()
    answer = service.answer

    def held_up(*request):
        has_begun.set()
        may_end.wait()
        return answer(*request)

    monkeypatch.setattr(service, "answer", held_up)

    def talk(server):
        with ThreadPoolExecutor(1) as client:
            first = client.submit(fetch, server, EMBED, faces[0])
            has_begun.wait()
            second = fetch(server, EMBED, faces[0])
            may_end.set()
        assert (first.result().status, second.status, second.headers["Retry-After"]) == (200, 503, "1")
        wait_for(server, "waiting_requests", 0)

    with_a_server(service, talk)


def test_large_requests_leave_room_in_the_queue_for_small_ones():
    queue = admission.Queue()
    with contextlib.ExitStack() as waiting:
        with pytest.raises(Refusal, match="too busy"):
            while True:
                waiting.enter_context(queue.place(32 * MB))
        waiting.enter_context(queue.place(5 * MB))
        assert queue.length == 5


def test_large_images_take_turns_and_small_ones_pass_them():
    async def order_of(needs):
        budget = admission.Budget(workers=2)
        begun = []

        async def decode(need):
            async with budget.reserved(need * MB):
                begun.append((need, budget.held // MB))
                await asyncio.sleep(0)

        await asyncio.gather(*map(decode, needs))
        return begun

    assert asyncio.run(order_of([300, 900, 50, 60, 1])) == [
        (300, 300),
        (1, 300),
        (900, 900),
        (50, 50),
        (60, 110),
    ]


def test_a_client_that_leaves_frees_nothing_until_its_work_has_ended():
    may_end = threading.Event()

    async def leave():
        with ThreadPoolExecutor(1) as worker:
            has_begun = threading.Event()
            task = asyncio.create_task(
                dispatcher._run(worker, 1e12, lambda: has_begun.set() or may_end.wait())
            )
            await asyncio.to_thread(has_begun.wait)
            task.cancel()
            ended_early, _ = await asyncio.wait([task], timeout=0.05)
            may_end.set()
            await asyncio.wait([task])
            return ended_early, task.cancelled()

    assert asyncio.run(leave()) == (set(), True)


def test_an_image_that_cannot_fit_into_the_container_is_refused(service, faces, monkeypatch):
    monkeypatch.setattr(admission, "memory_limit", lambda: admission.resident_memory() + 400 * MB)

    def talk(server):
        reply = fetch(server, EMBED, picture("PNG", "1", side=3500))
        assert (reply.status, "more than this server has" in reply.json()["error"]) == (413, True)
        assert "takes aligned crops" in fetch(server, EMBED, picture("PNG", "1", side=4000)).json()["error"]
        assert fetch(server, EMBED, faces[0]).status == 200

    with_a_server(service, talk)


@pytest.mark.parametrize(
    ("membership", "limits"),
    [
        ("0::/", {"memory.max": 2**30}),
        ("0::/system.slice/door", {"system.slice/door/memory.max": "max", "system.slice/memory.max": 2**30}),
        ("5:cpu,cpuacct:/docker/a\n4:memory:/docker/a", {"memory/memory.limit_in_bytes": 2**30}),
    ],
)
def test_the_cap_is_the_lowest_of_the_cgroups(tmp_path, membership, limits):
    assert admission.memory_limit(tmp_path) > 2**30
    files = {"proc/self/cgroup": membership} | {f"sys/fs/cgroup/{name}": limits[name] for name in limits}
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    assert admission.memory_limit(tmp_path) == 2**30


def test_an_image_that_must_be_copied_counts_for_more_memory(monkeypatch):
    monkeypatch.setattr(decoding, "MOST_COPIED", 1000)
    turned = Image.Exif()
    turned[ExifTags.Base.Orientation] = 6
    plain = extent_of("", picture("JPEG"))
    assert plain == extent_of("", picture("PNG"))
    for file in [
        picture("JPEG", exif=turned),
        picture("PNG", exif=turned),
        picture("PNG", "RGBA"),
        picture("JPEG", progressive=True),
        picture("WEBP"),
    ]:
        assert extent_of("", file).memory > 1.5 * plain.memory


def test_a_fault_of_ours_is_logged_without_the_request_and_the_server_goes_on(
    service, faces, monkeypatch, capsys
):
    def broken(model, inputs):
        raise RuntimeError("It broke on", inputs.images("image")[0], BASE64)

    def talk(server):
        with monkeypatch.context() as patch:
            patch.setattr(service, "answer", broken)
            reply = fetch(server, EMBED, faces[0])
        assert (reply.status, "broke" in reply.body.decode()) == (500, False)
        assert fetch(server, EMBED, faces[0]).status == 200

    with console.printing():
        with_a_server(service, talk)
    log = capsys.readouterr().err
    assert "RuntimeError: ('It broke on', <data left out>" in log
    assert not holds_data(log)
