"""`models`: which stored models match?"""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple, TypedDict, cast

from sqlalchemy import ColumnElement, exists, func, select

from ..cells.checker import Cell
from ..cells.launches import LoadConfig, Options
from ..cells.models import ModelHandle
from ..cells.session import Session
from ..errors import InputError
from ..results import Result
from ..runtimes.registry import default_runtimes
from ..store import engines, schema
from ..store.access import StoreError
from ..store.cache import Requires
from ..table.current import current_table
from ..util.concurrency import Progress, no_progress
from ..util.formatting import plural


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
    is_stale = func.coalesce(schema.model.c.surveyor, "") != cache_version
    query = select(schema.model.c.ref).where(is_stale, *_sql_conditions(filters)).order_by(schema.model.c.ref)
    with engines.transaction(path) as connection:
        return list(connection.scalars(query))


def refs_with_assumed_vocabulary(path: Path) -> set[str]:
    """Return the refs of the models that were stored with the vocabulary of another file."""
    with engines.transaction(path) as connection:
        return set(
            connection.scalars(select(schema.model.c.ref).where(schema.model.c.vocabulary_assumed == 1))
        )


def search(
    path: Path, filters: Filters, outcomes: list[tuple[str, int]], cache_version: str
) -> list[ModelRow]:
    """Return the matching models. Each of `outcomes` pairs "loads" or "fails" with an upstream build."""
    conditions = _sql_conditions(filters)
    for outcome, build in outcomes:
        conditions.append(schema.model.c.surveyor == cache_version)
        conditions.append(_has_outcome(outcome, build))
    query = (
        select(*(schema.model.c[name] for name in COLUMNS)).where(*conditions).order_by(schema.model.c.ref)
    )
    with engines.transaction(path) as connection:
        return [cast("ModelRow", dict(row)) for row in connection.execute(query).mappings()]


def _has_outcome(outcome: str, build: int) -> ColumnElement[bool]:
    build_range = schema.model_span.c
    return exists().where(
        build_range.model_id == schema.model.c.id,
        build_range.outcome == outcome,
        build_range.first_build <= build,
        build_range.first_build_without.is_(None) | (build_range.first_build_without > build),
    )


def _sql_conditions(filters: Filters) -> list[ColumnElement[bool]]:
    conditions: list[ColumnElement[bool]] = []
    if not filters.everything:
        conditions.append(schema.model.c.superseded_at.is_(None))
        conditions.append(schema.model.c.companion == 0)
    for column, names in (
        (schema.model.c.architecture, filters.architectures),
        (schema.model.c.quant, filters.quants),
    ):
        if names:
            conditions.append(func.lower(column).in_([name.lower() for name in names]))
    if filters.name:
        in_ref = schema.model.c.ref.icontains(filters.name, autoescape=True)
        in_name = schema.model.c.name.icontains(filters.name, autoescape=True)
        conditions.append(in_ref | in_name)
    if filters.mtp is not None:
        has_mtp = func.coalesce(schema.model.c.mtp_layers, 0) > 0
        conditions.append(has_mtp if filters.mtp else ~has_mtp)
    if filters.min_size is not None:
        conditions.append(schema.model.c.size_bytes >= filters.min_size)
    if filters.max_size is not None:
        conditions.append(schema.model.c.size_bytes <= filters.max_size)
    return conditions


class FoundModels(NamedTuple):
    """The result of a search."""

    rows: list[ModelRow]
    warnings: tuple[str, ...]
    failures: Mapping[str, Sequence[Result]] = {}
    """With both `loads_on` and `fails_on`: by ref, the results on the runtimes of `fails_on`."""


class _Condition(NamedTuple):
    """What a model must do on one runtime."""

    outcome: Literal["loads", "fits", "fails"]
    runtime: str

    def holds(self, result: Result) -> bool:
        is_unserved = any(
            finding.code in ("request-refused", "request-ignored") for finding in result.findings
        )
        if self.outcome == "fails":
            return result.verdict == "fails" or is_unserved
        if is_unserved:
            return False
        if self.outcome == "fits":
            return result.fits
        return result.loads


