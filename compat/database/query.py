"""`query`: runs the user's own SQL, which may only read."""

import re
import sqlite3
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import InputError
from ..store.access import BUSY_TIMEOUT, SQLITE_ERRORS, LockWaiter, StoreError, from_sqlite, result_code
from ..store.database import Database, Transaction
from ..util.formatting import format_list
from . import views

_READ_ACTIONS = (
    sqlite3.SQLITE_SELECT,
    sqlite3.SQLITE_READ,
    sqlite3.SQLITE_FUNCTION,
    sqlite3.SQLITE_RECURSIVE,
)
_READ_PRAGMAS = re.compile(r"\w+_(?:x?info|list|check)|compile_options")
# These report a setting, or with an argument change it.
_SETTING_PRAGMAS = re.compile(
    r"\w+_(?:version|count|size|mode)|application_id|auto_vacuum|encoding|foreign_keys|synchronous"
)
_WRITE_REFUSALS = ("not authorized", "authorization denied", "readonly", "read-only", "modify")
_VIEWS = format_list(views.VIEWS, shown=len(views.VIEWS))
_NO_SUCH_COLUMN = r"no such column|column .* does not exist|cannot join using column"
_STEPS_BETWEEN_SIGNAL_CHECKS = 100_000


class QueryResult(NamedTuple):
    """The names of a query's columns, and its rows."""

    columns: list[str]
    rows: list[tuple[Any, ...]]


def query_sqlite(path: Path, sql: str) -> QueryResult:
    """Run one statement on a file. Its copy of the support table may be partial or old, and is not used."""
    current = {view: views.CURRENT_ROWS[view]() for view in views.named_in(sql) if view in views.CURRENT_ROWS}
    try:
        with closing(sqlite3.connect(path, timeout=BUSY_TIMEOUT, isolation_level=None)) as connection:
            LockWaiter().begin_reading(connection)
            for view, rows in current.items():
                # A read-only file of an older format lacks some.
                if connection.execute("SELECT 1 FROM sqlite_master WHERE name = ?", [view]).fetchall():
                    connection.execute(f"CREATE TEMP TABLE {view} AS SELECT * FROM main.{view} LIMIT 0")
                    Transaction(connection).insert_all(f"temp.{view}", rows)
            return _run_read_only(connection, sql)
    except SQLITE_ERRORS as error:
        raise from_sqlite(path, error) from None


def query_postgresql(url: str, sql: str) -> QueryResult:
    """Run one statement on a server."""
    from ..store import engines

    with engines.transaction(url) as connection:
        import psycopg

        engines.stored_format(url, connection)  # refuses another program's database
        try:
            # A prepared statement is a single one, so it cannot end the read-only transaction.
            cursor = connection.connection.execute(sql, prepare=True)
            columns = [column.name for column in cursor.description or ()]
            return QueryResult(columns=columns, rows=cursor.fetchall())
        except (psycopg.Error, ValueError) as error:
            first_line, _, _ = str(error).partition("\n")
            raise _bad_query(first_line) from None


def _run_read_only(connection: sqlite3.Connection, sql: str) -> QueryResult:
    connection.execute("PRAGMA query_only = ON")
    connection.set_authorizer(_authorize)
    connection.set_progress_handler(_check_signals, _STEPS_BETWEEN_SIGNAL_CHECKS)
    connection.text_factory = _decode
    try:
        cursor = connection.execute(sql)
        columns = [name for name, *_ in cursor.description or ()]
        return QueryResult(columns=columns, rows=cursor.fetchall())
    except (sqlite3.Error, ValueError) as error:
        code = result_code(error)
        if code == sqlite3.SQLITE_INTERRUPT:
            raise KeyboardInterrupt from None
        if code == sqlite3.SQLITE_CORRUPT or isinstance(error, UnicodeDecodeError):
            raise  # the fault is the file's, not the query's
        message = str(error)
        if "within a transaction" in message:  # VACUUM and the like
            message = "read-only"
        raise _bad_query(message) from None


def _authorize(action: int, subject: str | None, argument: str | None, *_: object) -> int:
    if action in _READ_ACTIONS:
        return sqlite3.SQLITE_OK
    if action == sqlite3.SQLITE_PRAGMA:
        name = (subject or "").lower()
        if _READ_PRAGMAS.fullmatch(name) or (argument is None and _SETTING_PRAGMAS.fullmatch(name)):
            return sqlite3.SQLITE_OK
    # SQLite asks for this to set up json_each and its like. PRAGMA query_only stops a real update.
    if action == sqlite3.SQLITE_UPDATE and subject == "sqlite_master":
        return sqlite3.SQLITE_OK
    return sqlite3.SQLITE_DENY


def _check_signals() -> int:
    """Let the query go on. Merely being called gives Python the chance to act on Ctrl-C."""
    return 0


def _decode(text: bytes) -> str:
    return text.decode("utf-8", "backslashreplace")


def _bad_query(message: str) -> InputError:
    if any(words in message for words in _WRITE_REFUSALS):
        return InputError("bad-query", "A query is read-only: it cannot change anything.", "Write a SELECT.")
    return InputError("bad-query", f"The query failed: {message.rstrip('.')}.", f"The views are {_VIEWS}.")


def query(location: Path | str, sql: str) -> QueryResult:
    """Run one read-only statement on an SQLite file, or on the PostgreSQL database with this URL."""
    refuse_blank(location, what="database", code="database")
    if not sql.strip():
        raise InputError("bad-query", "The query is empty.", "Write a SELECT.")
    if isinstance(location, Path):
        require_database(location)
        ask = partial(query_sqlite, location)
    else:
        ask = partial(query_postgresql, location)
    try:
        return ask(sql)
    except InputError as error:
        if not re.search(_NO_SUCH_COLUMN, error.message):
            raise
        sentences = []
        for view in views.named_in(sql):
            with suppress(InputError):
                columns, _ = ask(f"SELECT * FROM {view} LIMIT 0")
                sentences.append(f"The columns of {view} are {format_list(columns, shown=len(columns))}.")
        raise InputError(error.code, error.message, " ".join(sentences) or error.fix) from None


def require_database(path: Path) -> None:
    """Raise unless there is a database of ours at this path. An older one is upgraded."""
    with closing(Database(path)) as database:
        if not database.exists():
            fix = "Run `ggufcheck scan` to fill one, or name another with --db."
            raise StoreError(path, "there is none yet", fix)


def refuse_blank(argument: Path | str, what: str, code: str) -> None:
    """Raise if a name is empty or only spaces, as an unset shell variable leaves it."""
    if not str(argument).strip():
        raise InputError(
            code, f"The {what}'s name is empty.", "If it comes from a variable, check that it is set."
        )
