"""Migrates a user's support table: to the present format, and to all that the shipped table covers.

The user's folder is only read. The result is a new folder, which is made once and appears by a single rename.
So an interrupted migration loses nothing, two at once do not meet, and an earlier release keeps its table.
"""

import json
import os
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from ggufcheck.errors import InputError
from ggufcheck.table.cache_version import hash_of_folders
from ggufcheck.table.directory import DataDirectory
from ggufcheck.util import files as paths

from .formats import FIRST_COMPLETE_FORMAT, convert
from .joining import Table, join

_FOLDER = "migrated-tables"
_SECONDS_KEPT = 24 * 3600  # another process may be making a recent folder, or reading it


class _InMemory(DataDirectory):
    """A migrated table that could be stored nowhere. Its errors name the user's own folder, `path`."""

    def __init__(self, path: Path, folder: DataDirectory) -> None:
        super().__init__(path)
        self._contents = {name: (folder.path / name).read_bytes() for name in folder.files()}

    def has(self, name: str) -> bool:
        return name in self._contents

    def files(self) -> list[str]:
        return list(self._contents)

    def content(self, name: str) -> bytes:
        return self._contents[name]

    def json(self, name: str) -> Any:
        if name not in self._contents:
            raise self.damaged(name, FileNotFoundError("there is no such file"))
        return json.loads(self._contents[name])


def migrated(
    own: DataDirectory,
    shipped: DataDirectory,
    read: Callable[[DataDirectory], Table],
    *,
    always_join: bool = False,
) -> DataDirectory:
    """The user's table as it is needed, migrated now unless it has been. `read` makes a table of a folder.

    With `always_join`, the shipped facts hold on the shipped builds even if the user's table has them all.
    """
    inputs = hash_of_folders({"own": own.path, "shipped": shipped.path, "migration": Path(__file__).parent})
    name = f"{own.path.name}-joined" if always_join else own.path.name
    targets = [place / name / inputs for place in _places()]
    for target in targets:
        with suppress(OSError):
            if target.is_dir():
                return DataDirectory(target)
    try:
        for target in targets:
            with suppress(OSError):
                _migrate(own, shipped, read, target, always_join)
                return DataDirectory(target)
        with tempfile.TemporaryDirectory() as work:
            target = Path(work, inputs)
            _migrate(own, shipped, read, target, always_join)
            return _InMemory(own.path, DataDirectory(target))
    except InputError as error:  # its fix may name a folder that was only a step on the way
        raise InputError(error.code, error.message, own.fix) from error
    except OSError as error:
        message = f"The support table in {own.path} cannot be migrated: {error.strerror or error}."
        fix = "It is unchanged. Check the disk's free space and permissions."
        raise InputError("table", message, fix) from error


def _places() -> list[Path]:
    """Where migrated tables are kept, in the order of preference."""
    return [paths.updated_tables().with_name(_FOLDER), paths.cache_folder() / _FOLDER]


def _migrate(
    own: DataDirectory,
    shipped: DataDirectory,
    read: Callable[[DataDirectory], Table],
    target: Path,
    always_join: bool,
) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent, ignore_cleanup_errors=True) as work:
        result = Path(work, "converted")
        convert(own, result)
        own_table = read(DataDirectory(result))
        for kind in own_table.folder.kinds():  # so that damage is reported of the user's own folder
            own_table.folder.load(kind)
        shipped_table = read(shipped)
        if always_join or own.format < FIRST_COMPLETE_FORMAT or not own_table.covers(shipped_table):
            result = Path(work, "joined")
            join(own_table, shipped_table, result)
        _flush(result)
        try:
            result.rename(target)
        except OSError:
            if not target.is_dir():  # otherwise another process has been quicker, with the same result
                raise
        _discard_earlier(target, Path(work))


def _flush(folder: Path) -> None:
    """Bring the files to the disk before the rename, so that a power cut leaves none of them empty."""
    for path in folder.rglob("*.json"):
        with path.open("rb+") as file:
            os.fsync(file.fileno())


def _discard_earlier(target: Path, waste: Path) -> None:
    """Move the results of earlier migrations, and what interrupted ones left, into `waste`."""
    for other in target.parent.iterdir():
        with suppress(OSError):
            if other != target and time.time() - other.stat().st_mtime > _SECONDS_KEPT:
                other.rename(waste / other.name)
