"""Reads a PowerShell script from top to bottom. What is not a plain value or a plain choice is unknown."""

import os
import re
from collections.abc import Sequence
from itertools import pairwise

from ..launch.command import Command
from ..launch.parse import mentions_a_model
from ..launch.words import Word, cause_in, group_at, is_unknown, joined, joined_by, unknown, without_unset
from .base import COST_OF_PARSING, LaunchFile, PendingEntry, check_length, check_word_count, mistake
from .windows import WindowsScript, split_command_line

MAX_NESTING = 40
_CLOSERS = {"(": ")", "{": "}", "[": "]", '"': '"'}
_SPACE = re.compile(r"(?:[^\S\n]|`\n|<#(?s:.*?)(?:#>|\Z)|#.*)*+")
_OPAQUE = re.compile(r"""@(['"])\s*?\n(?s:.*?)(?:\n\1@|\Z)|'(?:''|[^'])*+'?|`(?s:.)""")
_VARIABLE = r"\$(?:\{([^}]*)\}|((?:(?i:env|script|global):)?\w+))"
_IN_A_STRING = re.compile(rf"""{_VARIABLE}|\$\(|`(?s:.)|["']""")
_ASSIGNMENT = re.compile(
    rf"(?:\[[\w.\[\]]+\]\s*)*+{_VARIABLE}(?P<member>[.\[][^=\n]*?)?\s*(?P<sign>[-+*/]?)=\s*"
)
_CHANGED = re.compile(rf"{_VARIABLE}(?:\s*[-+*/]?=|\+\+|--|\s+in\s|\.Add)")
_REDIRECTION = r"[\d*]?>>?(?:&\d)?"
_BLOCK_KEYWORDS = r"(?i)if|elseif|else|foreach|for|while|do|switch|try|catch|finally|function"
_CMDLET = (
    r"(?i)(?:Write|Get|New|Remove|Test|Out|Read|Stop|Wait|Add|Select|Copy|Move|Format|Clear|Set|Expand|Import"
    r"|Export|Sort|Where|ForEach|Measure|Tee|Convert\w*|Split|Resolve)-\w+|Start-(?:Sleep|Job|Transcript|Bits\w+)"
    r"|Invoke-(?:WebRequest|RestMethod|Item)"
)
_FOLDER_CMDLETS = ("set-location", "cd", "push-location", "pushd", "pop-location", "popd")
_SWITCHES = r"(?i)-(?:Wait|NoNewWindow|PassThru|UseNewEnvironment|Parent|Resolve)"
Value = list[Word]
_ARRAY = Word("\ufdd3")
"""The first item of a value that is an array, which tells one of a single item from a text."""
_LIST = Word("\ufdd4")
"""Likewise, for an array that commas make among a command's arguments."""


def entries(file: LaunchFile) -> list[PendingEntry]:
    """List the script itself, which is followed like one that another file starts."""
    return [file.started_with("pwsh")]


def commands(file: LaunchFile, script: Word, arguments: Sequence[str], parent: Command) -> list[Command]:
    """List the programs that a script starts. `arguments` begin with its own path."""
    reader = _PowerShell(file, script, arguments, parent)
    reader.read(script)
    return reader.started


def _end_of_piece(text: str, start: int, depth: int = 0) -> int:
    """Where a quoted text, something in brackets, or else one character ends."""
    if depth > MAX_NESTING:
        raise mistake(f"Its brackets nest deeper than the limit of {MAX_NESTING}.")
    if opaque := _OPAQUE.match(text, start):
        return opaque.end()
    closer, position = _CLOSERS.get(text[start]), start + 1
    while closer and position < len(text):
        if text[position] == closer:
            return position + 1
        if closer == '"' and text[position] != "`" and not text.startswith("$(", position - 1):
            position += 1
        elif closer != '"' and (space := _end_of_space(text, position)) > position:
            position = space
        else:
            position = _end_of_piece(text, position, depth + 1)
    if closer:
        raise mistake(f"A {text[start]} is not closed.", "Close it, or remove it.")
    return position


