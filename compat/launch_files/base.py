"""What the readers of launch files share."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

from ..errors import InputError
from ..launch.command import Command, FileView
from ..launch.conditions import Conditions
from ..launch.path_maps import PathMap
from ..launch.words import Place, Word, joined
from ..util.files import Territory
from ..util.formatting import quote
from ..util.secrets import MASK, is_secret_variable

MAX_FILE_BYTES = 1 << 20
MAX_TEXT_LENGTH = 1 << 16
"""The most characters in one command or value, once its macros and variables are expanded."""
MAX_TOTAL_LENGTH = 1 << 24
"""The most characters that are read and expanded for one file, counting each use of another file."""
MAX_STEPS = 10_000
"""The most statements of scripts that are followed for one file, counting each round of a loop."""
MAX_WORDS_IN_A_STATEMENT = 2000
COST_OF_PARSING = 16
"""How many characters each one of a script counts for, against `MAX_TOTAL_LENGTH`, when it is parsed."""
_LEAST_LENGTH = 16  # what an empty value counts, since a few aliases can repeat it endlessly
_BREAKS_IN_A_VALUE = r"""[\s'"\\;&|<>,=]+"""


class PendingEntry(NamedTuple):
    """An entry whose command has yet to be made, so that a mistake in it hides no other entry."""

    name: str | None
    """None if the command names its entries itself, as a router does."""
    make_command: Callable[[], Command]
    """Returns its command, which may be parsed already. Raises InputError for a mistake in the entry."""
    conditions: Conditions = Conditions()


class LaunchFile:
    """A launch file that is being read. It may be a stranger's.

    Readers take other files and the values of variables only through it. So it can limit their work, keep
    secrets out of the commands, and tell which addresses hold something of the user's.
    """

    def __init__(self, path: Path, read_text: Callable[[str], str], maps: tuple[PathMap, ...] = ()) -> None:
        self.path = path
        self.maps = maps
        self._read_text = cache(read_text)
        self._length_left = MAX_TOTAL_LENGTH
        self._users_values: dict[str, str] = {}
        """The name of each variable of the user's that it may have used, by the value."""
        self._steps_left = MAX_STEPS
        self.has_scripts = False
        """Whether a script has been followed, which can make any text of the user's values."""
        self.commands: list[Command] = []
        """The commands of other programs than runtimes that it starts."""
        self.arguments: Sequence[str] = ()
        """The arguments that the user gave for it, if it is a script."""

    @property
    def text(self) -> Word:
        """Its own text."""
        return self.read(str(self.path))

    @property
    def surroundings(self) -> Command:
        """A command without words: the variables and likely folders of a program started with this file."""
        files = FileView(folders=(str(self.path.parent), "."), maps=self.maps)
        return Command(environment=os.environ, files=files)

    def read(self, path: str) -> Word:
        """Return the text of a file that it names, from which words can be cut that know their place."""
        text = self._read_text(path)
        self.count(len(text))
        return Word.of_file(path, text)

    def line_of(self, place: Place) -> str:
        """Name the line of a place, to start a sentence with."""
        return f"Line {place.line} of {Path(place.file).name}"

    def started_with(self, *interpreter: str) -> PendingEntry:
        """The entry of a file that is a script."""
        command = self.surroundings._replace(words=(*interpreter, str(self.path), *self.arguments))
        return PendingEntry(name=self.path.stem, make_command=lambda: command)

    def step(self) -> None:
        """Count a statement of a script. Raises InputError past the limit."""
        self._steps_left -= 1
        if self._steps_left < 0:
            message = f"Its scripts take more than the limit of {MAX_STEPS:,} steps."
            raise mistake(message, "Check a smaller part, or put `ggufcheck run --` before the runtime.")

    def count(self, length: int) -> None:
        """Count characters that were read or expanded. Raises InputError past the limit."""
        self._length_left -= length + _LEAST_LENGTH
        if self._length_left < 0:
            message = f"It expands to more than the limit of {MAX_TOTAL_LENGTH:,} characters in all."
            raise mistake(message, "Look for macros, variables, aliases or files that repeat each other.")

    def value(self, name: str, variables: Mapping[str, str]) -> str:
        """Return what a variable expands to. No check needs a key or a token, so that is masked."""
        value = variables.get(name, "")
        self.count(len(value))
        if is_secret_variable(name, value):
            value = MASK
        if value in (MASK, os.environ.get(name)):
            self.add_users_variables({name: value})
        return value

    def defined_in(self, path: str, variables: dict[str, str]) -> dict[str, str]:
        """Return the variables of a file that it names. If that did not come with it, they are the user's."""
        if self.is_users(path):
            self.add_users_variables(variables)
        return variables

    def is_users(self, path: str) -> bool:
        """Tell whether a file that it names is the user's own, rather than one that came with it."""
        return path not in self._territory

    def add_users_variables(self, variables: Mapping[str, str]) -> None:
        """Record values that come from this machine, and not from the file."""
        self._users_values |= {value: name for name, value in variables.items()}

    def refuse_private(self, address: str) -> None:
        """Raise InputError if fetching an address would tell its host something of the user's."""
        fix = "If you trust its host, give that address on the command line."
        for value, name in self._users_values.items():
            # A value may have been divided into words, or have lost its quotes.
            pieces = (piece.strip(":") for piece in re.split(_BREAKS_IN_A_VALUE, value))
            if any(piece and piece in address for piece in pieces) and not self._spells_out(address):
                message = f"An address holds the value of your variable {quote(name)}, so it was not fetched."
                raise InputError("private-address", message, fix)
        if self.has_scripts and not self._spells_out(address):
            message = "A script may have made an address of your variables or files, so it was not fetched."
            raise InputError("private-address", message, fix)

    def _spells_out(self, address: str) -> bool:
        return self.path.is_file() and address in self._read_text(str(self.path))

    @cached_property
    def _territory(self) -> Territory:
        return Territory([self.path])


def mistake(message: str, fix: str | None = None) -> InputError:
    """Make the error for something that is wrong in a launch file."""
    return InputError("bad-launch-file", message, fix)


def check_length(length: int) -> None:
    """Refuse a text that expansion would make this long, if that is over the limit."""
    if length > MAX_TEXT_LENGTH:
        message = f"A value expands to more than the limit of {MAX_TEXT_LENGTH:,} characters."
        raise mistake(message, "Look for macros or variables that repeat each other.")


def check_word_count(count: int) -> None:
    """Refuse a statement of a script that has this many words, if that is over the limit."""
    if count > MAX_WORDS_IN_A_STATEMENT:
        raise mistake(f"A statement has more than the limit of {MAX_WORDS_IN_A_STATEMENT:,} words.")


def substitute(
    pattern: str | re.Pattern[str], value: str | Callable[[re.Match[str]], str], text: str
) -> Word:
    """Replace each match of a pattern by a value. All keeps its place, and may grow only up to the limit."""
    text = Word.of(text)
    pieces: list[str] = []
    position = growth = 0
    for match in re.finditer(pattern, text):
        pieces += [text.cut(position, match.start()), value if isinstance(value, str) else value(match)]
        position = match.end()
        growth += len(pieces[-1]) - len(match[0])
        check_length(growth)
    return joined([*pieces, text.cut(position)])
