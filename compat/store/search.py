"""Choosing among the stored models."""

from pathlib import Path
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, exists, func, or_, select

from . import engines
from .schema import model, model_span

COLUMNS = (
    *("ref", "repo", "file", "revision", "kind", "name", "architecture", "quant", "size_bytes", "parameters"),
    *("block_count", "context_length", "mtp_layers", "tokenizer_model", "pre_tokenizer", "vocab_size"),
    *("read_at", "superseded_at"),
)


class Filters(NamedTuple):
    """Architectures and quants are alternatives. `everything` adds companions and earlier revisions."""

    architectures: tuple[str, ...] = ()
    quants: tuple[str, ...] = ()
    name: str | None = None
    mtp: bool | None = None
    min_size: int | None = None
    max_size: int | None = None
    everything: bool = False


def unsurveyed(path: Path, filters: Filters, edition: str) -> list[str]:
    """The refs among these whose spans are not this edition's."""
    stale = func.coalesce(model.c.surveyor, "") != edition
    with engines.transaction(path) as connection:
        return list(
            connection.scalars(select(model.c.ref).where(stale, *_conditions(filters)).order_by(model.c.ref))
        )


def search(
    path: Path, filters: Filters, outcomes: list[tuple[str, int]], edition: str
) -> list[dict[str, Any]]:
    """`outcomes` pair "loads" or "fails" with an upstream build."""
    conditions = _conditions(filters)
    for outcome, build in outcomes:
        span = model_span.c
        within = span.first_build <= build, func.coalesce(span.first_build_without, build + 1) > build
        conditions += [
            model.c.surveyor == edition,
            exists().where(span.model_id == model.c.id, span.outcome == outcome, *within),
        ]
    query = select(*(model.c[name] for name in COLUMNS)).where(*conditions).order_by(model.c.ref)
    with engines.transaction(path) as connection:
        return [dict(zip(COLUMNS, row, strict=True)) for row in connection.execute(query)]


def _conditions(filters: Filters) -> list[ColumnElement[bool]]:
    columns = model.c
    found = [] if filters.everything else [columns.superseded_at.is_(None), columns.companion == 0]
    for column, names in ((columns.architecture, filters.architectures), (columns.quant, filters.quants)):
        if names:
            found.append(func.lower(column).in_([name.lower() for name in names]))
    if filters.name:
        found.append(
            or_(*(column.icontains(filters.name, autoescape=True) for column in (columns.ref, columns.name)))
        )
    if filters.mtp is not None:
        layers = func.coalesce(columns.mtp_layers, 0)
        found.append(layers > 0 if filters.mtp else layers <= 0)
    if filters.min_size is not None:
        found.append(columns.size_bytes >= filters.min_size)
    if filters.max_size is not None:
        found.append(columns.size_bytes <= filters.max_size)
    return found
