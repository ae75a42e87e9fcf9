"""`db`: merging databases, and removing models from one."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from ..model import InputError
from ..services.cache_version import cache_version
from ..services.support_tables import ALL_RUNTIMES, support_rows
from ..sources import format_ref
from ..store import Database, StoreError, models
from ..store.engines import Location
from ..store.merge import Merged, merge_databases, replace_support
from ..util.progress import Progress
from .query import refuse_blank, require_database


def merge(sources: Sequence[Location], target: Location, progress: Progress | None = None) -> Merged:
    """Copy databases into `target`."""
    if not sources:
        raise InputError("database", "There is no database to merge.", "Name at least one source.")
    for location in (*sources, target):
        refuse_blank(location, what="database", code="database")
        if isinstance(location, Path) and location.is_dir():  # Path("") is the working folder
            raise StoreError(location, "its name is empty or that of a folder", "Name a file.")
    for source in sources:
        if isinstance(source, Path) and not source.is_file():
            raise StoreError(source, "there is no such file", "Check the path.")
    for location in (*sources, target):
        if isinstance(location, Path):
            with closing(Database(location)) as database:
                database.verify()
    others = [source for source in sources if not _is_same_file(source, target)]
    merged = merge_databases(others, target, progress)
    replace_support(target, cache_version(), ALL_RUNTIMES, support_rows)
    return merged


def forget(path: Path, refs: Sequence[str]) -> int:
    """Remove the models with these refs, or in these repos or folders, with their revisions and runs.

    Return how many went. If one ref matches nothing, nothing is removed.
    """
    if not refs:
        raise InputError("bad-reference", "There is no model to forget.", "Name a model, a folder or a repo.")
    for ref in refs:
        refuse_blank(ref, what="model", code="bad-reference")
    require_database(path)
    total = 0
    with closing(Database(path)) as database, database.transaction() as transaction:
        for ref in refs:
            removed = models.forget(transaction, ref)
            if removed is None:  # a relative path is stored as an absolute one
                removed = models.forget(transaction, format_ref(Path(ref)))
            if removed is None:
                fix = "`ggufcheck models` lists them."
                raise InputError("not-found", "The database has no such model.", fix, ref)
            total += removed
    return total


def _is_same_file(source: Location, target: Location) -> bool:
    if isinstance(source, Path) and isinstance(target, Path):
        return target.exists() and source.samefile(target)
    return False
