"""Upgrades a database that an older release wrote. Imported only then, since Alembic is slow to import."""

from importlib import resources
from pathlib import Path

from alembic import command
from alembic.config import Config
from sqlalchemy import URL, create_engine
from sqlalchemy.exc import DBAPIError
from sqlalchemy.pool import NullPool


def upgrade(path: Path, timeout: float, revision: str = "head") -> None:
    """Under BEGIN IMMEDIATE, so that of several processes one migrates and the others find it done."""
    engine = create_engine(
        URL.create("sqlite", database=str(path)),
        poolclass=NullPool,
        connect_args={"timeout": timeout, "isolation_level": None},
    )
    try:
        with engine.begin() as connection:
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            config = Config(attributes={"connection": connection})
            config.set_main_option(
                "script_location", str(resources.files("ggufcheck.migrations")).replace("%", "%%")
            )
            command.upgrade(config, revision)
    except DBAPIError as error:
        raise (error.orig or error) from None
