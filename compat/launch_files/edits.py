"""Edits of a launch file's words, and the ways to spell each in the text around it.

They know no format. Which spelling is right is told by reading the file again.
"""

import re
from typing import NamedTuple

from ..launch.words import Place, Word

SPELLINGS = 4
"""The most spellings that one edit can have."""
_ITEM = r"""[ \t]*+- ++["']?"""
_CONTINUED = r"[ \t]*+[\\^`,]"
_SEPARATOR = r"""["']?(?:[\s,]|[\\^`]\n|(?<=[ \n])- )++"""
_VARIABLE = r"""(["']?)(?:\$\{[^{}\n]*+\}|\$[\w:]++|%\w++%|!\w++!|[\w./=-])++\1"""
_BEFORE_A_NAME = r"""(?i)(?:(?<!\S)(?:-e +|--env[ =]))?["']?(?:\$env:)?\Z"""
_KEYWORD = r"(?i)(?:(?<!\S)(?:export +|set +|Environment=))?\Z"
_OPENER = r"(?:\b(?:then|do|else)|[{(])"
# Around a statement without which the script's syntax would be another.
_NEEDED_STATEMENT = (
    rf"(?:&&|\|\|)\s*+\0|(?i:\bif\b)[^\n\0]*+\0|{_OPENER}\s*+\0[\s;]*+(?:fi\b|done\b|el(?:se|if)\b|[}})])"
)


class Splice(NamedTuple):
    """New text for a span."""

    start: int
    end: int
    text: str = ""

    def applied_to(self, text: str) -> str:
        """The text with this change."""
        return text[: self.start] + self.text + text[self.end :]


class Replacement(NamedTuple):
    """Puts words in the place of one. An empty word at the end stands for what follows the place."""

    place: Place
    words: tuple[str, ...]

    def spellings(self, text: str) -> list[Splice]:
        """The words may be within one text, or each an item of a list, with its own quotes."""
        start, end = self.place.start, self.place.end
        before = _line_before(text, start)
        quote = before[-1:] if before.endswith(("'", '"')) else ""
        # Without quotes, YAML would take a value such as 4096 for a number.
        items = [word if quote or re.match(r"--?[A-Za-z]|$", word) else f'"{word}"' for word in self.words]
        is_whole = self.words[-1] == "" or re.match(rf"{quote}[ \t]*(?:[,\])#]|$)", _line_after(text, end))
        in_lines, in_a_row = f"{quote}\n{before}".join(items), f"{quote}, {quote}".join(items)
        spellings = [" ".join(self.words), f"{quote} {quote}".join(items), in_a_row]
        if is_whole and re.fullmatch(_ITEM, before) and self.words[1:]:
            spellings.insert(0, in_lines)
        elif is_whole and self.words[1:] and _has_commas(text, start - len(quote), end + len(quote)):
            spellings.reverse()
        return [Splice(start, end, spelling) for spelling in dict.fromkeys(spellings)]


class Insertion(NamedTuple):
    """Adds a setting after the line of another, or for JSON before that one's name."""

    place: Place
    setting: str

    def spellings(self, text: str) -> list[Splice]:
        """List the one way to write it."""
        if self.setting.endswith(","):
            start = self.place.start - 1
            indent = _line_before(text, start)
            return [Splice(start, start, self.setting + (" " if indent.strip() else f"\n{indent}"))]
        end = self.place.end + len(_line_after(text, self.place.end))
        return [Splice(end, end, f"\n{self.setting}")]


