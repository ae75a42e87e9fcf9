"""`db`: merges databases into one, and removes models from one.

The work is done in batches, each in its own transaction, so that other processes can use the databases
meanwhile. Every batch leaves the target consistent, and running a merge again completes it.
"""

import sqlite3
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from sqlalchemy import Column, MetaData, Table, select

from ..errors import InputError
from ..sources.references import format_ref
from ..store import engines, models, schema
from ..store.access import CURRENT_FORMAT, StoreError
from ..store.database import Database
from ..store.engines import Location
from ..store.models import Replaced
from ..table.cache_version import cache_version
from ..table.current import ALL_RUNTIMES
from ..util.concurrency import Progress
from ..util.log import get_logger
from .merge_models import ModelBatch, batches, delete_rows, insert_rows, read_rows
from .query import refuse_blank, require_database
from .views import CURRENT_ROWS

_log = get_logger(__name__)
_BATCH = 400  # rows; an older SQLite allows 999 parameters in a statement
_LARGE_VALUE_BATCH = 4  # a vocabulary takes megabytes


class Merged(NamedTuple):
    """What a merge did."""

    added: Counter[str]
    """How many "models", "checks" and "runs" were new."""
    replaced: list[Replaced]
    """The models that became earlier revisions of others with the same ref."""


def merge_databases(sources: Sequence[Location], target: Location, progress: Progress | None) -> Merged:
    """Merge the sources, which are only read."""
    merged = Merged(added=Counter(models=0, checks=0, runs=0), replaced=[])
    with ExitStack() as stack:
        # An unusable source is refused before anything is written.
        readable = [stack.enter_context(_in_current_format(source)) for source in sources]
        _prepare(target)
        for source in readable:
            _log.info("Merging %s into %s", engines.display_name(source), engines.display_name(target))
            _merge_source(source, target, merged, progress)
    return merged


def replace_support(target: Location) -> None:
    """Replace the target's copy of the support table."""
    version = cache_version()
    rows = {
        schema.support: CURRENT_ROWS["runtime_support"](),
        schema.build: CURRENT_ROWS["builds"](),
        schema.advisory: CURRENT_ROWS["advisories"](),
        schema.support_source: [{"runtime": runtime, "surveyor": version} for runtime in ALL_RUNTIMES],
    }
    with engines.transaction(target, write=True) as writer:
        for table, table_rows in rows.items():
            writer.execute(table.delete())
            insert_rows(writer, table, table_rows)


def _prepare(target: Location) -> None:
    if isinstance(target, Path):
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise StoreError(target, error.strerror or str(error), "Check the path.") from None
    engines.upgrade(target)


@contextmanager
def _in_current_format(source: Location) -> Iterator[Location]:
    """Yield the source, or an upgraded copy of an older one: the release that wrote it may still use it."""
    with engines.transaction(source) as reader:
        version = engines.stored_format(source, reader)
    if version == CURRENT_FORMAT:
        yield source
        return
    if version is None:
        raise StoreError(engines.display_name(source), "it is empty", "Leave it out.")
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "source.db")
        if isinstance(source, Path):
            _copy_file(source, copy)
        else:
            _copy_server(source, version, copy)
        engines.upgrade(copy)
        yield copy


def _copy_file(source: Path, copy: Path) -> None:
    with engines.transaction(source) as reader, closing(sqlite3.connect(copy)) as backup:
        original = reader.connection.driver_connection
        assert isinstance(original, sqlite3.Connection)
        original.backup(backup)


def _copy_server(url: str, version: str, copy: Path) -> None:
    """Copy a PostgreSQL database into a new file of the same format."""
    engines.upgrade(copy, version=version)
    with engines.transaction(url) as reader, engines.transaction(copy, write=True) as writer:
        tables = MetaData()
        tables.reflect(writer)
        tables.remove(tables.tables["alembic_version"])
        for table in tables.sorted_tables:
            found = reader.execute(table.select().execution_options(yield_per=_BATCH))
            for rows in found.mappings().partitions():
                insert_rows(writer, table, [dict(row) for row in rows])


