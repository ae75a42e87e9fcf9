"""Reads the commands of a systemd service. See systemd.syntax(7), systemd.service(5) and systemd.exec(5)."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import groupby
from pathlib import Path

from ..launch.command import Command, FileView
from ..launch.containers import variables
from .base import LaunchFile, PendingEntry, check_length, mistake, substitute

_PROGRAM_FOLDERS = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
# The folders for state, caches and configuration: of the system's units, and under the home of a user's.
_FOLDER_SPECIFIERS = {
    "S": ("/var/lib", ".local/state"),
    "C": ("/var/cache", ".cache"),
    "E": ("/etc", ".config"),
}
_USERS_SPECIFIERS = "huYSCE"  # they tell the user's name or folders
_RUNTIME_FOLDER = "/run"
# The settings that have systemd make folders, and the specifier of the folder in which it makes them.
_MADE_FOLDERS = {"Runtime": "t", "State": "S", "Cache": "C"}
_WORD = re.compile(r"""(?:"(?:\\.|[^"\\])*+"|'(?:\\.|[^'\\])*+'|\\.|[^\s"'\\])++|(?P<unclosed>["'])""")
_QUOTED_OR_ESCAPED = re.compile(r""""(?P<double>(?:\\.|[^"\\])*+)"|'(?P<single>(?:\\.|[^'\\])*+)'|\\.""")
_ESCAPE = re.compile(r"\\(?:x(?P<hex>[0-9a-fA-F]{2})|(?P<octal>[0-3][0-7]{2})|(?P<character>.))")
_ESCAPED_CHARACTERS = dict(zip("abfnrtvs\\\"';", "\a\b\f\n\r\t\v \\\"';", strict=True))
_SPECIFIER = re.compile(r"%(?P<letter>[A-Za-z%])")
_VARIABLE = re.compile(r"\$\$|\$\{(?P<name>\w+)\}")
_DEFINITION = re.compile(
    r"""^[ \t]*(?P<name>[A-Za-z_]\w*)[ \t]*=[ \t]*
    (?:'(?P<single>[^']*)'|"(?P<double>(?:\\.|[^"\\])*+)"|(?P<bare>(?:\\.|[^\n\\])*+))""",
    re.MULTILINE | re.DOTALL | re.VERBOSE,
)

Settings = defaultdict[str, list[str]]
"""The values of each setting of [Service], and of DefaultInstance, in order."""


def entries(file: LaunchFile) -> list[PendingEntry]:
    """List the commands of a unit's ExecStart, with the drop-ins beside the unit applied."""
    settings: Settings = defaultdict(list)
    for path in (file.path, *_drop_ins(file.path)):
        _add_settings(settings, file.read(str(path)))
    if not settings["ExecStart"]:
        raise mistake("It has no ExecStart in [Service].", "Give the unit that starts the model.")
    unit = _Unit(file, settings)
    found = []
    for line in settings["ExecStart"]:
        for is_separator, words in groupby(_raw_words(line), key=";".__eq__):
            if not is_separator:
                found.append(
                    PendingEntry(name=file.path.stem, make_command=partial(unit.command, list(words)))
                )
    return found


def _drop_ins(path: Path) -> list[Path]:
    """The files of NAME.d, and for an instance those of its template, in the order of their names."""
    template = re.sub(r"@.*\.", "@.", path.name)
    by_name: dict[str, Path] = {}
    for unit_name in (template, path.name):
        by_name |= {file.name: file for file in path.with_name(f"{unit_name}.d").glob("*.conf")}
    return [by_name[name] for name in sorted(by_name)]


def _add_settings(settings: Settings, text: str) -> None:
    lines = [line for line in text.split("\n") if not line.lstrip().startswith(("#", ";"))]
    section = ""
    for line in re.sub(r"(?<!\\)((?:\\\\)*+)\\(?:\n|\Z)", r"\1 ", "\n".join(lines)).split("\n"):
        key, _, value = map(str.strip, line.partition("="))
        if key.startswith("["):
            section = key
        elif section == "[Service]" or key == "DefaultInstance":
            if value:
                settings[key].append(value)
            else:  # An empty value resets the list.
                settings[key].clear()


