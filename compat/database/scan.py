"""`scan`: fills the database, from references, list files, launch files and searches of the hub."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from ..cells.entries import EntryCells
from ..cells.entry_finder import EntryFinder
from ..cells.launches import Options
from ..cells.models import Located
from ..cells.session import Session
from ..errors import CORRUPT_FILE_CODES, NETWORK_CODES, InputError
from ..header.file_names import is_byte_piece
from ..launch_files.formats import PLAN, launch_file_format
from ..sources import caches
from ..sources.locate import HubAccess
from ..sources.references import Reference, is_path, owner
from ..sources.text_files import decode_leniently, read_start, read_text
from ..store.access import StoreError
from ..store.cache import Requires
from ..store.models import Replaced
from ..sweeps.files import planned_refs, read_plan
from ..table.current import ALL_RUNTIMES
from ..util.concurrency import MAX_WORKERS, Progress, no_progress
from ..util.formatting import format_list
from .views import save_builds_and_advisories

_MAX_LIST_BYTES = 64 << 20
_LONGEST_PATH = 4096
_SAMPLE_BYTES = 512
_TEXT_SUFFIXES = (".txt", ".list", ".lst")
_QUOTED = re.compile(r"""(?P<quote>["'])(?P<ref>.*?)(?P=quote)\s*+(?:#.*)?""")
_COMMENT = re.compile(r"(?:^|\s)#.*")
_LIKE_A_REFERENCE = (
    r"(?i)(?:(?:hf|huggingface|ollama|lmstudio|https?|file):|(?:hf|huggingface)\.co/)\S.*"
    r"|(?:\.{0,2}|~\w*|[a-z]:)[/\\].*|(?!.*(?:\s-|: ))[^=]*(?:\.gguf\S*|[/\\])|[\w.-]++/[\w./@:#-]++"
)
"""An address; a path from some folder; the name of a model's file or of a folder; or OWNER/REPO."""
_CONTROL_CHARACTER = re.compile(r"[\x01-\x08\x0e-\x19]")

_MAX_RATE_LIMIT_WAIT = 330  # seconds; the hub counts requests over five minutes
_MAX_NETWORK_ERRORS_IN_A_ROW = 32


@dataclass
class Scan:
    """The counts and problems of one scan."""

    read: int = 0
    """The number of models that were new or had changed."""
    unchanged: int = 0
    replaced: list[Replaced] = field(default_factory=list)
    errors: list[InputError] = field(default_factory=list)
    warnings: tuple[str, ...] = ()
    bytes_read: int = 0
    retired: list[str] = field(default_factory=list)
    """The refs of stored models that their folder or repo no longer holds."""


def is_list(ref: str) -> bool:
    """Tell whether a reference is a text file, or `-`. One that is named like a model never is."""
    name = Path(ref).name.lower()
    if ".gguf" in name and not name.endswith(_TEXT_SUFFIXES):
        return False
    if is_byte_piece(name) or not os.path.isfile(ref):  # noqa: PTH113 (Path.is_file can raise)
        return ref == "-"
    sample = read_start(Path(ref), _SAMPLE_BYTES)
    # No encoding of text has four zero bytes in a row.
    if sample.startswith(b"GGUF") or bytes(4) in sample:
        return False
    return not _CONTROL_CHARACTER.search(decode_leniently(sample))


def read_list(list_file: str) -> tuple[list[str], InputError | None]:
    """Return the distinct references of a list, and an error for its other lines.

    The file may be no list at all, and hold keys. So a line that is no reference is never repeated.
    """
    folder = Path(list_file).parent
    refs = []
    other_lines = []
    for number, line in enumerate(read_text(list_file, "list", _MAX_LIST_BYTES).split("\n"), 1):
        ref = _reference_on(line.strip(), folder)
        if _may_be_reference(ref, folder):
            refs.append(_resolve(ref, folder))
        elif ref:
            other_lines.append(str(number))
    error = None
    if other_lines:
        message = f"No model, folder or repo is named in line {format_list(other_lines)}."
        error = InputError("bad-reference", message, "A list has one reference on each line.", list_file)
    return list(dict.fromkeys(refs)), error


def _may_be_reference(text: str, folder: Path) -> bool:
    return bool(text) and (
        os.path.lexists(folder / text) or re.fullmatch(_LIKE_A_REFERENCE, text) is not None
    )


def _reference_on(line: str, folder: Path) -> str:
    """A line without its quotes and comment."""
    quoted = _QUOTED.fullmatch(line)
    if quoted:
        return quoted["ref"].strip()
    # A file may really be named "take #2.gguf", so try the longest reading first.
    if "#" in line and not line.startswith("#"):
        comment_starts = [match.start() for match in re.finditer(r"\s#", line[:_LONGEST_PATH])]
        for end in [len(line), *reversed(comment_starts)]:
            name = line[:end].rstrip()
            if os.path.lexists(folder / name):
                return name
    return _COMMENT.sub("", line).strip()


def _resolve(ref: str, folder: Path) -> str:
    if ref.startswith("~") or ref.lower().startswith("file://") or folder == Path():
        return ref
    if is_path(ref, folder):
        # Absolute, or a missing "folder/name" would be taken for a repo on the hub.
        return str(folder.absolute() / ref)
    return ref


def scan(
    refs: Sequence[str],
    database: Path,
    *,
    search: str | None = None,
    limit: int | None = None,
    local: bool = False,
    offline: bool = False,
    exact: bool = True,
    max_workers: int = MAX_WORKERS,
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
        session.cache.write(partial(save_builds_and_advisories, cache_version=session.cache.version))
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
    session.warn_of_odd_quants()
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
    if file.listed:
        session.note_quant(file.model)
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
