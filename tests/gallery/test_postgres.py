"""PostgreSQL as people run it: restarted, pooled, shared between roles, and short of shared memory."""

import concurrent.futures
import json
import re
import time
import uuid

import numpy as np
import pytest

import tffair
from tests.gallery.faces import enrol, firsts, people
from tffair.errors import InputError, TffairError
from tffair.gallery.stores.base import Entries
from tffair.gallery.stores.registry import TableSettings, open_store

psycopg = pytest.importorskip("psycopg")
from tffair.gallery.stores import (  # noqa: E402
    postgres_store,
    postgres_upkeep,
)


@pytest.fixture
def where(postgres):
    return {"gallery": postgres, "table": f"of_{uuid.uuid4().hex}"}


def wait_for(server, event, task):
    """Until some process waits for that, which must be before the `task` has ended."""
    while not server.sql(f"SELECT 1 FROM pg_stat_activity WHERE wait_event_type ILIKE '{event}%'"):
        assert not task.done(), task.result()
        time.sleep(0.01)


def traces(server, where, labels, vectors, row):
    content = server.files_of(where["table"])
    return content.count(labels["identity"][row].encode()), content.count(vectors[row, :24].tobytes())


@pytest.mark.parametrize("width", [24, 512])
def test_erasing_leaves_no_byte_in_a_small_table_or_its_indexes(server, where, width):
    labels, vectors, _ = people(200, width=width)
    enrol(where, labels, vectors, metric="euclidean")
    assert all(count >= 2 for count in traces(server, where, labels, vectors, 199))
    tffair.erase(identity=labels["identity"][199], **where)
    assert traces(server, where, labels, vectors, 199) == (0, 0)
    assert all(traces(server, where, labels, vectors, 198))


@pytest.mark.parametrize("vacuums_safely", [False, True])
@pytest.mark.parametrize("rights", ["INSERT", "INSERT, DELETE"])
def test_a_large_tables_index_is_vacuumed_only_where_that_is_safe(
    server, where, monkeypatch, vacuums_safely, rights
):
    monkeypatch.setattr(postgres_upkeep, "_MOST_REWRITTEN", 10)
    monkeypatch.setattr(postgres_upkeep, "_FIRST_SAFE_VACUUM", (0,) if vacuums_safely else (99,))
    labels, vectors, probes = people(200)
    enrol(where, labels, vectors, metric="euclidean")
    table = where["table"]
    server.sql(f"CREATE ROLE {table} LOGIN; GRANT SELECT, {rights} ON {table} TO {table}")
    assert (
        enrol({**where, "gallery": server.address(table)}, *people(1, 1, prefix="n")[:2], metric="euclidean")
        == 1
    )

    def index():
        query = f"SELECT indexname FROM pg_indexes WHERE tablename = '{table}' AND indexdef LIKE '%hnsw%'"
        ((name,),) = server.sql(query)
        server.sql("CHECKPOINT")
        ((path,),) = server.sql(f"SELECT pg_relation_filepath('{name}')")
        return path, vectors[7].tobytes() in (server.home / "data" / path).read_bytes()

    before, had_vector = index()
    tffair.erase(identity=labels["identity"][7], **where)
    after, has_vector = index()
    assert (had_vector, has_vector, after == before) == (True, False, vacuums_safely or "DELETE" in rights)
    options = server.sql(f"SELECT reloptions FROM pg_class WHERE relname = '{table}'")[0][0]
    assert options == (None if vacuums_safely else ["vacuum_index_cleanup=off"])
    server.sql(f"SELECT pg_stat_reset_single_table_counters('{table}'::regclass)")
    with pytest.raises(InputError, match=r"nothing was erased\.$"):
        tffair.erase(identity="a typing error", **where)
    assert index()[0] == after
    assert firsts(tffair.search(probes=probes[6:9], **where)) == ["p00006-", "", "p00008-"]


