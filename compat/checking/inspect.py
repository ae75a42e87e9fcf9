"""`inspect`: what do these models' headers say?"""

from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from .. import arguments
from ..arguments import PathArgument
from ..cells.history import identity_of_model
from ..cells.models import ModelHandle
from ..cells.session import Session
from ..errors import InputError
from ..results import Report
from ..store.models import earlier_revision
from ..util.concurrency import Progress

if TYPE_CHECKING:
    from ..header.difference import Change


def inspect(
    ref: PathArgument | Iterable[PathArgument],
    *,
    database: PathArgument | None = None,
    offline: bool = False,
    exact: bool = True,
    keep_going: bool = False,
    progress: Progress | None = None,
) -> Report:
    """Read the facts of models, without checking them. They are in the report's `models` and `companions`.

    The arguments are those of `check`.
    """
    refs = arguments.references(ref)
    with Session(
        arguments.database_path(database), offline=offline, exact=exact, progress=progress, typed=refs
    ) as session:
        for model in session.models(refs):
            with session.report.collecting_errors():
                session.report.add_model(model.summary)
                model.save()
                session.cache.save_support()
    return session.build_report().settled(keep_going)


def compare(
    refs: Sequence[str], database: Path | None, offline: bool, progress: Progress | None
) -> tuple[Report, list["Change"]]:
    """List what differs from the first of two models to the second, or from its earlier revision to one."""
    from ..header.difference import changes

    with Session(database, offline=offline, progress=progress, typed=refs) as session:
        models = [_read_one(session, ref) for ref in refs]
        if len(models) == 1:
            models.insert(0, _earlier_revision(session, *models))
        for model in models:
            session.report.add_model(model.summary)
        before, after = (model.facts for model in models)
    # Not `build_report`, which would advise this very command for a model that has changed.
    return session.report.build(session.loader.bytes_read), list(changes(before, after))


def _read_one(session: Session, ref: str) -> ModelHandle:
    file, *others = session.loader.locate(ref).files
    if others:
        raise InputError("bad-reference", "It names several files.", "--diff takes one on each side.", ref)
    model = session.loader.open(file)
    model.read()
    model.save()
    return model


def _earlier_revision(session: Session, model: ModelHandle) -> ModelHandle:
    cache = session.cache
    cache.flush()  # a revision that the model has just replaced gets its pinned ref
    earlier = cache.read(partial(earlier_revision, cache.database, model.file.ref, identity_of_model(model)))
    file = cache.stored_files(earlier).get(earlier) if earlier else None
    if not file:
        fix = "Name two models. One on the hub may be hf:OWNER/REPO@COMMIT/FILE."
        raise InputError("not-found", "The database has no earlier revision of it.", fix, model.file.ref)
    return session.loader.open(file)
