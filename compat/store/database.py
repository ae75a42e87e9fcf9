"""The SQLite file and its transactions.

It is used through sqlite3, so that a check does not have to import SQLAlchemy.
"""

import sqlite3
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from threading import RLock
from typing import Any, Literal

from ..util.log import get_logger
from .access import (
    BUSY_TIMEOUT,
    CURRENT_FORMAT,
    CURRENT_SQL,
    OLDEST_READABLE_FORMAT,
    SQLITE_ERRORS,
    LockWaiter,
    StoreError,
    damaged,
    format_of,
    from_sqlite,
)

_log = get_logger(__name__)
OnConflict = Literal["ABORT", "IGNORE", "REPLACE"]


class Database:
    """An SQLite file of ours, which the first write creates. Threads may share one.

    `lock_wait` is the most seconds to wait for other processes, in total. Without it, each statement may
    wait for STATEMENT_LOCK_WAIT. Every failure is a StoreError.
    """

    def __init__(self, path: Path, *, lock_wait: float | None = None) -> None:
        self.path = path
        self._waiter = LockWaiter(lock_wait)
        self._connection: sqlite3.Connection | None = None
        self._known_format: str | None = None
        self._upgrade_error: StoreError | None = None
        self._thread_lock = RLock()

    def close(self) -> None:
        """Close the file. It is opened again on the next use."""
        with self._guarded():
            if self._connection:
                self._connection.close()
            self._connection = None
            self._known_format = None
            self._upgrade_error = None

    def rows(self, statement: str, *values: Any) -> list[Any]:
        """Run a query. A database that does not exist yet has no rows."""
        with self._guarded():
            if not self.exists():
                return []
            return self._read(statement, *values)

    def exists(self) -> bool:
        """Tell whether there is a database of ours. An older one is upgraded; any other file is refused."""
        with self._guarded():
            if self._known_format:
                return True
            version = self._format()
            if version is None:
                return False
            if version != CURRENT_FORMAT:
                version = self._upgrade(version)
            self._known_format = version
            return True

    def has_format(self, version: str) -> bool:
        """Tell whether there is a database of this format or a later one. A read-only one may be older."""
        return self.exists() and (self._known_format or "") >= version

    def verify(self) -> None:
        """Read every page and raise if one is damaged. This is too slow for a check."""
        with self._guarded():
            if self._format() and self._read("PRAGMA quick_check(1)") != [("ok",)]:
                raise damaged(self.path)

    @contextmanager
    def transaction(self) -> Iterator["Transaction"]:
        """Write everything in the block, or nothing if it raises."""
        with self._guarded():
            if not self.exists():
                self.path.parent.mkdir(parents=True, exist_ok=True)
            if self._upgrade_error:
                raise self._upgrade_error
            connection = self._connect()
            try:
                self._waiter.execute(connection, "BEGIN IMMEDIATE")
                # Another process may have created the tables while this one waited.
                if not self._known_format and self._format() is None:
                    self._create_tables(connection)
                yield Transaction(connection)
                self._waiter.execute(connection, "COMMIT")
            finally:
                connection.rollback()  # does nothing after a commit

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        """Let one thread in at a time, and turn every failure into a StoreError."""
        if isinstance(sys.exception(), KeyboardInterrupt):
            self._waiter.stop()  # the caller is cleaning up after Ctrl-C
        try:
            with self._thread_lock:
                yield
        except OSError as error:
            raise StoreError(self.path, error.strerror or str(error)) from error
        except SQLITE_ERRORS as error:
            raise from_sqlite(self.path, error) from error

    def _upgrade(self, version: str) -> str:
        """Upgrade the file from this format, and return its format then. A read-only file keeps its own."""
        from .engines import upgrade

        try:
            upgrade(self.path, self._waiter)
        except StoreError as error:
            if not error.is_read_only or version < OLDEST_READABLE_FORMAT:
                raise
            self._upgrade_error = error
            return version
        return CURRENT_FORMAT

    def _connect(self) -> sqlite3.Connection:
        if not self._connection:
            _log.info("Opening the database %s", self.path)
            self._connection = sqlite3.connect(
                self.path, timeout=BUSY_TIMEOUT, isolation_level=None, check_same_thread=False
            )
            self._connection.execute("PRAGMA foreign_keys = ON")
        return self._connection

    def _read(self, statement: str, *values: Any) -> list[Any]:
        connection = self._connect()
        parameters = [storable(value) for value in values]
        return self._waiter.retry(lambda: connection.execute(statement, parameters).fetchall())

    def _read_column(self, statement: str) -> list[Any]:
        return [value for (value,) in self._read(statement)]

    def _format(self) -> str | None:
        if not self.path.exists():
            return None
        tables = set(self._read_column("SELECT name FROM sqlite_master"))
        return format_of(self.path, tables, self._read_column)

    def _create_tables(self, connection: sqlite3.Connection) -> None:
        _log.info("Creating the database %s in format %s", self.path, CURRENT_FORMAT)
        for statement in CURRENT_SQL.read_text("utf-8").split(";"):  # executescript would commit
            connection.execute(statement)


class Transaction:
    """An open transaction. Names of tables and columns are always ours; values are always bound."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self.now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())

    def run(self, statement: str, *values: Any) -> list[Any]:
        """Run a statement and return its rows."""
        return self._connection.execute(statement, [storable(value) for value in values]).fetchall()

    def columns(self, table: str) -> list[str]:
        """Return the names of a table's columns."""
        cursor = self._connection.execute(f"SELECT * FROM {table} LIMIT 0")
        return [name for name, *_ in cursor.description]

    def insert(self, table: str, row: Mapping[str, Any], on_conflict: OnConflict = "ABORT") -> int:
        """Insert a row and return its id."""
        cursor = self._connection.execute(_insert_statement(table, tuple(row), on_conflict), _values(row))
        return cursor.lastrowid or 0

    def insert_all(
        self, table: str, rows: Sequence[Mapping[str, Any]], on_conflict: OnConflict = "ABORT"
    ) -> None:
        """Insert rows that all have the same columns in the same order."""
        if rows:
            statement = _insert_statement(table, tuple(rows[0]), on_conflict)
            self._connection.executemany(statement, map(_values, rows))

    def update(self, table: str, row_id: int, changes: Mapping[str, Any]) -> None:
        """Set some columns of the row with this id."""
        assignments = ", ".join(f"{name} = ?" for name in changes)
        self.run(f"UPDATE {table} SET {assignments} WHERE id = ?", *changes.values(), row_id)


@cache
def _insert_statement(table: str, columns: tuple[str, ...], on_conflict: OnConflict) -> str:
    placeholders = ", ".join("?" for _ in columns)
    return f"INSERT OR {on_conflict} INTO {table} ({', '.join(columns)}) VALUES ({placeholders})"


def _values(row: Mapping[str, Any]) -> list[Any]:
    return list(map(storable, row.values()))


def storable(value: Any) -> Any:
    """Return a value that both SQLite and PostgreSQL can hold.

    A file's name need not be valid Unicode, PostgreSQL allows no NUL in text, and neither has unsigned
    64-bit integers.
    """
    if isinstance(value, str):
        if not value.isascii():
            value = value.encode("utf-8", "backslashreplace").decode()
        return value.replace("\0", "\\x00")
    if isinstance(value, int) and value.bit_length() > 63:
        return None
    return value