class Removal(NamedTuple):
    """Takes out a word or a setting's name, with the values that follow it."""

    place: Place
    values: tuple[Place | None, ...] = ()
    """Where each is written, if right there. Otherwise a variable stands for it."""
    is_setting: bool = False

    @classmethod
    def of(cls, place: Place, values: list[Word], *, is_setting: bool = False) -> "Removal":
        """The same edit for all launches that share the place, whatever their variables hold."""
        near: list[Place | None] = []
        end = place.end
        for value in values:
            own = value.place
            gap = place.text[end : own.start] if own and own.file == place.file else ""
            is_near = re.fullmatch(
                r"""["']?[ \t]*+[=: \t][ \t]*+["']?""" if is_setting else f"{_SEPARATOR}[\"']?", gap
            )
            near.append(own if is_near else None)
            end = own.end if own and is_near else end
        return cls(place=place, values=tuple(near), is_setting=is_setting)

    def spellings(self, text: str) -> list[Splice]:
        """Quotes around it may be its own, or those of a text that is left empty."""
        start, end = self.place.start, self.place.end
        for value in self.values:
            gap = r"""["']?[ \t]*+[=:][ \t]*+""" if self.is_setting else _SEPARATOR
            variable = re.compile(gap + _VARIABLE).match(text, end)
            end = value.end if value else variable.end() if variable else end
        if self.is_setting:
            start -= len(next(re.finditer(_BEFORE_A_NAME, _line_before(text, start)))[0])
        # The first word may open a quote, and the last close one.
        opens = text[start - 1 : start] in ("'", '"') and text[start:end].count(text[start - 1]) % 2 == 1
        start -= opens
        closes = text[end : end + 1] in ("'", '"') and text[start:end].count(text[end]) % 2 == 1
        end += closes
        if self.is_setting and re.match(r"[ \t]*+(?:[#;]|$)", _line_after(text, end)):
            start -= len(next(re.finditer(_KEYWORD, _line_before(text, start)))[0])
            if re.search(_NEEDED_STATEMENT, f"{text[max(start - 200, 0) : start]}\0{text[end : end + 200]}"):
                return [Splice(start, start)]
        spans = [(start, end)]
        if text[start - 1 : start] == text[end : end + 1] and text[end : end + 1] in ("'", '"'):
            is_value = re.search(r"(?:=|:\s+).\Z", _line_before(text, start))
            spans.insert(1 if is_value else 0, (start - 1, end + 1))
        return [*(_with_separator(text, *span) for span in spans), Splice(start, end, '""')]


Edit = Replacement | Insertion | Removal


def _with_separator(text: str, start: int, end: int) -> Splice:
    """Take out a span with one separator, or with its lines if nothing else is on them. Comments stay."""
    before, after = _line_before(text, start), _line_after(text, end)
    line_start = start - len(before)
    is_first = re.fullmatch(r"[ \t]*+(?:- +)?", before)
    rest = re.fullmatch(rf"(?P<continued>{_CONTINUED})?[ \t]*+(?P<comment>[#;].*)?", after)
    above = re.search(rf"{_CONTINUED}\Z", _line_before(text, line_start - 1)) if line_start else None
    if is_first and above and not (rest and rest["continued"]) and not re.match(r"[ \t,]++[^\s#;&|>]", after):
        return Splice(line_start - 1 - len(above[0]), end)  # The line above becomes the last.
    if is_first and rest and rest["comment"]:
        return Splice(start - len(before.lstrip()), end + rest.start("comment"))
    if is_first and rest:
        line_end = end + len(after)
        return (
            Splice(line_start, line_end + 1)
            if line_end < len(text)
            else Splice(max(line_start - 1, 0), line_end)
        )
    if not is_first and (separator := re.search(r",[ \t]*+\Z|(?<![\s:])[ \t]++\Z", before)):
        return Splice(line_start + separator.start(), end)
    return Splice(start, end + len(after) - len(after.removeprefix(",").lstrip(" \t")))


def _has_commas(text: str, start: int, end: int) -> bool:
    return text[max(start - 200, 0) : start].rstrip().endswith((",", "[", "@(")) or text.startswith(",", end)


def _line_before(text: str, position: int) -> str:
    return text[text.rfind("\n", 0, position) + 1 : position]


def _line_after(text: str, position: int) -> str:
    end = text.find("\n", position)
    return text[position : end if end >= 0 else None]
