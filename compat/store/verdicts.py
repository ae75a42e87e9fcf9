"""Checks with their findings, and the copy of the support table that SQL users see."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypedDict

from ..model import Result, Summary
from ..util.secrets import masked
from .database import Database, Transaction
from .packing import DECODE_ERRORS, pack_result, unpack_result


class SupportRow(TypedDict):
    """A row of the view `runtime_support`: the builds or releases of a runtime that have one feature."""

    runtime: str
    kind: str
    name: str
    first_build: int | None
    first_release: str | None
    first_build_without: int | None
    first_release_without: str | None


SupportRows = Callable[[str], Sequence[SupportRow]]
"""Given a runtime's name, returns its rows of the view `runtime_support`."""


def cached_result(database: Database, model_id: int, summary: Summary, cache_key: str) -> Result | None:
    """Return the result that was saved under this key, unless it is damaged."""
    query = "SELECT answer FROM verdict WHERE model_id = ? AND question = ?"
    for (packed,) in database.rows(query, model_id, cache_key):
        try:
            return unpack_result(packed, summary)
        except DECODE_ERRORS:
            return None
    return None


def confirm(transaction: Transaction, model_id: int, summary: Summary, cache_key: str) -> None:
    """Record that a cached result was used again just now."""
    statement = "UPDATE verdict SET checked_at = ?, revision = ? WHERE model_id = ? AND question = ?"
    transaction.run(statement, transaction.now, summary.revision, model_id, cache_key)


def save(
    transaction: Transaction,
    model_id: int,
    result: Result,
    *,
    program: str,
    flags: str,
    settings: str,
    cache_key: str | None,
) -> None:
    """Store a check, in place of any earlier one of the same launch. A `cache_key` makes it reusable."""
    result = masked(result)
    row: dict[str, object] = {
        "model_id": model_id,
        "runtime": result.runtime_name,
        "program": program,
        "flags": masked(flags),
        "settings": masked(settings),
        "verdict": result.verdict,
        "checked_at": transaction.now,
        "revision": result.model.revision,
        "build": result.runtime.build,
    }
    if cache_key:
        row["question"] = cache_key
        row["answer"] = pack_result(result)
    verdict_id = transaction.insert("verdict", row, on_conflict="REPLACE")
    findings = [
        {
            "verdict_id": verdict_id,
            "position": position,
            "code": finding.code,
            "effect": finding.effect,
            "message": finding.message,
            "prints": finding.prints,
            "fix": finding.fix,
        }
        for position, finding in enumerate(result.findings)
    ]
    transaction.insert_all("verdict_finding", findings)


def save_support(
    transaction: Transaction, cache_version: str, runtimes: Iterable[str], rows_of: SupportRows
) -> None:
    """Store what these runtimes support, where that is not yet stored under this cache version."""
    query = "SELECT 1 FROM support_source WHERE runtime = ? AND surveyor = ?"
    for runtime in runtimes:
        if transaction.run(query, runtime, cache_version):
            continue
        transaction.run("DELETE FROM support WHERE runtime = ?", runtime)
        transaction.insert_all("support", rows_of(runtime))
        source = {"runtime": runtime, "surveyor": cache_version}
        transaction.insert("support_source", source, on_conflict="REPLACE")


def has_support(database: Database, cache_version: str, runtimes: Iterable[str]) -> bool:
    """Tell whether `save_support` would find nothing to do."""
    stored = database.rows("SELECT runtime FROM support_source WHERE surveyor = ?", cache_version)
    return set(runtimes) <= {runtime for (runtime,) in stored}
