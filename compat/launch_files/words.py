"""Words that know where they are written, and values that only running a script would tell."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

_MAX_PARTS = 200


class Place(NamedTuple):
    """A span of characters in a file's decoded text, in which every line ends with a line feed alone."""

    file: str
    start: int
    end: int
    quoting: str = ""
    """The quotes around the span, the outermost first."""
    is_literal: bool = True
    """Whether the span spells the word as it is. If not, it holds quotes, escapes or variables."""


class Part(NamedTuple):
    """A stretch of a word that is spelt out in one place, or that was computed."""

    length: int
    place: Place | None


class Word(str):
    """A text that knows where it is written.

    `place` is that of the whole. For a word that comes whole from a variable, it is in the assignment.
    """

    parts: tuple[Part, ...]
    place: Place | None

    def __new__(cls, text: str = "", parts: Iterable[Part] = (), place: Place | None = None) -> "Word":
        word = super().__new__(cls, text)
        word.parts = tuple(parts) or (Part(length=len(text), place=None),)
        word.place = word.parts[0].place if len(word.parts) == 1 and word.parts[0].place else place
        return word

    @classmethod
    def of_file(cls, path: str, text: str) -> "Word":
        """The whole text of a file, from which its words are cut."""
        return cls(text, [Part(length=len(text), place=Place(file=path, start=0, end=len(text)))])

    @classmethod
    def of(cls, text: str) -> "Word":
        """The word itself, or a word without a place for any other text."""
        return text if isinstance(text, Word) else cls(text)

    def cut(self, start: int, end: int | None = None) -> "Word":
        """A slice that keeps its place."""
        start, end, _ = slice(start, end).indices(len(self))
        if (start, end) == (0, len(self)):
            return self
        parts = []
        offset = 0
        for length, place in self.parts:
            first, last = max(start - offset, 0), min(end - offset, length)
            if first < last:
                moved = place and place._replace(start=place.start + first, end=place.start + last)
                parts.append(Part(length=last - first, place=moved))
            offset += length
        return Word(self[start:end], parts)

    def quoted(self, quote: str) -> "Word":
        """The same word, which stands within one more pair of quotes."""
        parts = (
            Part(length=length, place=place and place._replace(quoting=place.quoting + quote))
            for length, place in self.parts
        )
        return Word(self, parts)

    def matches(self, pattern: str) -> Iterator["Word"]:
        """The slices that match a pattern."""
        return (self.cut(*match.span()) for match in re.finditer(pattern, self))


def joined(texts: Iterable[str], written: Word | None = None) -> Word:
    """Join texts into one word. `written` is its spelling, whose place it gets if it has several parts."""
    words = [Word.of(text) for text in texts if text]
    if len(words) == 1 and words[0].place:
        return words[0]
    place = written.place._replace(is_literal=False) if written and written.place else None
    parts = [part for word in words for part in word.parts]
    return Word("".join(words), parts if len(parts) <= _MAX_PARTS else (), place)


# A value that is not known is carried along as a mark in the text, so that whatever is made of it is marked
# too. A mark is made of Unicode's non-characters and hexadecimal digits, which no syntax gives a meaning.
_UNKNOWN, _UNSET, _END = "\ufdd0", "\ufdd1", "\ufdd2"
_MARK = re.compile(f"[{_UNKNOWN}{_UNSET}]((?:[0-9a-f]{{2}})*){_END}")
_UNSET_MARK = re.compile(f"{_UNSET}[0-9a-f]*{_END}")


def unknown(cause: str) -> Word:
    """The mark for what only running would tell. `cause` is a variable's name, or else a description."""
    return Word(_UNKNOWN + cause.encode(errors="replace").hex() + _END)


def unset(name: str) -> Word:
    """The mark for a variable that a script expects to be given. Conditions take it as empty."""
    return Word(_UNSET + name.encode(errors="replace").hex() + _END)


def cause_in(*texts: str) -> str | None:
    """The cause of the first mark in some texts. None if they are known."""
    mark = next(filter(None, map(_MARK.search, texts)), None)
    return bytes.fromhex(mark[1]).decode(errors="replace") if mark else None


def is_unknown(text: str) -> bool:
    """Tell whether a text holds the mark of `unknown`."""
    return _UNKNOWN in text


def without_unset(text: str) -> str:
    """The text as it is if the variables that are not set stay so."""
    return _UNSET_MARK.sub("", text)


def named(value: Word, name: str) -> Word:
    """A variable's new value. If it is not known and names no variable that could be set, it names this."""
    cause = cause_in(value)
    if cause is None or cause.isidentifier():
        return value
    if is_unknown(value):
        return joined(_between_marks(value, unknown(name)))
    return value


def _between_marks(value: Word, mark: Word) -> Iterator[Word]:
    position = 0
    for match in _MARK.finditer(value):
        yield from (value.cut(position, match.start()), mark)
        position = match.end()
    yield value.cut(position)
