"""The cache version: a hash of the contents of everything but a launch's own files that a result depends on.

Results are stored under it. A change to the code or to a support table therefore makes ggufcheck check again,
and nobody has to raise a version by hand. Where the files are, and their times and modes, do not count.
"""

import hashlib
import marshal
import os
import time
from binascii import b2a_base64
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache, lru_cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from .. import __version__
from ..util import files
from .fetched import fetched_table

_PACKAGE = "ggufcheck"
_LEFT_OUT = ("__pycache__", "mining")  # the miner's work shows in the tables
_PLAIN_MARSHAL_FORMAT = 2  # the last in which equal values always give equal bytes
_COARSEST_FILE_CLOCK_NS = 2_000_000_000
_DIGITS = 32
_URL_SAFE = str.maketrans("+/", "-_", "=\n")


class _Stamp(NamedTuple):
    """A file's name in the hash, and its status. While that is unchanged, so are its contents."""

    name: str
    path: str
    size: int
    modified_ns: int
    changed_ns: int
    """The last change of status, since copying a file can keep its time of modification."""


def cache_version() -> str:
    """The version under which results are stored now."""
    return _hash_of_lines([installed_hash(), updated_tables_hash(), *_fetched_table_names()])


def _fetched_table_names() -> list[str]:
    """What tells the fetched table from any other. Its files never change, so they need not be read."""
    table = fetched_table()
    return [table.receipt.sha256 + table.receipt.replaces] if table else []


def newer_data() -> Path | None:
    """The fetched table's folder, if it was found newer than the data of this very installation."""
    table = fetched_table()
    if table and table.receipt.replaces == installed_hash():
        return table.folder
    return None


def updated_tables_hash() -> str:
    """The hash of the user's own support tables. It is empty if there are none."""
    return hash_of_folders({"table": files.updated_tables()})


def hash_of_folders(folders: Mapping[str, Path]) -> str:
    """A hash of the files below some folders, which count under the names given. Empty if there are none.

    Reading the files would double the time of a repeated check, so the hash is remembered in the cache folder
    for as long as their stamps stay the same.
    """
    stamps = sorted(stamp for name, folder in folders.items() for stamp in _stamps(name, str(folder)))
    if not stamps:
        return ""
    return _remembered_hash(tuple(folders.values()), tuple(stamps))


@cache
def installed_hash() -> str:
    """The hash of the code, the shipped tables, and Jinja's version, which decides whether a template parses.

    Our own version would not do: an install from git changes the files and keeps the number.
    """
    code = _folder_of(_PACKAGE)
    own = _hash_of_wheel(code)
    if not own:
        folders = {_PACKAGE: code}
        for part in ("data", "migrations"):
            folder = _folder_of(f"{_PACKAGE}.{part}")
            if not folder.is_relative_to(code):  # as in a checkout
                folders[f"{_PACKAGE}/{part}"] = folder
        own = hash_of_folders(folders)
    jinja = find_spec("jinja2")
    if jinja and jinja.origin:  # its __init__.py states its version
        return own + _hash_of_file(jinja.origin)
    return own


def _folder_of(package: str) -> Path:
    folder, *_ = import_module(package).__path__
    return Path(folder)


def _hash_of_wheel(code: Path) -> str:
    """The package's `hash_of_folders`, from the hashes in its wheel's RECORD. Empty if there is none."""
    try:
        record = (code.parent / f"{_PACKAGE}-{__version__}.dist-info/RECORD").read_text("utf-8")
    except (OSError, ValueError):
        return ""
    rows = [row for row in record.splitlines() if row.startswith(f"{_PACKAGE}/")]
    for folder in _LEFT_OUT:
        part = f"/{folder}/"
        rows = [row for row in rows if part not in row]
    lines = []
    for row in rows:
        name_and_hash, _, _size = row.rpartition(",")
        if name_and_hash.endswith(","):  # a packager has left the hash out
            return ""
        lines.append(name_and_hash)
    return _hash_of_lines(lines) if lines else ""


def _stamps(name: str, folder: str) -> Iterator[_Stamp]:
    # There may be no such folder, or an update may be replacing it.
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if not entry.is_dir():
                with suppress(OSError):
                    status = entry.stat()
                    yield _Stamp(
                        name=f"{name}/{entry.name}",
                        path=entry.path,
                        size=status.st_size,
                        modified_ns=status.st_mtime_ns,
                        changed_ns=status.st_ctime_ns,
                    )
            elif entry.name not in _LEFT_OUT:
                yield from _stamps(f"{name}/{entry.name}", entry.path)


@lru_cache(maxsize=16)
def _remembered_hash(folders: tuple[Path, ...], stamps: tuple[_Stamp, ...]) -> str:
    """The hash of the files. A note in the cache folder holds a hash of their stamps, and then that hash."""
    note = files.cache_folder() / "hashes" / _hash_of_lines(map(str, folders))
    key = hashlib.sha256(marshal.dumps(list(map(tuple, stamps)), _PLAIN_MARSHAL_FORMAT)).hexdigest()
    with suppress(OSError, ValueError):
        noted_key, noted_hash = note.read_text("ascii").split()
        if noted_key == key and len(noted_hash) == _DIGITS:
            return noted_hash

    # A file that has only just changed could change again, and keep its stamp.
    last_change = max(max(stamp.modified_ns, stamp.changed_ns) for stamp in stamps)
    is_settled = abs(time.time_ns() - last_change) > _COARSEST_FILE_CLOCK_NS
    contents = _hash_of_lines(f"{stamp.name},{_hash_of_file(stamp.path)}" for stamp in stamps)
    if is_settled:
        with suppress(OSError):  # a note that cannot be written only costs time
            note.parent.mkdir(parents=True, exist_ok=True)
            note.write_text(f"{key} {contents}\n", "ascii")
    return contents


def _hash_of_file(path: str) -> str:
    """A file's hash as a wheel's RECORD writes it, so that a checkout and its wheel share their results."""
    try:
        digest = hashlib.sha256(Path(path).read_bytes()).digest()
    except OSError:
        return "unreadable"
    return "sha256=" + b2a_base64(digest).decode().translate(_URL_SAFE)


def _hash_of_lines(lines: Iterable[str]) -> str:
    text = "\n".join(sorted(lines))
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:_DIGITS]