def test_a_role_that_cannot_vacuum_erases_nobody_and_is_told_who_can(server, where):
    labels, vectors, probes = people(60)
    enrol(where, labels[:50], vectors[:50])
    server.sql(f"CREATE ROLE app LOGIN; GRANT SELECT, INSERT, DELETE ON {where['table']} TO app")
    as_app = {**where, "gallery": server.address("app")}
    assert enrol(as_app, labels, vectors) == 10
    with pytest.raises(InputError, match=r"nothing was erased\. Connect as tester"):
        tffair.erase(identity="p00001-", **as_app)
    assert firsts(tffair.search(probes=probes[1], threshold=0.9, **as_app)) == ["p00001-"]
    server.sql("GRANT tester TO app")
    assert tffair.erase(identity="p00001-", **as_app) == 1
    assert traces(server, where, labels, vectors, 1) == (0, 0)


def test_a_transaction_that_keeps_the_rows_is_named_and_erasing_again_clears_them(server, where, monkeypatch):
    monkeypatch.setattr(postgres_upkeep, "_SECONDS_TO_WAIT", 0.2)
    labels, vectors, probes = people(50)
    enrol(where, labels, vectors)
    with psycopg.connect(where["gallery"]) as backup:
        backup.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
        backup.execute("SELECT 1")
        with pytest.raises(TffairError, match=f"no longer be found.* process {backup.info.backend_pid}"):
            tffair.erase(identity="p00001-", **where)
    assert firsts(tffair.search(probes=probes[1], threshold=0.9, **where)) == [""]
    assert any(traces(server, where, labels, vectors, 1))
    with pytest.raises(InputError, match="had left are now cleared"):
        tffair.erase(identity="p00001-", **where)
    assert traces(server, where, labels, vectors, 1) == (0, 0)


@pytest.mark.usefixtures("either_index")
def test_an_open_gallery_outlasts_a_restart(server, where):
    labels, vectors, probes = people(50)
    enrol(where, labels, vectors)
    searcher = tffair.load_gallery(**where, threshold=0.9)
    server.stop()
    try:
        with pytest.raises(InputError, match="Cannot connect"):
            searcher.search(probes[0])
    finally:
        server.start()
    assert firsts(searcher.search(probes[0])) == ["p00000-"]
    server.stop()
    server.start()
    assert firsts(searcher.search(probes[1])) == ["p00001-"]


@pytest.mark.usefixtures("either_index")
def test_everything_works_behind_a_pooler(server, where):
    labels, vectors, probes = people(60)
    with server.behind_pgbouncer() as address:
        pooled = {**where, "gallery": address}
        enrol(pooled, labels[:30], vectors[:30])
        searchers = [tffair.load_gallery(**pooled, threshold=0.9) for _ in range(2)]
        enrol(pooled, labels, vectors)
        tffair.erase(identity="p00000-", **pooled)
        for searcher in searchers * 2:
            assert firsts(searcher.search(probes)) == ["", *labels["identity"][1:]]
        with psycopg.connect(address, autocommit=True) as other:
            assert other.execute("SELECT count(*) FROM pg_prepared_statements").fetchone() == (0,)
            assert other.execute("SHOW maintenance_work_mem").fetchone() == ("64MB",)


def test_the_index_is_built_without_shared_memory(server, where):
    """These settings would make the smallest table's build parallel, and PostgreSQL logs which it was."""
    options = "-c min_parallel_table_scan_size=0 -c log_min_messages=debug1".replace("=", "%3D")
    eager = {**where, "gallery": f"{where['gallery']}&options={options.replace(' ', '%20')}"}
    labels, vectors, _ = people(300)

    def parallel_builds():
        return len(re.findall(r"using \d+ parallel workers", (server.home / "log").read_text()))

    before = parallel_builds()
    enrol(eager, labels, vectors)
    tffair.erase(identity="p00000-", **eager)
    assert parallel_builds() == before
    with psycopg.connect(eager["gallery"], autocommit=True) as database:
        database.execute(f"REINDEX TABLE {where['table']}")
    assert parallel_builds() > before


