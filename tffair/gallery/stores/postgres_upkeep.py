"""Builds a gallery's HNSW index in PostgreSQL, and clears deleted rows from the table and from that."""

import contextlib
import re
import time
from collections.abc import Iterator

from psycopg import sql

from tffair.errors import TffairError
from tffair.gallery.stores.postgres_table import PostgresTable
from tffair.matching.metrics import Metric

# Earlier versions of pgvector can corrupt an HNSW index, or fail, when it is vacuumed during an insert.
_FIRST_SAFE_VACUUM = (0, 8, 4)
_MOST_REWRITTEN = 5000  # Searches wait while a table is rewritten, which takes a few seconds at this size.
_SECONDS_TO_WAIT = 10  # For other transactions. It is a choice: long enough for a search, not for a backup.
_POLLING_SECONDS = 0.05

_INDEXES = """
    SELECT indexrelid::regclass::text
    FROM pg_index JOIN pg_class ON pg_class.oid = indexrelid JOIN pg_am ON pg_am.oid = relam
    WHERE indrelid = to_regclass({name})
"""
_OF_VECTORS = "amname IN ('hnsw', 'ivfflat')"
# These rights, unlike that to insert, let a role take the lock that keeps a vacuum away.
_MAY_LOCK = "has_table_privilege({role}, to_regclass({{name}}), 'UPDATE, DELETE, TRUNCATE')"
_ALL_WHO_ENROL_MAY_LOCK = f"""
    SELECT bool_and({_MAY_LOCK.format(role="oid")}) FROM pg_roles
    WHERE has_any_column_privilege(oid, to_regclass({{name}}), 'INSERT')
"""
# Whoever keeps rows that were deleted before the given transaction began: a reader of this database, a
# standby, which has no database, or a writer in any database.
_OLDER_READERS = """
    WITH others AS (
        SELECT 'the transaction of process ' || pid AS who, * FROM pg_stat_activity
        WHERE pid <> pg_backend_pid() AND pid NOT IN (SELECT pid FROM pg_stat_progress_vacuum)
    ), readers AS (
        SELECT who, backend_xid AS oldest FROM others
        UNION ALL SELECT who, backend_xmin FROM others WHERE datname IS NULL OR datname = current_database()
        UNION ALL SELECT 'the replication slot ' || slot_name, xmin FROM pg_replication_slots
        UNION ALL SELECT 'the prepared transaction ' || gid, transaction FROM pg_prepared_xacts
    )
    SELECT who FROM readers WHERE age(oldest) > age(mod(%s::bigint, 4294967296)::text::xid)
"""


def owner(table: PostgresTable) -> str:
    return table.value("SELECT relowner::regrole::text FROM pg_class WHERE oid = to_regclass({name})")


def is_owner(table: PostgresTable) -> bool:
    """PostgreSQL skips anybody else's vacuum with no more than a warning."""
    return table.value("SELECT pg_has_role(relowner, 'USAGE') FROM pg_class WHERE oid = to_regclass({name})")


def _is_small(table: PostgresTable) -> bool:
    return table.value("SELECT count(*) FROM {table}") <= _MOST_REWRITTEN


def may_have_dead_rows(table: PostgresTable) -> bool:
    """PostgreSQL's count of them can lag, so it is trusted only where purging in vain would take long."""
    return _is_small(table) or table.value("SELECT pg_stat_get_dead_tuples(to_regclass({name})) > 0")


def _vacuums_safely(table: PostgresTable) -> bool:
    version = table.value("SELECT extversion FROM pg_extension WHERE extname = 'vector'")
    return tuple(map(int, re.findall(r"\d+", version))) >= _FIRST_SAFE_VACUUM


def keep_vacuum_away(table: PostgresTable) -> None:
    """Until the transaction ends, if this role may. It first waits for a vacuum that is running."""
    if table.value(f"SELECT {_MAY_LOCK.format(role='current_user')}"):
        table.run("LOCK TABLE {table} IN SHARE UPDATE EXCLUSIVE MODE")


