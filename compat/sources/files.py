"""What every source yields."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass

from ..model import Stream

STEP = 256 << 10
"""The most that a stream returns at once, and the least that it asks a server for."""


@dataclass(frozen=True)
class File:
    """`beside` gives the file of another name in the same folder; opening it tells whether it exists."""

    ref: str
    name: str
    open: Callable[[], AbstractContextManager[Stream]]
    beside: Callable[[str], "File"] | None = None
    repo: str | None = None
    revision: str | None = None
    max_shards: int = 65_535
    """Lower where learning that a shard is absent costs a request."""
    projector: "File | None" = None
    """The projector that the runtime would fetch along with this model."""


@dataclass(frozen=True)
class Selection:
    """The files that a reference names, a shard set by its first. `listed`: a whole repo or folder."""

    files: tuple[File, ...]
    listed: bool = False
    warnings: tuple[str, ...] = ()
