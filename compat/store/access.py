"""What all access to a database shares: its formats, its faults, and waiting for its locks."""

import sqlite3
import time
from collections.abc import Callable, Iterable
from importlib import import_module
from pathlib import Path
from typing import TypeVar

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
