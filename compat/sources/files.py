"""What every source yields."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import NamedTuple

from ..model import Stream

ABSENT = "absent"
"""The `content` of a file that is known not to exist."""


class File(NamedTuple):
    """`beside` gives the file of another name in the same folder; opening it tells whether it exists.

    `content` changes whenever the bytes do, and is None where that is not known without reading them.
    """

    ref: str
    name: str
    open: Callable[[], AbstractContextManager[Stream]]
    beside: Callable[[str], "File"] | None = None
    content: str | None = None
    repo: str | None = None
    revision: str | None = None
    max_shards: int = 65_535
    """Lower where learning that a shard is absent costs a request."""
    projector: "File | None" = None
    """The projector that the runtime would fetch along with this model."""
    mtp: "File | None" = None
    """The draft that it would fetch if asked to draft with MTP."""
    remote: bool = True
    stored: bool = False
    """Whether the database is all that there is of it."""


class Selection(NamedTuple):
    """The files that a reference names, a shard set by its first. `listed`: a whole repo or folder."""

    files: tuple[File, ...]
    listed: bool = False
    warnings: tuple[str, ...] = ()
