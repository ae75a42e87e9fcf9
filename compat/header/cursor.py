"""Reads a header's bytes from a stream as they are needed, within limits."""

import re
import struct
from collections import deque
from collections.abc import Callable
from functools import cache
from typing import Any

from ..errors import InputError
from ..util.formatting import format_size
from .records import (
    MIN_STRINGS_FOR_PATTERN,
    Header,
    Piece,
    Stream,
    Strings,
    piece_bytes,
    short_string_pattern,
    split_short_strings,
)

MAX_HEADER = 256 << 20
MAX_STRING = 128 << 20
_LARGE_VALUE = 1024  # bytes; such a value becomes a piece of its own
_STRINGS_PER_MATCH = 256
_STRINGS_BETWEEN_SPLITS = 4
_TYPICAL_STRING = 16  # bytes, with its length
_COMPARED_TAIL = 1 << 15  # bytes at the end of a list that a jump compares
REDOWNLOAD = "Download it again and compare its SHA-256 with the publisher's."

_TOKENS = "tokenizer.ggml.tokens"
_VOCABULARY_KEYS = (_TOKENS, "tokenizer.ggml.merges")
_LONG_LIST = 8192  # strings; a shorter list is not worth sharing
_MAX_REAL_TOKENS = 1 << 20  # a longer list is split only after the header has proved valid
_RECENT_LISTS = 4  # two vocabularies, of up to 40 MiB each
_SLACK = 1 << 14  # bytes, for keys that one quant has and another lacks

ReferenceHeader = Callable[[int], Header | None]
"""Given a number of tokens, returns the fully read header of another file of the repo with as many."""


_recent_lists: deque[Strings] = deque(maxlen=_RECENT_LISTS)
"""The last few long lists, so that models with the same bytes share one `Strings`."""


def damaged(what: str) -> InputError:
    """Make the error for a header that breaks the format."""
    return InputError("invalid-container", f"The header is damaged: {what}.", REDOWNLOAD)


def check_limit(count: int, limit: int, what: str) -> int:
    """Return a count that the header declares, or raise if it is over the limit."""
    if count > limit:
        raise damaged(f"it declares {count:,} {what}, over the limit of {limit:,}")
    return count


@cache
def _many_short_strings() -> re.Pattern[bytes]:
    return re.compile(b"(?:%s){%d}+" % (short_string_pattern(), _STRINGS_PER_MATCH), re.DOTALL)


