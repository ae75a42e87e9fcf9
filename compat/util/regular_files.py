"""Opens files for reading without ever waiting for a pipe or a device that a stranger's file names."""

import errno
import os
import re
import stat
from io import FileIO
from pathlib import Path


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
