"""A gallery as a table of PostgreSQL, under pgvector's HNSW index. The table's comment describes it.

That index reads a page for each entry that it visits. So for many probes, a FAISS index is kept in memory,
and the table only gives the entries that this finds.

Nothing outlives a transaction, neither a setting nor a prepared statement, so a pooler may stand between.
"""

import contextlib
import importlib.util
import json
import re
from collections.abc import Collection, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import psycopg

from tffair import formats
from tffair.errors import InputError
from tffair.gallery.stored_paths import MARK
from tffair.gallery.stores import postgres_upkeep
from tffair.gallery.stores.base import LISTED, Entries, Fetched, Revision, Store, StoreFacts, loose_spelling
from tffair.gallery.stores.postgres_table import PostgresTable, SpareTables

if TYPE_CHECKING:  # FAISS may not be installed.
    from tffair.gallery.stores.faiss_index import FaissIndex

# Without statistics, the planner keeps no sample of anyone's name or vector.
_SCHEMA = """
    CREATE TABLE {table} (
        id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
        identity text NOT NULL,
        path text NOT NULL,
        "group" text NOT NULL,
        digest bytea NOT NULL,
        embedding vector({dimensions}) NOT NULL,
        UNIQUE (identity, digest)
    );
    ALTER TABLE {table}
        ALTER identity SET STATISTICS 0,
        ALTER path SET STATISTICS 0,
        ALTER digest SET STATISTICS 0,
        ALTER embedding SET STATISTICS 0;
    COMMENT ON TABLE {table} IS {about};
"""
_SELECT = 'SELECT id, identity, path, "group", vector_send(embedding) FROM {table} '
_HEADER_NUMBERS = 1  # A vector's binary form begins with four bytes that are not among its floats.
_INSERT = """
    INSERT INTO {table} (identity, path, "group", digest, embedding) VALUES (%s, %s, %s, %s, %b::vector)
    ON CONFLICT DO NOTHING
"""
_LISTING = """
    SELECT id, identity, path, "group", digest FROM {table}
    WHERE identity IN (SELECT unnest(%s::text[])) OR digest IN (SELECT unnest(%s::bytea[]))
        OR path IN (SELECT unnest(%s::text[])) OR split_part(path, %s, 2) IN (SELECT unnest(%s::text[]))
"""
_REVISION = "SELECT (SELECT count(*) FROM {table}), id, digest FROM {table} ORDER BY id DESC LIMIT 1"
# A name in plain ASCII has another's `loose_spelling` only if it has those letters, in their order.
_NAMES_LIKE = """
    SELECT DISTINCT identity FROM {table}
    WHERE lower(identity COLLATE "C") LIKE ANY(%s::text[]) OR identity COLLATE "C" ~ '[^ -~]'
"""
_MOST_PATTERNS = 20  # With more, reading every name is as quick.
_SNAPSHOT = "SELECT txid_current_snapshot()::text"  # It changes whenever any transaction has written.
# At 100,000 entries an index in memory took 2 s to make, and HNSW took 6 ms for a probe.
_ENTRIES_A_PROBE = 300
_FEWEST_PROBES = 100  # Fewer would not repay the import of FAISS.
_MOST_IN_MEMORY = 500_000  # At that rate, making it takes ten seconds.
_MOST_DIMENSIONS = 2000  # That pgvector can index.
_MOST_BREADTH = 1000  # The highest hnsw.ef_search.