def find_models(
    database: Path,
    filters: Filters,
    loads_on: Sequence[str] = (),
    fails_on: Sequence[str] = (),
    *,
    flags: Sequence[str] = (),
    requests: Sequence[str] = (),
    ram: str | None = None,
    vram: str | None = None,
    unified: str | None = None,
    progress: Progress | None = None,
) -> FoundModels:
    """Search the stored models. With a size of memory, a model must also fit. With `requests`, it
    loads only if it serves them in full.

    Upstream builds are looked up in the stored build ranges. For any other runtime, and with flags, memory
    or requests, each model that is left is checked from its stored header.
    """
    progress = progress or no_progress
    with Session(database, requires=Requires.READING, offline=True, exact=False) as session:
        if requests and not loads_on and not fails_on:
            loads_on = ["latest"]
        conditions = _conditions(session, loads_on, fails_on, must_fit=bool(ram or vram or unified))
        options = Options(ram=ram, vram=vram, unified=unified).with_requests(requests)
        config = session.launches.resolve(flags, options, runtimes=loads_on)
        if not session.cache.database.exists():
            return FoundModels(
                rows=[], warnings=(f"There is no database {database} yet; `ggufcheck scan` fills one.",)
            )

        builds = {} if flags or requests else _upstream_builds(session, conditions)
        if builds and not _complete_build_ranges(session, filters, progress):
            builds = {}
        # A model that fits also loads, so that lookup spares some checks.
        lookups = [
            ("fails" if condition.outcome == "fails" else "loads", build)
            for condition, build in builds.items()
        ]
        rows = search(database, filters, lookups, session.cache.version)
        to_check = [
            condition for condition in conditions if condition not in builds or condition.outcome == "fits"
        ]
        if to_check:
            rows = _rows_that_pass(session, rows, to_check, config, progress)
        assumed = len(refs_with_assumed_vocabulary(database) & {row["ref"] for row in rows})
        if assumed and conditions:
            session.report.warn(
                f"Of {plural(assumed, 'model')}, the vocabulary was assumed, so that a fault in it would be "
                "missed. `ggufcheck scan` reads it."
            )
        failures = {}
        if loads_on and fails_on:
            failures = _failures(session, rows, session.runtime_names(fails_on), config, progress)
    return FoundModels(rows=rows, warnings=session.build_report().warnings, failures=failures)


def _conditions(
    session: Session, loads_on: Sequence[str], fails_on: Sequence[str], must_fit: bool
) -> list[_Condition]:
    if must_fit:
        names = session.runtime_names(loads_on or default_runtimes())
        conditions = [_Condition("fits", name) for name in names]
    else:
        conditions = [_Condition("loads", name) for name in session.runtime_names(loads_on)]
    conditions += [_Condition("fails", name) for name in session.runtime_names(fails_on)]
    for error in session.report.errors:
        raise error
    return conditions


def _upstream_builds(session: Session, conditions: Sequence[_Condition]) -> dict[_Condition, int]:
    """The build of each condition whose runtime is plain llama.cpp."""
    builds = {}
    for condition in conditions:
        target = session.runtimes.target(condition.runtime)
        is_upstream = target.evidence == "table" and target.timeline is current_table().timeline
        if is_upstream and target.runtime.build:
            builds[condition] = target.runtime.build
    return builds


def _complete_build_ranges(session: Session, filters: Filters, progress: Progress) -> bool:
    """Store the build ranges that are missing or outdated. False if the database cannot be written."""
    cache = session.cache
    refs = refs_without_build_ranges(cache.database.path, filters, cache.version)
    for model in _stored_models(session, refs, progress):
        session.checker.store_build_ranges(model)
        if not cache.is_writable:
            return False
    cache.flush()
    return cache.is_writable


def _rows_that_pass(
    session: Session,
    rows: list[ModelRow],
    conditions: Sequence[_Condition],
    config: LoadConfig,
    progress: Progress,
) -> list[ModelRow]:
    runtimes = [condition.runtime for condition in conditions]
    passed = set()
    for model in _stored_models(session, [row["ref"] for row in rows], progress):
        results = _results(session, model, runtimes, config)
        if all(condition.holds(result) for condition, result in zip(conditions, results, strict=True)):
            passed.add(model.file.ref)
    return [row for row in rows if row["ref"] in passed]


def _failures(
    session: Session,
    rows: Sequence[ModelRow],
    runtimes: Sequence[str],
    config: LoadConfig,
    progress: Progress,
) -> dict[str, list[Result]]:
    """The stored build ranges do not tell why a model fails, so each that was found is checked."""
    models = _stored_models(session, [row["ref"] for row in rows], progress)
    return {model.file.ref: _results(session, model, runtimes, config) for model in models}


def _results(
    session: Session, model: ModelHandle, runtimes: Sequence[str], config: LoadConfig
) -> list[Result]:
    return session.checker.check(Cell(model=model, runtime=runtime, config=config) for runtime in runtimes)


def _stored_models(session: Session, refs: Sequence[str], progress: Progress) -> Iterator[ModelHandle]:
    """The models with these refs. Those whose header the database lacks are counted in a warning."""
    skipped = 0
    for done, ref in enumerate(refs, start=1):
        model = _stored_model(session, ref)
        if model:
            yield model
        else:
            skipped += 1
        progress(done, len(refs))
    if skipped:
        session.report.warn(
            f"Skipped {plural(skipped, 'model')} with no header in the database. Run `ggufcheck scan` again."
        )


def _stored_model(session: Session, ref: str) -> ModelHandle | None:
    file = session.cache.stored_files(ref).get(ref)
    if not file:
        return None
    model = session.loader.open(file)
    try:
        model.read_unless_stored()
    except StoreError:
        raise
    except InputError:
        return None
    return model