class Cursor:
    """A position in a header. The bytes that it passes are kept, to become `Header.pieces`.

    The buffer holds only what follows the last large value. `order` is the byte order, as `struct` writes it.
    """

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._buffer = bytearray()
        self._buffer_start = 0  # in the file
        self._offset = 0  # in the buffer
        self._pieces: list[Piece] = []
        self.order = "<"

    @property
    def position(self) -> int:
        """The offset in the file of the next byte."""
        return self._buffer_start + self._offset

    def pieces(self) -> tuple[Piece, ...]:
        """Return all the bytes passed so far."""
        return (*self._pieces, bytes(self._buffer[: self._offset]))

    def peek(self, count: int) -> bytes:
        """Return up to `count` bytes from the start of the file, without moving."""
        while len(self._buffer) < count:
            if not self._fetch(count):
                break
        return bytes(self._buffer[:count])

    def expect(self, count: int) -> None:
        """Raise unless the header can have `count` more bytes. Call it before looping or allocating."""
        end = check_limit(self.position + count, MAX_HEADER, "bytes of header")
        if self._stream.size is not None and end > self._stream.size:
            raise _truncated(self._stream.size)

    def take(self, count: int) -> bytes:
        """Read `count` bytes."""
        end = self._offset + count
        self._fill_to(end)
        with memoryview(self._buffer) as view:
            data = bytes(view[self._offset : end])
        if count < _LARGE_VALUE:
            self._offset = end
        else:
            self._pass_large_value(data, count)
        return data

    def arrived(self) -> memoryview:
        """Return the next bytes, as far as they are at hand. Release the view before reading on."""
        return memoryview(self._buffer)[self._offset : MAX_HEADER - self._buffer_start]

    def advance(self, count: int) -> None:
        """Pass some of the bytes that `arrived` returned."""
        self._offset += count

    def numbers(self, codes: str) -> tuple[Any, ...]:
        """Read numbers, given their `struct` codes."""
        layout = self.order + codes
        start = self._offset
        end = start + struct.calcsize(layout)
        self._fill_to(end)
        self._offset = end
        return struct.unpack_from(layout, self._buffer, start)

    def integer(self, code: str) -> int:
        """Read one integer, given its `struct` code."""
        (number,) = self.numbers(code)
        return int(number)

    def string(self, limit: int = MAX_STRING, what: str = "bytes in one string") -> bytes:
        """Read a string with its length in front."""
        return self.take(check_limit(self.integer("Q"), limit, what))

    def strings(self, count: int, split: bool = False) -> Strings:
        """Read an array of strings. Only with `split` is an object made of each one now."""
        self.expect(8 * count)
        items: list[bytes] | None = None
        bytes_after = count // 2  # a guess at what follows the merges: the tensor table
        if split:
            items = []
            bytes_after = 8 * count  # and the tokens: their types, and scores or merges
        end = self._walk_strings(count, items, bytes_after)
        strings = Strings(self.take(end - self._offset), count, self.order, items)
        if len(strings.encoded) >= _LARGE_VALUE:
            self._pieces[-1] = strings  # in place of the bare bytes that `take` put there
        return strings

    def _walk_strings(self, count: int, items: list[bytes] | None, bytes_after: int) -> int:
        """Return where `count` strings end in the buffer, and add them to `items` if that is given.

        Most of the parser's time is spent here. Regular expressions pass the short strings in bulk, and the
        inner loop passes a few strings wherever those stop.
        """
        length_at = struct.Struct(self.order + "Q").unpack_from
        buffer = self._buffer
        end = self._offset
        left = count
        step = _STRINGS_PER_MATCH if items is None else _STRINGS_BETWEEN_SPLITS
        while left:
            self._fill_to(end + 8, left * _TYPICAL_STRING + bytes_after)
            if left > MIN_STRINGS_FOR_PATTERN and self.order == "<":
                if items is not None:
                    end = split_short_strings(buffer, end, items)
                    left = count - len(items)
                else:
                    while left >= _STRINGS_PER_MATCH and (match := _many_short_strings().match(buffer, end)):
                        end = match.end()
                        left -= _STRINGS_PER_MATCH
            last_start = len(buffer) - 8
            stop_at = max(left - step, 0)
            while left > stop_at and end <= last_start:
                start = end
                (length,) = length_at(buffer, start)
                end += 8 + length
                left -= 1
                if length > MAX_STRING:  # tested here to spare the call
                    check_limit(length, MAX_STRING, "bytes in one string")
                if items is not None:
                    self._fill_to(end, left * _TYPICAL_STRING + bytes_after)
                    items.append(bytes(buffer[start:end]))
        return end

    def skip_if_equal(self, strings: Strings) -> bool:
        """Pass these strings if exactly their bytes come next. Comparing is quicker than parsing."""
        known = memoryview(strings.encoded)
        if self.order != "<" or len(known) < _LARGE_VALUE:
            return False
        compared = 0
        while True:
            arrived = min(len(self._buffer) - self._offset, len(known))
            if not self._buffer.startswith(known[compared:arrived], self._offset + compared):
                return False
            compared = arrived
            if compared == len(known):
                self.expect(compared)
                self._pass_large_value(strings, compared)
                return True
            if not self._fetch(len(known) - compared + strings.count // 2):
                return False

    def jump_if_similar(self, strings: Strings, following: bytes, bytes_needed: int) -> bool:
        """Pass these strings unread if their start, their end and the `following` bytes are in place.

        `bytes_needed` is how many bytes after them will be read before the next jump.
        """
        known = strings.encoded
        tail_start = len(known) - _COMPARED_TAIL
        arrived = self._buffer[self._offset :]
        if len(arrived) >= tail_start or not known.startswith(arrived):
            return False
        landing = self.position + tail_start
        expected = known[tail_start:] + following
        if landing + len(expected) > min(self._stream.size or 0, MAX_HEADER):
            return False
        self._stream.seek(landing, _COMPARED_TAIL + bytes_needed)
        found = bytearray()
        while len(found) < len(expected):
            chunk = self._stream.read(len(expected) - len(found))
            if not chunk:
                break
            found += chunk
        if not found.startswith(expected):
            self._stream.seek(self._buffer_start + len(self._buffer), len(known))  # back to where it was
            return False
        self._pass_large_value(strings, len(known))
        self._buffer += found[_COMPARED_TAIL:]
        return True

    def _pass_large_value(self, value: Piece, length: int) -> None:
        """Make pieces of what was passed and of the value that comes next, and drop both from the buffer."""
        self._pieces += [bytes(self._buffer[: self._offset]), value]
        del self._buffer[: self._offset + length]
        self._buffer_start = self.position + length
        self._offset = 0

    def _fill_to(self, end: int, likely_more: int = 0) -> None:
        """Make the buffer `end` bytes long or raise. `likely_more` tells the stream how far to read ahead."""
        if end <= len(self._buffer):
            return
        self.expect(end - self._offset)
        while len(self._buffer) < end:
            if not self._fetch(end - len(self._buffer) + likely_more):
                raise _truncated(self._buffer_start + len(self._buffer))

    def _fetch(self, count: int) -> bool:
        """Add the stream's next chunk to the buffer. Return False at the end of the file."""
        chunk = self._stream.read(count)
        self._buffer += chunk
        return bool(chunk)


def _truncated(length: int) -> InputError:
    return InputError(
        "truncated-file",
        f"The file is incomplete: it ends inside its header, after {format_size(length)}.",
        "Resume or repeat the download.",
    )


def _read_or_share(cursor: Cursor, count: int, split: bool) -> Strings:
    """Read `count` strings, or return the recent list that has exactly their bytes."""
    for known in _recent_lists.copy():  # another thread may add one
        if known.count == count and cursor.skip_if_equal(known):
            return known
    strings = cursor.strings(count, split)
    if count >= _LONG_LIST and cursor.order == "<":
        _recent_lists.appendleft(strings)
    return strings


class ListReader:
    """Reads the lists of strings of one header.

    With a `reference_header`, tokens and merges that start and end like that header's are not read but
    assumed to be equal. This saves most of a download, and can be wrong: `assumed` then becomes True.
    """

    def __init__(self, reference_header: ReferenceHeader | None = None, assumed: bool = False) -> None:
        self._find_reference = reference_header
        self._reference: Header | None = None
        self.assumed = assumed

    def read(self, cursor: Cursor, key: str, count: int) -> Strings:
        """Read the `count` strings that are the value of `key`."""
        if key == _TOKENS and self._find_reference and count >= _LONG_LIST:
            self._reference = self._find_reference(count)
            self._find_reference = None
        if key in _VOCABULARY_KEYS and self._reference:
            known = self._reference.strings(key)
            if known.count == count and _jump_over(cursor, known, self._reference):
                self.assumed = True
                return known
            self._reference = None
        is_vocabulary = key == _TOKENS and count <= _MAX_REAL_TOKENS
        strings = _read_or_share(cursor, count, split=is_vocabulary)
        if is_vocabulary and count >= _LONG_LIST:
            _ = strings.has_repeats  # builds the index now, while the merges are still downloading
        return strings


def _jump_over(cursor: Cursor, strings: Strings, reference: Header) -> bool:
    """Try to pass one of the reference's lists without reading it, and tell whether that worked."""
    if strings not in reference.pieces or reference.big_endian or cursor.order != "<":
        return False
    later_pieces = reference.pieces[reference.pieces.index(strings) + 1 :]
    next_run = piece_bytes(later_pieces[0])
    name_length = int.from_bytes(next_run[:8], "little")
    next_name = next_run[: 8 + name_length]  # of the key or tensor that follows the list
    if not next_name:
        return False
    vocabulary = [reference.strings(key) for key in _VOCABULARY_KEYS]
    bytes_to_next_jump = _SLACK
    for piece in later_pieces:
        if piece in vocabulary:
            break
        bytes_to_next_jump += len(piece_bytes(piece))
    return cursor.jump_if_similar(strings, next_name, bytes_to_next_jump)
