"""The database as a command uses it. Unless the command requires it, a fault costs only a warning."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from enum import IntEnum
from functools import partial
from pathlib import Path
from typing import NamedTuple, NoReturn, TypeVar

from ..errors import InputError
from ..header.facts import Summary
from ..header.records import Header
from ..results import Result
from ..sources.records import MISSING_FILE, File, Listing
from ..table.cache_version import cache_version
from ..table.capabilities import BuildRange
from ..table.current import SupportRow
from ..util.log import get_logger
from ..util.secrets import masked
from .access import CHECK_LOCK_WAIT, StoreError
from .database import Database, Transaction
from .headers import Headers, StoredHeader
from .models import Models, NewModel, Replaced, StoredFile, StoredModel, retire_missing
from .packing import DECODE_ERRORS, pack_result, unpack_result

_log = get_logger(__name__)

T = TypeVar("T")
_BATCH_SECONDS = 1
_FIRST_FORMAT_WITH_RUNS = "0003"


SupportRows = Callable[[str], Sequence[SupportRow]]
"""Given a runtime's name, returns its rows of the view `runtime_support`."""


def cached_result(database: Database, model_id: int, summary: Summary, cache_key: str) -> Result | None:
    """Return the result that was saved under this key, unless it is damaged."""
    query = "SELECT answer FROM verdict WHERE model_id = ? AND question = ?"
    for (packed,) in database.rows(query, model_id, cache_key):
        try:
            return unpack_result(packed, summary)
        except DECODE_ERRORS:
            return None
    return None


def _confirm_result(transaction: Transaction, model_id: int, summary: Summary, cache_key: str) -> None:
    """Record that a cached result was used again just now."""
    statement = "UPDATE verdict SET checked_at = ?, revision = ? WHERE model_id = ? AND question = ?"
    transaction.run(statement, transaction.now, summary.revision, model_id, cache_key)


def _save_result(
    transaction: Transaction,
    model_id: int,
    result: Result,
    *,
    program: str,
    flags: str,
    settings: str,
    cache_key: str | None,
) -> None:
    """Store a check, in place of any earlier one of the same launch. A `cache_key` makes it reusable."""
    row: dict[str, object] = {
        "model_id": model_id,
        "runtime": masked(result.runtime_name),
        "program": program,
        "flags": masked(flags),
        "settings": masked(settings),
        "verdict": result.verdict,
        "checked_at": transaction.now,
        "revision": result.model.revision,
        "build": result.runtime.build,
    }
    if cache_key:
        row["question"] = cache_key
        row["answer"] = pack_result(masked(result))
    verdict_id = transaction.insert("verdict", row, on_conflict="REPLACE")
    findings = [
        {
            "verdict_id": verdict_id,
            "position": position,
            "code": finding.code,
            "effect": finding.effect,
            "message": masked(finding.message),
            "prints": masked(finding.prints),
            "fix": masked(finding.fix),
        }
        for position, finding in enumerate(result.findings)
    ]
    transaction.insert_all("verdict_finding", findings)


def save_support(
    transaction: Transaction, cache_version: str, runtimes: Iterable[str], rows_of: SupportRows
) -> None:
    """Store what these runtimes support, where that is not yet stored under this cache version."""
    query = "SELECT 1 FROM support_source WHERE runtime = ? AND surveyor = ?"
    for runtime in runtimes:
        if transaction.run(query, runtime, cache_version):
            continue
        transaction.run("DELETE FROM support WHERE runtime = ?", runtime)
        transaction.insert_all("support", rows_of(runtime))
        source = {"runtime": runtime, "surveyor": cache_version}
        transaction.insert("support_source", source, on_conflict="REPLACE")


def has_support(database: Database, cache_version: str, runtimes: Iterable[str]) -> bool:
    """Tell whether `save_support` would find nothing to do."""
    stored = database.rows("SELECT runtime FROM support_source WHERE surveyor = ?", cache_version)
    return set(runtimes) <= {runtime for (runtime,) in stored}