def _end_of_space(text: str, start: int) -> int:
    space = _SPACE.match(text, start)
    is_within_a_word = text.startswith("#", start) and start and text[start - 1] not in " \t\n;({,"
    return space.end() if space and not is_within_a_word else start


def _statements(text: Word) -> list[list[Word]]:
    """Divide a text into statements, and those into words. A comma and a block are words of their own."""
    statements: list[list[Word]] = [[]]
    position = _end_of_space(text, 0)
    while position < len(text):
        words, end = statements[-1], position + 1
        check_word_count(len(words))
        if text[position] in "\n;|":
            goes_on = text[position] == "\n" and words and words[-1].endswith((",", "=", "+"))
            statements += [] if goes_on or not words else [[]]
        elif text[position] == ",":
            words.append(text.cut(position, end))
        else:
            keyword = re.match(rf"{_BLOCK_KEYWORDS}|param", text[position : position + 8])
            end = _end_of_piece(text, position)
            is_group = text[position] == "{" or (text[position] == "(" and text.startswith("{", end))
            while (
                not is_group
                and end < len(text)
                and text[end] not in " \t\n;|,"
                and text[end : end + 2] != "`\n"
            ):
                if keyword and end == position + keyword.end() and text[end] in "({":
                    break
                end = _end_of_piece(text, end)
            word = text.cut(position, end)
            if not words and statements[1:] and re.match(r"(?i)\{|(?:else|elseif|catch|finally)$", word):
                statements.pop()
            statements[-1].append(word)
        position = _end_of_space(text, end)
    return list(filter(None, statements))


def _key(match: re.Match[str]) -> str:
    name = group_at(match, 1 if match[1] else 2)
    return name.cut(len("script:") if re.match("(?i)script:|global:", name) else 0)


def _spaced(words: Sequence[str]) -> Word:
    return joined_by(" ", words)


