"""SQLite files and PostgreSQL servers through SQLAlchemy, and their migration with Alembic."""

import re
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from urllib.parse import quote

from sqlalchemy import URL, Connection, Engine, ScalarResult, create_engine, inspect
from sqlalchemy.exc import DBAPIError
from sqlalchemy.pool import NullPool

from ..util.log import get_logger
from .access import (
    BUSY_TIMEOUT,
    CURRENT_FORMAT,
    MIGRATIONS,
    SQLITE_ERRORS,
    LockWaiter,
    StoreError,
    format_of,
    from_sqlite,
)

_log = get_logger(__name__)

Location = Path | str
"""An SQLite file, or the URL of a PostgreSQL database."""
_ADVISORY_LOCK = 0x67677566  # any number that all writers agree on
_CONNECT_TIMEOUT = 10


def display_name(location: Location) -> str:
    """Return a location without the user, password and parameters of a URL."""
    if isinstance(location, Path):
        return str(location)
    return re.sub(r"(?s)(?<=://).*@|\?.*", "", location)


@contextmanager
def transaction(
    location: Location, *, write: bool = False, waiter: LockWaiter | None = None
) -> Iterator[Connection]:
    """Open a transaction. It takes its lock at the start, so writers take turns and readers see one state."""
    try:
        with _engine(_absolute(location)).begin() as connection:
            if isinstance(location, Path):
                _begin_sqlite(connection, write, waiter or LockWaiter())
            elif write:
                connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_ADVISORY_LOCK})")
            else:
                connection.exec_driver_sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY")
            yield connection
    except SQLITE_ERRORS as error:
        raise from_sqlite(display_name(location), error) from None
    except DBAPIError as error:
        if isinstance(error.orig, sqlite3.Error):
            raise from_sqlite(location, error.orig) from None
        first_line, _, _ = str(error.orig).partition("\n")
        fix = "Check the database, and your access to it."
        raise StoreError(display_name(location), first_line.rstrip("."), fix) from None


def stored_format(location: Location, connection: Connection) -> str | None:
    """Return a database's format version, or None if it is empty. Refuse one that we cannot read."""

    def read_column(statement: str) -> ScalarResult[object]:
        return connection.exec_driver_sql(statement).scalars()

    return format_of(display_name(location), set(inspect(connection).get_table_names()), read_column)


def upgrade(location: Location, waiter: LockWaiter | None = None, *, version: str = CURRENT_FORMAT) -> None:
    """Bring a database to a format in one transaction, creating it if need be."""
    # Alembic is slow to import, so that is done before the lock is taken.
    from alembic import command
    from alembic.config import Config

    with transaction(location, write=True, waiter=waiter) as connection:
        if stored_format(location, connection) == version:
            return
        _log.info("Migrating the database %s to format %s", display_name(location), version)
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
        command.upgrade(config, version)


@lru_cache
def _engine(location: Location) -> Engine:
    """Make an engine. It holds no connection, only the statements that it has compiled."""
    if isinstance(location, Path):
        url = URL.create("sqlite", database=str(location))
        options = {"timeout": BUSY_TIMEOUT, "isolation_level": None}
        return create_engine(url, poolclass=NullPool, connect_args=options)
    try:
        import psycopg
    except ImportError:
        fix = "Install ggufcheck with its `postgres` extra: pip install '.[postgres]'."
        raise StoreError(display_name(location), "PostgreSQL needs psycopg", fix) from None
    # libpq's own parser also knows lists of hosts and sockets. It needs a / in a password encoded.
    address = re.sub(r"^[^:]*://", "postgresql://", location)
    address = re.sub(r"(?<=^postgresql://)[^:/]*:[^@]*(?=@)", lambda user: quote(user[0], safe=":%"), address)
    try:
        settings = {"connect_timeout": _CONNECT_TIMEOUT, **psycopg.conninfo.conninfo_to_dict(address)}
    except (psycopg.Error, ValueError):
        fix = "Write postgresql://USER@HOST/NAME."
        raise StoreError(display_name(location), "its address is not valid", fix) from None
    return create_engine("postgresql+psycopg://", poolclass=NullPool, connect_args=settings)


def _begin_sqlite(connection: Connection, write: bool, waiter: LockWaiter) -> None:
    driver = connection.connection.driver_connection
    assert isinstance(driver, sqlite3.Connection)
    driver.execute("PRAGMA foreign_keys = ON")
    if write:
        waiter.execute(driver, "BEGIN EXCLUSIVE")  # after IMMEDIATE, the commit could have to wait again
    else:
        waiter.begin_reading(driver)


def _absolute(location: Location) -> Location:
    """Make a path absolute, since a cached engine may outlive the working directory."""
    if isinstance(location, Path):
        return location.absolute()
    return location
