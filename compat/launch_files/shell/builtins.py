"""One command of a script: the shell's own are followed, and any other is noted down."""

import os
import re
import shutil
from abc import abstractmethod
from collections.abc import Sequence
from itertools import pairwise

from ...launch.command import Command
from ...launch.parse import is_runtime
from ...launch.words import Word, cause_in, is_unknown, joined, named, unknown
from ..base import LaunchFile
from .conditions import holds
from .expansion import Expander
from .outputs import printed_by
from .state import ARGUMENTS, Variable, as_array
from .syntax import ASSIGNMENT, NotUnderstood

DECLARATIONS = ("export", "local", "declare", "typeset", "readonly")
_WITHOUT_EFFECT = (":", "true", "trap", "shopt", "ulimit", "umask", "disown", "alias", "setopt")
_READ_OPTION_WITH_VALUE = r"-[a-z]*[dinNptu]"


class Builtins(Expander):
    """The commands that change a shell's variables or its folder, or that ask about them."""

    def __init__(self, file: LaunchFile, parent: Command) -> None:
        super().__init__(file, parent)
        self.shadowed: list[dict[str, Variable | None]] = []
        """For each function that is running, what its local variables hide."""
        self.captures_output = False

    @abstractmethod
    def start(self, words: Sequence[Word]) -> None:
        """Note that a program is started."""

    def run(self, words: Sequence[Word], here_string: Word | None) -> bool | None:
        """Follow a command that does not change the order of running. Returns whether it succeeds."""
        name, *arguments = words
        operands = [word for word in arguments if not word.startswith("-")]
        match str(name):
            case "false":
                return False
            case "test" | "[":
                return holds(self, arguments[:-1] if name == "[" else arguments, is_double=False)
            case "cd" | "pushd" | "popd":
                self._change_folder(name, [word for word in arguments if not re.fullmatch("-.+", word)])
            case "set":
                self._set_options(arguments)
            case "shift":
                return self._shift(next(iter(arguments), Word("1")))
            case "unset":
                for operand in operands if "-f" not in arguments else ():
                    variable, bracket, _ = operand.partition("[")
                    self.set(variable, as_array([unknown(variable)] if bracket else []))
            case "let":
                for argument in arguments:
                    self.arithmetic(argument)
                return None
            case "read" | "mapfile" | "readarray":
                return self._read(name, arguments, here_string)
            case "getopts":
                return self._next_option(arguments)
            case "printf" if arguments[:1] == ["-v"] and arguments[2:]:
                text = printed_by(self, [name, *arguments[2:]])
                self.set(arguments[1], as_array([unknown(arguments[1]) if text is None else text]))
            case "command" | "which" | "type" | "hash" if len(operands) == 1:
                return self._find_program(operands[0])
            case "compgen":
                self.print(unknown("a command's output"))
                return None
            case _ if name not in _WITHOUT_EFFECT:
                return self._run_program(words)
        return True

    def print(self, text: str) -> None:
        """Add to what `$(...)` will expand to."""
        if self.captures_output:
            self.file.count(len(self.state.output) + len(text))
            self.state.output = joined([self.state.output, text])

    def _run_program(self, words: Sequence[Word]) -> bool | None:
        text = printed_by(self, words) if self.captures_output else None
        self.print(unknown(cause_in(*words) or "a command's output") if text is None else text)
        if text is not None or words[0] in ("echo", "printf"):
            return True
        self.start(words)
        return None

    def declare(self, command: str, written: Sequence[Word]) -> None:
        """Follow `export`, `local` and their like, whose words are not yet expanded."""
        options = "".join(word for word in written if word.startswith("-"))
        if set(options) & set("fFp"):
            return
        if set(options) & set("nlui") and not (set(options) <= set("-irg") and command != "export"):
            raise NotUnderstood
        for word in (word for word in written if not word.startswith("-")):
            is_written_out = ASSIGNMENT.match(word) is not None
            for item in [word] if is_written_out else self.words([word]):
                name = re.split(r"[=+[]", item)[0]
                if not name.isidentifier():
                    raise NotUnderstood
                if "A" in options:
                    self.associative.add(name)
                is_local = self.shadowed and command not in ("export", "readonly") and "g" not in options
                items = {} if is_local and name not in self.shadowed[-1] else self.variable(name)
                if is_written_out:
                    _, items = self.assignment(item)
                elif "=" in item:
                    items = as_array([item.cut(len(name) + 1)])
                if "i" in options:
                    items = {key: self.arithmetic(value) for key, value in items.items()}
                if is_local:
                    self.shadowed[-1].setdefault(name, self.state.variables.get(name))
                if is_local or "=" in item:
                    self.set(name, items)
                if command == "export" or "x" in options:
                    self.state.exported |= {name}

    def _change_folder(self, command: str, operands: Sequence[Word]) -> None:
        state = self.state
        before = state.folders
        path = next(iter(operands), None) or self.text(Word("~" if not operands else "."))
        if command == "popd" and state.earlier_folders:
            state.folders, state.earlier_folders = state.earlier_folders[-1], state.earlier_folders[:-1]
        elif command == "popd" or cause_in(path):
            state.folders = (unknown(cause_in(path) or "the working directory"),)
        elif path == "-":
            state.folders = (self.variable("OLDPWD").get("0", unknown("OLDPWD")),)
        else:
            is_here = self.parent.files.mounts is None
            found = self.local(path) if is_here else None
            state.folders = (os.path.abspath(found) if found else self.absolute(path),)  # noqa: PTH100
        if command == "pushd":
            state.earlier_folders += (before,)
        self.set("OLDPWD", as_array(before[:1]))

    def _set_options(self, arguments: Sequence[Word]) -> None:
        remaining = list(arguments)
        while remaining and remaining[0].startswith(("-", "+")) and remaining[0] != "--":
            option = remaining.pop(0)
            letters = set(option[1:])
            if "o" in letters and remaining:
                letters.add({"allexport": "a", "noglob": "f"}.get(remaining.pop(0), ""))
            self.state.options = (
                self.state.options | letters if "-" in option else self.state.options - letters
            )
        if remaining:
            self.set(ARGUMENTS, as_array(remaining[1:] if remaining[0] == "--" else remaining))

    def _shift(self, written: Word) -> bool | None:
        count = self.arithmetic(written)
        given = list(self.variable(ARGUMENTS).values())
        if not count.isdecimal() or any(map(is_unknown, given[: int(count)])):
            self.set(ARGUMENTS, as_array([unknown("the script's arguments")]))
            return None
        if int(count) <= len(given):
            self.set(ARGUMENTS, as_array(given[int(count) :]))
        return int(count) <= len(given)

    def _read(self, command: str, arguments: Sequence[Word], here_string: Word | None) -> bool | None:
        names = [
            word
            for before, word in pairwise([Word(), *arguments])
            if word.isidentifier()
            and not (command == "read" and re.fullmatch(_READ_OPTION_WITH_VALUE, before))
        ]
        options = "".join(word for word in arguments if word.startswith("-"))
        line = self.text(here_string) if here_string is not None else unknown("its input")
        separators = re.escape(self.variable("IFS").get("0", Word(" \t")))
        fields = list(line.matches(f"[^{separators}]+")) if separators else [line]
        is_plain = not re.search(rf"[\n\\]|^[{separators} ]|[{separators} ]{{2}}", line)
        is_known = command == "read" and set(options) <= set("-ra") and is_plain and not cause_in(line)
        if is_known and "a" in options and names:
            self.set(names[0], as_array(fields))
            return True
        is_known &= len(fields) <= len(names)
        for index, name in enumerate(names or ["REPLY"]):
            value = joined(fields[index : index + 1]) if is_known else named(unknown("its input"), name)
            self.set(name, as_array([value]))
        return True if is_known else None

    def _next_option(self, arguments: Sequence[Word]) -> bool | None:
        """Follow `getopts`, where there is no option to read."""
        first = self.variable("1").get("0", "")
        if not first.startswith("-") and not is_unknown(first):
            return False
        for name in (*arguments[1:2], "OPTARG", "OPTIND"):
            self.set(name, as_array([unknown("the script's arguments")]))
        return None

    def _find_program(self, name: Word) -> bool | None:
        """A runtime counts as found, since --runtime can stand for it."""
        if cause_in(name) or (self.parent.image and not is_runtime(name)):
            self.print(unknown("a command's output"))
            return None
        found = name if is_runtime(name) else shutil.which(name, path=self.variable("PATH").get("0"))
        self.print(found or "")
        self.has_assumed = True
        return found is not None
