"""What the readers of Windows' scripts share."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from ..launch.command import Command, local_path
from ..launch.words import Word, cause_in, is_unknown, joined, named, unknown, unset
from .base import LaunchFile, check_length

_WORD = r'(?:"(?:\\\\|\\"|[^"])*+"?|\\\\|\\"|[^\s"])++'
_QUOTE = re.compile(r'(?<!\\)(\\*+)"')


def split_command_line(text: Word) -> list[Word]:
    """Divide a command line as a program on Windows does. Mirrors `CommandLineToArgvW`."""
    words = []
    for written in text.matches(_WORD):
        pieces = []
        position, is_quoted = 0, False
        for quote in _QUOTE.finditer(written):
            pieces.append(written.cut(position, quote.start() + len(quote[1]) // 2))
            if len(quote[1]) % 2 or (is_quoted and written.startswith('"', quote.end())):
                pieces.append(written.cut(quote.end() - 1, quote.end()))
            if len(quote[1]) % 2 == 0:
                is_quoted = not is_quoted
            position = quote.end()
        words.append(joined([*pieces, written.cut(position)]))
    return words


class WindowsScript:
    """The variables and the working directory of a script, and the programs that it has started."""

    def __init__(self, file: LaunchFile, parent: Command, path: str) -> None:
        self.file = file
        self.parent = parent
        self.folder = str(Path(path).parent)
        self.files = parent.files._replace(is_windows=True)
        self.variables: dict[str, list[Word]] = {}
        """By their names in upper case. Only an array has other than one item."""
        self.started: list[Command] = []
        self._environment = {name.upper(): value for name, value in parent.environment.items()}

    def get(self, name: str, key: str | None = None) -> list[Word]:
        """A variable's items. One that only running would tell is taken from the environment, if there."""
        items = self.variables.get(key or name.upper())
        if (items is None or any(map(is_unknown, items))) and name.upper() in self._environment:
            return [Word(self.file.value(name.upper(), self._environment))]
        self.file.count(sum(map(len, items or ())))
        return [unset(name)] if items is None else items

    def set(self, name: str, items: Sequence[Word]) -> None:
        """Give a variable a value."""
        check_length(sum(len(item) + 1 for item in items))
        self.variables[name.upper()] = [named(item, Word.of(name).cut(name.rfind(":") + 1)) for item in items]

    def forget(self, name: str) -> None:
        """Note that only running would tell a variable's value."""
        self.set(name, [unknown("a value")])

    def local(self, path: str) -> str | None:
        """Where a path is on this machine. None if that cannot be told."""
        is_elsewhere = os.name != "nt" and re.match(r"[A-Za-z]:|\\\\", path)
        if is_elsewhere or cause_in(path, *self.files.folders) or self.files.mounts is not None:
            return None
        return os.path.abspath(local_path(self.files, path))  # noqa: PTH100

    def change_folder(self, path: str) -> None:
        """Follow `cd`."""
        folder = self.local(path) or unknown(cause_in(path) or "a working directory on a Windows drive")
        self.files = self.files._replace(folders=(folder,))

    def start(self, words: Sequence[Word], variables: Mapping[str, Sequence[Word]]) -> None:
        """Note that a program is started, with some variables added to its environment."""
        self.file.count(len(variables) + len(self.parent.environment))
        environment = {
            **self.parent.environment,
            **{name: value[0] if len(value) == 1 else " ".join(value) for name, value in variables.items()},
        }
        self.started.append(
            self.parent._replace(words=tuple(words), environment=environment, files=self.files)
        )
