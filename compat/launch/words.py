"""Words that know where they are written, and values that only running a script would tell."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

_MAX_PARTS = 400
_RUN = re.compile(r"""[^\s"'\\]+""")
_LEFT_OUT = re.compile(r"""[\s"'\\]*""")
_LONGEST_ESCAPE = 9


class Place(NamedTuple):
    """A span of characters in a file's decoded text, in which every line ends with a line feed alone."""

    file: str
    start: int
    end: int
    text: str
    """The whole text."""

    @property
    def line(self) -> int:
        """The number of the line in which it starts."""
        return self.text.count("\n", 0, self.start) + 1

    def overlaps(self, other: "Place") -> bool:
        """Tell whether two spans have a character in common."""
        return self.file == other.file and self.start < other.end and other.start < self.end


class Part(NamedTuple):
    """A stretch of a word that is spelt out in one place, or that was computed."""

    length: int
    place: Place | None


class Word(str):
    """A text that knows where it is written.

    What comes from a variable or a macro is written where that is defined.
    """

    parts: tuple[Part, ...]
    key: "Word | None" = None
    """If it is the value of a variable or a setting: the name to which it is assigned."""

    def __new__(cls, text: str = "", parts: Iterable[Part] = ()) -> "Word":
        word = super().__new__(cls, text)
        word.parts = tuple(parts) or (Part(length=len(text), place=None),)
        return word

    @property
    def place(self) -> Place | None:
        """The span that spells the whole word as it is, if there is one."""
        return None if self.parts[1:] else self.parts[0].place

    @property
    def places(self) -> list[Place]:
        """The spans that spell any of it."""
        return [place for _, place in self.parts if place]

    @classmethod
    def of_file(cls, path: str, text: str) -> "Word":
        """The whole text of a file, from which its words are cut."""
        return cls(text, [Part(length=len(text), place=Place(file=path, start=0, end=len(text), text=text))])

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
            if offset >= end:
                break
        return Word(self[start:end], parts)

    def trimmed(self, characters: str | None = None) -> "Word":
        """Like `strip`."""
        return self.cut(len(self) - len(self.lstrip(characters)), len(self.rstrip(characters)))

    def matches(self, pattern: str) -> Iterator["Word"]:
        """The slices that match a pattern."""
        return (self.cut(*match.span()) for match in re.finditer(pattern, self))


def joined(texts: Iterable[str]) -> Word:
    """Join texts into one word. Stretches that follow each other in a file become one."""
    words = [Word.of(text) for text in texts if text]
    if len(words) == 1:
        return words[0]
    parts: list[Part] = []
    for length, place in (part for word in words for part in word.parts):
        last = parts[-1].place if parts else None
        if last and place and (last.file, last.end) == (place.file, place.start):
            parts[-1] = Part(length=parts[-1].length + length, place=last._replace(end=place.end))
        else:
            parts.append(Part(length=length, place=place))
        if len(parts) > _MAX_PARTS:
            return Word("".join(words))
    return Word("".join(words), parts)


def joined_by(separator: str, texts: Iterable[str]) -> Word:
    """Like `separator.join(texts)`, but the texts keep their places."""
    return joined([piece for text in texts for piece in (separator, text)][1:])


def traced(texts: Iterable[str], source: str) -> list[Word]:
    """Give places to the texts that were made of a source, in order, by taking out quotes and escapes."""
    source = Word.of(source)
    words = []
    position = 0
    for text in texts:
        pieces: list[str] = []
        copied = 0
        for run in _RUN.finditer(text):
            nearest = next(_LEFT_OUT.finditer(source, position)).end()
            start = source.find(run[0], position, nearest + _LONGEST_ESCAPE + len(run[0]))
            if start >= 0:
                gap = text[copied : run.start()]
                is_kept = source[position:start] == gap
                position, copied = start + len(run[0]), run.end()
                pieces += (
                    [source.cut(start - len(gap), position)]
                    if is_kept
                    else [gap, source.cut(start, position)]
                )
        words.append(joined([*pieces, text[copied:]]))
    return words


def group_at(match: re.Match[str], name: str | int = 0) -> Word:
    """A group of a match, with its place."""
    return Word.of(match.string).cut(*match.span(name))


def assigned(name: str, value: str) -> Word:
    """The value of a variable or a setting, which knows where its name is written."""
    word = Word(value, Word.of(value).parts)
    word.key = Word.of(name)
    return word


def assignment(text: str) -> tuple[str, Word]:
    """Divide NAME=VALUE."""
    name, _, _ = text.partition("=")
    word = Word.of(text)
    return name, assigned(word.cut(0, len(name)), word.cut(len(name) + 1))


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
    if cause is not None and not cause.isidentifier() and is_unknown(value):
        value = joined(_between_marks(value, unknown(name)))
    return assigned(name, value)


def _between_marks(value: Word, mark: Word) -> Iterator[Word]:
    position = 0
    for match in _MARK.finditer(value):
        yield from (value.cut(position, match.start()), mark)
        position = match.end()
    yield value.cut(position)