class _PowerShell(WindowsScript):
    def __init__(self, file: LaunchFile, script: Word, arguments: Sequence[str], parent: Command) -> None:
        super().__init__(file, parent, arguments[0])
        self._changed = [_key(match).upper() for match in _CHANGED.finditer(script)]
        self._has_arguments = bool(arguments[1:])
        self._functions: dict[str, Word] = {}
        self._depth = 0
        self.variables |= {"TRUE": [Word("True")], "FALSE": [Word("False")], "NULL": []}
        self.variables |= {
            "PSSCRIPTROOT": [Word(self.folder)],
            "ARGS": [_ARRAY, *map(Word.of, arguments[1:])],
        }
        self.variables["PSCOMMANDPATH"] = [Word(arguments[0])]

    def read(self, text: Word) -> bool:
        """Follow statements. Returns whether their end is reached."""
        self.file.count(COST_OF_PARSING * len(text))
        self._depth += 1
        if self._depth > MAX_NESTING:
            raise mistake(f"Its blocks and calls nest deeper than the limit of {MAX_NESTING}.")
        is_reached = all(map(self._statement, _statements(text)))
        self._depth -= 1
        return is_reached

    def _statement(self, words: list[Word]) -> bool:
        self.file.step()
        keyword, line = words[0].lower(), _spaced(words)
        if keyword in ("exit", "return", "throw", "break", "continue"):
            return False
        if keyword == "param" and words[1:]:
            self._parameters(words[1])
        elif keyword == "function" and words[2:]:
            self._functions[words[1].partition("(")[0].lower()] = line.cut(len(keyword))
        elif keyword == "if":
            return self._if(words)
        elif keyword == "try" and words[1:]:
            self.read(words[1].cut(1, -1))
        elif (
            keyword == "foreach"
            and words[2:]
            and (head := re.match(rf"(?i)\(\s*{_VARIABLE}\s+in\s", words[1]))
        ):
            for item in _items(self._value(words[1].cut(head.end(), -1))):
                self.set(_key(head), [item])
                if cause_in(item) or re.search(r"(?i)\b(?:break|continue)\b", words[2]):
                    self._loosely(words[2])
                else:
                    self.read(words[2].cut(1, -1))
        elif assignment := _ASSIGNMENT.match(line):
            name, value = _key(assignment), self._value(line.cut(assignment.end()))
            before = self._variable(name)
            if assignment["member"] or assignment["sign"] not in ("", "+"):
                self.forget(name)
            else:
                self.set(name, self._sum(before, value) if assignment["sign"] else value)
        elif re.fullmatch(_BLOCK_KEYWORDS, keyword) or re.match(r"""[$[{"'@\d-]""", line):
            self._loosely(line)
        elif line.startswith("("):
            self._value(line)
        else:
            self._command(words)
        return True

    def _parameters(self, declaration: Word) -> None:
        words = [word for statement in _statements(declaration.cut(1, -1)) for word in statement]
        commas = [-1, *(index for index, word in enumerate(words) if word == ","), len(words)]
        for start, end in pairwise(commas):
            own = [word for word in words[start + 1 : end] if not word.endswith(")]")]
            line = _spaced(own)
            name = re.search(_VARIABLE, line)
            if name and self._has_arguments:
                self.forget(_key(name))
            elif name and "=" in line:
                self._statement(own)
            elif name and "[switch]" in line.lower():
                self.set(_key(name), [Word("False")])
            elif name:
                self._changed = [other for other in self._changed if other != _key(name).upper()]

    def _loosely(self, text: Word) -> None:
        """Read the blocks of a construct that is not followed. Each may be run any number of times."""
        changed = [_key(match) for match in _CHANGED.finditer(text)]
        for statement in _statements(text):
            for block in (word for word in statement if word.startswith("{")):
                self.file.count(len(changed))
                for name in changed:
                    self.forget(name)
                self._perhaps(block)
        for name in changed:
            self.forget(name)

    def _perhaps(self, block: Word) -> None:
        self.file.count(len(self.variables))
        before, files = dict(self.variables), self.files
        is_reached = self.read(block.cut(1, -1))
        changed = [name for name, value in self.variables.items() if value != before.get(name)]
        self.variables = before
        for name in changed if is_reached else ():
            self.forget(name)
        if self.files != files:
            self.change_folder(unknown("the working directory"))

    def _if(self, words: Sequence[Word]) -> bool:
        is_open = False
        answer: bool | None = True
        for word in words:
            if word.startswith("("):
                answer = self._holds(word.cut(1, -1))
            elif word.lower() == "else":
                answer = True
            elif word.startswith("{") and answer and not is_open:
                is_guard = re.search(r"(?i)\b(?:exit|throw)\b", word) and not mentions_a_model(word)
                return self.read(word.cut(1, -1)) or bool(is_guard)
            elif word.startswith("{") and answer is not False:
                is_open = True
                self._perhaps(word)
        return True

    def _holds(self, condition: Word) -> bool | None:
        words = [word for statement in _statements(condition) for word in statement]
        if not words:
            return None
        if len(words) == 3 and words[1].lower() in ("-eq", "-ne"):
            left, right = (without_unset(" ".join(_items(self._value(word)))).lower() for word in words[::2])
            return None if is_unknown(left + right) else (left == right) == (words[1].lower() == "-eq")
        if (len(words) == 2 and words[0].lower() == "-not") or (len(words) == 1 and words[0].startswith("!")):
            answer = self._holds(words[1] if words[1:] else words[0].cut(1))
            return None if answer is None else not answer
        text = without_unset(" ".join(_items(self._value(condition))))
        return None if is_unknown(text) or text == "0" else text not in ("", "False")

    def _variable(self, name: str) -> Value:
        if name.upper() == "PWD":
            return [Word(self.local(".") or unknown("the working directory"))]
        value = self.get(name.rpartition(":")[2], key=name.upper())
        if name.upper() not in self.variables and name.upper() in self._changed and ":" not in name:
            return [unknown(name)]
        return value

    def _sum(self, left: Value, right: Value) -> Value:
        """`+` extends an array, and joins texts."""
        if _is_array(left):
            return [*left, *_items(right)]
        if left and re.fullmatch(r"[\d.]+", left[0]):
            return [unknown("a sum")]
        return [joined([*left, _spaced(_items(right))])] if left else right

    def _value(self, text: Word) -> Value:
        """The value of an expression, or of a command that makes a path."""
        self.file.step()
        self.file.count(COST_OF_PARSING * len(text))
        statements = _statements(text)
        if len(statements) != 1:
            for words in statements:
                self._value(_spaced(words))
            return [unknown("a command's output")]
        words = statements[0]
        if re.fullmatch(_BLOCK_KEYWORDS, words[0]):
            self._loosely(text)
            return [unknown("an expression")]
        if re.match(r"[A-Za-z&.]", words[0]):
            return self._command(words)
        if "+" in words:
            last = len(words) - 1 - words[::-1].index(Word("+"))
            return self._sum(self._value(_spaced(words[:last])), self._value(_spaced(words[last + 1 :])))
        if len(words) == 3 and words[1].lower() == "-join" and words[2][1:-1] == " ":
            return [_spaced(_items(self._word(words[0])))]
        if set(words[1::2]) == {","}:
            return [_ARRAY, *(item for word in words[::2] for item in _items(self._word(word)))]
        return [unknown("an expression")] if words[1:] else self._word(words[0])

    def _word(self, word: Word) -> Value:
        if variable := re.fullmatch(_VARIABLE, word):
            return self._variable(_key(variable))
        if word.lower() in ("$myinvocation.mycommand.path", "$myinvocation.mycommand.definition"):
            return self._variable("PSCommandPath")
        opener = re.match(r"[@$]?\(", word)
        if opener and word[_end_of_piece(word, opener.end() - 1) :].lower() in ("", ".path"):
            inner = word.cut(opener.end(), word.rindex(")"))
            if not word.startswith("@"):
                return self._value(inner)
            values = [self._value(_spaced(words)) for words in _statements(inner)]
            return [_ARRAY, *(item for value in values for item in _items(value))]
        if re.match(rf"[@(\[{{]|{_VARIABLE}[.\[]|(?:'[^']*'|\"[^\"]*\")\.", word):
            return [unknown("an expression")]
        return [self._text(word)]

    def _text(self, word: Word) -> Word:
        """Remove a word's quotes, and fill in its variables."""
        pieces: list[str] = []
        position, length, quoting = 0, 0, ""
        while match := _IN_A_STRING.search(word, position):
            pieces.append(word.cut(position, match.start()))
            position = match.end()
            if match[0] == '"':
                pieces.append('"' * bool(quoting and word.startswith('"', position)))
                quoting = "" if quoting else '"'
            elif match[0] == "'" and not quoting:
                position = _end_of_piece(word, match.start())
                text = word.cut(match.end(), position - 1)
                pieces.append(text.replace("''", "'") if "''" in text else text)
            elif match[0] == "$(":
                position = _end_of_piece(word, match.start() + 1)
                pieces.append(_spaced(_items(self._value(word.cut(match.end(), position - 1)))))
            elif match[0].startswith("$"):
                pieces.append(_spaced(_items(self._variable(_key(match)))))
            else:
                pieces.append({"`n": "\n", "`t": "\t"}.get(match[0], match[0][-1]))
            length += len(pieces[-1]) + 1
            check_length(length)
        return joined([*pieces, word.cut(position)])

    def _arguments(self, words: Sequence[Word]) -> list[Value]:
        """The value of each argument. Commas make an array of several."""
        values: list[Value] = []
        for previous, word in pairwise([Word(), *words]):
            if re.fullmatch(_REDIRECTION, previous) and "&" not in previous:
                continue
            if previous == "," and values:
                values[-1] = [_LIST, *_items(values[-1]), *_items(self._word(word))]
            elif re.fullmatch(r"@\w+", word):
                values.append(self._variable(word[1:]))
            elif word != "," and not re.match(_REDIRECTION, word):
                values.append(self._word(word))
        return values

    def _command(self, words: Sequence[Word]) -> Value:
        is_sourced = words[0] == "."
        words = words[1:] if words[0] in ("&", ".") else [words[0].cut(int(words[0][0] == "&")), *words[1:]]
        for block in (word for word in words if word.startswith("{")):
            self._loosely(block)
        head, *values = self._arguments([word for word in words if not word.startswith("{")]) or [[]]
        name = "".join(head).lower()
        options: dict[str, Value] = {}
        operands: Value = []
        for previous, value in pairwise([[], *values]):
            if (
                len(previous) == 1
                and previous[0].startswith("-")
                and not re.fullmatch(_SWITCHES, previous[0])
            ):
                options[previous[0].lower()] = value
            elif _is_array(value) or not re.fullmatch(r"-\w+", "".join(value)):
                operands.append(_spaced(_items(value)))
        paths = [*options.get("-path", []), *options.get("-literalpath", []), *operands]
        if name == "join-path":
            return [Word("/".join([*paths, *options.get("-childpath", [])]))]
        if name in ("split-path", "resolve-path", "test-path") and paths and ["-Leaf"] not in values:
            here = self.local(paths[0])
            if name == "test-path":  # what is absent here may be there on Windows
                return [Word("True") if here and os.path.exists(here) else unknown("a file")]  # noqa: PTH110
            return [
                Word(re.sub(r"[/\\][^/\\]*$", "", paths[0]) if name == "split-path" else here or paths[0])
            ]
        if name in _FOLDER_CMDLETS:
            self.change_folder(next(iter(paths), unknown("the working directory")))
        elif name in ("start-process", "start", "saps"):
            program, *rest = [*options.get("-filepath", []), *operands] or [Word()]
            line = _spaced([*rest, *_items(options.get("-argumentlist", options.get("-args", [])))])
            outer = self.files
            for folder in options.get("-workingdirectory", []):
                self.change_folder(folder)
            self._start([program, *split_command_line(line)])
            self.files = outer
        elif name in ("invoke-expression", "iex") and paths and not cause_in(*paths):
            self.read(_spaced(paths))
        elif name in self._functions:
            self._call(self._functions[name], has_arguments=bool(values))
        elif name in ("invoke-expression", "iex"):
            self._start(paths or [unknown("its input")])
        elif name and not re.fullmatch(_CMDLET, name):
            self._start([*_items(head), *(item for value in values for item in _for_a_program(value))])
            here = self.local(head[0]) if is_sourced else None
            if here and os.path.isfile(here):  # noqa: PTH113
                for match in _CHANGED.finditer(self.file.read(here)):
                    self.forget(_key(match))
        return [unknown("a command's output")]

    def _call(self, definition: Word, *, has_arguments: bool) -> None:
        """Follow a function. Of its arguments, it is only known whether there are any."""
        outer = self._has_arguments, dict(self.variables)
        self._has_arguments = has_arguments
        *head, body = [word for statement in _statements(definition) for word in statement]
        self.forget("args")
        if "(" in (signature := _spaced(head)):
            self._parameters(signature.cut(signature.index("(")))
        self.read(body.cut(1, -1))
        shared = {name: value for name, value in self.variables.items() if name.startswith("ENV:")}
        self._has_arguments, self.variables = outer[0], outer[1] | shared
        for match in _CHANGED.finditer(body):
            if re.match(r"(?i)\$(?:script|global):", match[0]):
                self.forget(_key(match))

    def _start(self, words: Sequence[Word]) -> None:
        own = {name[4:]: value for name, value in self.variables.items() if name.startswith("ENV:")}
        self.start(words, own)


def _is_array(value: Value) -> bool:
    return value[:1] in ([_ARRAY], [_LIST])


def _for_a_program(value: Value) -> Value:
    """A program gets each item of an array as a word, but a list with commas as it is written."""
    return [Word(",".join(value[1:]))] if value[:1] == [_LIST] else _items(value)


def _items(value: Value) -> Value:
    return value[1:] if _is_array(value) else value
