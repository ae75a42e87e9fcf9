"""Reads the headers of a model's files, from the cache if it has them, and extracts the model's facts."""

from collections.abc import Iterator
from threading import Lock
from typing import TYPE_CHECKING, NamedTuple

from ..errors import CORRUPT_FILE_CODES, InputError
from ..header.cursor import ListReader
from ..header.extract import extract
from ..header.facts import Facts
from ..header.file_names import shard_name
from ..header.parser import OnArchitecture, parse
from ..header.records import Header, Shard, Stream
from ..sources.records import MISSING_FILE, File
from ..store.cache import Cache
from ..store.models import StoredShard
from ..table.current import current_table
from ..util.concurrency import BackgroundTask, Progress, no_progress, parallel_map
from ..util.log import get_logger

if TYPE_CHECKING:
    from .shared_vocab import VocabShare

_log = get_logger(__name__)

_REMOTE_SHARD_WORKERS = 8
_SHORT_FIRST_REQUEST = 1 << 16
_CHUNK_BYTES = 1 << 20


class _ReadShard(NamedTuple):
    """A shard, and the name of its header in the cache: known already, or once `saving` has finished."""

    shard: Shard
    content: str | None = None
    saving: BackgroundTask[str | None] | None = None


class ModelHeaders(NamedTuple):
    """A model's facts, and the shards that they came from."""

    facts: Facts
    shards: list[_ReadShard]

    def stored_shards(self) -> list[StoredShard]:
        """Wait until the headers are in the cache, and return their names there."""
        stored = []
        for shard, content, saving in self.shards:
            if saving:
                content = saving.result()
            stored.append(StoredShard(name=shard.name, content=content, problem=shard.problem))
        return stored


class _ByteCounter:
    """Adds up the bytes that several threads read, and reports the progress."""

    def __init__(self, progress: Progress) -> None:
        self.total = 0
        self._progress = progress
        self._lock = Lock()

    def add(self, read: int, expected: int) -> None:
        with self._lock:
            self.total += read
            outstanding = max(expected - read, 0)
            self._progress(self.total, self.total + outstanding)


class HeaderReader:
    """Reads models' headers. Threads may share one."""

    def __init__(self, cache: Cache, progress: Progress | None = None) -> None:
        self._cache = cache
        self._table = current_table()
        self._counter = _ByteCounter(progress or no_progress)

    @property
    def bytes_read(self) -> int:
        """The bytes that came from sources, and not from the cache."""
        return self._counter.total

    def read(
        self,
        file: File,
        *,
        exact: bool = True,
        share: "VocabShare | None" = None,
        on_architecture: OnArchitecture | None = None,
    ) -> ModelHeaders:
        """Read the headers of a model's shards.

        `exact`: ignore cached headers whose vocabulary was copied from another file.
        `share`: gives another file of the repo whose vocabulary may be copied.
        """
        first = self._read_shard(file, exact=exact, share=share, on_architecture=on_architecture)
        header = first.shard.header
        assert header
        if share:
            share.finish(header)
        max_workers = _REMOTE_SHARD_WORKERS if file.remote else 1
        later = parallel_map(self._read_later_shard, _later_shards(file, header), max_workers)
        read_shards = [first, *later]
        table = self._table
        shards = [read.shard for read in read_shards]
        facts = extract(shards, table.tensor_types, table.file_types, file.ref, file.repo, file.revision)
        return ModelHeaders(facts=facts, shards=read_shards)

    def _read_shard(
        self,
        file: File,
        *,
        exact: bool,
        share: "VocabShare | None" = None,
        on_architecture: OnArchitecture | None = None,
        is_later: bool = False,
    ) -> _ReadShard:
        cached = self._cached_shard(file, exact)
        if cached:
            return _ReadShard(shard=cached, content=file.content)
        _log.info("Reading the header of %s", file.ref)
        lists = ListReader(share.reference_header if share else None)
        with file.open() as stream:
            # A later shard has no vocabulary, and a later quant will probably skip its own.
            if is_later or (share and not share.is_first):
                stream.seek(0, _SHORT_FIRST_REQUEST)
            header = parse(_CountedStream(stream, self._counter), file.name, lists, on_architecture)
        shard = Shard(name=file.name, size=stream.size, header=header)
        if not self._cache.is_writable:
            return _ReadShard(shard=shard)

        def save() -> str | None:
            return self._cache.save_header(file.content, shard.size, header)

        if is_later:  # there may be thousands, too many for a thread each
            return _ReadShard(shard=shard, content=save())
        return _ReadShard(shard=shard, saving=BackgroundTask(save))

    def _cached_shard(self, file: File, exact: bool) -> Shard | None:
        if not file.content:
            return None
        stored = self._cache.find_header(file.content)
        if not stored or (exact and stored.assumed):
            return None
        _log.info("The header of %s is in the database: the file is unchanged", file.ref)
        lists = ListReader(assumed=stored.assumed)
        header = parse(_StoredStream(stored.pieces), file.name, lists)
        return Shard(name=file.name, size=stored.size, header=header)

    def _read_later_shard(self, file: File) -> _ReadShard:
        """Read a shard after the first. An absent or corrupt one is a fact about the model, not an error."""
        absent = Shard(name=file.name, size=None, header=None)
        if file.content == MISSING_FILE:
            return _ReadShard(shard=absent)
        try:
            return self._read_shard(file, exact=True, is_later=True)
        except InputError as error:
            if error.code == "not-found":
                return _ReadShard(shard=absent)
            if error.code in CORRUPT_FILE_CODES:
                return _ReadShard(shard=absent._replace(problem=error.message))
            raise


def _later_shards(file: File, header: Header) -> list[File]:
    """The files that follow this one, if both its name and its header say that it is a first shard."""
    name = shard_name(file.name)
    if not name or not file.beside or name.number != 1:
        return []
    if header.integer("split.count") != name.total or header.integer("split.no"):
        return []
    if name.total > file.max_shards:
        message = f"It declares {name.total:,} shards, over the limit of {file.max_shards:,} for this source."
        raise InputError("invalid-container", message, "Check that the file is what it claims to be.")
    return [file.beside(name.sibling(number)) for number in range(2, name.total + 1)]


class _CountedStream:
    """A `Stream` that tells a counter what it reads."""

    def __init__(self, stream: Stream, counter: _ByteCounter) -> None:
        self._stream = stream
        self._counter = counter

    @property
    def size(self) -> int | None:
        return self._stream.size

    def read(self, count: int) -> bytes:
        chunk = self._stream.read(count)
        self._counter.add(read=len(chunk), expected=count)
        return chunk

    def seek(self, position: int, count: int) -> None:
        self._stream.seek(position, count)


class _StoredStream:
    """A `Stream` over the pieces of a stored header."""

    size = None

    def __init__(self, pieces: list[bytes]) -> None:
        self._pieces = pieces
        self._chunks = _chunks(pieces)

    def read(self, count: int) -> bytes:
        return next(self._chunks, b"")

    def seek(self, position: int, count: int) -> None:
        whole = b"".join(self._pieces)
        self._chunks = _chunks([whole[position:]])


def _chunks(pieces: list[bytes]) -> Iterator[bytes]:
    for piece in pieces:
        for start in range(0, len(piece), _CHUNK_BYTES):
            yield piece[start : start + _CHUNK_BYTES]
