"""Merges one batch of models, with their revisions and checks, into SQLite or PostgreSQL."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeVar

from sqlalchemy import Column, ColumnElement, Connection, Table, bindparam

from ..store.models import Replaced, pinned_refs
from ..store.schema import model, model_key, model_span, model_tensor, model_type, verdict, verdict_finding

T = TypeVar("T")
Row = dict[str, Any]
"""A row of any table, by column name."""
_MOST_PARAMETERS = 900  # an older SQLite allows 999 in a statement

_DETAIL_TABLES = (model_type, model_tensor, model_key, model_span)


def batches(items: Sequence[T], size: int) -> Iterator[Sequence[T]]:
    """Cut a sequence into pieces of at most `size` items."""
    for start in range(0, len(items), size):
        yield items[start : start + size]


def read_rows(connection: Connection, key: ColumnElement[Any], values: Sequence[object]) -> list[Row]:
    """Return the rows of a column's table in which it has one of these values."""
    assert isinstance(key, Column)
    names = key.table.columns.keys()
    rows = []
    for batch in batches(values, _MOST_PARAMETERS):
        found = connection.execute(key.table.select().where(key.in_(batch))).all()
        rows += [dict(zip(names, row, strict=True)) for row in found]
    return rows


def delete_rows(connection: Connection, key: ColumnElement[Any], values: Sequence[object]) -> None:
    """Delete the rows of a column's table in which it has one of these values."""
    assert isinstance(key, Column)
    for batch in batches(values, _MOST_PARAMETERS):
        connection.execute(key.table.delete().where(key.in_(batch)))


def insert_rows(connection: Connection, table: Table, rows: Sequence[Mapping[str, Any]]) -> None:
    """Insert rows that all have the same columns in the same order."""
    if not rows:
        return
    # Straight to the driver: SQLAlchemy's work on each row's parameters costs more than the insert.
    placeholder = "?" if connection.dialect.name == "sqlite" else "%s"
    columns = ", ".join(f'"{name}"' for name in rows[0])
    placeholders = ", ".join(placeholder for _ in rows[0])
    statement = f"INSERT INTO {table.name} ({columns}) VALUES ({placeholders})"
    connection.exec_driver_sql(statement, [tuple(row.values()) for row in rows])


def update_rows(connection: Connection, table: Table, changes: dict[int, Row]) -> None:
    """Update rows by id. Every change sets the same columns."""
    if changes:
        parameters = [change | {"row_id": row_id} for row_id, change in changes.items()]
        connection.execute(table.update().where(table.c.id == bindparam("row_id")), parameters)


class ModelBatch:
    """Everything that a source holds about the files with these origins (the refs that they were read by)."""

    def __init__(self, source: Connection, origins: Sequence[str]) -> None:
        self._origins = origins
        self.replaced: list[Replaced] = []
        """The models that were current in one of the databases, and that the merge made earlier revisions."""
        self._models = read_rows(source, model.c.origin, origins)
        ids = [row["id"] for row in self._models]
        self._details = {table: read_rows(source, table.c.model_id, ids) for table in _DETAIL_TABLES}
        self._checks = read_rows(source, verdict.c.model_id, ids)
        self._findings = read_rows(source, verdict_finding.c.verdict_id, [row["id"] for row in self._checks])

    def merge_into(self, target: Connection) -> Counter[str]:
        """Write the batch, and return how many "models" and "checks" were new."""
        # All of these are keyed by a model's id in the source.
        matches = self._find_matches(target)
        new_ids = self._insert_models(target, [row for row in self._models if row["id"] not in matches])
        improved_ids = self._update_models(target, matches)
        target_ids = {source_id: row["id"] for source_id, row in matches.items()} | new_ids

        for table, rows in self._details.items():
            delete_rows(target, table.c.model_id, list(improved_ids.values()))
            insert_rows(target, table, _reparented(rows, "model_id", new_ids | improved_ids))
        self.replaced = _assign_refs(target, self._origins)
        return Counter(models=len(new_ids), checks=self._merge_checks(target, target_ids))

    def _find_matches(self, target: Connection) -> dict[int, Row]:
        """Find the target's row for each revision that it has already."""
        candidates = _by_origin(read_rows(target, model.c.origin, self._origins))
        matches = {}
        for incoming in self._models:
            revisions = candidates[incoming["origin"]]
            for existing in revisions:
                if _is_same_revision(existing, incoming):
                    matches[incoming["id"]] = existing
                    revisions.remove(existing)
                    break
        return matches

    def _insert_models(self, target: Connection, rows: list[Row]) -> dict[int, int]:
        """Insert models and return their new ids. They have temporary refs until `_assign_refs`."""
        by_ref = {f"{row['origin']}@merging-{row['id']}": row for row in rows}
        insert_rows(target, model, [_without_id(row) | {"ref": ref} for ref, row in by_ref.items()])
        inserted = read_rows(target, model.c.ref, list(by_ref))
        return {by_ref[row["ref"]]["id"]: row["id"] for row in inserted}

    def _update_models(self, target: Connection, matches: dict[int, Row]) -> dict[int, int]:
        """Update the revisions that both have. Return the ids of those that now have the source's facts."""
        changes = {}
        improved_ids = {}
        for incoming in self._models:
            existing = matches.get(incoming["id"])
            if existing is None:
                continue
            best = existing
            if _quality(incoming) > _quality(existing):
                best = incoming
                improved_ids[incoming["id"]] = existing["id"]
            merged = _without_id(best) | {"ref": existing["ref"]} | _merged_times(existing, incoming)
            if merged != _without_id(existing):
                changes[existing["id"]] = merged
        update_rows(target, model, changes)
        return improved_ids

    def _merge_checks(self, target: Connection, model_ids: dict[int, int]) -> int:
        """Copy checks and return how many were new. Of two of the same launch, the later stays."""
        known = _checks_by_key(target, list(model_ids.values()))
        copied = []
        replaced_ids = []
        for check in _reparented(self._checks, "model_id", model_ids):
            existing = known.get(_check_key(check))
            if existing is None:
                copied.append(check)
            elif check["checked_at"] > existing["checked_at"]:
                copied.append(check)
                replaced_ids.append(existing["id"])
        delete_rows(target, verdict.c.id, replaced_ids)
        insert_rows(target, verdict, [_without_id(check) for check in copied])

        stored = _checks_by_key(target, list({check["model_id"] for check in copied}))
        check_ids = {check["id"]: stored[_check_key(check)]["id"] for check in copied}
        insert_rows(target, verdict_finding, _reparented(self._findings, "verdict_id", check_ids))
        return len(copied) - len(replaced_ids)


