"""The published table that `runtimes update` fetched last.

Each has a folder of its own, which appears by one rename and never changes. A process keeps to the one that
it found first, so an update never gives it half of each.
"""

import json
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from ..util import files

READER = 1
"""Raised whenever data/ gains what earlier code would misread: a kind of fact, a formula's name, a field."""

RECEIPT = "receipt.json"


class Receipt(NamedTuple):
    """Which table a folder holds."""

    serial: int
    newest_build: int
    reader: int
    sha256: str
    replaces: str
    """The hash of the installation whose shipped data it stands in for. To any other it only adds builds."""


class FetchedTable(NamedTuple):
    """A folder with the contents of data/, and its receipt."""

    folder: Path
    receipt: Receipt


def fetched_table() -> FetchedTable | None:
    """The fetched table that this process uses, if there is one."""
    table = _newest_in(files.fetched_tables())
    if table and not table.folder.is_dir():  # the process has outlived it
        look_again()
        return _newest_in(files.fetched_tables())
    return table


def look_again() -> None:
    """Go over to the table that was fetched last."""
    _newest_in.cache_clear()


def describe_table() -> dict[str, int | None]:
    """The JSON object `table`. Its serial is None if no table was fetched."""
    table = fetched_table()
    return {"serial": table.receipt.serial if table else None}


@cache
def _newest_in(store: Path) -> FetchedTable | None:
    for folder in sorted(store.glob("[0-9]*"), reverse=True):
        with suppress(OSError, TypeError, ValueError):
            receipt = Receipt(**json.loads((folder / RECEIPT).read_bytes()))
            if receipt.reader <= READER:
                return FetchedTable(folder=folder, receipt=receipt)
    return None