@contextlib.contextmanager
def _building(table: PostgresTable) -> Iterator[None]:
    """A parallel build keeps its graph in shared memory, of which a container has only 64 MB."""
    with table.changing_schema():
        table.set("max_parallel_maintenance_workers", 0)
        table.set("maintenance_work_mem", "512MB")
        table.set("statement_timeout", 0)
        table.set("lock_timeout", f"{_SECONDS_TO_WAIT}s")
        yield


def _indexes(table: PostgresTable, condition: str) -> list[sql.SQL]:
    """PostgreSQL has quoted their names."""
    return [sql.SQL(name) for (name,) in table.run(f"{_INDEXES} AND {condition}")]


def _add_index(table: PostgresTable, metric: Metric) -> None:
    operators = "vector_l2_ops" if metric.keeps_lengths else "vector_cosine_ops"
    table.run(f"CREATE INDEX ON {{table}} USING hnsw (embedding {operators})")


def _steer_autovacuum(table: PostgresTable) -> None:
    """Keeps it away from the index where that is not safe, and lets it back after an upgrade."""
    option = "vacuum_index_cleanup=off"
    query = "SELECT %s = ANY(reloptions) FROM pg_class WHERE oid = to_regclass({name})"
    is_kept_away = bool(table.value(query, option))
    if is_kept_away and _vacuums_safely(table):
        table.run("ALTER TABLE {table} RESET (vacuum_index_cleanup)")
    elif not is_kept_away and not _vacuums_safely(table):
        table.run(f"ALTER TABLE {{table}} SET ({option})")


def make_index(table: PostgresTable, metric: Metric) -> None:
    """It is made after the first enrolment, which is much faster than during it, and then keeps up."""
    if not is_owner(table):
        return
    with _building(table):
        _steer_autovacuum(table)
        if not _indexes(table, _OF_VECTORS):
            _add_index(table, metric)


def purge(table: PostgresTable, metric: Metric) -> None:
    """A small table is written anew. A large one is vacuumed, so that searches can go on.

    Without FREEZE, a vacuum would pass over a page that somebody is reading.
    """
    _wait_for_older_readers(table)
    if _is_small(table):
        _rewrite(table)
        return
    if _vacuums_safely(table) or table.value(_ALL_WHO_ENROL_MAY_LOCK):
        table.run("VACUUM (FREEZE, INDEX_CLEANUP ON, PARALLEL 0) {table}")
    else:
        _replace_index(table, metric)
        table.run("VACUUM (INDEX_CLEANUP OFF) {table}")
    _index_names_again(table)


def _wait_for_older_readers(table: PostgresTable) -> None:
    """PostgreSQL keeps a deleted row, in silence, for as long as any of them could ask for it."""
    now = table.value("SELECT txid_current()")
    deadline = time.monotonic() + _SECONDS_TO_WAIT
    while reader := table.run(_OLDER_READERS, now).fetchone():
        if time.monotonic() > deadline:
            raise TffairError(f"PostgreSQL keeps them for {reader[0]}, which is older and still open.")
        time.sleep(_POLLING_SECONDS)


def _rewrite(table: PostgresTable) -> None:
    """Unlike VACUUM FULL, CLUSTER runs in a transaction, and so with our settings."""
    query = """
        SELECT relname FROM pg_index JOIN pg_class ON pg_class.oid = indexrelid
        WHERE indrelid = to_regclass({name}) AND indisprimary
    """
    with _building(table):
        table.run("CLUSTER {table} USING {index}", index=sql.Identifier(table.value(query)))


def _replace_index(table: PostgresTable, metric: Metric) -> None:
    """Searches use the old index until the new one is built."""
    with _building(table):
        old = _indexes(table, _OF_VECTORS)
        _add_index(table, metric)
        for index in old:
            table.run("DROP INDEX {index}", index=index)


def _index_names_again(table: PostgresTable) -> None:
    """A B-tree keeps copies of names to tell its pages apart, and a vacuum leaves those."""
    with _building(table):
        _steer_autovacuum(table)
        for index in _indexes(table, "indisunique AND NOT indisprimary"):
            table.run("REINDEX INDEX {index}", index=index)