class _Unit:
    """A unit's settings, and the values of its specifiers such as %h."""

    def __init__(self, file: LaunchFile, settings: Settings) -> None:
        path = file.path
        self._settings = settings
        self._file = file
        self._home = os.path.expanduser("~")  # noqa: PTH111 (Path.expanduser can raise)
        prefix, _, instance = path.stem.partition("@")
        self._specifiers = {"%": "%", "h": self._home, "n": path.name, "N": path.stem, "p": prefix}
        self._specifiers |= {"u": Path(self._home).name, "Y": str(path.parent), "H": "localhost"}
        self._specifiers |= {"t": _RUNTIME_FOLDER, "d": f"{_RUNTIME_FOLDER}/credentials/{path.name}"}
        is_users = path.parent.name == "user"
        for letter, (system_folder, user_folder) in _FOLDER_SPECIFIERS.items():
            self._specifiers[letter] = f"{self._home}/{user_folder}" if is_users else system_folder
        instance = instance or self._last("DefaultInstance")
        if instance:
            self._specifiers |= {"i": instance, "I": _unescape(instance.replace("-", "/"))}

    def command(self, raw_words: Sequence[str]) -> Command:
        """Make the command for the words of one ExecStart."""
        first, *arguments = [self._expand(_unquote(word)) for word in raw_words]
        program = first.lstrip("@-:+!")
        prefixes = first.removesuffix(program)
        if "@" in prefixes:  # The next word is only the name that the program is told.
            arguments = arguments[1:]
        environment = self._environment()
        if ":" not in prefixes:
            arguments = list(_with_variables(arguments, partial(self._file.value, variables=environment)))
        made = [folder for kind in _MADE_FOLDERS for folder in self._made_folders(kind)]
        absent = [folder for folder in made if not os.path.lexists(folder)]
        files = FileView(folders=self._folders(), made_at_start=(_RUNTIME_FOLDER, *absent))
        return Command(words=(program, *arguments), environment=environment, files=files)

    def _made_folders(self, kind: str) -> list[str]:
        """The folders of a setting such as StateDirectory."""
        parent = self._specifiers[_MADE_FOLDERS[kind]]
        names = self._expand(" ".join(self._settings[f"{kind}Directory"])).split()
        return [f"{parent}/{name}" for name in names]

    def _last(self, key: str) -> str:
        return next(reversed(self._settings[key]), "")

    def _expand(self, text: str) -> str:
        def value_of(match: re.Match[str]) -> str:
            if match["letter"] in self._specifiers:
                return self._specifier(match["letter"])
            if match["letter"] in "iI":
                fix = "Check a link to it that is named NAME@INSTANCE.service."
                raise mistake("It is a template, and names no instance.", fix)
            return match.group()  # Such as %m. They name no place where models are kept.

        expanded = substitute(_SPECIFIER, value_of, text)
        self._file.count(len(expanded))
        return expanded

    def _specifier(self, letter: str) -> str:
        if letter in _USERS_SPECIFIERS:
            self._file.add_users_variables({f"%{letter}": self._specifiers[letter]})
        return self._specifiers[letter]

    def _user_home(self) -> str:
        return os.path.expanduser(f"~{self._last('User')}")  # noqa: PTH111 (Path.expanduser can raise)

    def _folders(self) -> tuple[str, ...]:
        """The working directory. Its default is / for a system's unit, and the home for a user's."""
        folder = self._expand(self._last("WorkingDirectory")).removeprefix("-")
        if folder == "~":
            return (self._user_home(),)
        if folder.startswith(("'", '"')):
            raise mistake("WorkingDirectory is in quotes, which systemd does not take there.", "Remove them.")
        if folder:
            return (folder,)
        return ("/", self._home)

    def _environment(self) -> dict[str, str]:
        environment = {"PATH": _PROGRAM_FOLDERS, "HOME": self._user_home()}
        environment["CREDENTIALS_DIRECTORY"] = self._specifiers["d"]
        for kind in filter(self._made_folders, _MADE_FOLDERS):
            environment[f"{kind.upper()}_DIRECTORY"] = ":".join(self._made_folders(kind))
        for line in self._settings["Environment"]:
            assignments = [self._expand(_unquote(word)) for word in _raw_words(line)]
            environment |= variables(assignments, inherited={})
        for setting in self._settings["EnvironmentFile"]:
            path = self._expand(setting).removeprefix("-")
            is_optional = setting.startswith("-")
            if not is_optional or os.path.lexists(path):
                environment |= self._file.defined_in(path, _parse_environment_file(self._file.read(path)))
        return environment


def _raw_words(text: str) -> list[str]:
    """Split at the spaces that are outside quotes. The words keep their quotes and escapes."""
    words = []
    for match in _WORD.finditer(text):
        if match["unclosed"]:
            raise mistake("A quote is not closed.", "Close it, or put a backslash before it.")
        words.append(match.group())
    return words


def _unquote(word: str) -> str:
    def content(match: re.Match[str]) -> str:
        if match.group().startswith("\\"):
            return match.group()
        return match["double"] or match["single"] or ""

    return _unescape(_QUOTED_OR_ESCAPED.sub(content, word))


def _unescape(text: str) -> str:
    """Apply C's escapes. One that is not known stays as it is, as does the `\\.` of a pattern."""

    def character(match: re.Match[str]) -> str:
        if match["hex"]:
            return chr(int(match["hex"], 16))
        if match["octal"]:
            return chr(int(match["octal"], 8))
        return _ESCAPED_CHARACTERS.get(match["character"], match.group())

    return _ESCAPE.sub(character, text)


def _with_variables(words: Sequence[str], variable: Callable[[str], str]) -> Iterator[str]:
    """Expand ${NAME} within a word, and split the value of a lone $NAME. Mirrors `replace_env_argv`."""

    def value_of(match: re.Match[str]) -> str:
        if match["name"]:
            return variable(match["name"])
        return "$"

    length = 0
    for word in words:
        if re.match(r"\$[^${]", word):
            expanded = [_unquote(part) for part in _raw_words(variable(word.removeprefix("$")))]
        else:
            expanded = [substitute(_VARIABLE, value_of, word)]
        length += sum(map(len, expanded))
        check_length(length)
        yield from expanded


def _parse_environment_file(text: str) -> dict[str, str]:
    """Parse NAME=VALUE lines, which have a shell's quotes and backslashes but expand nothing."""
    environment = {}
    for definition in _DEFINITION.finditer(text):
        if definition["single"] is not None:
            value = definition["single"]
        elif definition["double"] is not None:
            value = re.sub(r'\\\n|\\(["\\`$])', r"\1", definition["double"])
        else:
            value = re.sub(r"\\\n|\\(.)", r"\1", definition["bare"].rstrip())
        environment[definition["name"]] = value
    return environment
