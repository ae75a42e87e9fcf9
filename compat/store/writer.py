"""A check's writes, through sqlite3 to spare the import of SQLAlchemy. A test holds it to the schema."""

import json
import shlex
import sqlite3
from collections.abc import Sequence
from contextlib import closing
from datetime import UTC, datetime
from importlib import resources
from pathlib import Path
from typing import Any

from ..model import Result, Summary

REVISIONS = ("0001",)
"""Every format version, oldest first."""
_LOCK_WAIT = 15


class StoreError(Exception):
    """The database was left as it was."""


class Store:
    def __init__(self, path: Path) -> None:
        self.path = path

    def save(self, model: Summary, results: Sequence[Result] = (), flags: Sequence[str] = ()) -> None:
        """Replace a model's facts, and its verdicts for these runtimes and flags, in one transaction."""
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(self.path, timeout=_LOCK_WAIT, isolation_level=None)) as db:
                if _revision(db) not in (None, REVISIONS[-1]):
                    from .migrate import upgrade

                    upgrade(self.path, _LOCK_WAIT)
                db.execute("PRAGMA foreign_keys = ON")
                with db:
                    db.execute("BEGIN IMMEDIATE")
                    if _revision(db) is None:
                        _create(db)
                    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
                    model_id = _save_model(db, model, now)
                    for result in results:
                        _save_result(db, model_id, result, shlex.join(flags), now)
        except (OSError, sqlite3.Error) as error:
            raise StoreError(getattr(error, "strerror", None) or str(error)) from error


def _revision(db: sqlite3.Connection) -> str | None:
    """The database's format version; None if it is empty."""
    tables = {name for (name,) in db.execute("SELECT name FROM sqlite_master")}
    if not tables:
        return None
    if not {"alembic_version", "verdict_finding"} <= tables:
        raise StoreError("it is another program's database")
    (revision,) = db.execute("SELECT max(version_num) FROM alembic_version").fetchone()
    if revision not in REVISIONS:
        raise StoreError("it was written by a newer ggufcheck")
    return str(revision)


def _create(db: sqlite3.Connection) -> None:
    script = (resources.files("ggufcheck.migrations") / "current.sql").read_text("utf-8")
    for statement in script.split(";"):  # executescript would end the transaction
        db.execute(statement)


def _insert(db: sqlite3.Connection, table: str, rows: list[dict[str, Any]], tail: str = "") -> int:
    """Returns the last row's id."""
    if not rows:
        return 0
    statement = f"INSERT INTO {table} ({', '.join(rows[0])}) VALUES ({', '.join('?' * len(rows[0]))}) {tail}"
    db.executemany(statement, ([_storable(value) for value in row.values()] for row in rows))
    return int(db.execute("SELECT last_insert_rowid()").fetchone()[0])


def _storable(value: Any) -> Any:
    if isinstance(value, str):  # a file name need not be valid Unicode
        return value.encode("utf-8", "backslashreplace").decode()
    return None if isinstance(value, int) and value.bit_length() > 63 else value


def _save_model(db: sqlite3.Connection, model: Summary, now: str) -> int:
    tokenizer = model.tokenizer
    row = {
        **{
            name: getattr(model, name)
            for name in ("ref", "repo", "revision", "kind", "architecture", "quant")
        },
        **{
            name: getattr(model, name)
            for name in ("size_bytes", "parameters", "block_count", "context_length", "mtp_layers")
        },
        "file": model.files[0],
        "tokenizer_model": tokenizer and tokenizer.model,
        "pre_tokenizer": tokenizer and tokenizer.pre,
        "vocab_size": tokenizer and tokenizer.vocab_size,
        "read_at": now,
    }
    _insert(
        db, "model", [row], "ON CONFLICT (ref) DO UPDATE SET " + ", ".join(f"{c} = excluded.{c}" for c in row)
    )
    (model_id,) = db.execute("SELECT id FROM model WHERE ref = ?", (_storable(model.ref),)).fetchone()
    db.execute("DELETE FROM model_type WHERE model_id = ?", (model_id,))
    db.execute("DELETE FROM model_key WHERE model_id = ?", (model_id,))
    types = model.tensor_types.items()
    _insert(
        db, "model_type", [{"model_id": model_id, "type": name, **share._asdict()} for name, share in types]
    )
    values = {
        k: v if isinstance(v, str) else json.dumps(v, ensure_ascii=False) for k, v in model.metadata.items()
    }
    _insert(
        db, "model_key", [{"model_id": model_id, "key": key, "value": value} for key, value in values.items()]
    )
    return int(model_id)


def _runtime_name(result: Result) -> str:
    """One spelling for a runtime, however it was named."""
    runtime = result.runtime
    if runtime.name != "llama.cpp":
        return f"{runtime.name}:{runtime.version}"
    return f"b{runtime.build}" if runtime.build and result.evidence == "table" else runtime.version


def _save_result(db: sqlite3.Connection, model_id: int, result: Result, flags: str, now: str) -> None:
    runtime = result.runtime
    launch = {
        "model_id": model_id,
        "runtime": _runtime_name(result),
        "flags": flags,
    }
    db.execute(
        "DELETE FROM verdict WHERE model_id = ? AND runtime = ? AND flags = ?",
        [*map(_storable, launch.values())],
    )
    row = {
        **launch,
        "verdict": result.verdict,
        "checked_at": now,
        "revision": result.model.revision,
        "build": runtime.build,
    }
    verdict_id = _insert(db, "verdict", [row])
    columns = ("code", "effect", "message", "prints", "fix")
    rows = [
        {"verdict_id": verdict_id, "position": position, **{name: getattr(finding, name) for name in columns}}
        for position, finding in enumerate(result.findings)
    ]
    _insert(db, "verdict_finding", rows)
