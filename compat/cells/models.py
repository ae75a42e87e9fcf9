"""Finds the models that references name, and reads their headers when they are needed."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from threading import Lock
from typing import TYPE_CHECKING, NamedTuple
from weakref import WeakValueDictionary

from ..errors import InputError
from ..header.facts import Facts, Summary
from ..header.file_names import is_draft_name, shard_name
from ..sources.locate import Locator
from ..sources.records import MISSING_FILE, File, NoGgufError, Selection
from ..sources.references import Reference, format_ref, redact_url
from ..store.access import StoreError
from ..store.cache import Cache, Check, LoadsAndFails
from ..store.headers import vocab_digest
from ..store.models import NewModel, StoredModel
from ..store.packing import fingerprint, group_tensors
from ..util.concurrency import MAX_WORKERS, BackgroundTask, Progress, parallel_map
from ..util.log import get_logger
from .report_builder import ReportBuilder

if TYPE_CHECKING:
    from ..header.parser import OnArchitecture
    from .headers import HeaderReader, ModelHeaders
    from .shared_vocab import VocabShare

_log = get_logger(__name__)

_COMPANION_KINDS = ("projector", "imatrix", "adapter", "vocabulary")


class _LazyReader:
    """Makes the `HeaderReader` on first use, so that a cached result does not import the parser."""

    def __init__(self, cache: Cache, progress: Progress | None) -> None:
        self._cache = cache
        self._progress = progress
        self._reader: HeaderReader | None = None
        self._lock = Lock()

    @property
    def bytes_read(self) -> int:
        return self._reader.bytes_read if self._reader else 0

    def get(self) -> "HeaderReader":
        with self._lock:
            if not self._reader:
                from .headers import HeaderReader

                self._reader = HeaderReader(self._cache, self._progress)
            return self._reader


class ModelHandle:
    """One model and its shards. The header is read on first use."""

    def __init__(self, file: File, reader: _LazyReader, cache: Cache, *, exact: bool) -> None:
        self.file = file
        """The model's file, or its first shard."""
        self.content_key = _content_key(file)
        """A hash of the shards' names and content ids. None if the source gives no id, as a plain URL."""
        self.headers: ModelHeaders | None = None
        """None until they are read."""
        self._reader = reader
        self._cache = cache
        self._wants_exact = exact
        self._exact = exact and not file.stored  # the database is all that there is of a stored file
        self.stored = self._find_in(cache)
        """What the database has of these very files, under the present cache version."""

    @property
    def facts(self) -> Facts:
        """All that the headers say. Raises InputError if they cannot be read."""
        return self.read()

    @property
    def summary(self) -> Summary:
        """The facts that are shown. They need no header if the model is stored."""
        if self.stored:
            return self.stored.summary
        return self.facts.summary

    @property
    def vocab_digest(self) -> str | None:
        """The hash of its vocabulary, if that is known."""
        return self.stored.vocab_digest if self.stored else vocab_digest(self.facts.header)

    @property
    def lacks_own_vocabulary(self) -> bool:
        """Whether its vocabulary is assumed although its own was asked for, since that cannot be read."""
        return self._wants_exact and self.summary.vocabulary_assumed

    @property
    def is_companion(self) -> bool:
        """Whether it is a projector, a draft or another file that is not run by itself."""
        if self.stored:
            return self.stored.companion
        if self.summary.kind in _COMPANION_KINDS:
            return True
        if not is_draft_name(self.file.name):
            return False
        # Whole models with an MTP block have such names too, but only they have a first layer.
        has_first_layer = any(name.startswith("blk.0.") for name in self.facts.tensors)
        return not (self.summary.mtp_layers_present and has_first_layer)

    def read(
        self, share: "VocabShare | None" = None, on_architecture: "OnArchitecture | None" = None
    ) -> Facts:
        """Read the headers, unless that has been done."""
        if not self.headers:
            try:
                self.headers = self._reader.get().read(
                    self.file, exact=self._exact, share=share, on_architecture=on_architecture
                )
            except InputError as error:
                raise error.about(self.file.ref) from None
        return self.headers.facts

    def read_unless_stored(self) -> None:
        """Make sure that `summary` is at hand. Raises InputError if the headers cannot be read."""
        if not self.stored:
            self.read()

    def save(self, checks: Sequence[Check] = (), build_ranges: LoadsAndFails | None = None) -> None:
        """Store it unless the database has it already, with some checks and its build ranges."""
        if not self._cache.is_writable:
            return
        # The write waits in a queue, and must not keep the whole header alive.
        facts = self.stored or NewModel(
            summary=self.summary,
            shards=self.headers.stored_shards() if self.headers else [],
            content_key=self.content_key,
            is_companion=self.is_companion,
            vocab_digest=self.vocab_digest,
            tensors=group_tensors(self.facts),
        )
        self._cache.save_model(self.file, facts, checks, build_ranges)

    def _find_in(self, cache: Cache) -> StoredModel | None:
        if not self.content_key:
            return None
        stored = cache.find_model(self.file.ref, self.content_key)
        if not stored or (self._exact and stored.summary.vocabulary_assumed):
            return None
        _log.info("The facts of %s are in the database: its files are unchanged", self.file.ref)
        # A repo's revision changes with any of its files.
        summary = stored.summary._replace(ref=self.file.ref, revision=self.file.revision)
        return stored._replace(summary=summary)


class Located(NamedTuple):
    """A file that a reference names, or the reason why it cannot be read."""

    ref_index: int
    """The position of its reference among those given."""
    model: ModelHandle | None = None
    """None if the reference itself failed."""
    error: InputError | None = None
    listed: bool = False
    """Whether it came from the listing of a repo or folder."""