def _without_id(row: Row) -> Row:
    copy = row.copy()
    del copy["id"]
    return copy


def _reparented(rows: list[Row], column: str, new_ids: dict[int, int]) -> list[Row]:
    """Return the rows whose parent is in `new_ids`, pointing at its new id."""
    return [row | {column: new_ids[row[column]]} for row in rows if row[column] in new_ids]


def _by_origin(models: list[Row]) -> defaultdict[str, list[Row]]:
    groups = defaultdict(list)
    for row in models:
        groups[row["origin"]].append(row)
    return groups


def _check_key(check: Row) -> tuple[object, ...]:
    return check["model_id"], check["runtime"], check["program"], check["flags"]


def _checks_by_key(target: Connection, model_ids: list[int]) -> dict[tuple[object, ...], Row]:
    return {_check_key(check): check for check in read_rows(target, verdict.c.model_id, model_ids)}


def _is_same_revision(one: Row, other: Row) -> bool:
    if one["identity"] and other["identity"]:
        return bool(one["identity"] == other["identity"])
    return all(one[name] == other[name] for name in ("revision", "size_bytes"))  # all that format 0001 has


def _quality(row: Row) -> tuple[object, ...]:
    """Rank copies of one revision: with headers, read in full, with all facts, read later, with ranges."""
    has_all_facts = row["active_parameters"] is not None or bool(row["vocab_digest"])  # new in format 0004
    is_read_in_full = not row["vocabulary_assumed"]
    return bool(row["identity"]), is_read_in_full, has_all_facts, row["read_at"], bool(row["surveyor"])


def _merged_times(one: Row, other: Row) -> Row:
    """Combine the times of two copies of one revision. It is current if it was read since it was gone."""
    read_at = max(one["read_at"], other["read_at"])
    superseded_at = max(one["superseded_at"] or "", other["superseded_at"] or "")
    if superseded_at < read_at:
        return {"read_at": read_at, "superseded_at": None}
    return {"read_at": read_at, "superseded_at": superseded_at}


def _recency(row: Row) -> tuple[object, ...]:
    return row["read_at"], not row["superseded_at"], row["identity"] or ""


def _assign_refs(target: Connection, origins: Sequence[str]) -> list[Replaced]:
    """Give the plain ref to the revision of each file that was read last, unless it is known to be gone.

    Return the revisions that thereby stop being current.
    """
    demoted_ids = []
    earlier = []
    current = []
    for revisions in _by_origin(read_rows(target, model.c.origin, origins)).values():
        latest = max(revisions, key=_recency)
        for row in revisions:
            if row is latest and not row["superseded_at"]:
                current.append(row)
            else:
                earlier.append(row | {"superseded_at": row["superseded_at"] or latest["read_at"]})
                if not row["superseded_at"]:
                    demoted_ids.append(row["id"])
    # The earlier revisions go first, because one of them may have to give up the plain ref.
    _rename(target, earlier)
    _rename(target, current)
    demoted = read_rows(target, model.c.id, demoted_ids)
    return [Replaced(ref=row["origin"], earlier=row["ref"]) for row in demoted]


def _rename(target: Connection, rows: list[Row]) -> None:
    """Give each model the best ref that no other has."""
    choices = {}
    for row in rows:
        refs = pinned_refs(row["origin"], row["revision"], row["identity"], row["id"])
        if not row["superseded_at"]:
            refs = [row["origin"], refs[-1]]  # the last is unique to the row
        choices[row["id"]] = refs
    wanted = [ref for refs in choices.values() for ref in refs]
    owners = {row["ref"]: row["id"] for row in read_rows(target, model.c.ref, wanted)}
    changes = {}
    for row in rows:
        model_id = row["id"]
        for ref in choices[model_id]:
            if owners.setdefault(ref, model_id) == model_id:
                changes[model_id] = {"ref": ref, "superseded_at": row["superseded_at"]}
                break
    update_rows(target, model, changes)