def _merge_source(source: Location, target: Location, merged: Merged, progress: Progress | None) -> None:
    # Rows are listed before the rows that they refer to, and copied after them. So nothing is left dangling
    # if the merge is interrupted, or if a scan adds to the source meanwhile.
    with engines.transaction(source) as reader:
        revision_counts = Counter(reader.scalars(select(schema.model.c.origin).order_by(schema.model.c.id)))
        content_ids = list(reader.scalars(select(schema.content.c.name)))
        failed_refs = list(reader.scalars(select(schema.failure.c.ref)))
        run_digests = list(reader.scalars(select(schema.run.c.digest)))
    _copy_missing(source, target, schema.shared_bytes, _LARGE_VALUE_BATCH)
    _copy_missing(source, target, schema.shared_text, _BATCH)
    _copy_missing(source, target, schema.header, _BATCH)
    for batch in batches(content_ids, _BATCH):
        _merge_contents(source, target, batch)

    added = merged.added
    done = 0
    for origins in batches(list(revision_counts), _BATCH):
        with engines.transaction(source) as reader:
            models = ModelBatch(reader, origins)
        with engines.transaction(target, write=True) as writer:
            added.update(models.merge_into(writer))
        merged.replaced.extend(models.replaced)
        done += sum(revision_counts[origin] for origin in origins)
        if progress:
            progress(done, revision_counts.total())

    for batch in batches(run_digests, _BATCH):
        added["runs"] += _copy_later(
            source,
            target,
            schema.run.c.digest,
            batch,
            time_column="recorded_at",
            details=schema.measurement.c.run,
        )
    for batch in batches(failed_refs, _BATCH):
        _copy_later(source, target, schema.failure.c.ref, batch, time_column="failed_at")
    _delete_outdated_failures(target)


def _copy_missing(source: Location, target: Location, table: Table, batch_size: int) -> None:
    """Copy the rows that the target lacks, of a table whose key is the digest of the row."""
    key = table.c.digest
    with engines.transaction(source) as reader:
        missing = set(reader.scalars(select(key)))
    with engines.transaction(target) as reader:
        missing -= set(reader.scalars(select(key)))
    for digests in batches(sorted(missing), batch_size):
        with engines.transaction(source) as reader:
            rows = read_rows(reader, key, digests)
        with engines.transaction(target, write=True) as writer:
            added_meanwhile = set(writer.scalars(select(key).where(key.in_(digests))))
            insert_rows(writer, table, [row for row in rows if row["digest"] not in added_meanwhile])


def _merge_contents(source: Location, target: Location, content_ids: Sequence[str]) -> None:
    """Copy content ids. A header that was read in full replaces one whose vocabulary was assumed."""
    key = schema.content.c.name
    with engines.transaction(source) as reader:
        incoming = read_rows(reader, key, content_ids)
    with engines.transaction(target, write=True) as writer:
        assumed = {row["name"]: row["assumed"] for row in read_rows(writer, key, content_ids)}
        better = [
            row for row in incoming if row["name"] not in assumed or row["assumed"] < assumed[row["name"]]
        ]
        delete_rows(writer, key, [row["name"] for row in better])
        insert_rows(writer, schema.content, better)


def _copy_later(
    source: Location,
    target: Location,
    key: Column[str],
    values: Sequence[str],
    *,
    time_column: str,
    details: Column[str] | None = None,
) -> int:
    """Copy the rows with these keys, and return how many were new. Of two with one key, the later stays.

    `details` is the column by which another table's rows belong to these, and are copied with them.
    """
    with engines.transaction(source) as reader:
        incoming = read_rows(reader, key, values)
        detail_rows = [] if details is None else read_rows(reader, details, values)
    with engines.transaction(target, write=True) as writer:
        times = {row[key.name]: row[time_column] for row in read_rows(writer, key, values)}
        later = [row for row in incoming if row[time_column] > times.get(row[key.name], "")]
        copied = {row[key.name] for row in later}
        delete_rows(writer, key, list(copied))
        insert_rows(writer, key.table, later)
        if details is not None:
            insert_rows(writer, details.table, [row for row in detail_rows if row[details.name] in copied])
    return sum(row[key.name] not in times for row in later)


def _delete_outdated_failures(target: Location) -> None:
    """Delete the failures of files that have been read since."""
    model = schema.model.c
    failure = schema.failure.c
    read_since = select(model.id).where(model.ref == failure.ref, model.read_at > failure.failed_at)
    with engines.transaction(target, write=True) as writer:
        writer.execute(schema.failure.delete().where(read_since.exists()))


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
    replace_support(target)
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
