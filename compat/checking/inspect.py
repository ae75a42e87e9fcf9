"""`inspect`: what do these models' headers say?"""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from .. import arguments
from ..arguments import PathArgument
from ..cells.session import Session
from ..errors import InputError
from ..header.facts import Facts
from ..results import Report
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
    old: str, new: str, database: Path | None, offline: bool, progress: Progress | None
) -> tuple[Report, list["Change"]]:
    """Read two models, and list what differs from the first to the second."""
    from ..header.difference import changes

    with Session(database, offline=offline, progress=progress, typed=(old, new)) as session:
        before = _read_one(session, old)
        after = _read_one(session, new)
    return session.build_report(), list(changes(before, after))


def _read_one(session: Session, ref: str) -> Facts:
    file, *others = session.loader.locate(ref).files
    if others:
        raise InputError("bad-reference", "It names several files.", "--diff takes one on each side.", ref)
    model = session.loader.open(file)
    facts = model.facts
    session.report.add_model(model.summary)
    model.save()
    return facts
