"""A gallery as a table of PostgreSQL, under pgvector's HNSW index. The table's comment describes it."""

import contextlib
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import psycopg
from psycopg import sql

from tffair import formats
from tffair.errors import InputError
from tffair.searching.stores.base import BLOCK, About, Entries, Fetched, Store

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
_MOST_DIMENSIONS = 2000  # That pgvector can index.
_MOST_BREADTH = 1000


class PostgresStore(Store):
    FAULT = psycopg.Error

    def __init__(self, address: str, table: str) -> None:
        if not re.fullmatch(r"[A-Za-z_]\w{0,62}", table, re.ASCII):
            raise InputError("--table takes a plain name of up to 63 letters, digits and underscores.")
        self._table = table
        try:
            self._database = psycopg.connect(address, autocommit=True)
        except psycopg.ProgrammingError:  # Its message would repeat the address, with any password.
            raise InputError(
                "--gallery is no valid address, such as postgresql://user@host/database."
            ) from None
        except psycopg.Error as error:
            raise InputError(f"Cannot connect to --gallery: {error}") from None
        self.name = f"the table {table} of the database {self._database.info.dbname}"
        self.about = None
        with contextlib.ExitStack() as on_failure:
            on_failure.push(self)
            self._read_about()
            on_failure.pop_all()

    def _describe(self, fault: Exception) -> str:
        return f"PostgreSQL refused to work on {self.name}: {fault}"

    def close(self) -> None:
        self._database.close()

    def _statement(self, text: str, **parts: Any) -> sql.Composed:
        return sql.SQL(text).format(table=sql.Identifier(self._table), **parts)

    def _run(self, text: str, *values: Any) -> Any:
        return self._database.execute(self._statement(text), values or None, binary=True)

    def _read_about(self) -> None:
        query = (
            "SELECT oid IS NOT NULL, obj_description(oid, 'pg_class') FROM to_regclass(quote_ident(%s)) oid"
        )
        exists, comment = self._run(query, self._table).fetchone()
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
        with self._database.transaction():
            self._take_turn()
            self._run("CREATE EXTENSION IF NOT EXISTS vector")
            self._read_about()
            if self.about is None:
                schema = self._statement(_SCHEMA, dimensions=about["dimensions"], about=json.dumps(about))
                self._database.execute(schema)
        self._read_about()

    def _take_turn(self) -> None:
        """Until the transaction ends, other processes that want to change the schema wait."""
        self._run("SELECT pg_advisory_xact_lock(hashtext('tffair'))")

    def count(self) -> int:
        return self._run("SELECT count(*) FROM {table}").fetchone()[0]

    def newest(self) -> int:
        return self._run("SELECT coalesce(max(id), 0) FROM {table}").fetchone()[0]

    def _entries(self, records: Sequence[Sequence[Any]]) -> Entries:
        assert self.about is not None
        numbers = np.frombuffer(b"".join(each[3] for each in records), ">f4")
        rows = numbers.reshape(len(records), _HEADER_NUMBERS + self.about["dimensions"])
        return Entries.of_records(records, rows[:, _HEADER_NUMBERS:].astype(np.float32))

    def blocks(self) -> Iterator[Entries]:
        last = 0
        while records := self._run(_SELECT + "WHERE id > %s ORDER BY id LIMIT %s", last, BLOCK).fetchall():
            yield self._entries(records)
            last = records[-1][4]

    def sample(self, count: int) -> Entries:
        chosen = "WHERE id IN (SELECT id FROM {table} ORDER BY hashint8(id) LIMIT %s) ORDER BY id"
        return self._entries(self._run(_SELECT + chosen, count).fetchall())

    def fetch(self, probes: np.ndarray, count: int, breadth: int) -> Fetched:
        distance = "<->" if self.metric.keeps_lengths else "<=>"
        query = _SELECT + f"ORDER BY embedding {distance} %b::vector LIMIT %s"
        records: list[Any] = []
        places = np.full((len(probes), count), -1)
        with self._database.transaction():
            # The index gives no more rows than it keeps on its way.
            kept = min(count + breadth, _MOST_BREADTH)
            self._run("SELECT set_config('hnsw.ef_search', %s, true)", str(kept))
            for probe, own in zip(np.asarray(probes, np.float32), places, strict=True):
                found = self._run(query, probe.tolist(), count).fetchall()
                own[: len(found)] = len(records) + np.arange(len(found))
                records += found
        return Fetched(self._entries(records), places)

    def add(self, entries: Entries) -> int:
        records = zip(*entries[:3], entries.digests(), entries.vectors.tolist(), strict=True)
        with self._database.transaction(), self._database.cursor() as cursor:
            self._run("SET LOCAL synchronous_commit = on")
            cursor.executemany(self._statement(_INSERT), records)
            return cursor.rowcount

    def update_index(self) -> None:
        """It is made after the first enrolment, which is much faster than during it, and then keeps up."""
        operators = "vector_l2_ops" if self.metric.keeps_lengths else "vector_cosine_ops"
        exists = """
            SELECT 1 FROM pg_index JOIN pg_class ON pg_class.oid = indexrelid JOIN pg_am ON pg_am.oid = relam
            WHERE indrelid = to_regclass(quote_ident(%s)) AND amname IN ('hnsw', 'ivfflat')
        """
        with self._database.transaction():
            self._take_turn()
            if self._run(exists, self._table).fetchone() is None:
                self._run("SET LOCAL maintenance_work_mem = '512MB'")
                self._run(f"CREATE INDEX ON {{table}} USING hnsw (embedding {operators})")

    def erase(self, identities: Sequence[str]) -> int:
        with self._database.transaction():
            self._run("SET LOCAL synchronous_commit = on")
            gone = self._run(
                "DELETE FROM {table} WHERE identity = ANY(%s) RETURNING identity", list(identities)
            )
            names = [name for (name,) in gone]
            self._require_enrolled(identities, set(names))
        # By default it would leave the indexes alone for so few rows.
        self._run("VACUUM (INDEX_CLEANUP ON) {table}")
        return len(names)
