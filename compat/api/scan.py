"""`scan`: fill the database."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from ..model import InputError
from ..model.errors import CORRUPT_FILE_CODES, NETWORK_CODES
from ..model.scan import Scan
from ..parsing.launch_files.formats import PLAN, launch_file_format
from ..services.entry_checker import EntryCells
from ..services.entry_finder import EntryFinder
from ..services.model_loader import MAX_WORKERS, Located
from ..services.options import Options
from ..services.plan_files import planned_refs, read_plan
from ..services.session import Session
from ..services.support_tables import ALL_RUNTIMES
from ..sources import HubAccess, Reference, caches, owner
from ..sources.ref_lists import is_list, read_list
from ..store import StoreError
from ..store.cache import Requires
from ..util.progress import Progress, no_progress

DEFAULT_WORKERS = MAX_WORKERS
_MAX_RATE_LIMIT_WAIT = 330  # seconds; the hub counts requests over five minutes
_MAX_NETWORK_ERRORS_IN_A_ROW = 32


def scan(
    refs: Sequence[str],
    database: Path,
    *,
    search: str | None = None,
    limit: int | None = None,
    local: bool = False,
    offline: bool = False,
    exact: bool = True,
    max_workers: int = DEFAULT_WORKERS,
    progress: Progress | None = None,
) -> Scan:
    """Store every model that is new or has changed, and retire those that their folder or repo has lost.

    `local` adds what other programs have downloaded. A file that cannot be read is recorded, not raised.
    """
    progress = progress or no_progress
    hub = HubAccess(max_rate_limit_wait=_MAX_RATE_LIMIT_WAIT)
    done = Scan()
    with Session(
        database, requires=Requires.WRITING, offline=offline, exact=exact, hub=hub, typed=refs
    ) as session:
        session.cache.database.verify()
        session.cache.save_support(ALL_RUNTIMES)
        session.cache.flush()
        download_caches = list(caches.downloaded()) if local else []
        given = [*download_caches, *(found for ref in refs for found in _models_named_by(session, ref))]
        network_errors = 0
        for file in session.loader.open_all(_with_searches(session, given, search, limit), max_workers):
            error = file.error or _store(session, file, done)
            is_download_cache = file.ref_index < len(download_caches)
            if error and not (is_download_cache and error.code == "no-gguf"):
                _record_error(session, file, error)
            if error and error.code in NETWORK_CODES:
                network_errors += 1
            else:
                network_errors = 0
            if network_errors == _MAX_NETWORK_ERRORS_IN_A_ROW:
                session.report.warn(
                    f"The scan stopped after {network_errors} network errors in a row. Run it again to go on."
                )
                break
            progress(done.read + done.unchanged + len(session.report.errors), session.loader.file_count)
    report = session.report.build(session.loader.bytes_read)
    done.errors = list(report.errors)
    done.warnings = report.warnings
    done.bytes_read = report.bytes_read
    done.replaced = session.cache.replaced
    done.retired = session.cache.retired
    return done


def _models_named_by(session: Session, ref: str) -> Sequence[str | Reference]:
    """The models of a launch file, a plan or a list. Any other reference stands for itself."""
    file_format = launch_file_format(ref)
    if file_format is PLAN:
        with session.report.collecting_errors(ref):
            return [planned.ref for planned in planned_refs(read_plan(ref), Path(ref).parent)]
        return []
    if file_format:
        entries = EntryFinder(session).of_reference(ref)
        return EntryCells(session, Options()).references(entries)
    if not is_list(ref):
        return [ref]
    listed, error = read_list(ref)
    if error:
        session.report.errors.append(error)
    return listed


def _store(session: Session, file: Located, done: Scan) -> InputError | None:
    """Store and count one model. Returns the error if it cannot be read."""
    assert file.model
    try:
        session.checker.store_build_ranges(file.model)
    except StoreError:
        raise
    except InputError as error:
        return error
    if file.model.stored:
        done.unchanged += 1
    else:
        done.read += 1
    return None


def _record_error(session: Session, file: Located, error: InputError) -> None:
    """Put an error in the view `errors`. A corrupt file is not read again until it changes."""
    content_key = None
    if file.model and error.code in CORRUPT_FILE_CODES:
        content_key = file.model.content_key
    session.report.errors.append(error)
    session.cache.write(partial(session.cache.models.save_failure, error=error, content_key=content_key))


def _with_searches(
    session: Session, refs: Sequence[str | Reference], search: str | None, limit: int | None
) -> Iterator[str | Reference]:
    """The references, with each `hf:OWNER` replaced by that owner's repos that match the search."""
    owners: dict[str, None] = {}
    for ref in refs:
        name = owner(ref) if isinstance(ref, str) else None
        if name:
            owners[name] = None
        else:
            yield ref
    for name in owners:
        yield from _search_hub(session, name, search, limit)
    if search and not owners:
        yield from _search_hub(session, None, search, limit)


def _search_hub(session: Session, author: str | None, text: str | None, limit: int | None) -> Iterator[str]:
    asked = f"hf:{author}" if author else text or ""
    found_any = False
    try:
        for repo in session.locator.search(author, text, limit):
            found_any = True
            yield repo
        if not found_any:
            raise InputError("not-found", "No GGUF repo on the hub matches.", "Check the spelling.")
    except InputError as error:
        session.report.errors.append(error.about(asked))
