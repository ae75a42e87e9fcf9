"""A GGUF header as it stands in the file."""

import math
from typing import Any, NamedTuple, Protocol

from .strings import NO_STRINGS, Strings

Piece = bytes | Strings


class Stream(Protocol):
    """A file's bytes from the start. `size` is None if the source does not tell it."""

    @property
    def size(self) -> int | None: ...

    def read(self, count: int) -> bytes:
        """Some next bytes, none only at the end. `count` is how many the reader expects to need."""
        ...

    def seek(self, position: int, count: int) -> None:
        """Go on from `position`, where the reader expects to need `count` bytes."""
        ...


class Value(NamedTuple):
    """A metadata value. Types are spelt as llama.cpp prints them: u32, f32, str, arr, ..."""

    type: str
    data: Any
    item_type: str | None = None


class Tensor(NamedTuple):
    name: str
    shape: tuple[int, ...]
    type: int
    offset: int

    @property
    def elements(self) -> int:
        return math.prod(self.shape)


class Header(NamedTuple):
    """`pieces` are its bytes: in turn a run of small things, and one large value that files may share.

    `assumed`: its tokens or merges were not read, but taken from another file of its repo.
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
        return [piece.encoded if isinstance(piece, Strings) else piece for piece in self.pieces]

    def strings(self, key: str) -> Strings:
        value = self.metadata.get(key)
        return value.data if value and isinstance(value.data, Strings) else NO_STRINGS

    def integer(self, key: str) -> int | None:
        value = self.metadata.get(key)
        return value.data if value and type(value.data) is int else None

    def text(self, key: str) -> str | None:
        value = self.metadata.get(key)
        return value.data if value and value.type == "str" else None

    @property
    def alignment(self) -> int:
        declared = self.integer("general.alignment")
        return declared if declared and declared > 0 else 32

    @property
    def data_start(self) -> int:
        return self.length + -self.length % self.alignment


class Shard(NamedTuple):
    """One file of a model. `header` is None if the file is absent or, with `problem`, unreadable."""

    name: str
    size: int | None
    header: Header | None
    problem: str | None = None
