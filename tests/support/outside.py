"""What a command leaves behind, seen from outside it."""

import re
import sqlite3
import sys
from contextlib import closing

import requests

from support import CASES, ROOT

GGUFCHECK = [sys.executable, "-c", "from ggufcheck.commands import main; main()"]


def rows(path, sql):
    with closing(sqlite3.connect(path)) as db, db:
        return db.execute(sql).fetchall()


def dump(path):
    """Every view's rows, as dicts, in the order of their first columns."""
    with closing(sqlite3.connect(path)) as db:
        db.row_factory = sqlite3.Row
        views = [name for (name,) in db.execute("SELECT name FROM sqlite_master WHERE type = 'view'")]
        return {view: [*map(dict, db.execute(f"SELECT * FROM {view} ORDER BY 1, 2, 3"))] for view in views}


def restored(revision, path):
    """A database as the release with this format version wrote it."""
    with closing(sqlite3.connect(path)) as db:
        db.executescript((CASES / "databases" / f"{revision}.sql").read_text("utf-8"))
    return path


def queries_of(page):
    """The SQL statements in a page of the manual."""
    text = (ROOT / "docs" / page).read_text("utf-8")
    blocks = re.findall(r"(?s)```sql\n(.*?)```", text)
    return [statement for block in blocks for statement in block.split(";") if statement.strip()]


def stats(url, reset=False):
    """The traffic of a loopback hub."""
    return requests.get(f"{url}/_stats?reset={reset}", timeout=5).json()
