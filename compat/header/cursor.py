"""A position in a stream that fetches bytes as they are needed and never past the limits."""

import re
import struct
from functools import cache
from typing import Any

from ..model import InputError, Stream, Strings
from ..model.text import size

MAX_HEADER = 256 << 20
MAX_STRING = 128 << 20
_RUN = 256
_USUAL_LENGTHS = sorted(range(1, 49), key=lambda length: abs(length - 8))
_USUAL_STRING = 16  # with its length
REDOWNLOAD = "Download it again and compare its SHA-256 with the publisher's."


def damaged(what: str) -> InputError:
    return InputError("invalid-container", f"The header is damaged: {what}.", REDOWNLOAD)


def within(count: int, limit: int, what: str) -> int:
    if count > limit:
        raise damaged(f"it declares {count:,} {what}, over the limit of {limit:,}")
    return count


@cache
def _short_strings() -> re.Pattern[bytes]:
    """Matches a run of strings of usual lengths, about twice as fast as a loop steps over them."""
    one = b"|".join(re.escape(struct.pack("<Q", length)) + b".{%d}" % length for length in _USUAL_LENGTHS)
    return re.compile(b"(?:%s){%d}+" % (one, _RUN), re.DOTALL)


class Cursor:
    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._buffer = bytearray()
        self.position = 0
        self.order = "<"

    def peek(self, count: int) -> bytes:
        """Up to `count` bytes from the start of the file."""
        while len(self._buffer) < count and (chunk := self._stream.read(count)):
            self._buffer += chunk
        return bytes(self._buffer[:count])

    def reach(self, end: int, likely: int = 0) -> None:
        """Have the bytes up to `end` at hand, with `likely` more to come. A short read is an error."""
        if end <= len(self._buffer):
            return
        self.expect(end)
        while len(self._buffer) < end:
            chunk = self._stream.read(end - len(self._buffer) + likely)
            if not chunk:
                raise _ends_early(len(self._buffer))
            self._buffer += chunk

    def expect(self, end: int) -> None:
        """Refuse a header that would run to `end`, before looping or allocating for it."""
        within(end, MAX_HEADER, "bytes of header")
        if self._stream.size is not None and end > self._stream.size:
            raise _ends_early(self._stream.size)

    def take(self, count: int) -> bytes:
        start, end = self.position, self.position + count
        self.reach(end)
        self.position = end
        with memoryview(self._buffer) as view:
            return bytes(view[start:end])

    def numbers(self, codes: str) -> tuple[Any, ...]:
        layout = self.order + codes
        return struct.unpack(layout, self.take(struct.calcsize(layout)))

    def integer(self, code: str) -> int:
        return int(self.numbers(code)[0])

    def string(self, limit: int = MAX_STRING, what: str = "bytes in one string") -> bytes:
        return self.take(within(self.integer("Q"), limit, what))

    def strings(self, count: int) -> Strings:
        """Walk an array of strings without making objects of them."""
        length_at = struct.Struct(self.order + "Q").unpack_from
        buffer, end, left = self._buffer, self.position, count
        self.expect(end + 8 * count)
        while left:
            self.reach(end + 8, likely=left * _USUAL_STRING)
            while left >= _RUN and self.order == "<" and (run := _short_strings().match(buffer, end)):
                end, left = run.end(), left - _RUN
            last, stop = len(buffer) - 8, max(left - _RUN, 0)
            while left > stop and end <= last:
                (length,) = length_at(buffer, end)
                end += 8 + length
                left -= 1
                if length > MAX_STRING:
                    within(length, MAX_STRING, "bytes in one string")
        return Strings(self.take(end - self.position), count, self.order)


def _ends_early(length: int) -> InputError:
    return InputError(
        "truncated-file",
        f"The file is incomplete: it ends inside its header, after {size(length)}.",
        "Resume or repeat the download.",
    )
