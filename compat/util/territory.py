"""The files that came with a launch file or a plan, and may be a stranger's."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path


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
