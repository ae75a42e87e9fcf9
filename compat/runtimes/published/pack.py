"""Writes the table in use as a published one."""

import hashlib
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from ... import __version__
from ...table.current import current_table, downstream
from ...table.directory import FORMAT, DataDirectory, update_error
from ...table.fetched import READER, RECEIPT, fetched_table
from ...table.profiles import HAND_KEPT_FILES, downstream_names
from ...table.upstream import UPSTREAM
from ...util import files
from . import archive
from .index import INDEX, Listing, format_index, parse_index


def pack_table(folder: Path) -> Listing:
    """Write an archive to a folder, and list it in the index there.

    The serial follows those of the index and of the table in use. An unchanged table keeps its serial.
    """
    table = current_table()
    mined = {UPSTREAM: table.folder}
    covers: dict[str, Any] = {UPSTREAM: table.timeline.newest}
    for name in downstream_names():
        mined[name] = downstream(name, table).folder
        covers[name] = downstream(name, table).releases[-1]["version"]
    try:
        packed = archive.pack(_contents(mined))
        digest = hashlib.sha256(packed).hexdigest()
        listed = []
        if (folder / INDEX).exists():
            listed = parse_index((folder / INDEX).read_bytes())
        serial = _serial(digest, listed)
        listing = Listing(
            format=FORMAT,
            reader=READER,
            serial=serial,
            built=datetime.now(UTC).date().isoformat(),
            file=f"table-{FORMAT}-{serial}.tar.zst",
            bytes=len(packed),
            sha256=digest,
            miner=__version__,
            covers=covers,
        )
        for_other_releases = [other for other in listed if (other.format, other.reader) != (FORMAT, READER)]
        files.write_atomically(folder / listing.file, packed)
        files.write_atomically(folder / INDEX, format_index([*for_other_releases, listing]))
    except OSError as error:
        message = f"The table cannot be packed into {folder}: {error.strerror}."
        raise update_error(message, "Name a folder that can be written.") from None
    return listing


def _contents(mined: dict[str, DataDirectory]) -> dict[str, bytes]:
    """The files to pack: all that is kept by hand, and each runtime's mined files."""
    data = files.data_folder()
    contents = {}
    for file in data.rglob("[!.]*.json"):
        name = file.relative_to(data).as_posix()
        runtime, _, _ = name.partition("/")
        is_mined = runtime in mined and file.name not in HAND_KEPT_FILES
        if not is_mined and name not in (*archive.OF_THE_CODE, RECEIPT):
            contents[name] = file.read_bytes()
    for runtime, folder in mined.items():
        for name in set(folder.files()) - HAND_KEPT_FILES:
            contents[f"{runtime}/{name}"] = folder.content(name)
    return contents


def _serial(digest: str, listed: list[Listing]) -> int:
    known = [(listing.serial, listing.sha256) for listing in listed]
    fetched = fetched_table()
    if fetched:
        known.append((fetched.receipt.serial, fetched.receipt.sha256))
    serial, its_digest = max(known, default=(0, ""))
    return serial if its_digest == digest else serial + 1
