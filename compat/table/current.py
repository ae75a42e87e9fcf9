"""The support tables in force: the shipped ones, with what the user has fetched and mined."""

from collections.abc import Callable, Iterator
from functools import cache, lru_cache, partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypedDict, TypeVar

from ..util import files
from .cache_version import newer_data, updated_tables_hash
from .directory import FORMAT, DataDirectory
from .fetched import FetchedTable, fetched_table
from .profiles import downstream_names
from .upstream import UPSTREAM, SupportTable

if TYPE_CHECKING:
    from .downstream import Downstream

ALL_RUNTIMES = (UPSTREAM, *downstream_names())
_Table = TypeVar("_Table", SupportTable, "Downstream")


def current_table() -> SupportTable:
    """llama.cpp's support table. It is loaded again only if an update has changed a table."""
    contents = updated_tables_hash()
    folder = files.updated_tables() if contents else None
    return _load_table(folder, contents, fetched_table())


@lru_cache(maxsize=1)
def _load_table(folder: Path | None, contents: str, fetched: FetchedTable | None) -> SupportTable:
    return load_table(folder)


@cache
def downstream(name: str, table: SupportTable) -> "Downstream":
    """The support table of a llama.cpp-based runtime, laid over llama.cpp's."""
    return load_downstream(name, files.updated_tables(), table)


def load_table(updated: Path | None) -> SupportTable:
    """llama.cpp's table, with all that the shipped one, the fetched one and that under `updated` cover."""
    shipped = _with_fetched_builds(UPSTREAM, SupportTable)
    if not updated:
        return SupportTable(shipped)
    return _fullest(DataDirectory(updated / UPSTREAM), shipped, SupportTable)


def load_downstream(name: str, updated: Path, upstream: SupportTable) -> "Downstream":
    """A downstream's table, with all that the shipped one, the fetched one and that under `updated` cover."""
    from .downstream import Downstream

    read = partial(Downstream, name, upstream=upstream)
    return _fullest(DataDirectory(updated / name), _with_fetched_builds(name, read), read)


def _with_fetched_builds(name: str, read: Callable[[DataDirectory], _Table]) -> DataDirectory:
    """A runtime's shipped folder. A fetched table that may be older adds only the builds that it lacks."""
    shipped = DataDirectory.shipped(name)
    fetched = fetched_table()
    if not fetched or newer_data():
        return shipped
    folder = DataDirectory(fetched.folder / name)
    if not folder.format or read(shipped).covers(read(folder)):
        return shipped
    migration = import_module("ggufcheck.migrations.tables")
    joined: DataDirectory = migration.migrated(folder, shipped, read, always_join=True)
    return joined


def _fullest(own: DataDirectory, shipped: DataDirectory, read: Callable[[DataDirectory], _Table]) -> _Table:
    """The user's table or the shipped one. If neither will do as it is, the user's is migrated."""
    shipped_table = read(shipped)
    if not own.format:
        return shipped_table
    own_table = read(own)
    if own.format == FORMAT and own_table.covers(shipped_table):
        return own_table
    if shipped_table.covers(own_table):
        return shipped_table
    migration = import_module("ggufcheck.migrations.tables")
    return read(migration.migrated(own, shipped, read))


class SupportRow(TypedDict):
    """A row of the view `runtime_support`: the builds or releases of a runtime that have one feature."""

    runtime: str
    kind: str
    name: str
    first_build: int | None
    first_release: str | None
    first_build_without: int | None
    first_release_without: str | None


class _Boundary(NamedTuple):
    """One end of a build range."""

    build: int | None
    release: str | None = None


def support_rows(runtime: str) -> list[SupportRow]:
    """A runtime's rows in the view `runtime_support`."""
    return list(_support_rows(runtime))


def _support_rows(runtime: str) -> Iterator[SupportRow]:
    from . import queries

    table = current_table()
    based = None if runtime == UPSTREAM else downstream(runtime, table)
    timeline = based.timeline if based else table.timeline
    for kind, _, name, build_ranges in queries.spans_of_names(timeline):
        for start, end in build_ranges:
            first = _boundary(based, start)
            first_without = _boundary(based, end)
            yield {
                "runtime": runtime,
                "kind": kind,
                "name": name,
                "first_build": first.build,
                "first_release": first.release,
                "first_build_without": first_without.build,
                "first_release_without": first_without.release,
            }


def _boundary(based: "Downstream | None", position: int | None) -> _Boundary:
    """A llama.cpp-based runtime's timeline counts its releases from 1, and each has an upstream build."""
    if not based or not position:
        return _Boundary(build=position)
    release = based.releases[position - 1]
    return _Boundary(build=release["build"], release=release["version"])
