"""A header's array of strings. It is split only when asked: most of a header is merges that nobody reads."""

import re
import struct
from collections.abc import Iterator
from functools import cache, cached_property

from .memo import Memo

_USUAL_LENGTHS = sorted(range(1, 33), key=lambda length: abs(length - 7))
_WINDOW = 1 << 16
_TAIL = 4096


@cache
def usual_string() -> bytes:
    """The pattern of one short string with its length. It beats a loop by about two to one."""
    return b"|".join(re.escape(struct.pack("<Q", length)) + b".{%d}" % length for length in _USUAL_LENGTHS)


class Strings(Memo):
    """Models with the same vocabulary share one of these, and with it what was worked out from it."""

    def __init__(self, encoded: bytes, count: int, order: str = "<") -> None:
        self.encoded = encoded
        self.count = count
        self._length = struct.Struct(order + "Q")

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
        return len(self._distinct) < self.count

    def position(self, text: bytes) -> int:
        """Where a text last stands. Few are asked for, so searching beats building an index."""
        return self.once(text, lambda: self._search(self._length.pack(len(text)) + text))

    def _search(self, item: bytes) -> int:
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
        """Each with its length in front."""
        data, items, start = self.encoded, list[bytes](), 0
        split = len(data) > _WINDOW and re.compile(b"%s|.+" % usual_string(), re.DOTALL).findall
        while start < len(data):
            if split and self._length.format == "<Q":
                end = min(start + _WINDOW, len(data))
                items += split(data, start, end)
                start = end - len(items.pop())  # all from an unusual string on, or one that the window cut
            end = start + 8 + self._length.unpack_from(data, start)[0]
            items.append(data[start:end])
            start = end
        return items


NO_STRINGS = Strings(b"", 0)
