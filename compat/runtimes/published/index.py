"""index.json, which lists the newest published table for each format and reader."""

import json
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from ...table.directory import update_error
from ...table.upstream import UPSTREAM

INDEX = "index.json"
MAX_INDEX_BYTES = 1 << 20
MAX_TABLE_BYTES = 64 << 20
_SCHEMA = 1


class Listing(NamedTuple):
    """One table in the index."""

    format: int
    reader: int
    serial: int
    built: str
    file: str
    bytes: int
    sha256: str
    miner: str
    """The version of ggufcheck that packed it."""
    covers: dict[str, Any]
    """The newest build of llama.cpp, and the newest release of each other runtime."""

    @property
    def newest_build(self) -> int:
        """The newest analysed build of llama.cpp."""
        return int(self.covers[UPSTREAM])


def parse_index(content: bytes) -> list[Listing]:
    """The tables in an index. Raises InputError if it is none."""
    try:
        document = json.loads(content)
        if document["schema"] > _SCHEMA:
            raise update_error(f"That {INDEX} needs a later release of ggufcheck.", "Upgrade ggufcheck.")
        return [_listing(entry) for entry in document["tables"]]
    except (KeyError, RecursionError, TypeError, ValueError):
        fix = "Check the address, and that no proxy or login page is in the way."
        raise update_error(f"That {INDEX} is not an index of support tables.", fix) from None


def format_index(listings: Iterable[Listing]) -> bytes:
    """The content of an index of these tables."""
    document = {"schema": _SCHEMA, "tables": [listing._asdict() for listing in listings]}
    return json.dumps(document, indent=1).encode() + b"\n"


def _listing(entry: Any) -> Listing:
    """Read one entry. Fields that a later release adds are ignored."""
    listing = Listing(**{field: entry[field] for field in Listing._fields})
    numbers = (listing.format, listing.reader, listing.serial, listing.bytes, listing.covers[UPSTREAM])
    if not all(type(number) is int and number >= 0 for number in numbers):
        raise ValueError("not a count")
    if not all(re.fullmatch(r"\w[\w.:+-]*", text) for text in (listing.file, listing.built, listing.miner)):
        raise ValueError("not a plain name")
    if not re.fullmatch(r"[0-9a-f]{64}", listing.sha256):
        raise ValueError("not a digest")
    return listing
