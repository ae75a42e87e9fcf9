"""Reads a batch file of Windows from top to bottom. Jumps and loops make what they may change unknown."""

import os
import re
from collections.abc import Sequence

from ..launch.command import Command
from ..launch.words import Word, cause_in, group_at, is_unknown, joined, unknown, unset, without_unset
from .base import LaunchFile, PendingEntry, mistake, substitute
from .windows import WindowsScript, split_command_line

MAX_NESTING = 40
MAX_LINE_LENGTH = 8191
_LINE = r"(?:\^\n.|[^\n])++"
_COMMENT = r"(?i)[\s@]*+(?:rem(?!\w)|::)"
_PERCENT = re.compile(r"%%~?[a-z]*?[A-Za-z]\b|%%|%(?:~[a-z]*)?[\d*]|%[^%\n]+%")
_DELAYED = re.compile(r"![^!\s]+!")
_PIECE = re.compile(r'"[^"]*"?|\^\n?.|\d?>>?&\d|\d?[<>]>?\s*+(?:"[^"]*"|[^\s&|)]*)|&&?|\|\|?|[\s\S]')
_OPERAND = r'(?:"[^"]*"|[^\s="])++'
_IF = re.compile(
    rf"(?i)if\s+(?P<any_case>/i\s+)?(?P<not>not\s+)?(?:(?P<test>exist|defined|errorlevel)\s+(?P<subject>{_OPERAND})"
    rf"|(?P<left>{_OPERAND})?\s*(?P<operator>==|equ|neq|lss|leq|gtr|geq)\s*(?P<right>{_OPERAND}))\s*"
)
_FOR = re.compile(r"(?i)for\s(?:.*?\s)??(?P<name>\S+)\s+in\s*\(.*\)\s*do\s*")
_SET = re.compile(r'(?i)\bset\s+(?P<option>/[ap]\s*)?(?P<quote>"?)(?P<name>[^="\n]{1,100}?)[-+*/]?=')
_WITHOUT_EFFECT = (
    r"(?i)(?:echo|title|pause|cls|color|chcp|timeout|choice|del|copy|move|dir|where|md|setlocal)\b"
)


def entries(file: LaunchFile) -> list[PendingEntry]:
    """List the script itself, which is followed like one that another file starts."""
    return [file.started_with("cmd")]


def commands(file: LaunchFile, script: Word, arguments: Sequence[str], parent: Command) -> list[Command]:
    """List the programs that a script starts. `arguments` begin with its own path."""
    reader = _Batch(file, script, arguments, parent)
    for line in script.matches(_LINE):
        reader.read_line(line)
    return reader.started


