"""Path maps, which say where the files that a launch file names for another machine are found."""

import os
import posixpath
import re
from collections.abc import Iterable, Mapping
from pathlib import PurePosixPath
from typing import NamedTuple

from ..errors import InputError

HUB_PREFIX = "hf:"
_DRIVE = r"[A-Za-z]:(?:/|$)"


class PathMap(NamedTuple):
    """Paths under `source` are read from `target`, which is an absolute path or an hf: reference."""

    source: str
    target: str


def parse_maps(given: Mapping[str, "str | os.PathLike[str]"] | Iterable[str] | str) -> tuple[PathMap, ...]:
    """Parse FROM=TO texts, or a mapping from FROM to TO."""
    if isinstance(given, Mapping):
        pairs = [(str(source), str(target)) for source, target in given.items()]
    else:
        pairs = [str(text).partition("=")[::2] for text in ([given] if isinstance(given, str) else given)]
    return tuple(_parse(source, target) for source, target in pairs)


def _parse(source: str, target: str) -> PathMap:
    if not source or not target:
        message = "A map needs both a FROM and a TO."
        raise InputError(
            "bad-reference", message, "Write it as --map /srv/models=./models.", source or target
        )
    if not target.startswith(HUB_PREFIX):
        target = _absolute(target)
        if not os.path.lexists(target):
            message = "There is no such folder to map to."
            raise InputError("not-found", message, "Give a folder, or hf:OWNER/REPO.", target)
    is_rooted = re.match(f"/|{_DRIVE}", source.replace("\\", "/"))
    return PathMap(source=source if is_rooted else _absolute(source), target=target)


def mapped(maps: Iterable[PathMap], *names: str) -> str | None:
    """Return where a file is read from, given the paths that name it. The longest source that fits counts."""
    paths = list(map(_comparable, names))
    for source, target in sorted(maps, key=lambda path_map: -len(_comparable(path_map.source).parts)):
        folder = _comparable(source)
        for path in paths:
            if path.is_relative_to(folder):
                return "/".join([target.rstrip("/"), *path.relative_to(folder).parts])
    return None


def _absolute(path: str) -> str:
    return os.path.abspath(os.path.expanduser(path))  # noqa: PTH100, PTH111 (these never raise)


def _comparable(path: str) -> PurePosixPath:
    return PurePosixPath(posixpath.normpath(path.replace("\\", "/")))
