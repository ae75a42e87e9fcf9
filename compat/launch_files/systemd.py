"""Reads the commands of a systemd service. See systemd.syntax(7), systemd.service(5) and systemd.exec(5)."""

import glob
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import groupby, product
from pathlib import Path

from ..launch.command import Command, FileView
from ..launch.conditions import Conditions, Fault
from ..launch.containers import variables
from ..launch.path_maps import PathMap, mapped
from ..launch.words import Word, assigned, assignment, group_at
from ..util.formatting import quote
from .base import LaunchFile, PendingEntry, check_length, mistake, substitute
from .refusals import Refusals, RefusedError

_PROGRAM_FOLDERS = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
# The folders for state, caches and configuration: of the system's units, and under the home of a user's.
_FOLDER_SPECIFIERS = {
    "S": ("/var/lib", ".local/state"),
    "C": ("/var/cache", ".cache"),
    "E": ("/etc", ".config"),
}
# Where the system's units and a user's are looked for, the weakest first.
_LOAD_PATHS = (
    [f"{root}/systemd/system" for root in ("/lib", "/usr/lib", "/usr/local/lib", "/run", "/etc")],
    [
        f"{root}/systemd/user"
        for root in ("/usr/lib", "/usr/local/lib", "~/.local/share", "/etc", "~/.config")
    ],
)
_COMMAND_SETTINGS = (
    "ExecStart",
    "ExecStartPre",
    "ExecStartPost",
    "ExecCondition",
    "ExecReload",
    "ExecStop",
    "ExecStopPost",
)
_MODEL_FLAG = r"(?<!\S)(?:-m|--model|-hf|--hf-repo|--models-preset|--models-dir|--?config)[\s=]"
_NO_SPECIFIERS = "ekxzFKOQXZ0123456789"
_USERS_SPECIFIERS = "huYSCE"  # they tell the user's name or folders
_RUNTIME_FOLDER = "/run"
_COMMENTS = r"(?:[^\S\n]*+[#;].*+\n?)*+"
_LINE = rf"[^\S\n]*+[#;].*+|(?:\\\n{_COMMENTS}|\\.?|[^\\\n]++)++"
_CONTINUATION = rf"(?<!\\)((?:\\\\)*+)\\(?:\n{_COMMENTS}|\Z)"
_PREFIXES = "@-:+!"
# The settings that have systemd make folders, and the specifier of the folder in which it makes them.
_MADE_FOLDERS = {"Runtime": "t", "State": "S", "Cache": "C"}
_WORD = re.compile(r"""(?:"(?:\\.|[^"\\])*+"|'(?:\\.|[^'\\])*+'|\\.?|[^\s"'\\])++|(?P<unclosed>["'])""")
_QUOTED_OR_ESCAPED = re.compile(r""""(?P<double>(?:\\.|[^"\\])*+)"|'(?P<single>(?:\\.|[^'\\])*+)'|\\.""")
_ESCAPE = re.compile(r"\\(?:x(?P<hex>[0-9a-fA-F]{2})|(?P<octal>[0-3][0-7]{2})|(?P<character>.))")
_ESCAPED_CHARACTERS = dict(zip("abfnrtvs\\\"';", "\a\b\f\n\r\t\v \\\"';", strict=True))
_SPECIFIER = re.compile(r"%(?P<letter>[A-Za-z0-9%])")
_VARIABLE = re.compile(r"\$\$|\$\{(?P<name>\w+)\}")
_DEFINITION = re.compile(
    r"""^[ \t]*(?P<name>[A-Za-z_]\w*)[ \t]*=[ \t]*
    (?:'(?P<single>[^']*)'|"(?P<double>(?:\\.|[^"\\])*+)"|(?P<bare>(?:\\.|[^\n\\])*+))""",
    re.MULTILINE | re.DOTALL | re.VERBOSE,
)

Settings = defaultdict[str, list[str]]
"""The values of each setting of [Service], and of DefaultInstance, in order."""


