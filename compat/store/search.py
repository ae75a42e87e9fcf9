"""Searching the stored models."""

from pathlib import Path
from typing import NamedTuple, TypedDict, cast

from sqlalchemy import ColumnElement, exists, func, select

from . import engines
from .schema import model, model_span


class ModelRow(TypedDict):
    """The columns of the view `models` that a search returns."""

    ref: str
    repo: str | None
    file: str | None
    revision: str | None
    kind: str | None
    name: str | None
    architecture: str | None
    quant: str | None
    size_bytes: int | None
    parameters: int | None
    block_count: int | None
    context_length: int | None
    mtp_layers: int | None
    tokenizer_model: str | None
    pre_tokenizer: str | None
    vocab_size: int | None
    read_at: str
    superseded_at: str | None


COLUMNS = tuple(ModelRow.__annotations__)


class Filters(NamedTuple):
    """What a model must match. It needs only one of the `architectures`, and one of the `quants`.

    `everything` adds companions, earlier revisions and files that are gone.
    """

    architectures: tuple[str, ...] = ()
    quants: tuple[str, ...] = ()
    name: str | None = None
    mtp: bool | None = None
    min_size: int | None = None
    max_size: int | None = None
    everything: bool = False


def refs_without_build_ranges(path: Path, filters: Filters, cache_version: str) -> list[str]:
    """Return the refs of the matching models whose build ranges are missing or out of date."""
    is_stale = func.coalesce(model.c.surveyor, "") != cache_version
    query = select(model.c.ref).where(is_stale, *_conditions(filters)).order_by(model.c.ref)
    with engines.transaction(path) as connection:
        return list(connection.scalars(query))


def refs_with_assumed_vocabulary(path: Path) -> set[str]:
    """Return the refs of the models that were stored with the vocabulary of another file."""
    with engines.transaction(path) as connection:
        return set(connection.scalars(select(model.c.ref).where(model.c.vocabulary_assumed == 1)))


def search(
    path: Path, filters: Filters, outcomes: list[tuple[str, int]], cache_version: str
) -> list[ModelRow]:
    """Return the matching models. Each of `outcomes` pairs "loads" or "fails" with an upstream build."""
    conditions = _conditions(filters)
    for outcome, build in outcomes:
        conditions.append(model.c.surveyor == cache_version)
        conditions.append(_has_outcome(outcome, build))
    query = select(*(model.c[name] for name in COLUMNS)).where(*conditions).order_by(model.c.ref)
    with engines.transaction(path) as connection:
        return [cast("ModelRow", dict(row)) for row in connection.execute(query).mappings()]


def _has_outcome(outcome: str, build: int) -> ColumnElement[bool]:
    build_range = model_span.c
    return exists().where(
        build_range.model_id == model.c.id,
        build_range.outcome == outcome,
        build_range.first_build <= build,
        build_range.first_build_without.is_(None) | (build_range.first_build_without > build),
    )


def _conditions(filters: Filters) -> list[ColumnElement[bool]]:
    conditions: list[ColumnElement[bool]] = []
    if not filters.everything:
        conditions.append(model.c.superseded_at.is_(None))
        conditions.append(model.c.companion == 0)
    for column, names in ((model.c.architecture, filters.architectures), (model.c.quant, filters.quants)):
        if names:
            conditions.append(func.lower(column).in_([name.lower() for name in names]))
    if filters.name:
        in_ref = model.c.ref.icontains(filters.name, autoescape=True)
        in_name = model.c.name.icontains(filters.name, autoescape=True)
        conditions.append(in_ref | in_name)
    if filters.mtp is not None:
        has_mtp = func.coalesce(model.c.mtp_layers, 0) > 0
        conditions.append(has_mtp if filters.mtp else ~has_mtp)
    if filters.min_size is not None:
        conditions.append(model.c.size_bytes >= filters.min_size)
    if filters.max_size is not None:
        conditions.append(model.c.size_bytes <= filters.max_size)
    return conditions
