"""The source for files and folders on disk."""

import os
import re
import stat
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from io import FileIO
from pathlib import Path

from ..errors import ASK_CONVERTIBLE, InputError
from ..header.records import Stream
from ..util.files import open_regular
from .records import MISSING_FILE, File, Listing, NoGgufError, Selection
from .references import format_ref

_READ_BYTES = 1 << 18
_COARSEST_CLOCK_SECONDS = 2  # FAT's
_CHECK_PERMISSIONS = "Check the path and its permissions."


def select(path: Path) -> Selection:
    """Select one file, or every model in a folder and its subfolders."""
    if not os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises on a name that is too long)
        return Selection(files=(file(path),))
    from . import choose

    walk = _FolderWalk(path)
    # Names that start with "._" are macOS's resource forks.
    candidates = [str(found) for found in walk.files if not found.name.startswith("._")]
    selection = Selection(
        files=tuple(file(Path(model)) for model in choose.ggufs(candidates)),
        listed=True,
        listing=walk.listing(),
        errors=tuple(walk.errors),
    )
    if not selection.files:
        fix = "Name the file itself."
        if any(name.endswith((".safetensors", "config.json")) for name in candidates):
            fix = f"It holds a model that is not converted yet. {ASK_CONVERTIBLE}"
        raise NoGgufError("This folder holds no .gguf file.", fix, selection)
    return selection


def file(path: Path) -> File:
    """Describe the file at a path, which need not exist."""

    def beside(name: str) -> File:
        return file(path.with_name(name))

    # Links stay unresolved: in a hub cache only the links carry the shards' names.
    return File(
        ref=format_ref(path),
        name=path.name,
        open=partial(_open, path, open_regular),
        beside=beside,
        content=_content_id(path),
        remote=False,
    )


def stream(path: Path) -> File:
    """Describe a pipe that the user gave on purpose."""
    return file(path)._replace(open=partial(_open, path, FileIO))


def folder_prefix(folder: Path) -> str:
    """How the refs of the files in a folder start."""
    return format_ref(folder).rstrip(os.sep) + os.sep


class _FolderWalk:
    """The files in a folder and its subfolders, and the subfolders whose contents are unknown."""

    def __init__(self, root: Path) -> None:
        self.files: list[Path] = []
        self.errors: list[InputError] = []
        self._root = root
        self._skipped: list[Path] = []
        self._visited = {os.path.realpath(root)}
        for folder_name, subfolders, names in os.walk(root, onerror=self._on_error, followlinks=True):
            folder = Path(folder_name)
            if not subfolders and not names:
                self._skipped.append(folder)  # a mount point looks like this while nothing is mounted
            subfolders[:] = self._subfolders_to_enter(folder, subfolders)
            for name in sorted(names):
                self._add_file(folder / name)

    def listing(self) -> Listing | None:
        if self._root in self._skipped:
            return None
        return Listing(
            prefix=folder_prefix(self._root),
            present=frozenset(format_ref(path) for path in self.files),
            skipped=tuple(folder_prefix(folder) for folder in self._skipped),
        )

    def _add_file(self, path: Path) -> None:
        self.files.append(path)
        # A broken link may lead to a folder on a drive that is not mounted.
        if os.path.islink(path) and not os.path.exists(path):  # noqa: PTH110, PTH114 (these never raise)
            self._skipped.append(path)

    def _subfolders_to_enter(self, folder: Path, names: list[str]) -> list[str]:
        """Leave out hidden folders, and those already reached by another name: links can loop."""
        visible = [name for name in sorted(names) if not name.startswith(".")]
        name_by_target = {os.path.realpath(folder / name): name for name in visible}
        entered = [name for target, name in name_by_target.items() if target not in self._visited]
        self._visited.update(name_by_target)
        self._skipped += [folder / name for name in sorted(set(names) - set(entered))]
        return entered

    def _on_error(self, error: OSError) -> None:
        folder = Path(error.filename)
        message = f"This folder cannot be read: {error.strerror}."
        if folder == self._root:
            raise InputError("unreadable", message, _CHECK_PERMISSIONS)
        self._skipped.append(folder)
        # Only root can read the lost+found at the top of a Linux drive, and it holds no one's models.
        if folder.name not in ("lost+found", "System Volume Information"):
            self.errors.append(InputError("unreadable", message, _CHECK_PERMISSIONS, ref=format_ref(folder)))


def _content_id(path: Path) -> str | None:
    """Identify a file's content by its size and times, or give None if these could miss a change.

    The time of the last status change is included because a copy can keep the modification time.
    """
    try:
        status = path.stat()
    except FileNotFoundError:
        return MISSING_FILE
    except (OSError, ValueError):
        return None
    if not stat.S_ISREG(status.st_mode):
        return None
    has_coarse_clock = status.st_mtime_ns % 10**7 == 0
    if has_coarse_clock and abs(time.time() - status.st_mtime) < _COARSEST_CLOCK_SECONDS:
        return None
    path_hash = zlib.crc32(os.fsencode(os.path.realpath(path)))
    return f"file:{path_hash:x}:{status.st_ino}:{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


class _DiskStream:
    """An open file as a `Stream`. A pipe has no size."""

    def __init__(self, file: FileIO) -> None:
        self._file = file
        self.size: int | None = None
        status = os.fstat(file.fileno())
        if stat.S_ISREG(status.st_mode):
            self.size = status.st_size

    def read(self, count: int) -> bytes:
        return self._file.read(_READ_BYTES) or b""

    def seek(self, position: int, count: int) -> None:
        self._file.seek(position)


@contextmanager
def _open(path: Path, open_file: Callable[[Path], FileIO]) -> Iterator[Stream]:
    try:
        with open_file(path) as opened:
            yield _DiskStream(opened)
    except FileNotFoundError:
        if path.is_symlink():
            message = "It is a link to a file that no longer exists."
            raise InputError("not-found", message, "Download it again.") from None
        fix = "Check the path. For a repo on the hub, write hf:OWNER/REPO."
        if re.fullmatch(r"\w[\w.-]+:\w[\w.-]*", str(path)):
            fix = f"For a model of Ollama's, write ollama:{path}."
        raise InputError("not-found", "No such file or folder.", fix) from None
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError("unreadable", f"It cannot be read: {reason}.", _CHECK_PERMISSIONS) from None
