"""A GGUF header as it stands in the file."""

import math
import struct
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Protocol


class Stream(Protocol):
    """A file's bytes from the start. `size` is None if the source does not tell it."""

    @property
    def size(self) -> int | None: ...

    def read(self, count: int) -> bytes:
        """Some next bytes, none only at the end. `count` is how many the reader expects to need."""
        ...


class Strings:
    """An array of strings, split only when asked for: most of a header is merges that nobody reads."""

    def __init__(self, encoded: bytes, count: int, order: str = "<") -> None:
        self.encoded = encoded
        self.count = count
        self.order = order

    def __len__(self) -> int:
        return self.count

    @cached_property
    def raw(self) -> list[bytes]:
        length_at, data = struct.Struct(self.order + "Q").unpack_from, self.encoded
        items, end = [], 0
        for _ in range(self.count):
            start = end + 8
            end = start + length_at(data, end)[0]
            items.append(data[start:end])
        return items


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


@dataclass(frozen=True)
class Header:
    version: int
    big_endian: bool
    metadata: dict[str, Value]
    repeated_keys: tuple[str, ...]
    tensors: tuple[Tensor, ...]
    length: int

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


@dataclass(frozen=True)
class Shard:
    """One file of a model. `header` is None if the file is absent or, with `problem`, unreadable."""

    name: str
    size: int | None
    header: Header | None
    problem: str | None = None
    raw: bytes | None = None
    """The header's bytes, kept only where a runtime on disk will be shown them."""