def has_failed_runs(database: Database) -> bool:
    """Tell whether any recorded run has failed."""
    if not database.has_format(_FIRST_FORMAT_WITH_RUNS):
        return False
    return bool(database.rows("SELECT 1 FROM run WHERE outcome = 'failed' LIMIT 1"))


class Requires(IntEnum):
    """What a command must be able to do with the database. A fault in that is raised."""

    NOTHING = 0
    READING = 1
    WRITING = 2


LoadsAndFails = tuple[Sequence[BuildRange], Mapping[BuildRange, str]]


class Check(NamedTuple):
    """A result, as it is stored."""

    result: Result
    flags: str
    """The launch in words. A later check with the same runtime, program and flags replaces this one."""
    program: str = ""
    cache_key: str | None = None
    """None if it cannot be reused."""
    is_cached: bool = False
    """Whether it came from the database, which then only needs the new date."""


class Cache:
    """Best-effort reads and batched writes. Without a `path`, it finds nothing and stores nothing.

    `lock_wait` replaces the seconds that a check waits for other processes.
    """

    def __init__(
        self,
        path: Path | None,
        warn: Callable[[str], None],
        requires: Requires = Requires.NOTHING,
        lock_wait: float | None = None,
    ) -> None:
        self._warn = warn
        self._requires = requires
        self._has_database = path is not None
        self._has_failed = False
        self._pending: list[Callable[[Transaction], object]] = []
        self._last_flush = time.monotonic()
        self.retired: list[str] = []
        """The refs that `retire_missing` has retired."""
        self.replaced: list[Replaced] = []
        """The models that had changed since they were last stored."""
        self._saved_support: set[str] = set()
        self.version = cache_version() if path else ""
        # A database opens its file on first use, which never comes without a path.
        if requires is Requires.WRITING:
            self.database = Database(path or Path())
        else:
            self.database = Database(path or Path(), lock_wait=lock_wait or CHECK_LOCK_WAIT)
        self.models = Models(self.database, self.version)
        self._headers = Headers(self.database)
        if path:
            _log.info("The database is %s, and the cache version %s", path, self.version)

    @property
    def is_writable(self) -> bool:
        """Whether there is a database, and it has not failed so far."""
        return self._has_database and not self._has_failed

    def find_model(self, ref: str, content_key: str) -> StoredModel | None:
        """A model's facts, if they were extracted from these files under this cache version."""
        return self.read(partial(self.models.find, ref, content_key))

    def find_failure(self, ref: str, content_key: str) -> InputError | None:
        """The error that a scan met in these files."""
        return self.read(partial(self.models.find_failure, ref, content_key))

    def find_header(self, content: str) -> StoredHeader | None:
        """The header of the file with this content id."""
        return self.read(partial(self._headers.find, content))

    def find_result(self, model: StoredModel, cache_key: str) -> Result | None:
        """The result that is stored under this key."""
        return self.read(partial(cached_result, self.database, model.id, model.summary, cache_key))

    def stored_files(self, prefix: str) -> dict[str, File]:
        """The stored models whose refs start with `prefix`, as files that can be checked offline."""
        models = self.read(partial(self.models.files, prefix)) or []
        files = {}
        for model in models:
            first_shard, *_ = model.shards
            files[model.ref] = _stored_file(model, first_shard.name)
        return files

    def read(self, query: Callable[[], T]) -> T | None:
        """Run a query. None if there is no database, or it fails."""
        if self._has_database:
            with self._best_effort(Requires.READING):
                return query()
        return None

    def save_header(self, content: str | None, size: int | None, header: Header) -> str | None:
        """Store a header at once, and return its name in the database. Any thread may call this."""
        if self.is_writable:
            with self._best_effort(Requires.WRITING):
                return self._headers.save(content, size, header)
        return None

    def save_model(
        self,
        file: File,
        model: StoredModel | NewModel,
        checks: Sequence[Check] = (),
        build_ranges: LoadsAndFails | None = None,
    ) -> None:
        """Store a model unless the database has it already, with its checks and its build ranges."""

        def write(transaction: Transaction) -> None:
            if isinstance(model, StoredModel):
                model_id = model.id
            else:
                model_id, earlier = self.models.save(transaction, model)
                if earlier:
                    self.replaced.append(Replaced(ref=file.ref, earlier=earlier))
            if not file.stored:
                self.models.confirm(transaction, model_id, file.ref, file.revision)
            for check in checks:
                _save_check(transaction, model_id, model.summary, check)
            if build_ranges:
                self.models.save_build_ranges(transaction, model_id, *build_ranges)

        self.write(write)

    def save_support(self, runtimes: Sequence[str] = ("llama.cpp",)) -> None:
        """Fill the view `runtime_support` for these runtimes, unless it is up to date.

        A check fills it for llama.cpp alone, since the others would take longer than the check.
        """
        if not self.is_writable or self._saved_support.issuperset(runtimes):
            return
        self._saved_support.update(runtimes)
        if self.read(partial(has_support, self.database, self.version, runtimes)):
            return
        from ..table.current import support_rows

        self.write(lambda transaction: save_support(transaction, self.version, runtimes, support_rows))

    def retire_missing(self, listing: Listing) -> None:
        """Retire the stored models that a folder or repo no longer holds. Their past checks stay."""

        def retire(transaction: Transaction) -> None:
            self.retired += retire_missing(transaction, listing.prefix, listing.is_gone)

        if self.is_writable and self.read(self.database.exists):
            self.write(retire)

    def write(self, work: Callable[[Transaction], object]) -> None:
        """Queue a write. Writes are batched, because each transaction waits for the disk."""
        self._pending.append(work)
        if time.monotonic() - self._last_flush > _BATCH_SECONDS:
            self.flush()

    def flush(self) -> None:
        """Make the queued writes, in one transaction."""
        pending = self._pending
        self._pending = []
        if pending and self.is_writable:
            with self._best_effort(Requires.WRITING), self.database.transaction() as transaction:
                for work in pending:
                    work(transaction)
        self._last_flush = time.monotonic()

    def close(self) -> None:
        """Make the queued writes, and close the database."""
        try:
            self.flush()
        finally:
            self.database.close()

    @contextmanager
    def _best_effort(self, access: Requires) -> Iterator[None]:
        try:
            yield
        except StoreError as error:
            if access <= self._requires:
                raise
            if not self._has_failed:
                self._warn(f"Nothing was stored in the database {error.ref}: {error.cause}. {error.fix}")
            self._has_failed = True


