"""Fetches a published table, verifies it, and puts it in force whole or not at all."""

import hashlib
import json
import os
import shutil
import tempfile
import time
from collections.abc import Mapping
from contextlib import suppress
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

from ... import __version__
from ...table import fetched
from ...table.cache_version import installed_hash
from ...table.directory import FORMAT, update_error
from ...table.downstream import version_key
from ...table.fetched import READER, RECEIPT, Receipt
from ...util import files
from ...util.formatting import format_size
from . import archive
from .address import read_file
from .index import INDEX, MAX_INDEX_BYTES, MAX_TABLE_BYTES, Listing, parse_index
from .verify import try_knowledge, verify_facts

_SECONDS_KEPT = 24 * 3600  # a running command may still be reading a table that has been superseded


class Offer(NamedTuple):
    """The newest table at an address that this release can read."""

    address: str
    listing: Listing
    is_new: bool
    warnings: tuple[str, ...]


def find_offer(address: str) -> Offer:
    """Read the index at an address. Raises InputError if it has no table to take, or only an older one."""
    listings = parse_index(read_file(address, INDEX, MAX_INDEX_BYTES))
    readable = [listing for listing in listings if listing.format == FORMAT and listing.reader <= READER]
    has_later = any(listing.format > FORMAT or listing.reader > READER for listing in listings)
    if not readable and has_later:
        raise update_error("The published table needs a later release of ggufcheck.", "Upgrade ggufcheck.")
    if not readable:
        raise update_error(f"That {INDEX} lists no table of format {FORMAT}, which this release reads.")
    listing = max(readable, key=attrgetter("serial"))
    warnings = ("A newer table needs a later release of ggufcheck.",) if has_later else ()

    present = fetched.fetched_table()
    if not present:
        return Offer(address=address, listing=listing, is_new=True, warnings=warnings)
    receipt = present.receipt
    if (listing.serial, listing.newest_build) < (receipt.serial, receipt.newest_build):
        raise update_error(
            f"The published table (serial {listing.serial}, to b{listing.newest_build}) is older than "
            f"the one in use (serial {receipt.serial}, to b{receipt.newest_build}).",
            f"To go back to it, first delete {files.fetched_tables()}.",
        )
    is_new = (listing.serial, listing.sha256) != (receipt.serial, receipt.sha256)
    return Offer(address=address, listing=listing, is_new=is_new, warnings=warnings)


def fetch_table(offer: Offer, *, builds_only: bool = False) -> None:
    """Download and verify a table, and put it in force. Any failure leaves the present one.

    It replaces the shipped data if it is newer in every way, and not `builds_only`. Otherwise it adds builds.
    """
    listing = offer.listing
    contents = archive.unpack(_download(offer.address, listing))
    store = files.fetched_tables()
    try:
        contents |= {name: (files.shipped_data() / name).read_bytes() for name in archive.OF_THE_CODE}
        store.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=store, ignore_cleanup_errors=True) as work:
            # It is laid out as under $XDG_DATA_HOME, so that a trial can run with it in force.
            staged = Path(work, store.parent.name, store.name, _next_name(store, listing))
            _write(staged, contents)
            covers_shipped = verify_facts(staged)
            is_as_recent = listing.reader == READER and version_key(listing.miner) >= version_key(__version__)
            replaces = covers_shipped and is_as_recent and not builds_only
            receipt = Receipt(
                serial=listing.serial,
                newest_build=listing.newest_build,
                reader=listing.reader,
                sha256=listing.sha256,
                replaces=installed_hash() if replaces else "",
            )
            _write(staged, {RECEIPT: json.dumps(receipt._asdict()).encode()})
            if replaces:
                try_knowledge(staged, data_home=Path(work))
            _move_in(staged, store)
    except OSError as error:
        raise update_error(f"The support table cannot be written to {store}: {error.strerror}.") from None
    fetched.look_again()


def _download(address: str, listing: Listing) -> bytes:
    if listing.bytes > MAX_TABLE_BYTES:
        raise update_error(f"The published table is larger than {format_size(MAX_TABLE_BYTES)}.")
    packed = read_file(address, listing.file, listing.bytes)
    if hashlib.sha256(packed).hexdigest() != listing.sha256:
        raise update_error(f"{listing.file} is damaged: its SHA-256 is not the one in {INDEX}.")
    return packed


def _next_name(store: Path, listing: Listing) -> str:
    """A name for a table's folder that sorts after the others."""
    numbers = [int(folder.name[:8]) for folder in store.glob("[0-9]" * 8 + "-*")]
    return f"{max(numbers, default=0) + 1:08}-{listing.sha256[:16]}"


def _write(folder: Path, contents: Mapping[str, bytes]) -> None:
    """Write files through to the disk, so that a power cut after the rename leaves none of them empty."""
    for name, content in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        with (folder / name).open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())


def _move_in(staged: Path, store: Path) -> None:
    """Put a table in force. Earlier ones but the last go after a day, as does what a killed update left."""
    previous = fetched.fetched_table()
    target = store / staged.name
    try:
        staged.rename(target)
    except OSError:
        if not target.is_dir():  # otherwise another update has been quicker, with the same table
            raise
    for other in store.iterdir():
        with suppress(OSError):
            if previous and other == previous.folder:
                other.touch()  # its day starts now
            elif time.time() - other.stat().st_mtime > _SECONDS_KEPT:
                (other / RECEIPT).unlink(missing_ok=True)
                shutil.rmtree(other)