def entries(file: LaunchFile) -> list[PendingEntry]:
    """List the commands of a unit's ExecStart, with its drop-ins applied."""
    refusals = Refusals("systemd")
    settings: Settings = defaultdict(list)
    lost = []
    for path in (file.path, *_drop_ins(file.path)):
        lost += _add_settings(settings, file.read(str(path)), refusals)
    if not settings["ExecStart"]:
        raise mistake("It has no ExecStart in [Service].", "Give the unit that starts the model.")
    for line in lost:
        if re.search(_MODEL_FLAG, line):
            fault = _lost_line(line)
            raise mistake(fault.message, fault.fix)
    unit = _Unit(file, settings)
    commands = []
    for key in _COMMAND_SETTINGS:
        for line in settings[key]:
            with refusals.collecting(line):
                for words in _commands(line):
                    if key == "ExecStart":
                        commands.append(words)
                    unit.check_command(key, words)
    with refusals.collecting():
        unit.check_settings(command_count=len(commands))
    conditions = Conditions(faults=tuple(map(_lost_line, lost[:1])))
    return [
        refusals.entry(file.path.stem, partial(unit.command, words), conditions) for words in commands or [[]]
    ]


def _commands(line: str) -> list[list[str]]:
    """The raw words of each command in a line, where a lone semicolon separates them."""
    return [list(words) for is_separator, words in groupby(_raw_words(line), ";".__eq__) if not is_separator]


def _lost_line(line: str) -> Fault:
    flag, *_ = re.split(r"[\s=]", line)
    return Fault(
        message=f"systemd ignores the line that starts with {quote(flag)}, and the rest of that command.",
        fix="End the line above it with a backslash, with no space or empty line after that.",
        effect="warns",
        word=line,
    )


def _drop_ins(path: Path) -> list[Path]:
    """The files that amend a unit, in the order of their names. Mirrors `unit_file_find_dropin_paths`."""
    prefix, at_sign, _ = path.stem.partition("@")
    families = [prefix[: dash.end()] for dash in re.finditer("-", prefix)]
    stems = (*families, prefix + at_sign, path.stem)
    folders = [path.parent]
    for load_path in _LOAD_PATHS:
        searched = [Path(os.path.expanduser(folder)) for folder in load_path]  # noqa: PTH111 (never raises)
        if path.parent in searched:
            folders = searched
    by_name: dict[str, Path] = {}  # The weakest come first.
    for names in (["service"], [f"{stem}.service" for stem in stems]):
        for folder, name in product(folders, names):
            by_name |= {file.name: file for file in (folder / f"{name}.d").glob("*.conf")}
    return [by_name[name] for name in sorted(by_name) if not by_name[name].is_char_device()]


