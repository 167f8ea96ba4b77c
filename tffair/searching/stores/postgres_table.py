"""A connection to one table of PostgreSQL."""

import contextlib
from collections.abc import Iterator
from typing import Any

import psycopg
from psycopg import sql

from tffair.errors import InputError


class Table:
    """In a statement, {table} stands for it, and {name} for its name as `to_regclass` takes that."""

    def __init__(self, address: str, name: str) -> None:
        self._address = address
        self._name = name
        self.connection = self._connect()

    def _connect(self) -> psycopg.Connection:
        try:
            return psycopg.connect(self._address, autocommit=True, prepare_threshold=None)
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
        return sql.SQL(text).format(table=sql.Identifier(self._name), name=f'"{self._name}"', **parts)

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
