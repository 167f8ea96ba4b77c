"""A gallery as a table of PostgreSQL, under pgvector's HNSW index. The table's comment describes it.

Nothing outlives a transaction, neither a setting nor a prepared statement, so a pooler may stand between.
"""

import contextlib
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import psycopg

from tffair import formats
from tffair.errors import InputError
from tffair.searching.photographs import MARK
from tffair.searching.stores import postgres_upkeep
from tffair.searching.stores.base import BLOCK, LISTED, About, Entries, Fetched, Revision, Store
from tffair.searching.stores.postgres_table import Table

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
_SELECT = 'SELECT identity, path, "group", vector_send(embedding), id FROM {table} '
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
_MOST_DIMENSIONS = 2000  # That pgvector can index.
_MOST_BREADTH = 1000  # The highest hnsw.ef_search.


class PostgresStore(Store):
    FAULT = psycopg.Error

    def __init__(self, address: str, table: str) -> None:
        if not re.fullmatch(r"[A-Za-z_]\w{0,62}", table, re.ASCII):
            raise InputError("--table takes a plain name of up to 63 letters, digits and underscores.")
        self._table = Table(address, table)
        self.name = f"the table {table} of the database {self._table.connection.info.dbname}"
        self.about = None
        self._snapshot: str | None = None
        self._revision: Revision | None = None
        with contextlib.ExitStack() as on_failure:
            on_failure.push(self)
            self._read_about()
            on_failure.pop_all()

    def _describe(self, fault: Exception) -> str:
        """Without the server's details, which may quote a row."""
        assert isinstance(fault, psycopg.Error)
        return f"PostgreSQL refused to work on {self.name}: {fault.diag.message_primary or fault}"

    def close(self) -> None:
        self._table.connection.close()

    def _read_about(self) -> None:
        query = "SELECT oid IS NOT NULL, obj_description(oid, 'pg_class') FROM to_regclass({name}) oid"
        exists, comment = self._table.run(query).fetchone()
        self.about = None
        if not exists:
            return
        if not (comment or "").startswith('{"format"'):
            raise InputError(f"tffair did not make {self.name}. Choose another --table, and enrol into that.")
        about = json.loads(comment)
        formats.GALLERY.check(about["format"], self.name)
        self.about = about

    def create(self, about: About) -> None:
        if about["dimensions"] > _MOST_DIMENSIONS:
            raise InputError(
                f"pgvector indexes up to {_MOST_DIMENSIONS} dimensions, not {about['dimensions']}."
            )
        table = self._table
        with table.changing_schema():
            table.run("CREATE EXTENSION IF NOT EXISTS vector")
            self._read_about()
            if self.about is None:
                schema = table.statement(_SCHEMA, dimensions=about["dimensions"], about=json.dumps(about))
                table.connection.execute(schema)
        self._read_about()

    def count(self) -> int:
        return self._table.value("SELECT count(*) FROM {table}")

    def refresh(self) -> Revision | None:
        """The snapshot changes whenever any transaction has written anything."""
        query = "SELECT txid_current_snapshot()::text"
        try:
            snapshot = self._table.value(query)
        except psycopg.OperationalError:  # The server has restarted, or has closed an idle connection.
            self._snapshot = None
            self._table.reconnect()
            snapshot = self._table.value(query)
        if snapshot != self._snapshot:
            self._read_about()
            newest = self.about and self._table.run(_REVISION).fetchone()
            self._revision = Revision(self.about["id"], *newest) if self.about and newest else None
            self._snapshot = snapshot
        return self._revision

    def names(self) -> list[str]:
        return [name for (name,) in self._table.run("SELECT DISTINCT identity FROM {table}")]

    def listing(
        self, identities: Iterable[str], digests: Iterable[bytes], photographs: Iterable[str]
    ) -> pd.DataFrame:
        names = list(photographs)
        records = self._table.run(_LISTING, list(identities), list(digests), names, MARK, names).fetchall()
        return pd.DataFrame(records, columns=LISTED, dtype=object)

    def _entries(self, records: Sequence[Sequence[Any]]) -> Entries:
        assert self.about is not None
        numbers = np.frombuffer(b"".join(each[3] for each in records), ">f4")
        rows = numbers.reshape(len(records), _HEADER_NUMBERS + self.about["dimensions"])
        return Entries.of_records(records, rows[:, _HEADER_NUMBERS:].astype(np.float32))

    def numbered(self, numbers: np.ndarray) -> tuple[Entries, np.ndarray]:
        query = _SELECT + "WHERE id = ANY(%s::bigint[]) ORDER BY id"
        records = self._table.run(query, numbers.tolist()).fetchall()
        return self._entries(records), np.array([each[4] for each in records], np.int64)

    def blocks(self) -> Iterator[Entries]:
        query = _SELECT + "WHERE id > %s ORDER BY id LIMIT %s"
        last = 0
        while records := self._table.run(query, last, BLOCK).fetchall():
            yield self._entries(records)
            last = records[-1][4]

    def sample(self, count: int) -> Entries:
        chosen = "WHERE id IN (SELECT id FROM {table} ORDER BY hashint8(id) LIMIT %s) ORDER BY id"
        return self._entries(self._table.run(_SELECT + chosen, count).fetchall())

    def fetch(self, probes: np.ndarray, count: int, breadth: int) -> Fetched:
        """The index gives no more rows than it keeps on its way. Where those are too few, all are scanned."""
        table = self._table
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
        return Fetched(self._entries(records), places)

    def add(self, entries: Entries, in_place_of: Sequence[int]) -> int:
        table = self._table
        vectors = np.asarray(entries.vectors, np.float32).tolist()
        records = zip(*entries[:3], entries.digests(), vectors, strict=True)
        with table.connection.transaction(), table.connection.cursor() as cursor:
            table.set("synchronous_commit", "on")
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
        postgres_upkeep.purge(self._table, self.metric)