class _Batch(WindowsScript):
    def __init__(self, file: LaunchFile, script: Word, arguments: Sequence[str], parent: Command) -> None:
        super().__init__(file, parent, arguments[0])
        self._arguments: Sequence[str] | None = arguments
        self._is_delayed = re.search("(?i)enabledelayedexpansion", script) is not None
        self._assignments = {match["name"].strip().upper() for match in _SET.finditer(script)}
        self._called = {name.upper() for name in re.findall(r"(?i)\bcall\s+:(\S+)", script)}
        self._script = script
        self._blocks: list[tuple[bool | None, dict[str, list[Word]]]] = []
        """For each open block, whether it is run, and the variables before it."""
        self._jumps: dict[str, list[dict[str, list[Word]]]] = {}
        """The variables at each jump that has been met, by its label."""
        self._is_reached = True
        self._offset = 0

    def read_line(self, line: Word) -> None:
        self.file.step()
        if len(line) > MAX_LINE_LENGTH:
            raise mistake(
                f"A line has more than the limit of {MAX_LINE_LENGTH:,} characters, which is that of cmd."
            )
        self._offset = self._script.find(line, self._offset) + len(line)
        if re.match(_COMMENT, line):
            return
        if label := re.match(r"\s*:(\S+)", line):
            self._label(label[1].upper())
        else:
            # %NAME% is filled in for a whole block before any of it runs.
            present = self.variables
            self.variables = self._blocks[0][1] if self._blocks else present
            line, self.variables = self._expanded(line, _PERCENT), present
            self._statements(line)

    def _label(self, name: str) -> None:
        ways = [*self._jumps.get(name, []), *self._jumps.get("", []), *[self.variables] * self._is_reached]
        self.file.count(len(self._script) // 16 + len(ways) * len(self.variables))
        is_entered_later = re.search(
            rf"(?i)\bgoto\s+:?(?:{re.escape(name)}\b|\S*%)", self._script[self._offset :]
        )
        self._is_reached = bool(ways or is_entered_later or name in self._called)
        self._merge(ways or [self.variables])
        if name in self._called:
            self._arguments = None
        if is_entered_later or name in self._called:
            self._forget_those_set_in(self._script[self._offset :])

    def _forget_those_set_in(self, text: str) -> None:
        self.file.count(len(text) // 16)
        for match in _SET.finditer(text):
            self.forget(match["name"].strip())

    def _merge(self, ways: Sequence[dict[str, list[Word]]]) -> None:
        self.variables = dict(ways[0])
        for name in {name for way in ways for name in way}:
            if any(way.get(name) != ways[0].get(name) for way in ways):
                self.forget(name)

    def _expanded(self, line: Word, pattern: re.Pattern[str]) -> Word:
        return substitute(pattern, lambda use: self._value(use[0]), line)

    def _value(self, use: str) -> str:
        if use.startswith("%%"):
            return "%" if use == "%%" else unknown("the variable of a loop")
        if argument := re.fullmatch(r"%(?:~([a-z]*))?([\d*])", use):
            if argument[2] == "0" and argument[1] == "dp":
                return self.folder + "/"
            if self._arguments is None or argument[1] or argument[2] == "0":
                return unknown(f"the argument {use}")
            if argument[2] == "*":
                return " ".join(self._arguments[1:])
            return next(iter(self._arguments[int(argument[2]) :]), unset(f"the argument {use}"))
        name, is_changed, _ = use[1:-1].partition(":")
        if name.upper() == "CD":
            return self.local(".") or unknown("the working directory")
        if is_changed or name.upper() in ("ERRORLEVEL", "RANDOM", "DATE", "TIME"):
            return unknown(use)
        is_own = name.upper() in self._assignments and name.upper() not in self.variables
        value = unknown(cause_in(name) or "") if cause_in(name) else joined(self.get(name))
        return without_unset(value) if is_own else value

    def _statements(self, line: Word) -> None:
        """Follow the commands of a line. A block without parentheses ends with the line."""
        unbracketed = 0
        while line := line.cut(len(line) - len(line.lstrip(" \t@&|"))):
            self.file.step()
            head = _IF.match(line) or _FOR.match(line)
            if line.startswith(")"):
                is_run = self._close() if self._blocks else None
                head = re.match(r"(?i)\)\s*else\s*", line)
                if not head:
                    line = line.cut(1)
                    continue
                self._open(None if is_run is None else not is_run)
            elif head:
                self._open(self._holds(head) if head.re is _IF else None)
            elif line.startswith("("):
                self._open(True)
            else:
                line, is_conditional = self._command(line, is_in_brackets=len(self._blocks) > unbracketed)
                if is_conditional and line.strip().startswith("("):
                    self._open(None)
                    line = line.cut(line.index("(") + 1)
                elif is_conditional:
                    self._open(None)
                    unbracketed += 1
                continue
            line = line.cut(head.end() if head else 0)
            unbracketed += not line.startswith("(")
            line = line.cut(int(line.startswith("(")))
        for _ in range(min(unbracketed, len(self._blocks))):
            self._close()

    def _open(self, is_run: bool | None) -> None:
        if len(self._blocks) >= MAX_NESTING:
            raise mistake(f"Its blocks nest deeper than the limit of {MAX_NESTING}.")
        self.file.count(len(self.variables))
        self._blocks.append((is_run, dict(self.variables)))

    def _close(self) -> bool | None:
        is_run, before = self._blocks.pop()
        if is_run is None:
            self._merge([before, self.variables])
        return is_run

    def _holds(self, head: re.Match[str]) -> bool | None:
        subject, left, right = (self._late(Word(head[name] or "")) for name in ("subject", "left", "right"))
        test = (head["test"] or head["operator"]).lower()
        answer = None
        if test == "exist":
            path = self.local(subject.replace('"', ""))
            answer = True if path and os.path.exists(path) else None  # noqa: PTH110 (it may be there on Windows)
        elif test == "defined":
            value = joined(self.get(subject))
            answer = None if is_unknown(value) else bool(without_unset(value))
        elif test in ("==", "equ", "neq") and not is_unknown(left + right):
            sides = {
                without_unset(side).lower() if head["any_case"] else without_unset(side)
                for side in (left, right)
            }
            answer = (len(sides) == 1) != (test == "neq")
        return None if answer is None else answer != bool(head["not"])

    def _late(self, text: Word) -> Word:
        return self._expanded(text, _DELAYED) if self._is_delayed else text

    def _command(self, line: Word, *, is_in_brackets: bool) -> tuple[Word, bool]:
        """Follow the first command. Returns the rest of the line, and whether that depends on its success."""
        kept = []
        position, rest, is_conditional = 0, Word(), False
        end = len(line)
        for piece in _PIECE.finditer(line):
            text = piece[0]
            if text[0] in "&|" or (text == ")" and is_in_brackets):
                end, is_conditional = piece.start(), len(text) == 2
                rest = line.cut(piece.start() if text == ")" else piece.end())
                break
            if re.match(r"\^|\d?[<>]", text):
                kept.append(line.cut(position, piece.start()))
                position = piece.end() - text.startswith("^")
        answers = [is_run for is_run, _ in self._blocks]
        if self._is_reached and False not in answers:
            self._run(self._late(joined([*kept, line.cut(position, end)])), is_certain=None not in answers)
        return (Word(), False) if re.match(_COMMENT, line) else (rest, is_conditional)

    def _run(self, text: Word, *, is_certain: bool) -> None:
        if assignment := _SET.match(text):
            end = text.rfind('"') if assignment["quote"] and '"' in text[assignment.end() :] else None
            value = text.cut(assignment.end(), end)
            is_asked = assignment["option"] and not value.isdecimal()
            self.set(group_at(assignment, "name"), [unknown("its input") if is_asked else value])
            return
        words = split_command_line(text)
        name = words[0].lower() if words else "rem"
        operands = [word for word in words[1:] if not re.fullmatch(r"/[A-Za-z]+", word)]
        if name == "goto" and operands:
            label = "" if cause_in(operands[0]) else operands[0].lstrip(":").upper()
            self.file.count(len(self.variables))
            self._jumps.setdefault(label, []).append(dict(self.variables))
        if name in ("goto", "goto:eof", "exit"):
            self._leave(is_certain)
        elif name in ("cd", "chdir", "pushd", "popd"):
            is_known = is_certain and name != "popd"
            self.change_folder(" ".join(operands) if is_known else unknown("the working directory"))
        elif name == "shift":
            self._arguments = None
        elif name == "start":
            self._start_apart(text)
        elif name == "call" and operands:
            if operands[0].startswith(":"):
                self._forget_those_set_in(
                    self._script[self._script.upper().find(f"\n{operands[0].upper()}") :]
                )
            else:
                self._call(words[1:])
        elif name != "rem" and not re.match(_WITHOUT_EFFECT, name):
            self.start(words, self.variables)

    def _leave(self, is_certain: bool) -> None:
        """Nothing that the innermost uncertain block has set reaches the lines after it."""
        if is_certain:
            self._is_reached = False
        else:
            self.variables = dict(next(before for is_run, before in self._blocks[::-1] if is_run is None))

    def _call(self, words: Sequence[Word]) -> None:
        """Another batch file shares the variables."""
        self.start(words, self.variables)
        path = self.local(words[0])
        if path and path.lower().endswith((".bat", ".cmd")) and os.path.isfile(path):  # noqa: PTH113
            self._forget_those_set_in(self.file.read(path))

    def _start_apart(self, text: Word) -> None:
        """Follow `start ["TITLE"] [OPTIONS] PROGRAM`."""
        head = re.match(
            r'(?i)\s*start(?:\s+(?:/(?:d|affinity|node)\s*(?:"[^"]*"|\S+)|/\w+(?=\s)|"[^"]*"))*+', text
        )
        assert head
        options = list(re.finditer(r'(?i)/d\s*("[^"]*"|\S+)|/\w+|"[^"]*"', head[0]))
        quoted = [option for option in options if option[0].startswith('"')]
        outer = self.files
        for option in (option for option in options if option[1]):
            self.change_folder(option[1].strip('"'))
        words = split_command_line(text.cut(quoted[1].start() if quoted[1:] else head.end()))
        if words:
            self.start(words, self.variables)
        self.files = outer
