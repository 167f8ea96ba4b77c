"""A connection to one table of PostgreSQL."""

import contextlib
import queue
import threading
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import psycopg
from psycopg import sql

from tffair.errors import InputError

T = TypeVar("T")

_MOST_SPARE = 8  # PostgreSQL allows 100 connections by default, and other programs need theirs.


class PostgresTable:
    """In a statement, {table} stands for it, and {name} for its name as `to_regclass` takes that."""

    def __init__(self, address: str, name: str) -> None:
        self.address = address
        self.name = name
        self.connection = self._connect()

    def _connect(self) -> psycopg.Connection:
        try:
            return psycopg.connect(self.address, autocommit=True, prepare_threshold=None)
        except psycopg.ProgrammingError:  # Its message would repeat the address, with any password.
            raise InputError(
                "--gallery is no valid address, such as postgresql://user@host/database."
            ) from None
        except psycopg.Error as error:
            raise InputError(f"Cannot connect to --gallery: {error}") from None

    def reconnect(self) -> None:
        self.connection.close()
        self.connection = self._connect()

    def statement(self, text: str, **parts: Any) -> sql.Composed:
        return sql.SQL(text).format(table=sql.Identifier(self.name), name=f'"{self.name}"', **parts)

    def run(self, text: str, *values: Any, **parts: Any) -> Any:
        return self.connection.execute(self.statement(text, **parts), values or None, binary=True)

    def value(self, text: str, *values: Any) -> Any:
        return self.run(text, *values).fetchone()[0]

    def set(self, setting: str, value: object) -> None:
        """Until the transaction ends."""
        self.run("SELECT set_config(%s, %s, true)", setting, str(value))

    @contextlib.contextmanager
    def changing_schema(self) -> Iterator[None]:
        """A transaction, during which other processes that want to change the schema wait."""
        with self.connection.transaction():
            self.run("SELECT pg_advisory_xact_lock(hashtext('tffair'))")
            yield


class SpareTables:
    """More connections to a table, for threads that each need a transaction. They are opened as needed."""

    def __init__(self, table: PostgresTable) -> None:
        self._table = table
        self._idle: queue.SimpleQueue[PostgresTable] = queue.SimpleQueue()
        self._places = threading.Semaphore(_MOST_SPARE)

    def read(self, work: Callable[[PostgresTable], T]) -> T:
        with self._places:
            try:
                table = self._idle.get_nowait()
            except queue.Empty:
                table = PostgresTable(self._table.address, self._table.name)
            try:
                return work(table)
            except psycopg.OperationalError:
                if not table.connection.closed:
                    raise
                table.reconnect()  # The server has restarted, or has closed an idle connection.
                return work(table)
            finally:
                self._idle.put(table)

    def close(self) -> None:
        while not self._idle.empty():
            self._idle.get().connection.close()