class _Job(NamedTuple):
    """A `Located` whose file has yet to be opened."""

    located: Located
    file: File | None = None
    share: "VocabShare | None" = None

    def is_local(self) -> bool:
        """Whether it needs no network, and no other job waits for it."""
        return not self.share and not (self.file and self.file.remote)


class ModelLoader:
    """Turns references into `ModelHandle`s. With `exact`, no vocabulary is copied from another file."""

    def __init__(
        self, locator: Locator, cache: Cache, report: ReportBuilder, *, exact: bool, progress: Progress | None
    ) -> None:
        self._locator = locator
        self._cache = cache
        self._report = report
        self._exact = exact
        self._reader = _LazyReader(cache, progress)
        self._in_use: WeakValueDictionary[tuple[str, str | None], ModelHandle] = WeakValueDictionary()
        self.file_count = 0
        """The number of files that `open_all` has found so far."""
        self.while_downloading: OnArchitecture | None = None
        """Work for the time in which the rest of the first header that `open_all` needs is on its way."""

    @property
    def bytes_read(self) -> int:
        """The bytes of headers that came from sources, and not from the cache."""
        return self._reader.bytes_read

    def locate(self, ref: str | Reference) -> Selection:
        """The files that a reference names."""
        try:
            selection = self._locator.locate(ref)
        except InputError as error:
            raise error.about(_shown(ref)) from None
        for warning in selection.warnings:
            self._report.warn(warning)
        return selection

    def open(self, file: File, *, listed: bool = False) -> ModelHandle:
        """The model in a file. Only one that was `listed` with others may copy a vocabulary."""
        exact = self._exact or not (listed or file.stored)
        return ModelHandle(file, self._reader, self._cache, exact=exact)

    def open_shared(self, file: File) -> ModelHandle:
        """Like `open`, but for as long as a model is in use, every caller gets the same one."""
        return self._in_use.setdefault((file.ref, file.content), self.open(file))

    def open_one(self, ref: str, kind: str) -> ModelHandle:
        """The file that a reference names; or, of a repo or folder, the first file of this kind."""
        selection = self.locate(ref)
        projectors = [file for file in selection.files if "mmproj" in file.name]
        others = [file for file in selection.files if "mmproj" not in file.name]
        for file in (*projectors, *others):
            model = self.open_shared(file)
            if model.summary.kind == kind or not selection.listed:
                return model
        raise InputError("not-found", f"It holds no {kind}.", "Name the file itself.", _shown(ref))

    def open_all(self, refs: Iterable[str | Reference], max_workers: int = MAX_WORKERS) -> Iterator[Located]:
        """Every file of every reference, in order.

        Remote headers are read in parallel, ahead of their turn. Local ones are read on first use.
        Stored models that a folder or repo no longer holds are retired.
        """
        selections = parallel_map(self._select, refs, max_workers)
        return parallel_map(self._run, self._jobs(selections), max_workers, is_quick=_Job.is_local)

    def _select(self, ref: str | Reference) -> Selection:
        """Like `locate`, but an error goes into the selection."""
        try:
            return self._locator.locate(ref)
        except StoreError:
            raise
        except NoGgufError as error:
            return error.selection._replace(errors=(*error.selection.errors, error.about(_shown(ref))))
        except InputError as error:
            return Selection(files=(), errors=(error.about(_shown(ref)),))

    def _jobs(self, selections: Iterable[Selection]) -> Iterator[_Job]:
        for ref_index, selection in enumerate(selections):
            for warning in selection.warnings:
                self._report.warn(warning)
            if selection.listing:
                self._cache.retire_missing(selection.listing)
            for error in selection.errors:
                yield _Job(Located(ref_index=ref_index, error=error))
            self.file_count += len(selection.files)
            share = None
            for file in selection.files:
                if selection.listed and file.repo and not file.stored and not self._exact:
                    from .shared_vocab import VocabShare

                    share = VocabShare(previous=share)
                yield _Job(Located(ref_index=ref_index, listed=selection.listed), file, share)

    def _run(self, job: _Job) -> Located:
        if not job.file:
            return job.located
        try:
            model = self.open(job.file, listed=job.located.listed)
            return job.located._replace(model=model, error=self._prefetch(model, job.share))
        finally:
            if job.share:
                job.share.finish(None)

    def _prefetch(self, model: ModelHandle, share: "VocabShare | None") -> InputError | None:
        """Read a remote header that the database lacks. Returns the error if the file cannot be read."""
        if model.stored:
            return None
        if model.content_key:
            known_error = self._cache.find_failure(model.file.ref, model.content_key)
            if known_error:
                _log.info("%s is unchanged since a scan found it corrupt", model.file.ref)
                return known_error
        try:
            if model.file.remote:
                model.read(share, on_architecture=self._use_waiting_time)
        except StoreError:
            raise
        except InputError as error:
            return error
        return None

    def _use_waiting_time(self, architecture: str) -> None:
        work = self.while_downloading
        self.while_downloading = None
        if work:
            BackgroundTask(partial(work, architecture))


def _shown(ref: str | Reference) -> str:
    if isinstance(ref, str):
        return redact_url(ref)
    return format_ref(ref)


def _content_key(file: File) -> str | None:
    files = [file]
    name = shard_name(file.name)
    if name and name.number == 1 and file.beside and file.content not in (None, MISSING_FILE):
        files += [file.beside(name.sibling(number)) for number in range(2, name.total + 1)]
    if not all(shard.content for shard in files):
        return None
    return fingerprint([(shard.name, shard.content) for shard in files])
