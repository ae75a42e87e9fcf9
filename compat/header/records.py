"""A GGUF header as it is in the file."""

import math
import re
import struct
from collections.abc import Iterator
from functools import cache, cached_property
from typing import Any, NamedTuple, Protocol

from ..util.memo import Memo, memoize

# The commonest lengths of a token come first, because the pattern tries them in order.
_SHORT_LENGTHS = sorted(range(1, 33), key=lambda length: abs(length - 7))
_WINDOW = 1 << 14  # bytes that are split in one go
MIN_STRINGS_FOR_PATTERN = _WINDOW // 8
"""More strings than a window holds. With fewer left, the pattern could run past the array's end."""
_TAIL = 4096  # strings at the end that are searched first
_DEFAULT_ALIGNMENT = 32  # GGUF_DEFAULT_ALIGNMENT


@cache
def short_string_pattern() -> bytes:
    """Return the pattern of one short string with its length. It is about twice as fast as a loop."""
    return b"|".join(re.escape(struct.pack("<Q", length)) + b".{%d}" % length for length in _SHORT_LENGTHS)


@cache
def _splitter() -> re.Pattern[bytes]:
    return re.compile(b"%s|.+" % short_string_pattern(), re.DOTALL)


def split_short_strings(data: bytes | bytearray, start: int, items: list[bytes]) -> int:
    """Add the short strings in the next window to `items`, and return where the next string begins."""
    end = min(start + _WINDOW, len(data))
    found = _splitter().findall(data, start, end)
    if not found:
        return start
    rest = found.pop()  # all from a long or empty string on, or a string that the window may have cut
    items += found
    return end - len(rest)


class Strings(Memo):
    """A sequence of byte strings. `encoded` is as in the file: each string after its 8-byte length.

    Models with the same vocabulary share one object, and so share whatever is memoized on it.
    """

    def __init__(
        self, encoded: bytes, count: int, order: str = "<", items: list[bytes] | None = None
    ) -> None:
        self.encoded = encoded
        self.count = count
        self._length = struct.Struct(order + "Q")
        if items is not None:
            self._items = items

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, position: int) -> bytes:
        return self._items[position][8:]

    def __iter__(self) -> Iterator[bytes]:
        return (item[8:] for item in self._items)

    def __contains__(self, text: bytes) -> bool:
        return self._length.pack(len(text)) + text in self._distinct

    @property
    def has_repeats(self) -> bool:
        """Whether a string occurs twice."""
        return len(self._distinct) < self.count

    @memoize
    def position(self, text: bytes) -> int:
        """Return the last index of a text. Few are asked for, so searching beats building an index."""
        item = self._length.pack(len(text)) + text
        items = self._items
        if self.has_repeats:
            return self.count - 1 - items[::-1].index(item)
        try:
            return items.index(item, max(self.count - _TAIL, 0))  # special tokens come first or last
        except ValueError:
            return items.index(item)

    @cached_property
    def _distinct(self) -> frozenset[bytes]:
        return frozenset(self._items)

    @cached_property
    def _items(self) -> list[bytes]:
        """The strings, each with its length in front."""
        data = self.encoded
        items: list[bytes] = []
        start = 0
        while start < len(data):
            if self.count - len(items) > MIN_STRINGS_FOR_PATTERN and self._length.format == "<Q":
                start = split_short_strings(data, start, items)
            (length,) = self._length.unpack_from(data, start)
            end = start + 8 + length
            items.append(data[start:end])
            start = end
        return items


NO_STRINGS = Strings(b"", 0)


Piece = bytes | Strings
"""A stretch of a header's bytes."""


def piece_bytes(piece: Piece) -> bytes:
    """Return a piece as it is in the file."""
    if isinstance(piece, Strings):
        return piece.encoded
    return piece


class Stream(Protocol):
    """A file's bytes from the start."""

    @property
    def size(self) -> int | None:
        """The size of the file, or None if the source does not give it."""
        ...

    def read(self, count: int) -> bytes:
        """Return the next bytes, and none only at the end. `count` is a hint: more or fewer may come."""
        ...

    def seek(self, position: int, count: int) -> None:
        """Continue from `position`, where the reader expects to need `count` bytes."""
        ...


class Value(NamedTuple):
    """A metadata value. Types are named as llama.cpp prints them: u32, f32, str, arr, ..."""

    type: str
    data: Any
    item_type: str | None = None


class Tensor(NamedTuple):
    """An entry of the tensor table. `type` is a ggml_type; `offset` counts from `Header.data_start`."""

    name: str
    shape: tuple[int, ...]
    type: int
    offset: int

    @property
    def elements(self) -> int:
        """The number of weights."""
        return math.prod(self.shape)


class Header(NamedTuple):
    """The parsed header of one file. `length` is its size in bytes.

    `pieces` are those bytes. They alternate between a run of small values and one large value, which other
    files may share. `assumed` is True if the tokens or merges were copied from another file of the repo.
    """

    version: int
    big_endian: bool
    metadata: dict[str, Value]
    repeated_keys: tuple[str, ...]
    tensors: tuple[Tensor, ...]
    length: int
    pieces: tuple[Piece, ...] = ()
    assumed: bool = False

    def encoded(self) -> list[bytes]:
        """Return the bytes of each piece."""
        return [piece_bytes(piece) for piece in self.pieces]

    def strings(self, key: str) -> Strings:
        """Return a key's array of strings, or NO_STRINGS if it is absent or of another type."""
        value = self.metadata.get(key)
        if value and isinstance(value.data, Strings):
            return value.data
        return NO_STRINGS

    def integer(self, key: str) -> int | None:
        """Return a key's integer, or None if it is absent or of another type (bool included)."""
        value = self.metadata.get(key)
        if value and type(value.data) is int:
            return value.data
        return None

    def text(self, key: str) -> str | None:
        """Return a key's string, or None if it is absent or of another type."""
        value = self.metadata.get(key)
        if value and isinstance(value.data, str):
            return value.data
        return None

    @property
    def alignment(self) -> int:
        """The number of bytes to which tensor data is aligned."""
        declared = self.integer("general.alignment")
        if declared and declared > 0:
            return declared
        return _DEFAULT_ALIGNMENT

    @property
    def data_start(self) -> int:
        """The offset in the file at which tensor data begins."""
        padding = -self.length % self.alignment
        return self.length + padding


class Shard(NamedTuple):
    """One file of a model. `header` is None if the file is absent or, with `problem`, unreadable."""

    name: str
    size: int | None
    header: Header | None
    problem: str | None = None