class PostgresStore(Store):
    FAULT = psycopg.Error

    def __init__(self, address: str, table: str) -> None:
        if not re.fullmatch(r"[A-Za-z_]\w{0,62}", table, re.ASCII):
            raise InputError("--table takes a plain name of up to 63 letters, digits and underscores.")
        self._table = PostgresTable(address, table)
        self._spare = SpareTables(self._table)
        self._in_memory: FaissIndex | None = None
        self.name = f"the table {table} of the database {self._table.connection.info.dbname}"
        self._snapshot: str | None = None
        self._revision: Revision | None = None
        with contextlib.ExitStack() as on_failure:
            on_failure.push(self)
            self.about = self._stored_about()
            on_failure.pop_all()

    def _describe(self, fault: Exception) -> str:
        """Without the server's details, which may quote a row."""
        assert isinstance(fault, psycopg.Error)
        return f"PostgreSQL refused to work on {self.name}: {fault.diag.message_primary or fault}"

    def another(self) -> "PostgresStore":
        return PostgresStore(self._table.address, self._table.name)

    def close(self) -> None:
        self._spare.close()
        self._table.connection.close()

    def _stored_about(self) -> StoreFacts | None:
        query = "SELECT oid IS NOT NULL, obj_description(oid, 'pg_class') FROM to_regclass({name}) oid"
        exists, comment = self._table.run(query).fetchone()
        if not exists:
            return None
        if not (comment or "").startswith('{"format"'):
            raise InputError(f"tffair did not make {self.name}. Choose another --table, and enrol into that.")
        about = json.loads(comment)
        formats.GALLERY.check(about["format"], self.name)
        return about

    def create(self, about: StoreFacts) -> None:
        if about["dimensions"] > _MOST_DIMENSIONS:
            raise InputError(
                f"pgvector indexes up to {_MOST_DIMENSIONS} dimensions, not {about['dimensions']}."
            )
        table = self._table
        with table.changing_schema():
            table.run("CREATE EXTENSION IF NOT EXISTS vector")
            self.about = self._stored_about()
            if self.about is None:
                schema = table.statement(_SCHEMA, dimensions=about["dimensions"], about=json.dumps(about))
                table.connection.execute(schema)
        self.about = self._stored_about()

    def count(self) -> int:
        return self._table.value("SELECT count(*) FROM {table}")

    def is_as_refreshed(self) -> bool:
        try:
            snapshot = self._table.value(_SNAPSHOT)
        except psycopg.OperationalError:
            return False
        has_been_written = self._snapshot not in (None, snapshot)
        if has_been_written and self._revision_of(self._stored_about()) == self._revision:
            self._snapshot = snapshot  # Only other tables have changed.
        return snapshot == self._snapshot

    def refresh(self) -> Revision | None:
        self._snapshot = None
        try:
            snapshot = self._table.value(_SNAPSHOT)
        except psycopg.OperationalError:  # The server has restarted, or has closed an idle connection.
            self._table.reconnect()
            snapshot = self._table.value(_SNAPSHOT)
        self.about = self._stored_about()
        self._revision = self._revision_of(self.about)
        self._snapshot = snapshot
        return self._revision

    def _revision_of(self, about: StoreFacts | None) -> Revision | None:
        newest = about and self._table.run(_REVISION).fetchone()
        return Revision(about["id"], *newest) if about and newest else None

    def names(self) -> list[str]:
        return [name for (name,) in self._table.run("SELECT DISTINCT identity FROM {table}")]

    def names_like(self, names: Collection[str]) -> list[str]:
        if len(names) > _MOST_PATTERNS:
            return self.names()
        patterns = [f"%{'%'.join(loose_spelling(name))}%" for name in names]
        return [name for (name,) in self._table.run(_NAMES_LIKE, patterns)]

    def listing(
        self, identities: Iterable[str], digests: Iterable[bytes], photographs: Iterable[str]
    ) -> pd.DataFrame:
        names = list(photographs)
        records = self._table.run(_LISTING, list(identities), list(digests), names, MARK, names).fetchall()
        return pd.DataFrame(records, columns=LISTED, dtype=object)

    def _entries(self, records: Sequence[Sequence[Any]]) -> tuple[Entries, np.ndarray]:
        assert self.about is not None
        floats = np.frombuffer(b"".join(each[-1] for each in records), ">f4")
        rows = floats.reshape(len(records), _HEADER_NUMBERS + self.about["dimensions"])
        return Entries.of_records(records, rows[:, _HEADER_NUMBERS:].astype(np.float32))

    def numbers(self) -> np.ndarray:
        listed = self._table.value("SELECT string_agg(int8send(id), '') FROM {table}")
        return np.sort(np.frombuffer(listed or b"", ">i8").astype(np.int64))

    def numbered(self, numbers: np.ndarray) -> tuple[Entries, np.ndarray]:
        query = _SELECT + "WHERE id = ANY(%s::bigint[]) ORDER BY id"
        listed = "{" + ",".join(map(str, numbers.tolist())) + "}"  # psycopg is slow to write a list.
        return self._entries(self._table.run(query, listed).fetchall())

    def catch_up(self, numbers: np.ndarray, continues: bool, probes: float) -> None:
        repaying = max(len(numbers) / _ENTRIES_A_PROBE, _FEWEST_PROBES)
        is_worth_it = probes >= repaying and len(numbers) <= _MOST_IN_MEMORY
        if not continues:
            self._in_memory = None
        if self._in_memory is None and is_worth_it and importlib.util.find_spec("faiss") is not None:
            from tffair.gallery.stores.faiss_index import FaissIndex

            self._in_memory = FaissIndex(self)
        if self._in_memory is not None:
            if self._in_memory.is_outgrown_by(len(numbers)):
                self._in_memory.train_for(len(numbers))
            self._in_memory.hold_only(numbers)

    def fetch(self, probes: np.ndarray, count: int, breadth: int) -> Fetched:
        if self._in_memory is not None and count <= _MOST_BREADTH:
            return self._in_memory.fetch(probes, count, breadth)
        return self._spare.read(lambda table: self._fetch_by_hnsw(table, probes, count, breadth))

    def _fetch_by_hnsw(self, table: PostgresTable, probes: np.ndarray, count: int, breadth: int) -> Fetched:
        """The index gives no more rows than it keeps on its way. Where those are too few, all are scanned."""
        distance = "<->" if self.metric.keeps_lengths else "<=>"
        by_index = _SELECT + f"ORDER BY embedding {distance} %b::vector LIMIT %s"
        exact = _SELECT + f"ORDER BY (embedding {distance} %b::vector) + 0 LIMIT %s"
        records: list[Any] = []
        places = np.full((len(probes), count), -1)
        with table.connection.transaction():
            table.set("hnsw.ef_search", min(count + breadth, _MOST_BREADTH))
            wanted = table.value("SELECT count(*) FROM (SELECT FROM {table} LIMIT %s) AS some_rows", count)
            for probe, own in zip(np.asarray(probes, np.float32).tolist(), places, strict=True):
                found = table.run(by_index, probe, count).fetchall() if count <= _MOST_BREADTH else []
                if len(found) < wanted:
                    found = table.run(exact, probe, count).fetchall()
                own[: len(found)] = len(records) + np.arange(len(found))
                records += found
        return Fetched(*self._entries(records), places)

    def add(self, entries: Entries, in_place_of: Sequence[int]) -> int:
        table = self._table
        vectors = np.asarray(entries.vectors, np.float32).tolist()
        records = zip(*entries[:3], entries.digests(), vectors, strict=True)
        with table.connection.transaction(), table.connection.cursor() as cursor:
            table.set("synchronous_commit", "on")
            postgres_upkeep.keep_vacuum_away(table)
            if in_place_of:
                table.run("DELETE FROM {table} WHERE id = ANY(%s::bigint[])", list(in_place_of))
            cursor.executemany(table.statement(_INSERT), records)
            return max(cursor.rowcount, 0)

    def update_index(self) -> None:
        postgres_upkeep.make_index(self._table, self.metric)

    def delete(self, identities: Sequence[str]) -> int:
        table = self._table
        if not postgres_upkeep.is_owner(table):
            raise InputError(
                f"Only the owner of {self.name} can clear a deleted face from it and from its index, so "
                f"nothing was erased. Connect as {postgres_upkeep.owner(table)}, or as a member of that role."
            )
        with table.connection.transaction():
            table.set("synchronous_commit", "on")
            return table.run("DELETE FROM {table} WHERE identity = ANY(%s)", list(identities)).rowcount

    def is_worth_purging(self) -> bool:
        return postgres_upkeep.is_owner(self._table) and postgres_upkeep.may_have_dead_rows(self._table)

    def _purge(self) -> None:
        """Releases that know only format 1 would enrol during a vacuum, so it makes them refuse the table."""
        assert self.about is not None
        if self.about["format"] < formats.GALLERY.number:
            about = json.dumps({**self.about, "format": formats.GALLERY.number})
            self._table.run("COMMENT ON TABLE {table} IS {about}", about=about)
            self.about = self._stored_about()
        postgres_upkeep.purge(self._table, self.metric)
