"""The user's own SQL."""

from pathlib import Path

from ..store import Database, StoreError
from ..store.query import Rows
from ..store.query import query as run_query


def existing(path: Path) -> Database:
    database = Database(path)
    try:
        if not database.exists():
            raise StoreError(path, "there is none yet", "`ggufcheck scan` fills one; --db names another.")
    finally:
        database.close()
    return database


def query(place: Path | str, sql: str) -> Rows:
    if isinstance(place, Path):
        existing(place)
    return run_query(place, sql)
