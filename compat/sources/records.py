"""The records that every source returns."""

import posixpath
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple

from ..errors import InputError
from ..header.records import Stream
from ..util.formatting import format_size

MISSING_FILE = "absent"
"""The `content` of a file that is known not to exist."""
# What the name of a draft's side file holds, and the values of --spec-type that ask for it. Without any
# value, the first kind that a repo has is taken.
DRAFT_TYPES = {
    "mtp-": ("draft-mtp",),
    "dspark-": ("draft-dspark",),
    "dflash-": ("draft-dflash", "draft-dflash2", "draft-lilicorr"),
    "eagle3-": ("draft-eagle3",),
}


class File(NamedTuple):
    """One file on disk, on a server or in the database. Nothing is read until it is opened."""

    ref: str
    """Its reference, as it is shown and stored."""
    name: str
    open: Callable[[], AbstractContextManager[Stream]]
    """Opens it, or raises InputError."""
    beside: Callable[[str], "File"] | None = None
    """Gives the file of another name in the same folder, which need not exist."""
    content: str | None = None
    """An id that changes whenever the bytes do. None if the source gives none without a read."""
    repo: str | None = None
    revision: str | None = None
    max_shards: int = 65_535
    """The most shards to look for. Lower where each missing shard costs a request."""
    projector: "File | None" = None
    """The projector that the runtime would download with this model."""
    side_drafts: tuple["File", ...] = ()
    """The drafts that it would download, each if --spec-type asks for its kind."""
    adapters: tuple["File", ...] = ()
    """The LoRA adapters that come with this model."""
    draft: "File | None" = None
    """The draft model that comes with it."""
    flags: tuple[str, ...] = ()
    """The settings that come with it, as llama-server's flags."""
    prompt_format: str | None = None
    """As in `Launch`."""
    bundled: bool = False
    """Whether its projector, adapters and draft are always loaded, as those of an Ollama manifest are."""
    remote: bool = True
    stored: bool = False
    """Whether it comes from the database, without its source being asked."""

    def read(self, limit: int) -> bytes:
        """All of a small file. Raises InputError if it has more than `limit` bytes."""
        data = bytearray()
        with self.open() as stream:
            while max(len(data), stream.size or 0) <= limit:
                chunk = stream.read(limit - len(data))
                if not chunk:
                    return bytes(data)
                data += chunk
        raise InputError("unreadable", f"It is over the limit of {format_size(limit)}.", ref=self.ref)


class Listing(NamedTuple):
    """Everything that a folder or repo holds now. It tells which stored files have been removed."""

    prefix: str
    """How the refs of its files start, up to and including the last separator."""
    present: frozenset[str]
    """The ref of every file in it, GGUF or not."""
    skipped: tuple[str, ...] = ()
    """The prefixes of subfolders whose contents are unknown: unreadable, hidden or perhaps not mounted."""

    def is_gone(self, ref: str) -> bool:
        """Whether a file that once had this ref is certainly no longer there."""
        return ref.startswith(self.prefix) and ref not in self.present and not ref.startswith(self.skipped)


class Selection(NamedTuple):
    """The files that a reference names. The first shard stands for a split model."""

    files: tuple[File, ...]
    listed: bool = False
    """Whether the reference is a repo or folder, as opposed to one model."""
    warnings: tuple[str, ...] = ()
    listing: Listing | None = None
    """Set only if a folder, or a repo's main branch, was just listed at its source."""
    errors: tuple[InputError, ...] = ()
    """One for each subfolder that could not be read. The other files can still be checked."""


class PresetsError(InputError):
    """A repo has a preset.ini, which the build's -hf takes in the place of a model."""

    def __init__(self, file: File) -> None:
        message = (
            "This build takes the repo's preset.ini in the place of a model, which is not followed here."
        )
        super().__init__(
            "preset",
            message,
            "Check the repo with llama-server on this build alone, or a model that the file names.",
            file.ref,
        )
        self.file = file


class NoGgufError(InputError):
    """A folder or repo holds no GGUF file. `selection` has no files, but has the listing and the errors."""

    def __init__(self, message: str, fix: str, selection: Selection) -> None:
        super().__init__("no-gguf", message, fix)
        self.selection = selection


def draft_types(path: str) -> Sequence[str]:
    """The values of --spec-type that ask for a side file of this name. For any other file there are none."""
    return next((types for mark, types in DRAFT_TYPES.items() if mark in posixpath.basename(path)), ())
