"""The views that users query, and the rows of those that only repeat the support table."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..store.database import Transaction
from ..table.builds import build_rows
from ..table.current import ALL_RUNTIMES, current_table, support_rows

Rows = Sequence[Mapping[str, Any]]

VIEWS = (
    "models",
    "tensors",
    "tensor_types",
    "metadata",
    "checks",
    "findings",
    "runs",
    "measurements",
    "model_builds",
    "builds",
    "runtime_support",
    "advisories",
    "errors",
)
_BUILDS_AND_ADVISORIES = "builds and advisories"  # in place of a runtime, in the table `support_source`


def named_in(sql: str) -> list[str]:
    """Return the views whose names are words of a statement."""
    words = set(re.findall(r"\w+", sql.lower()))
    return [view for view in VIEWS if view in words]


def _support() -> Rows:
    return [row for runtime in ALL_RUNTIMES for row in support_rows(runtime)]


def _builds() -> Rows:
    return list(build_rows(current_table()))


def _advisories() -> Rows:
    return [row._asdict() for row in current_table().advisories.rows()]


CURRENT_ROWS: dict[str, Callable[[], Rows]] = {
    "runtime_support": _support,
    "builds": _builds,
    "advisories": _advisories,
}
"""By view, what gives its rows from the support table in use."""


def save_builds_and_advisories(transaction: Transaction, cache_version: str) -> None:
    """Store the rows of these two views, unless that has been done under this cache version."""
    query = "SELECT 1 FROM support_source WHERE runtime = ? AND surveyor = ?"
    if transaction.run(query, _BUILDS_AND_ADVISORIES, cache_version):
        return
    for table, rows in (("build", _builds()), ("advisory", _advisories())):
        transaction.run(f"DELETE FROM {table}")
        transaction.insert_all(table, rows)
    source = {"runtime": _BUILDS_AND_ADVISORIES, "surveyor": cache_version}
    transaction.insert("support_source", source, on_conflict="REPLACE")