def _save_check(transaction: Transaction, model_id: int, summary: Summary, check: Check) -> None:
    if check.is_cached and check.cache_key:
        _confirm_result(transaction, model_id, summary, check.cache_key)
        return
    settings = ""
    if check.flags:
        from ..launch.settings import settings_of  # a check without flags does not need their table

        settings = settings_of(check.flags)
    _save_result(
        transaction,
        model_id,
        check.result,
        program=check.program,
        flags=check.flags,
        settings=settings,
        cache_key=check.cache_key,
    )


def _stored_file(model: StoredFile, name: str) -> File:
    """One shard of a stored model. It is opened only if the database lacks its header, which is an error."""
    shards = {shard.name: shard for shard in model.shards}
    shard = shards.get(name)
    content: str | None
    if shard and shard.content:
        content = shard.content
        error = InputError("database", "Its stored header is damaged.", "Read it again from its source.")
    elif shard and shard.problem:
        content = None
        error = InputError("invalid-container", shard.problem)
    else:
        content = MISSING_FILE
        error = InputError("not-found", "It is absent.")

    def fail_to_open() -> NoReturn:
        raise error

    return File(
        ref=model.ref,
        name=name,
        open=fail_to_open,
        beside=partial(_stored_file, model) if len(shards) > 1 else None,
        content=content,
        repo=model.repo,
        revision=model.revision,
        remote=False,
        stored=True,
    )
