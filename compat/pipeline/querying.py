"""The user's own SQL, and taking models out of the database."""

from contextlib import closing
from pathlib import Path

from ..model import InputError
from ..sources import spelt
from ..store import Database, StoreError
from ..store.models import forget as forget_models
from ..store.query import Rows
from ..store.query import query as run_query


def _existing(path: Path) -> Database:
    database = Database(path)
    try:
        if not database.exists():
            raise StoreError(path, "there is none yet", "`ggufcheck scan` fills one; --db names another.")
    finally:
        database.close()
    return database


def query(place: Path | str, sql: str) -> Rows:
    if isinstance(place, Path):
        _existing(place)
    return run_query(place, sql)


def forget(path: Path, refs: tuple[str, ...]) -> int:
    """Remove the models with these refs, or in these repos or folders, with all their revisions."""
    count = 0
    with closing(_existing(path)) as database, database.transaction() as writing:
        for ref in refs:
            if not (
                removed := forget_models(writing, ref) or forget_models(writing, spelt(Path(ref or "\0")))
            ):
                raise InputError(
                    "not-found", "The database has no such model.", "`ggufcheck models` lists them.", ref
                )
            count += removed
    return count
