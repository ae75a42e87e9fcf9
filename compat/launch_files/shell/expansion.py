"""Variables, and the expansion of words. Follows "Shell Expansions" in Bash's manual."""

import ast
import fnmatch
import glob
import operator
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from itertools import islice, pairwise
from typing import Any, NamedTuple

from ...errors import InputError
from ...launch.command import Command, local_path
from ...launch.words import (
    Word,
    cause_in,
    group_at,
    is_unknown,
    joined,
    joined_by,
    named,
    unknown,
    unset,
    without_unset,
)
from ...util.secrets import MASK, is_secret_variable
from ..base import LaunchFile, check_length, mistake
from .state import ARGUMENTS, State, Variable, as_array
from .syntax import ASSIGNMENT, NotUnderstood, end_of_piece, end_of_word, listed_words

MAX_ITEMS = 1000
"""The most words that one word may expand to."""
_NAME = re.compile(r"\$([A-Za-z_]\w*|[\d@*#?$!-])")
_PARAMETER = re.compile(
    r"(?P<prefix>[#!](?=[\w@*]))?(?P<name>\w+|[@*#?$!-])(?:\[(?P<key>(?:[^\[\]]|\[[^\]]*\])*+)\])?"
    r"(?P<operator>:?[-=+?]|##?|%%?|/[/#%]?|\^\^?|,,?|:|)"
)
_PLAIN = re.compile(r"""[^\\'"`$]+""")
_SEQUENCE = re.compile(r"(-?\d{1,9})\.\.(-?\d{1,9})(?:\.\.-?(\d{1,9}))?")
_SET_BY_THE_SHELL = r"[$!]|RANDOM|SECONDS|LINENO|E?UID|PPID|HOSTNAME|OSTYPE|BASH\w*|PIPESTATUS|FUNCNAME"
_ARITHMETIC_ASSIGNMENT = re.compile(r"\s*(\w+)\s*(?:([-+*/%]?)=(?!=)(.*)|(\+\+|--)\s*)", re.DOTALL)
_OPERATIONS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: lambda a, b: abs(a) // abs(b) * (1 if a * b > 0 else -1),
    ast.Mod: lambda a, b: abs(a) % abs(b) * (1 if a > 0 else -1),
    ast.USub: operator.neg,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.And: lambda *values: all(values),
    ast.Or: lambda *values: any(values),
}


class _Piece(NamedTuple):
    """A piece of a word that is being expanded."""

    text: Word
    is_quoted: bool = False
    is_split: bool = False
    """Whether it is the result of an expansion outside quotes, and so is divided at white space."""
    starts_word: bool = False
    """True for each item of an array but the first."""