def _add_settings(settings: Settings, text: Word, refusals: Refusals) -> list[str]:
    """Returns the lines that were meant to continue a command. They start with a flag."""
    section = ""
    lost: list[str] = []
    for written in text.matches(_LINE):
        line = substitute(_CONTINUATION, lambda end: end[1] + " ", written)
        name, value = assignment(line)
        key, value = name.strip(), value.trimmed()
        if key.startswith(("#", ";")):
            continue
        if key.startswith("["):
            section = key
            if not line.rstrip().endswith("]"):
                fix = "End the line with ], and put a comment on a line of its own."
                refusals.add(
                    "A section's heading does not end with ].", fix, "Invalid section header", word=line
                )
        elif section == "[Service]" and key.startswith("-"):
            lost.append(line.trimmed())
        elif section == "[Service]" or key == "DefaultInstance":
            if value:
                settings[key].append(value)
            else:  # An empty value resets the list.
                settings[key].clear()
    return lost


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
        *_, last_part = prefix.split("-")
        self._specifiers |= {
            "j": last_part,
            "J": _unescape(last_part),
            "P": _unescape(prefix.replace("-", "/")),
        }
        self._specifiers |= {"f": "/" + _unescape((instance or prefix).replace("-", "/"))}
        self._specifiers |= {"T": "/tmp", "V": "/var/tmp"}
        is_users = path.parent.name == "user"
        for letter, (system_folder, user_folder) in _FOLDER_SPECIFIERS.items():
            self._specifiers[letter] = f"{self._home}/{user_folder}" if is_users else system_folder
        instance = instance or self._last("DefaultInstance")
        if instance:
            self._specifiers |= {"i": instance, "I": _unescape(instance.replace("-", "/"))}

    def check_command(self, key: str, raw_words: Sequence[str]) -> None:
        """Raise RefusedError for a command that makes the unit invalid. Mirrors `config_parse_exec`."""
        first = _unquote(raw_words[0])
        program = first.lstrip(_PREFIXES)
        if "-" in first.removesuffix(program) and key != "ExecStart":  # It is only left out.
            return
        _refuse_bad_specifiers(" ".join(raw_words))
        is_path = program.startswith(("/", "%")) and not program.endswith("/")
        is_variable = key == "ExecStart" and program.startswith("$")
        if not is_path and ("/" in program or is_variable):
            raise RefusedError(
                f"The program of {key} is {quote(program)}, and must be an absolute path or a bare name.",
                "Write its whole path. systemd expands no variable or ~ there, but %h is the home folder.",
            )

    def check_settings(self, command_count: int) -> None:
        """Raise RefusedError for settings that make the unit invalid. Mirrors `service_verify`."""
        kind = self._last("Type")
        if command_count > 1 and kind != "oneshot":
            raise RefusedError(
                "It has several ExecStart commands.",
                "Keep one. A drop-in that replaces the command needs an empty `ExecStart=` before its own.",
                "Service has more than one ExecStart= setting",
                word=self._last("ExecStart"),
            )
        if kind == "oneshot" and self._last("Restart") in ("always", "on-success"):
            raise RefusedError("Type=oneshot cannot be restarted after a success.", "Remove Type=oneshot.")
        if kind == "dbus" and not self._last("BusName"):
            raise RefusedError("Type=dbus needs a BusName.", "Remove Type=dbus.")
        for folder in self._settings["WorkingDirectory"]:
            if folder != "~" and not folder.startswith(("/", "%", "-")):
                fix = "Write its whole path, without quotes. %h is the home folder."
                raise RefusedError("WorkingDirectory is not an absolute path.", fix, "path is not absolute")

    def command(self, raw_words: Sequence[str]) -> Command:
        """Make the command for the words of one ExecStart."""
        if not raw_words:
            raise mistake("Its ExecStart cannot be read.")
        first, *arguments = [self._expand(_unquote(word)) for word in raw_words]
        program = first.lstrip(_PREFIXES)
        prefixes = first.removesuffix(program)
        if "@" in prefixes:  # The next word is only the name that the program is told.
            arguments = arguments[1:]
        environment = self._environment()
        if ":" not in prefixes:
            arguments = list(_with_variables(arguments, partial(self._file.value, variables=environment)))
        made = [folder for kind in _MADE_FOLDERS for folder in self._made_folders(kind)]
        absent = [folder for folder in made if not os.path.lexists(folder)]
        files = FileView(
            folders=self._folders(), made_at_start=(_RUNTIME_FOLDER, *absent), maps=self._binds()
        )
        return Command(words=(program, *arguments), environment=environment, files=files)

    def _binds(self) -> tuple[PathMap, ...]:
        """The folders that only this unit sees in another place."""
        binds = []
        for line in (*self._settings["BindPaths"], *self._settings["BindReadOnlyPaths"]):
            for word in _raw_words(line):
                here, _, rest = self._expand(_unquote(word)).removeprefix("-").partition(":")
                seen_as, _, _ = rest.partition(":")
                if here.startswith("/") and seen_as:
                    target = mapped(self._file.maps, here) or here
                    binds.append(PathMap(source=seen_as, target=target))
        return tuple(binds)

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
        if folder.startswith("/"):
            return (folder,)
        return ("/", self._home)

    def _environment(self) -> dict[str, str]:
        environment = {"PATH": _PROGRAM_FOLDERS, "HOME": self._user_home()}
        environment["CREDENTIALS_DIRECTORY"] = self._specifiers["d"]
        for kind in filter(self._made_folders, _MADE_FOLDERS):
            environment[f"{kind.upper()}_DIRECTORY"] = ":".join(self._made_folders(kind))
        for line in self._settings["Environment"]:
            environment |= variables(self._valid_words(line), inherited={})
        for setting in self._settings["EnvironmentFile"]:
            for path in self._environment_files(setting):
                environment |= self._file.defined_in(path, _parse_environment_file(self._file.read(path)))
        unset = {word for line in self._settings["UnsetEnvironment"] for word in self._valid_words(line)}
        return {
            name: value for name, value in environment.items() if unset.isdisjoint((name, f"{name}={value}"))
        }

    def _valid_words(self, line: str) -> Iterator[str]:
        """The words of a list of variables. systemd drops a bad one, and all after an open quote."""
        for match in _WORD.finditer(line):
            if match["unclosed"] or line.startswith(("'", '"'), match.end()):
                return
            with suppress(RefusedError):
                _refuse_bad_specifiers(match.group())
                yield self._expand(_unquote(group_at(match)))

    def _environment_files(self, setting: str) -> list[str]:
        """The files that a setting names, perhaps by a wildcard. systemd ignores a relative path."""
        written = self._expand(setting).removeprefix("-")
        if not written.startswith("/") and not Path(written).is_absolute():
            return []
        path = mapped(self._file.maps, written) or written
        folder, name = os.path.split(path)
        if re.search(r"[*?]", folder):
            raise mistake("The folder of an EnvironmentFile has a wildcard.", "Name the folder.")
        found = sorted(glob.glob(os.path.join(glob.escape(folder), name)))  # noqa: PTH118, PTH207 (as glob(3))
        return found or ([] if setting.startswith("-") else [path])


