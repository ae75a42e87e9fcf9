"""Several databases into one, each revision of a model once."""

import sqlite3
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from sqlalchemy import ColumnElement, Connection, RowMapping, Table, bindparam, select

from . import engines, schema
from .database import REVISIONS, StoreError
from .engines import Place
from .revisions import pinned
from .schema import model, verdict, verdict_finding
from .verdicts import SupportRows

_PARTS = (schema.model_type, schema.model_key, schema.model_span)
_BATCH = 200


def merge(
    sources: Sequence[Place],
    target: Place,
    support: tuple[str, Sequence[str], SupportRows],
    progress: Callable[[int, int], None],
) -> Counter[str]:
    """In one transaction, and with the sources only read. Returns how many models and checks were new."""
    counts = Counter({"models": 0, "checks": 0})
    with engines.transaction(target, writing=True) as into:
        engines.migrate(target, into)
        for place in sources:
            with _opened(place) as source:
                _copy_contents(source, into)
                numbers = source.scalars(select(model.c.id)).all()
                for done, number in enumerate(numbers, 1):
                    _merge_model(source, into, number, counts)
                    progress(done, len(numbers))
                _merge_failures(source, into)
        _replace_support(into, *support)
    return counts


@contextmanager
def _opened(place: Place) -> Iterator[Connection]:
    """An older file is upgraded in a copy, since the release that wrote it may still use it."""
    with engines.transaction(place) as connection:
        if (revision := engines.revision(place, connection)) == REVISIONS[-1]:
            yield connection
            return
    if not revision or not isinstance(place, Path):
        cause, fix = (
            ("its format is older", "Merge into it once.") if revision else ("it is empty", "Leave it out.")
        )
        raise StoreError(engines.shown(place), cause, fix)
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "source.db")
        with closing(sqlite3.connect(place)) as original, closing(sqlite3.connect(copy)) as backup:
            original.backup(backup)
        engines.upgrade(copy)
        with engines.transaction(copy) as connection:
            yield connection


def _rows(connection: Connection, table: Table, *conditions: ColumnElement[bool]) -> Sequence[RowMapping]:
    return connection.execute(table.select().where(*conditions)).mappings().all()


def _insert(into: Connection, table: Table, rows: Sequence[RowMapping], **changes: Any) -> None:
    if rows:
        into.execute(table.insert(), [{**row, **changes} for row in rows])


def _without_id(row: RowMapping, **changes: Any) -> dict[str, Any]:
    return {name: value for name, value in row.items() if name != "id"} | changes


def _copy_contents(source: Connection, into: Connection) -> None:
    """Rows named by their content. One that was read in full replaces one with an assumed vocabulary."""
    content = schema.content
    exact = set(source.scalars(select(content.c.name).where(content.c.assumed == 0)))
    assumed = into.scalars(select(content.c.name).where(content.c.assumed == 1))
    if outdone := [{"outdone": name} for name in assumed if name in exact]:
        into.execute(content.delete().where(content.c.name == bindparam("outdone")), outdone)
    for table in (schema.shared_bytes, schema.shared_text, schema.header, content):
        (key,) = table.primary_key
        missing = sorted(set(source.scalars(select(key))) - set(into.scalars(select(key))))
        step = 1 if table is schema.shared_bytes else _BATCH
        for start in range(0, len(missing), step):
            _insert(into, table, _rows(source, table, key.in_(missing[start : start + step])))


def _merge_model(source: Connection, into: Connection, number: int, counts: Counter[str]) -> None:
    (theirs,) = _rows(source, model, model.c.id == number)
    kin = _rows(into, model, model.c.origin == theirs["origin"])
    ours = next((row for row in kin if _is_same(row, theirs)), None)
    if not ours:
        fresh = _without_id(theirs, ref=f"{theirs['origin']}@merging")
        own = into.execute(model.insert().returning(model.c.id), fresh).scalar_one()
        counts["models"] += 1
    else:
        own = ours["id"]
    if not ours or _worth(theirs) > _worth(ours):
        if ours:
            latest = max(ours, theirs, key=lambda row: row["read_at"])
            state = {name: latest[name] for name in ("read_at", "superseded_at")}
            into.execute(
                model.update().where(model.c.id == own), _without_id(theirs, ref=ours["ref"], **state)
            )
        for table in _PARTS:
            into.execute(table.delete().where(table.c.model_id == own))
            _insert(into, table, _rows(source, table, table.c.model_id == number), model_id=own)
        _name_revisions(into, theirs["origin"])
    counts["checks"] += _merge_checks(source, into, number, own)


def _is_same(one: RowMapping, other: RowMapping) -> bool:
    if one["identity"] and other["identity"]:
        return bool(one["identity"] == other["identity"])
    return all(one[name] == other[name] for name in ("revision", "size_bytes"))  # all that format 0001 has


def _worth(row: RowMapping) -> tuple[object, ...]:
    return bool(row["identity"]), not row["vocabulary_assumed"], row["read_at"], bool(row["surveyor"])


def _name_revisions(into: Connection, origin: str) -> None:
    """The revision that was seen last has the plain ref, unless it is known to have been replaced."""
    kin = _rows(into, model, model.c.origin == origin)
    *earlier, last = sorted(
        kin, key=lambda row: (row["read_at"], not row["superseded_at"], row["identity"] or "")
    )
    for row in (*earlier, last):
        replaced = row["superseded_at"] or (None if row is last else last["read_at"])
        names = [
            *(pinned(origin, row["revision"], row["identity"]) if replaced else [origin]),
            f"{origin}@{row['id']}",
        ]
        others = set(into.scalars(select(model.c.ref).where(model.c.ref.in_(names), model.c.id != row["id"])))
        name = next(name for name in names if name not in others)
        into.execute(model.update().where(model.c.id == row["id"]), {"ref": name, "superseded_at": replaced})


def _merge_checks(source: Connection, into: Connection, number: int, own: int) -> int:
    """Of two checks with the same runtime and flags, the later stays."""
    known = {(row["runtime"], row["flags"]): row for row in _rows(into, verdict, verdict.c.model_id == own)}
    new = 0
    for row in _rows(source, verdict, verdict.c.model_id == number):
        if ours := known.get((row["runtime"], row["flags"])):
            if ours["checked_at"] >= row["checked_at"]:
                continue
            into.execute(verdict.delete().where(verdict.c.id == ours["id"]))
        new += not ours
        added = into.execute(
            verdict.insert().returning(verdict.c.id), _without_id(row, model_id=own)
        ).scalar_one()
        findings = _rows(source, verdict_finding, verdict_finding.c.verdict_id == row["id"])
        _insert(into, verdict_finding, findings, verdict_id=added)
    return new


def _merge_failures(source: Connection, into: Connection) -> None:
    failure = schema.failure
    for row in _rows(source, failure):
        if not _rows(into, failure, failure.c.ref == row["ref"], failure.c.failed_at >= row["failed_at"]):
            into.execute(failure.delete().where(failure.c.ref == row["ref"]))
            _insert(into, failure, [row])
    read_since = select(model.c.id).where(model.c.ref == failure.c.ref, model.c.read_at > failure.c.failed_at)
    into.execute(failure.delete().where(read_since.exists()))


def _replace_support(into: Connection, edition: str, runtimes: Sequence[str], rows_of: SupportRows) -> None:
    for table in (schema.support, schema.support_source):
        into.execute(table.delete())
    for runtime in runtimes:
        into.execute(schema.support.insert(), rows_of(runtime))
        into.execute(schema.support_source.insert(), {"runtime": runtime, "surveyor": edition})
