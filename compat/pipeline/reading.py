"""A located file to the facts of its whole model."""

from collections.abc import Callable, Iterator, Sequence
from threading import Lock
from typing import TypeVar

from ..header import extract, parse
from ..model import Facts, InputError, Shard, Stream
from ..model.names import shard_name
from ..runtimes import Table
from ..sources import File

A = TypeVar("A")
B = TypeVar("B")
Progress = Callable[[int, int], None]
"""Called with the amount done, and the total as far as it is known."""

_WORKERS = 4
_DAMAGE = ("not-gguf", "truncated-file", "invalid-container", "unsupported-gguf-version")


def side_by_side(work: Callable[[A], B], items: Sequence[A]) -> Iterator[B]:
    """`map`, a few items at a time."""
    if len(items) < 2:
        yield from map(work, items)
        return
    from concurrent.futures import ThreadPoolExecutor

    pool = ThreadPoolExecutor(_WORKERS)
    try:
        yield from pool.map(work, items)
    finally:
        pool.shutdown(cancel_futures=True)


class Reader:
    def __init__(self, table: Table, progress: Progress | None) -> None:
        self._table = table
        self._progress = progress
        self._lock = Lock()
        self.bytes_read = 0
        self.keeps_headers = False

    def facts(self, file: File) -> Facts:
        try:
            first = self._shard(file)
            shards = [first, *side_by_side(self._sibling, _siblings(file, first))]
        except InputError as error:
            raise error.about(file.ref) from None
        return extract(
            shards, self._table.tensor_types, self._table.file_types, file.ref, file.repo, file.revision
        )

    def _shard(self, file: File) -> Shard:
        with file.open() as stream:
            kept: list[bytes] | None = [] if self.keeps_headers else None
            header = parse(_Counted(stream, self._count, kept), file.name)
            raw = b"".join(kept)[: header.length] if kept else None
            return Shard(file.name, stream.size, header, raw=raw)

    def _sibling(self, file: File) -> Shard:
        """An absent or damaged shard is a fact about the model; a network fault is not."""
        try:
            return self._shard(file)
        except InputError as error:
            if error.code != "not-found" and error.code not in _DAMAGE:
                raise
            return Shard(file.name, None, None, error.message if error.code in _DAMAGE else None)

    def _count(self, read: int, expected: int) -> None:
        with self._lock:
            self.bytes_read += read
            if self._progress:
                self._progress(self.bytes_read, self.bytes_read + max(expected - read, 0))


def _siblings(file: File, first: Shard) -> list[File]:
    assert first.header
    name, count = shard_name(file.name), first.header.integer("split.count")
    if (
        not name
        or not file.beside
        or (name.number, name.total) != (1, count)
        or first.header.integer("split.no")
    ):
        return []
    if name.total > file.max_shards:
        message = f"It declares {name.total:,} shards, over the limit of {file.max_shards:,} for this source."
        raise InputError("invalid-container", message, "Check that the file is what it claims to be.")
    return [file.beside(name.sibling(number)) for number in range(2, name.total + 1)]


class _Counted:
    def __init__(self, stream: Stream, count: Callable[[int, int], None], kept: list[bytes] | None) -> None:
        self._kept = kept
        self._stream = stream
        self._count = count

    @property
    def size(self) -> int | None:
        return self._stream.size

    def read(self, count: int) -> bytes:
        chunk = self._stream.read(count)
        self._count(len(chunk), count)
        if self._kept is not None:
            self._kept.append(chunk)
        return chunk