class Expander(ABC):
    """Holds a shell's variables, and expands words with them."""

    def __init__(self, file: LaunchFile, parent: Command) -> None:
        self.file = file
        self.parent = parent
        self.state = State(folders=parent.files.folders or (".",))
        self.associative: set[str] = set()
        self.own_names: set[str] = set()
        """The variables that the script assigns somewhere. It expects any other to be given."""
        self.has_assumed = False
        """Set when a condition rests on a variable, file or program that is not there now."""
        self.misses_file = False
        """Set when a condition asks for a file that is not there."""
        self.masks_secrets = False
        """Set within a sourced file that holds the user's own values."""
        self.is_zsh = False
        """Zsh divides no variable into words, and counts the items of an array in its own way."""
        self.cause: str | None = None
        """The variable that last kept a condition from being decided."""

    @abstractmethod
    def output_of(self, script: Word) -> Word:
        """What `$(script)` expands to."""

    def variable(self, name: str) -> Variable:
        """A variable's items. One that only running would tell is taken from the environment, if there."""
        items = self.state.variables.get(name)
        is_open = items is None or any(map(is_unknown, items.values()))
        if name == "PWD":
            return as_array([self.absolute(".")])
        if is_open and name in self.parent.environment and name != "IFS":
            return as_array([self.file.value(name, self.parent.environment)])
        if name == "?":
            return as_array(["0" if self.state.status else unknown("a command's status")])
        if name == "#":
            arguments = self.state.variables[ARGUMENTS].values()
            return as_array([next(filter(is_unknown, arguments), str(len(arguments)))])
        if name.isdecimal() and name != "0":
            given = list(self.state.variables[ARGUMENTS].values())[: int(name[:9])]
            return as_array(list(filter(is_unknown, given[:1])) or given[int(name[:9]) - 1 :])
        if items is None and re.fullmatch(_SET_BY_THE_SHELL, name):
            return as_array([unknown(name if name.isidentifier() else f"${name}")])
        return items or {}

    def set(self, name: str, items: Variable) -> None:
        """Give a variable new items."""
        check_length(sum(len(item) + 1 for item in items.values()))
        self.file.count(len(items))
        if self.masks_secrets and any(is_secret_variable(name, item) for item in items.values()):
            items = as_array([MASK])
        self.state.variables[name] = items
        if "a" in self.state.options:
            self.state.exported |= {name}

    def assignment(self, written: Word) -> tuple[str, Variable]:
        """The name and the new items of NAME=VALUE, NAME+=VALUE, NAME[KEY]=VALUE or NAME=(ITEMS)."""
        match = ASSIGNMENT.match(written)
        assert match
        name, value = group_at(match, "name"), written.cut(match.end())
        if not value.startswith("("):
            items = dict(self.variable(name))
            key = self._key(name, Word(match["key"] or "0"))
            before = items.get(key, "") if match["append"] else ""
            items[key] = named(joined([before, self.text(value)]), name)
            return name, as_array([named(Word(key), name)]) if is_unknown(key) else items
        items = dict(self.variable(name)) if match["append"] else {}
        for item in listed_words(value.cut(1, -1)):
            keyed = re.match(r"\[(.*?)\]=", item)
            if keyed:
                items[self._key(name, Word(keyed[1]))] = named(self.text(item.cut(keyed.end())), name)
                continue
            first = max((int(key) + 1 for key in items if key.isdecimal()), default=0)
            self.file.count(len(items))
            items |= {str(key): named(word, name) for key, word in enumerate(self.words([item]), first)}
        return name, items

    def _key(self, name: str, written: Word) -> str:
        if name in self.associative:
            return without_unset(self.text(written))
        index = self.arithmetic(written)
        return str(len(self.variable(name)) + int(index)) if index.startswith("-") else str(index)

    def words(self, written: Sequence[Word]) -> list[Word]:
        """Expand the words of a command or a list."""
        words = []
        for word in written:
            for alternative in at_most(_brace_expansions(word)):
                self.file.count(len(alternative))
                for pieces in self._fields(alternative):
                    words += self._paths(pieces) or [joined(piece.text for piece in pieces)]
        check_length(sum(map(len, words)))
        return words

    def text(self, written: Word) -> Word:
        """Expand a word that is not divided, as in an assignment."""
        pieces = self._pieces(written)
        return joined(text for piece in pieces for text in (" " * piece.starts_word, piece.text))

    def pattern(self, written: Word, escape: Callable[[str], str] = glob.escape) -> str:
        """Expand a pattern, in which what is quoted stands for itself."""
        return _as_pattern(self._pieces(written), escape)

    def known(self, text: str) -> str | None:
        """A text as a condition sees it. None if only running would tell."""
        if is_unknown(text):
            self.cause = next(filter(str.isidentifier, [cause_in(text) or ""]), None)
            return None
        self.has_assumed |= cause_in(text) is not None
        return without_unset(text)

    def matches(self, text: str, pattern: str) -> bool | None:
        """Tell whether a text matches a pattern of `case`."""
        known_text, known_pattern = self.known(text), self.known(pattern)
        if pattern == "*":
            return True
        if known_text is None or known_pattern is None or re.search(r"[?*+@!]\(|\[:", pattern):
            return None
        self.file.count(len(text) * (1 + len(pattern) // 16))
        return fnmatch.fnmatchcase(known_text, known_pattern.replace("[^", "[!"))

    def absolute(self, path: str) -> str:
        """A path as it is from the likeliest working directory."""
        return os.path.abspath(os.path.join(self.state.folders[0], path))  # noqa: PTH100, PTH118

    def local(self, path: str) -> str | None:
        """Where a path of the script's is on this machine. None if that cannot be told."""
        try:
            found = local_path(self.parent.files._replace(folders=self.state.folders), path)
        except InputError:
            return None
        return None if cause_in(found) else found

    def _fields(self, written: Word) -> Iterator[list[_Piece]]:
        separators = re.escape(self.variable("IFS").get("0", Word(" \t\n")))
        field: list[_Piece] = []
        for piece in self._pieces(written):
            texts = [piece.text]
            if piece.is_split and separators and not cause_in(separators):
                texts = list(piece.text.matches(f"[^{separators}]+|[{separators}]"))
            if piece.starts_word and field:
                yield field
                field = []
            for text in texts:
                if not (piece.is_split and separators and re.fullmatch(f"[{separators}]", text)):
                    field += [piece._replace(text=text)] if text or piece.is_quoted else []
                elif field or not text.isspace():
                    yield field
                    field = []
        if field:
            yield field

    def _paths(self, pieces: Sequence[_Piece]) -> list[Word]:
        """The files that a pattern names. Only its last part may have wildcards."""
        has_wildcards = any(re.search(r"[*?[]", piece.text) for piece in pieces if not piece.is_quoted)
        text = "".join(piece.text for piece in pieces)
        if not has_wildcards or "f" in self.state.options or cause_in(text) or MASK in text:
            return []
        folder, slash, _ = text.rpartition("/")
        here = self.local(folder + slash or ".")
        if here is None or re.search(r"[*?]", folder):
            return [unknown("a pattern of files")] if slash and "=" not in text else []
        pattern = _as_pattern(pieces, glob.escape).rpartition("/")[2]
        names = sorted(at_most(glob.iglob(pattern, root_dir=here)))  # noqa: PTH207
        self.file.count(1000)
        return [Word(folder + slash + name) for name in names]

    def _pieces(self, written: Word, *, in_quotes: bool = False) -> list[_Piece]:
        pieces = []
        position = length = 0
        home = None if in_quotes else re.match(r"~([\w.-]*)(?=/|$)", written)
        if home:
            own = self._parameter(Word("HOME"), in_quotes=True)[0].text
            pieces.append(_Piece(Word(os.path.expanduser(home[0])) if home[1] else own, is_quoted=True))  # noqa: PTH111
            position = home.end()
        while position < len(written):
            simple = _NAME.match(written, position) or _PLAIN.match(written, position)
            end = simple.end() if simple else end_of_piece(written, position, in_quotes=in_quotes)
            new = self._expanded(written.cut(position, end), in_quotes=in_quotes)
            length += sum(len(piece.text) + 1 for piece in new)
            check_length(length)
            pieces += new
            position = end
        self.file.count(length + 16 * len(pieces))
        return pieces

    def _expanded(self, piece: Word, *, in_quotes: bool) -> list[_Piece]:
        if piece.startswith('"'):
            inner = self._pieces(piece.cut(1, -1), in_quotes=True)
            return inner if inner or "@" in piece else [_Piece(Word(), is_quoted=True)]
        if piece.startswith("'") and not in_quotes:
            return [_Piece(piece.cut(1, -1), is_quoted=True)]
        if piece.startswith("$'"):
            return [_Piece(Word(unescaped(piece[2:-1])), is_quoted=True)]
        if piece.startswith("\\"):
            is_kept = in_quotes and piece[1:] not in '$`"\\'
            return [] if piece == "\\\n" else [_Piece(piece if is_kept else piece.cut(1), is_quoted=True)]
        if piece.startswith("$((") and piece.endswith("))"):
            value = self.arithmetic(piece.cut(3, -2))
        elif piece.startswith(("$(", "`")):
            value = self.output_of(piece.cut(2 if piece[0] == "$" else 1, -1))
        elif piece.startswith("$") and piece != "$":
            return self._parameter(piece.cut(2, -1) if piece[1] == "{" else piece.cut(1), in_quotes=in_quotes)
        else:
            return [_Piece(piece, is_quoted=in_quotes)]
        return [_Piece(value, is_quoted=in_quotes, is_split=not in_quotes)]

    def _parameter(self, written: Word, *, in_quotes: bool) -> list[_Piece]:
        """Expand what stands within ${...}."""
        match = _PARAMETER.match(written)
        if not match or (not match["operator"] and match.end() < len(written)):
            return [_Piece(unknown("an expansion that is not read"))]
        name, key, operation = match["name"], match["key"], match["operator"]
        operand = written.cut(match.end())
        if name in "@*":
            name, key = ARGUMENTS, name
        is_list = key in ("@", "*")
        if match["prefix"] == "!" and not is_list:
            name = self.variable(name).get("0", unknown(name))
        items = self.variable(name)
        key = key if is_list else self._key(name, Word(key)) if key else "0"
        values = list(items.values()) if is_list else [items[key]] if key in items else []
        marks = list(filter(is_unknown, [name, key, *items.values()]))
        if marks and (not values or match["prefix"]):
            values = [unknown(cause_in(*marks) or name)]
        elif match["prefix"] == "#":
            self.has_assumed |= not values
            values = [Word(str(len(values) if is_list else len(without_unset("".join(values)))))]
        elif match["prefix"] and is_list:
            values = list(map(Word, items))
        elif operation.lstrip(":") in ("-", "=", "+", "?"):
            text = without_unset("".join(values))
            is_set = bool(text) if operation.startswith(":") else bool(text) or values == [""]
            if is_unknown(text):
                values = [unknown(cause_in(text) or name)] if "+" in operation else values
            elif "=" in operation and not is_set:
                values = [joined(piece.text for piece in self._pieces(operand, in_quotes=in_quotes))]
                self.set(name, as_array(values))
            elif "?" in operation and not is_set:
                values = [unknown(_spoken(name))]
            elif is_set == ("+" in operation):
                pieces = self._pieces(operand, in_quotes=in_quotes)
                return [piece._replace(is_split=not piece.is_quoted) for piece in pieces]
            elif "+" in operation:
                values = []
        elif not values and not is_list and name not in self.own_names:
            values = [unset(_spoken(name))]
        elif operation == ":" and is_list:
            values = self._slice([Word(), *values] if name == ARGUMENTS else values, operand)
        elif operation:
            values = [self._changed(value, operation, operand) for value in values]
        is_divided = not in_quotes and any(" " in value for value in values)
        if self.is_zsh and (
            is_divided or (len(items) > 1 and not is_list and name != ARGUMENTS and not name.isdecimal())
        ):
            values = [unknown("an expansion of Zsh")]
        if key == "*" and in_quotes:
            separator = self.variable("IFS").get("0", Word(" "))[:1]
            values = [joined_by(separator, values)]
        return [
            _Piece(value, is_quoted=in_quotes, is_split=not in_quotes, starts_word=index > 0)
            for index, value in enumerate(values)
        ]

    def _slice(self, items: Sequence[Word], operand: Word) -> list[Word]:
        bounds = [self.arithmetic(Word(bound)) for bound in operand.split(":", 1)]
        if cause_in(*bounds, *items):
            return [unknown(cause_in(*bounds, *items) or "")]
        start, *length = map(int, bounds)
        return list(items[start:][: next(iter(length), None)])

    def _changed(self, value: Word, operation: str, operand: Word) -> Word:
        """Apply an operator that takes a part of a value, replaces a part, or changes its case."""
        if cause_in(value):
            return unknown(cause_in(value) or "") if is_unknown(value) else value
        if operation == ":":
            return joined(self._slice(list(map(Word, value)), operand))
        if operation[0] in "^,":
            count = len(value) if operation[1:] else 1
            return Word((str.upper if operation[0] == "^" else str.lower)(value[:count]) + value[count:])
        divider = end_of_word(operand, 0, stops="/") if operation[0] == "/" else len(operand)
        pattern = self.pattern(operand.cut(0, divider))
        if self.matches("", pattern) is None:
            return unknown("a pattern that is not read")
        ends = range(len(value) + 1)
        replacement = self.text(operand.cut(divider + 1))
        if operation in ("#", "##", "/#"):
            order = ends if operation == "#" else reversed(ends)
            end = next((end for end in order if self.matches(value[:end], pattern)), None)
            return value if end is None else joined([replacement, value.cut(end)])
        if operation in ("%", "%%", "/%"):
            order = reversed(ends) if operation == "%" else ends
            end = next((start for start in order if self.matches(value[start:], pattern)), None)
            return value if end is None else joined([value.cut(0, end), replacement])
        texts: list[str] = []
        start = length = 0
        while start < len(value):
            longest = len(value) if "*" in pattern else start + len(pattern)
            stops = range(min(longest, len(value)), start, -1)
            end = next((end for end in stops if self.matches(value[start:end], pattern)), None)
            texts.append(value[start] if end is None else replacement)
            length += len(texts[-1])
            check_length(length)
            start = end or start + 1
            if end and operation == "/":
                break
        return Word("".join(texts) + value[start:])

    def arithmetic(self, written: Word) -> Word:
        """The value of `$((written))`. It may assign one variable."""
        text = self.text(written).strip() or "0"
        text = re.sub(r"^(\+\+|--)\s*(\w+)$", lambda step: f"{step[2]} {step[1][0]}= 1", text)
        assignment = _ARITHMETIC_ASSIGNMENT.fullmatch(text)
        if not assignment:
            if re.search(r"(?<![=!<>])=(?!=)|\w\+\+|\w--", text):
                raise NotUnderstood
            return self._number(text)
        name, sign, operand, step = assignment.groups()
        before = self._number(name)
        value = self._number(
            f"{name} {step[0]} 1" if step else f"{name} {sign} ({operand})" if sign else operand
        )
        self.set(name, as_array([named(value, name)]))
        return before if step else value

    def _number(self, text: str) -> Word:
        def number(node: ast.expr) -> int:
            if isinstance(node, ast.Name):
                value = self.variable(node.id).get("0", "")
                marks.append(value)
                return int(re.sub(r"^0\d", "octal", value) or "0")
            if isinstance(node, ast.Constant) and isinstance(node.value, int):
                return node.value
            kind = node.ops[0] if isinstance(node, ast.Compare) else getattr(node, "op", None)
            operands = [number(child) for child in ast.iter_child_nodes(node) if isinstance(child, ast.expr)]
            return int(_OPERATIONS[type(kind)](*operands))

        marks = [text]
        try:
            expression = without_unset(text).replace("&&", " and ").replace("||", " or ")
            if len(expression) <= MAX_ITEMS and not re.search(r"""["'\\#]""", expression):
                result = number(ast.parse(f"({expression})", mode="eval").body)
                if abs(result) < 1 << 63 and not cause_in(text):
                    return Word(str(result))
        except (SyntaxError, ValueError, KeyError, TypeError, ZeroDivisionError, RecursionError):
            pass
        return unknown(cause_in(*marks) or "arithmetic that is not read")


def _spoken(name: str) -> str:
    return f"the argument ${name}" if name.isdecimal() else name


def _as_pattern(pieces: Sequence[_Piece], escape: Callable[[str], str]) -> str:
    return "".join(escape(piece.text) if piece.is_quoted else piece.text for piece in pieces)


def unescaped(text: str) -> str:
    """Apply the escapes of C, as `$'...'` and `printf` do."""
    characters = {"n": "\n", "t": "\t", "r": "\r", "\\": "\\", "'": "'", '"': '"'}
    return re.sub(r"\\(.)", lambda escape: characters.get(escape[1]) or unknown("an escape"), text)


def at_most(items: Iterator[Any]) -> list[Any]:
    """List what one word expands to. Raises InputError past the limit."""
    listed = list(islice(items, MAX_ITEMS + 1))
    if len(listed) > MAX_ITEMS:
        raise mistake(f"A word expands to more than the limit of {MAX_ITEMS:,} words.")
    return listed


def _brace_expansions(word: Word) -> Iterator[Word]:
    """Expand {a,b} and {1..3}."""
    opened: list[list[int]] = []  # of each open brace, its position and those of its commas
    position = 0
    while position < len(word) and "{" in word:
        end = end_of_piece(word, position)
        if word[position] == "{":
            opened.append([position])
        elif opened and word[position] == "}":
            bounds = [*opened.pop(), position]
            alternatives = [word.cut(a + 1, b) for a, b in pairwise(bounds)]
            sequence = _SEQUENCE.fullmatch(alternatives[0]) if len(alternatives) == 1 else None
            if sequence:
                first, last, step = int(sequence[1]), int(sequence[2]), int(sequence[3] or 1) or 1
                width = max(len(bound) * bool(re.match(r"0\d", bound)) for bound in sequence.groups()[:2])
                numbers = range(first, last + 1, step) if first <= last else range(first, last - 1, -step)
                alternatives = at_most(Word(str(number).zfill(width)) for number in numbers)
            if not opened and (sequence or len(alternatives) > 1):
                for alternative in alternatives:
                    yield from _brace_expansions(joined([word.cut(0, bounds[0]), alternative, word.cut(end)]))
                return
        elif opened and word[position] not in "\\'\"`$":
            opened[-1] += [index for index in range(position, end) if word[index] == ","]
        position = end
    yield word
