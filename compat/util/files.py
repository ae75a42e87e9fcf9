"""Files: where ggufcheck keeps its own, and how it opens those that a stranger names.

The XDG variables count on every system, so that a test or a container can redirect everything.
"""

import errno
import json
import os
import re
import stat
from collections.abc import Iterable
from contextlib import suppress
from importlib import import_module
from io import FileIO
from pathlib import Path
from typing import Any


def default_database() -> Path:
    """The database that commands use unless they are given another."""
    return _user_data_folder() / "ggufcheck.db"


def updated_tables() -> Path:
    """The folder to which `runtimes update` writes support tables."""
    return _user_data_folder() / "table"


def fetched_tables() -> Path:
    """The folder in which `runtimes update` keeps the published tables that it has fetched."""
    return _user_data_folder() / "fetched-tables"


def registry_file() -> Path:
    """The file in which `runtimes add` records names."""
    return _user_data_folder() / "runtimes.json"


def cache_folder() -> Path:
    """The folder for what can be made again: git clones, mined source trees and probe results."""
    base = os.environ.get("XDG_CACHE_HOME", "").strip()
    if base:
        return Path(base, "ggufcheck")
    import platformdirs

    return platformdirs.user_cache_path("ggufcheck", appauthor=False)


def _user_data_folder() -> Path:
    base = os.environ.get("XDG_DATA_HOME", "").strip()
    if base:
        return Path(base, "ggufcheck")
    import platformdirs

    return platformdirs.user_data_path("ggufcheck", appauthor=False)


def data_folder() -> Path:
    """The data in force: that of a fetched table if it is newer, or else the shipped data."""
    if not os.path.isdir(fetched_tables()):  # noqa: PTH112 (never raises)
        return shipped_data()
    from ..table.cache_version import newer_data

    return newer_data() or shipped_data()


def shipped_data() -> Path:
    """The data that is installed with ggufcheck."""
    folder, *_ = import_module("ggufcheck.data").__path__
    return Path(folder)


def read_knowledge(name: str) -> Any:
    """The content of a JSON file in data/."""
    return json.loads((data_folder() / name).read_bytes())


def write_atomically(file: Path, content: bytes) -> None:
    """Write a file whole or not at all, so that no reader sees a part of it. Makes its folder if need be."""
    file.parent.mkdir(parents=True, exist_ok=True)
    temporary = file.with_name(f".{file.name}.{os.getpid()}")
    try:
        temporary.write_bytes(content)
        temporary.replace(file)
    finally:
        temporary.unlink(missing_ok=True)


def is_inherited_stream(path: str) -> bool:
    """Tell whether a path stands for a stream that the process was given, such as a shell's <(...)."""
    return re.fullmatch(r"/dev/stdin|/(?:dev|proc/self)/fd/\d+", path) is not None


def open_regular(path: Path) -> FileIO:
    """Open a regular file. Raises OSError for a pipe, a socket or a device."""
    mode = path.stat().st_mode
    if not stat.S_ISREG(mode) and not stat.S_ISDIR(mode):
        raise OSError(errno.EINVAL, "it is a pipe, socket or device, not a regular file")
    return FileIO(path, opener=_without_waiting)


def _without_waiting(path: str, flags: int) -> int:
    """Some files of the kernel pass for regular ones, and would wait for data."""
    return os.open(path, flags | getattr(os, "O_NONBLOCK", 0))


class Territory:
    """Everything in the folders of some files, and in the git work trees around them. Links are followed."""

    def __init__(self, files: Iterable[str | Path]) -> None:
        self._roots: list[Path] = []
        for file in files:
            folders = [Path(os.path.realpath(Path(file).parent)), Path(os.path.realpath(file)).parent]
            if not os.path.isfile(file):  # noqa: PTH113 (it was piped in, probably from the current folder)
                folders = [Path.cwd()]
            for folder in folders:
                work_trees = (above for above in folder.parents if os.path.lexists(above / ".git"))
                self._roots += [folder, *work_trees]

    def __contains__(self, path: str | Path) -> bool:
        real = Path(os.path.realpath(path))
        return any(_is_same(place, root) for place in (real, *real.parents) for root in self._roots)


def _is_same(one: Path, other: Path) -> bool:
    """Names alone do not tell, on a file system that ignores their case."""
    with suppress(OSError, ValueError):
        return one.samefile(other)
    return False