def _refuse_bad_specifiers(text: str) -> None:
    for match in _SPECIFIER.finditer(text):
        if match["letter"] in _NO_SPECIFIERS:
            message = f"{match.group()} is no specifier of systemd's."
            raise RefusedError(message, "Write %% for a per cent sign.", "Failed to resolve unit specifiers")


def _raw_words(text: str) -> list[str]:
    """Split at the spaces that are outside quotes. The words keep their quotes and escapes."""
    words: list[str] = []
    for match in _WORD.finditer(text):
        if match["unclosed"]:
            raise RefusedError("A quote is not closed.", "Close it, or put a backslash before it.")
        words.append(group_at(match))
    return words


def _unquote(word: str) -> str:
    def content(match: re.Match[str]) -> str:
        return group_at(match, match.lastgroup or 0)

    return _unescape(substitute(_QUOTED_OR_ESCAPED, content, word))


def _unescape(text: str) -> str:
    """Apply C's escapes. One that is not known stays as it is, as does the `\\.` of a pattern."""

    def character(match: re.Match[str]) -> str:
        if match["hex"]:
            return chr(int(match["hex"], 16))
        if match["octal"]:
            return chr(int(match["octal"], 8))
        return _ESCAPED_CHARACTERS.get(match["character"], match.group())

    return substitute(_ESCAPE, character, text)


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
    environment: dict[str, str] = {}
    for definition in _DEFINITION.finditer(text):
        value = group_at(definition, definition.lastgroup or 0)
        if definition["double"] is not None:
            value = substitute(r'\\\n|\\(["\\`$])', lambda escape: escape[1] or "", value)
        elif definition["bare"] is not None:
            value = substitute(r"\\\n|\\(.)", lambda escape: escape[1] or "", value.trimmed())
        environment[definition["name"]] = assigned(group_at(definition, "name"), value)
    return environment