def test_more_candidates_than_the_index_can_give_are_all_there(server, where):
    labels, vectors, probes = people(1500)
    enrol(where, labels, vectors)
    by_index = {**where, "gallery": f"{where['gallery']}&options=-c%20enable_seqscan%3Doff"}
    found = tffair.search(probes=probes[0], threshold=-1, candidates=1200, **by_index)["candidates"]
    scores = vectors @ probes[0] / np.linalg.norm(vectors, axis=1)
    assert set(found["identity"]) == set(labels["identity"][np.argsort(-scores)[:1200]])


def test_a_vacuum_waits_for_a_page_that_is_being_read_and_an_enrolment_for_the_vacuum(
    server, where, monkeypatch
):
    monkeypatch.setattr(postgres_upkeep, "_MOST_REWRITTEN", 10)
    labels, vectors, _ = people(201)
    enrol(where, labels[:200], vectors[:200], metric="euclidean")
    table = where["table"]
    with (
        open_store(where["gallery"], TableSettings(table)) as store,
        concurrent.futures.ThreadPoolExecutor() as pool,
        psycopg.connect(where["gallery"]) as reader,
    ):
        store.delete(["p00001-"])
        reader.execute(f"DECLARE page CURSOR FOR SELECT id FROM {table}; FETCH page")
        purging = pool.submit(store.purge)
        wait_for(server, "Buffer", purging)
        enrolling = pool.submit(
            store.another().add, Entries(*[np.array(["n"], object)] * 3, vectors[200:]), []
        )
        wait_for(server, "Lock", enrolling)
        reader.rollback()
        purging.result()
        assert enrolling.result() == 1
    server.sql("CHECKPOINT")
    for (path,) in server.sql(
        f"SELECT pg_relation_filepath(indexrelid) FROM pg_index WHERE indrelid = '{table}'::regclass"
    ):
        content = (server.home / "data" / path).read_bytes()
        assert b"p00001-" not in content and vectors[1].tobytes() not in content


def test_hnsw_finds_whoever_is_left_after_many_vacuums_among_enrolments(where, monkeypatch):
    monkeypatch.setattr(postgres_upkeep, "_MOST_REWRITTEN", 10)
    monkeypatch.setattr(postgres_store, "_MOST_IN_MEMORY", 0)
    labels, vectors, probes = people(460)
    names = labels["identity"].tolist()
    enrol(where, labels[:400], vectors[:400])
    by_index = {**where, "gallery": f"{where['gallery']}&options=-c%20enable_seqscan%3Doff"}
    with (
        tffair.load_gallery(**by_index, threshold=0.9) as gallery,
        concurrent.futures.ThreadPoolExecutor() as pool,
    ):
        enrolled = pool.map(gallery.enrol, names[400:], vectors[400:])
        for start in range(0, 300, 10):
            tffair.erase(identity=names[start : start + 10], **where)
        assert sum(enrolled) == 60
        assert firsts(gallery.search(probes)) == [""] * 300 + names[300:]


def test_a_table_of_format_1_is_closed_to_older_releases_by_its_first_erasure(server, where):
    enrol(where, *people(20)[:2])

    def about():
        return json.loads(server.sql(f"SELECT obj_description('{where['table']}'::regclass)")[0][0])

    newest = about()
    server.sql(f"COMMENT ON TABLE {where['table']} IS '{json.dumps({**newest, 'format': 1})}'")
    assert enrol(where, *people(21)[:2]) == 1
    assert about()["format"] == 1
    tffair.erase(identity="p00000-", **where)
    assert about() == newest


def test_only_many_probes_are_worth_an_index_in_memory(where, monkeypatch):
    labels, vectors, probes = people(200)
    enrol(where, labels, vectors)
    by_hnsw = []
    fetch = postgres_store.PostgresStore._fetch_by_hnsw
    monkeypatch.setattr(
        postgres_store.PostgresStore,
        "_fetch_by_hnsw",
        lambda *given: by_hnsw.append(len(given[2])) or fetch(*given),
    )
    names = labels["identity"].tolist()
    assert firsts(tffair.search(probes=probes[:3], **where)) == names[:3]
    assert firsts(tffair.search(probes=probes, **where)) == names
    with tffair.load_gallery(**where) as gallery:
        assert firsts(gallery.search(probes[:2])) == names[:2]
    assert by_hnsw == [3]
