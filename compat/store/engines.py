"""SQLite files and PostgreSQL servers through SQLAlchemy, and their migration. A check imports neither."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import URL, Connection, create_engine, inspect, make_url
from sqlalchemy.exc import ArgumentError, DBAPIError
from sqlalchemy.pool import NullPool

from .database import LOCK_WAIT, REVISIONS, StoreError, migrations, revision_of

Place = Path | str
"""An SQLite file, or the URL of a PostgreSQL database."""
_WRITERS_LOCK = 0x67677566  # any number that all writers agree on
_CONNECT_WAIT = 10


def shown(place: Place) -> str:
    return str(place) if isinstance(place, Path) else re.sub(r"(?s)(?<=://).*@|\?.*", "", place)


@contextmanager
def transaction(place: Place, writing: bool = False) -> Iterator[Connection]:
    """Writers take turns from the start, so that of several, one migrates and the others find it done."""
    try:
        if isinstance(place, Path):
            url, options = (
                URL.create("sqlite", database=str(place)),
                {"timeout": LOCK_WAIT, "isolation_level": None},
            )
            begin = ["PRAGMA foreign_keys = ON", "BEGIN IMMEDIATE" if writing else "BEGIN"]
        else:
            url, options = (
                make_url(place).set(drivername="postgresql+psycopg"),
                {"connect_timeout": _CONNECT_WAIT},
            )
            reading = "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY"
            begin = [f"SELECT pg_advisory_xact_lock({_WRITERS_LOCK})" if writing else reading]
        engine = create_engine(url, poolclass=NullPool, connect_args=options)
    except ImportError:
        fix = "Install ggufcheck with its `postgres` extra: pip install '.[postgres]'."
        raise StoreError(shown(place), "PostgreSQL needs psycopg", fix) from None
    except (ArgumentError, ValueError):
        raise StoreError(
            shown(place), "its address is not valid", "Write postgresql://USER@HOST/NAME."
        ) from None
    try:
        with engine.begin() as connection:
            for statement in begin:
                connection.exec_driver_sql(statement)
            yield connection
    except DBAPIError as error:
        cause = str(error.orig).partition("\n")[0].rstrip(".")
        raise StoreError(shown(place), cause, "Check the database, and your access to it.") from None


def revision(place: Place, connection: Connection) -> str | None:
    def versions() -> Iterator[str]:
        yield from connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalars()

    return revision_of(shown(place), set(inspect(connection).get_table_names()), versions())


def migrate(place: Place, connection: Connection, target: str = REVISIONS[-1]) -> None:
    if revision(place, connection) != target:
        from alembic import command
        from alembic.config import Config

        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(migrations()).replace("%", "%%"))
        command.upgrade(config, target)


def upgrade(place: Place, target: str = REVISIONS[-1]) -> None:
    with transaction(place, writing=True) as connection:
        migrate(place, connection, target)
