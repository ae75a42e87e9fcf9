"""The SQLite file: its format, its locks and its faults.

It is used through sqlite3, so that a check does not have to import SQLAlchemy.
"""

import sqlite3
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from threading import RLock
from typing import Any, Literal, TypeVar

from ..errors import InputError
from ..util.log import get_logger

SQLITE_ERRORS = (sqlite3.Error, UnicodeDecodeError)
"""What sqlite3 raises. It fails to decode SQLite's own message if that quotes a damaged schema."""

# Our statements are valid, so a missing column or a broken constraint means damage too.
_DAMAGE_CODES = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_ERROR, sqlite3.SQLITE_CONSTRAINT, None)


MIGRATIONS = Path(import_module("ggufcheck.migrations").__path__[0])
FORMATS = tuple(sorted(path.name[1:5] for path in (MIGRATIONS / "versions").glob("v*.py")))
"""Every format version, oldest first. The migration to format NNNN is versions/vNNNN_*.py."""
CURRENT_FORMAT = FORMATS[-1]
OLDEST_READABLE_FORMAT = "0002"
"""The oldest format in which a check or a search finds what it needs, if the file cannot be upgraded."""
CURRENT_SQL = MIGRATIONS / "current.sql"

_log = get_logger(__name__)
T = TypeVar("T")

CHECK_LOCK_WAIT = 3.5
"""Seconds that a check may wait in total. Its verdict does not need the database."""
STATEMENT_LOCK_WAIT = 30.0
"""Seconds that each statement of any other command may wait."""
BUSY_TIMEOUT = 0.05
"""Seconds that SQLite itself waits. Python cannot act on Ctrl-C meanwhile, so longer waits are retries."""
OnConflict = Literal["ABORT", "IGNORE", "REPLACE"]


class StoreError(InputError):
    """A database cannot be used. The transaction that met the error has changed nothing."""

    def __init__(
        self, location: object, cause: str, fix: str = "Name another with --db.", is_read_only: bool = False
    ) -> None:
        super().__init__("database", f"The database cannot be used: {cause}.", fix, str(location))
        self.cause = cause
        self.is_read_only = is_read_only
        """True if only writing failed, so that reads still work."""


def damaged(location: object) -> StoreError:
    """Make the error for a file whose contents are corrupt."""
    return StoreError(location, "it is damaged", "Restore it from a backup, or name another with --db.")


def result_code(error: BaseException) -> int | None:
    """Return SQLite's primary result code, or None for an error that did not come from SQLite."""
    extended_code: int | None = getattr(error, "sqlite_errorcode", None)
    if extended_code is None:
        return None
    return extended_code & 0xFF


def from_sqlite(location: object, error: BaseException) -> StoreError:
    """Translate an error that one of our own statements met."""
    code = result_code(error)
    if code == sqlite3.SQLITE_BUSY:
        return StoreError(location, "it is locked by another process", "Try again when that has finished.")
    if code == sqlite3.SQLITE_READONLY:
        fix = "Make it writable, or name another with --db."
        return StoreError(location, "it is read-only", fix, is_read_only=True)
    if code == sqlite3.SQLITE_NOTADB:
        return StoreError(location, "it is not an SQLite database")
    if code in _DAMAGE_CODES:
        return damaged(location)
    return StoreError(location, str(error))


def format_of(
    location: object, tables: set[str], read_column: Callable[[str], Iterable[object]]
) -> str | None:
    """Return a database's format version, or None if it is empty. Refuse one that we cannot read.

    `read_column` runs a query in the database and returns its first column.
    """
    if not tables:
        return None
    if not {"alembic_version", "verdict_finding"} <= tables:
        raise StoreError(location, "it is another program's database")
    version = max(map(str, read_column("SELECT version_num FROM alembic_version")), default="")
    if not version.isdigit():
        raise damaged(location)
    if version not in FORMATS:
        fix = "Update ggufcheck, or name another with --db."
        raise StoreError(location, "it was written by a newer ggufcheck", fix)
    return version


class LockWaiter:
    """Retries statements that find the database locked, for at most `total_seconds` over its lifetime."""

    def __init__(self, total_seconds: float | None = None) -> None:
        self._seconds_left = float("inf")
        if total_seconds is not None:
            self._seconds_left = total_seconds

    def stop(self) -> None:
        """End the present wait, in whichever thread it is, and allow no more."""
        self._seconds_left = 0

    def retry(self, statement: Callable[[], T]) -> T:
        """Call `statement` until it gets its lock. When the time is up, raise SQLite's error."""
        waited = 0.0
        while True:
            started = time.monotonic()
            try:
                return statement()
            except sqlite3.OperationalError as error:
                if result_code(error) != sqlite3.SQLITE_BUSY:
                    raise
                if not waited:
                    _log.info("Waiting for another process to unlock the database")
                elapsed = time.monotonic() - started
                waited += elapsed
                self._seconds_left -= elapsed
                if self._seconds_left <= 0 or waited >= STATEMENT_LOCK_WAIT:
                    self.stop()  # or each thread in the queue would wait as long again
                    raise

    def execute(self, connection: sqlite3.Connection, statement: str) -> None:
        """Run a statement that takes a lock, such as BEGIN IMMEDIATE or COMMIT."""
        self.retry(lambda: connection.execute(statement))

    def begin_reading(self, connection: sqlite3.Connection) -> None:
        """Begin a transaction and take its read lock now, so that no later statement has to wait."""
        connection.execute("BEGIN")
        self.execute(connection, "SELECT count(*) FROM sqlite_master")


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
        cursor = self._connection.execute(_insert_statement(table, row, on_conflict), _values(row))
        return cursor.lastrowid or 0

    def insert_all(
        self, table: str, rows: Sequence[Mapping[str, Any]], on_conflict: OnConflict = "ABORT"
    ) -> None:
        """Insert rows that all have the same columns in the same order."""
        if rows:
            self._connection.executemany(_insert_statement(table, rows[0], on_conflict), map(_values, rows))

    def update(self, table: str, row_id: int, changes: Mapping[str, Any]) -> None:
        """Set some columns of the row with this id."""
        assignments = ", ".join(f"{name} = ?" for name in changes)
        self.run(f"UPDATE {table} SET {assignments} WHERE id = ?", *changes.values(), row_id)


def _insert_statement(table: str, row: Mapping[str, Any], on_conflict: OnConflict) -> str:
    columns = ", ".join(row)
    placeholders = ", ".join("?" for _ in row)
    return f"INSERT OR {on_conflict} INTO {table} ({columns}) VALUES ({placeholders})"


def _values(row: Mapping[str, Any]) -> list[Any]:
    return [storable(value) for value in row.values()]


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
