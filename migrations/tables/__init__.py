"""Migrates a user's support table: to the present format, and to all that the shipped table covers.

The user's folder is only read. The result is a new folder, which is made once and appears by a single rename.
So an interrupted migration loses nothing, two at once do not meet, and an earlier release keeps its table.
"""

import atexit
import os
import shutil
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

from ggufcheck.model import InputError
from ggufcheck.runtimes.data_directory import DataDirectory
from ggufcheck.services.cache_version import hash_of_folders
from ggufcheck.util import paths

from .formats import FIRST_COMPLETE_FORMAT, convert
from .joining import Table, join

_FOLDER = "migrated-tables"
_SECONDS_KEPT = 24 * 3600  # another process may be making a recent folder, or reading it


def migrated(
    own: DataDirectory, shipped: DataDirectory, read: Callable[[DataDirectory], Table]
) -> DataDirectory:
    """The user's table as it is needed, migrated now unless it has been. `read` makes a table of a folder."""
    inputs = hash_of_folders({"own": own.path, "shipped": shipped.path, "migration": Path(__file__).parent})
    runtime = own.path.name
    for place in (_beside_tables(), _in_cache()):
        with suppress(OSError):
            if (place / runtime / inputs).is_dir():
                return DataDirectory(place / runtime / inputs)

    failure = None
    for find_place in (_beside_tables, _in_cache, _temporary):
        try:
            target = find_place() / runtime / inputs
            if not target.is_dir():
                _migrate(own, shipped, read, target)
            return DataDirectory(target)
        except InputError as error:  # its fix may name a folder that was only a step on the way
            raise InputError(error.code, error.message, own.fix) from error
        except OSError as error:
            failure = error
    message = f"The support table in {own.path} cannot be converted for this release: {failure}."
    raise InputError("table", message, "It is unchanged. Check the disk's free space and permissions.")


def _beside_tables() -> Path:
    return paths.updated_tables().with_name(_FOLDER)


def _in_cache() -> Path:
    return paths.cache() / _FOLDER


@cache
def _temporary() -> Path:
    """A folder that lasts as long as this process, for when none of ggufcheck's can be written."""
    folder = tempfile.mkdtemp(prefix="ggufcheck-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


def _migrate(
    own: DataDirectory, shipped: DataDirectory, read: Callable[[DataDirectory], Table], target: Path
) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent, ignore_cleanup_errors=True) as work:
        result = Path(work, "converted")
        convert(own, result)
        own_table = read(DataDirectory(result))
        for kind in own_table.folder.kinds():  # so that damage is reported of the user's own folder
            own_table.folder.load(kind)
        shipped_table = read(shipped)
        if own.format < FIRST_COMPLETE_FORMAT or not own_table.covers(shipped_table):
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
