"""The syntax of shell scripts. tree-sitter gives the statements, and their words are scanned here.

Its own words cannot be used: it ends one at a continuation line, and divides the likes of `$a/$b.gguf`.
"""

import re
from functools import cache, lru_cache
from typing import NamedTuple

import tree_sitter
import tree_sitter_bash

from ...launch.words import Word
from ..base import check_word_count

MAX_NESTING = 40
ASSIGNMENT = re.compile(r"(?P<name>[A-Za-z_]\w*)(?:\[(?P<key>[^\]]*)\])?(?P<append>\+?)=")
_SPACE = re.compile(r"(?:[ \t]|\\\n)*+(?:#.*)?")
_SPACE_AND_LINES = re.compile(r"(?:\s|\\\n|#.*)*+")
_REDIRECTION = re.compile(r"(?P<stream>\d*+|&)(?P<operator><<<|<<-?|>>|>\||[<>]&?)(?!\()")
_PLAIN = re.compile(r"""[^\s\\'"`$;&|<>(){}/]++""")
_SINGLE_QUOTED = re.compile(r"'[^']*+'")
_ESCAPING_QUOTED = re.compile(r"\$'(?:\\.|[^'\\])*+'|`(?:\\.|[^`\\])*+`", re.DOTALL)
_CLOSERS = {"(": ")", "{": "}", '"': '"'}
_TEST_OPERATOR = re.compile(r"&&|\|\||[()<>]")
# What tree-sitter misreads, and a filler that leaves the statements as they are.
_MISREAD = (
    (r"[^\x01-\x7f]", "_"),
    (r"`#[^`\n]*+`|(?<!\\)\\(?=\n[ \t]*+(?:\n|\Z))", " "),
    (r"(?<!\\)\\[ \t]|(?<=\w)\\\n(?=\w)", "_"),
    (r"""\$\{[^{}"'`\n]*+\}|\$\(\([^()"'`\n]*+\)\)|(?<![\\$])\$\w++""", "_"),
)


class NotUnderstood(Exception):
    """A piece of syntax that is wrong, or that is not read."""


class SimpleCommand(NamedTuple):
    """The words of one command as they are written, without its redirections."""

    words: list[Word]
    end: int
    hides_output: bool
    here_string: Word | None


@cache
def _language() -> tree_sitter.Language:
    return tree_sitter.Language(tree_sitter_bash.language())


@cache
def _leading_assignments() -> tree_sitter.Query:
    return tree_sitter.Query(_language(), "(command (variable_assignment) @assignment)")


@lru_cache(maxsize=256)
def parse(text: str) -> tree_sitter.Node:
    """Parse a script. The nodes' byte offsets are offsets of characters in the text."""
    for pattern, filler in _MISREAD:
        pieces = re.split(f"({pattern})", text)
        pieces[1::2] = [filler * len(piece) for piece in pieces[1::2]]
        text = "".join(pieces)
    parser = tree_sitter.Parser(_language())
    code = bytearray(f"{text}\n".encode())
    root = parser.parse(code).root_node
    ends = _overlooked_ends(root, f"{text}\n")
    for end in ends:
        code[end] = ord(";")
    return parser.parse(code).root_node if ends else root


def _overlooked_ends(root: tree_sitter.Node, text: str) -> list[int]:
    """The ends of lines of assignments, such as `A=1 B=2`, that tree-sitter has joined to the next line."""
    found = tree_sitter.QueryCursor(_leading_assignments()).captures(root).get("assignment", [])
    return [node.end_byte for node in found if text[_skip(_SPACE, text, node.end_byte)] == "\n"]


def end_of_piece(text: str, start: int, *, in_quotes: bool = False, depth: int = 0) -> int:
    """Where an escape, a quoted text, a substitution or a run of plain characters ends."""
    if depth > MAX_NESTING:
        raise NotUnderstood
    if text[start] == "\\":
        return min(start + 2, len(text))
    if text[start] == "`" or (not in_quotes and text.startswith(("'", "$'"), start)):
        quoted = _SINGLE_QUOTED.match(text, start) or _ESCAPING_QUOTED.match(text, start)
        if not quoted:
            raise NotUnderstood
        return quoted.end()
    if text.startswith(("$(", "${"), start):
        return _end_of_brackets(text, start + 1, depth + 1, in_quotes=in_quotes and text[start + 1] == "{")
    if text[start] == '"':
        return _end_of_brackets(text, start, depth + 1, in_quotes=True)
    plain = _PLAIN.match(text, start)
    return plain.end() if plain else start + 1


def _end_of_brackets(text: str, start: int, depth: int, *, in_quotes: bool = False) -> int:
    opener = text[start]
    position = start + 1
    while position < len(text) and depth <= MAX_NESTING:
        if text[position] == _CLOSERS[opener]:
            return position + 1
        if opener == "(" and text[position] == "(":
            position = _end_of_brackets(text, position, depth + 1)
        elif opener == "(" and text[position] == "#" and text[position - 1] in " \t\n(":
            position = _skip(_SPACE, text, position)
        else:
            position = end_of_piece(text, position, in_quotes=in_quotes, depth=depth)
    raise NotUnderstood


def end_of_word(text: str, start: int, stops: str = " \t\n;&|<>)") -> int:
    """Where a word ends. Parentheses within it, as of an array or a pattern, belong to it."""
    position = start + 1 if text.startswith(("<(", ">("), start) else start
    while position < len(text) and text[position] not in stops:
        if text[position] == "(":
            position = _end_of_brackets(text, position, 0)
        else:
            position = end_of_piece(text, position)
    return position


def simple_command(source: Word, start: int) -> SimpleCommand:
    """Scan the command that starts at an offset."""
    words: list[Word] = []
    hides_output = False
    here_string = None
    position = _skip(_SPACE, source, start)
    while True:
        redirection = _REDIRECTION.match(source, position)
        if redirection:
            position = _skip(_SPACE, source, redirection.end())
        end = end_of_word(source, position)
        if end == position:
            return SimpleCommand(words=words, end=end, hides_output=hides_output, here_string=here_string)
        if not redirection:
            words.append(source.cut(position, end))
            check_word_count(len(words))
        elif redirection["operator"] == "<<<":
            here_string = source.cut(position, end)
        elif redirection["stream"] in ("", "1", "&") and ">" in redirection["operator"]:
            hides_output = True
        position = _skip(_SPACE, source, end)


def listed_words(text: Word) -> list[Word]:
    """Scan the items of an array, or the words and operators within `[[ ]]`."""
    words: list[Word] = []
    position = _skip(_SPACE_AND_LINES, text, 0)
    while position < len(text):
        operator = _TEST_OPERATOR.match(text, position)
        if words and words[-1] == "=~":
            end = end_of_word(text, position, stops=" \t\n")
        else:
            end = operator.end() if operator else end_of_word(text, position)
        if end == position:
            raise NotUnderstood
        words.append(text.cut(position, end))
        check_word_count(len(words))
        position = _skip(_SPACE_AND_LINES, text, end)
    return words


def _skip(pattern: re.Pattern[str], text: str, position: int) -> int:
    match = pattern.match(text, position)
    return match.end() if match else position
