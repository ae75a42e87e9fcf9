"""Reads the services of a Compose file, as the Compose specification describes them.

Its commands are split as the library go-shellwords does.

See "Interpolation" and "env_file" in the Compose specification.
"""

import os
import posixpath
import re
from collections import ChainMap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from ..errors import InputError
from ..launch import containers
from ..launch.command import Command, Mount, from_folder
from ..util.formatting import quote
from .base import LaunchFile, PendingEntry, check_length, mistake
from .yaml_values import Replacement, Value, as_list, as_mapping, as_text, load

_DOLLAR = re.compile(r"\$(?:(?P<escaped>\$)|(?P<bare>[A-Za-z_]\w*)|(?P<brace>\{))", re.ASCII)
_BRACED = re.compile(r"(?P<name>[A-Za-z_]\w*)(?:(?P<colon>:?)(?P<operator>[-+?])(?P<word>.*))?", re.DOTALL)
_MAX_NESTING = 20
_DEFINITION = re.compile(
    r"""^[ \t]*(?:export[ \t]+)?(?P<name>[\w.-]+)[ \t]*
    (?:[=:][ \t]*(?:'(?P<single>(?:\\'|[^'])*+)'|"(?P<double>(?:\\.|[^"\\])*+)"|(?P<bare>[^\n]*))|$)""",
    re.MULTILINE | re.DOTALL | re.VERBOSE,
)
_ESCAPES = {r"\n": "\n", r"\r": "\r", r"\t": "\t", r"\"": '"', r"\\": "\\", r"\$": "$$"}

_PIECE = re.compile(
    r"""'(?P<single>[^']*)'|"(?P<double>(?:\\.|[^"\\])*+)"|(?P<bare>(?:\\.|\$\([^)]*\)|[^\s'"\\;&|<>()])++)""",
    re.DOTALL,
)
_WORD = re.compile(rf"\s*+(?P<word>(?:{_PIECE.pattern})*+)", re.DOTALL)
_OPERATORS = tuple(";&|<>")
_WORD_ESCAPES = {"n": "\n", "t": "\t"}

_DEFAULT_STEMS = ("compose", "docker-compose")
_MAX_FILES = 50
_MAX_EXTENSIONS = 20
# The top-level sections whose items are mounted as files, and the folder in which they appear.
_FILE_SECTIONS = {"configs": "/", "secrets": "/run/secrets"}


def interpolate(file: LaunchFile, text: str, variables: Mapping[str, str], depth: int = 0) -> str:
    """Expand $NAME, ${NAME}, and the forms with a default, an alternative or an error. `$$` is a dollar."""
    if depth > _MAX_NESTING:
        raise mistake(f"Variables are nested more than {_MAX_NESTING} deep.")
    check_length(len(text))
    file.count(len(text))
    expanded = ""
    position = 0
    while True:
        dollar = _DOLLAR.search(text, position)
        if not dollar:
            return expanded + text[position:]
        expanded += text[position : dollar.start()]
        position = dollar.end()
        if dollar["brace"]:
            end = _closing_brace(text, position)
            expanded += _braced_value(file, text[position:end], variables, depth)
            position = end + 1
        else:
            expanded += dollar["escaped"] or file.value(dollar["bare"], variables)
        check_length(len(expanded))


def _closing_brace(text: str, start: int) -> int:
    depth = 1
    for index in range(start, len(text)):
        depth += {"{": 1, "}": -1}.get(text[index], 0)
        if depth == 0:
            return index
    raise mistake("A `${` is not closed.", "Write `$$` for a dollar sign.")


def _braced_value(file: LaunchFile, content: str, variables: Mapping[str, str], depth: int) -> str:
    match = _BRACED.fullmatch(content)
    if not match:
        raise mistake("A `${...}` is not of a form that Compose knows.", "Write `$$` for a dollar sign.")
    name = match["name"]
    value = file.value(name, variables)
    is_set = bool(value) if match["colon"] else name in variables
    if match["operator"] == "?" and not is_set:
        raise mistake(f"The variable {name} is required, and has no value.", "Set it, or put it in .env.")
    if (match["operator"], is_set) in (("-", False), ("+", True)):
        return interpolate(file, match["word"], variables, depth + 1)
    return value


def read_env_file(file: LaunchFile, path: str, outer: Mapping[str, str]) -> dict[str, str]:
    """Read a .env file. Its values may use the `outer` variables, and those defined above them."""
    defined: dict[str, str] = {}
    file.count(len(outer))
    variables = ChainMap(dict(outer), defined)
    for definition in _DEFINITION.finditer(file.read(path)):
        name = definition["name"]
        if definition["single"] is not None:
            defined[name] = definition["single"].replace(r"\'", "'")
        elif definition["double"] is not None:
            defined[name] = interpolate(file, re.sub(r"\\.", _unescape, definition["double"]), variables)
        elif definition["bare"] is not None:
            value, _, _ = definition["bare"].partition(" #")
            defined[name] = interpolate(file, value.strip(), variables)
        elif name in outer:
            defined[name] = outer[name]
    return file.defined_in(path, defined)


def _unescape(escape: re.Match[str]) -> str:
    return _ESCAPES.get(escape.group(), escape.group())


def split_command(text: str) -> list[str]:
    """Split at spaces. No shell runs, so whatever follows one of a shell's operators is dropped."""
    words = []
    for match in _WORD.finditer(text):
        if match["word"]:
            words.append(_PIECE.sub(_content, match["word"]))
        following = text[match.end() : match.end() + 1]
        if following in _OPERATORS:
            break
        if following.strip():
            message = "The command has a quote that is not closed, or a parenthesis outside quotes."
            raise mistake(message, "Quote that word, or write the command as a list.")
    return words


def _content(piece: re.Match[str]) -> str:
    if piece["single"] is not None:
        return piece["single"]
    return re.sub(r"(?s)\\(?P<character>.)", _unescape_in_word, piece["double"] or piece["bare"] or "")


def _unescape_in_word(escape: re.Match[str]) -> str:
    return _WORD_ESCAPES.get(escape["character"], escape["character"])


class _File(NamedTuple):
    """One Compose file of a project."""

    body: Mapping[str, Value]
    folder: Path
    """Where its relative paths start."""
    variables: Mapping[str, str]
    main: LaunchFile
    """The file that the user named."""

    def text(self, value: Value, what: str) -> str:
        """Return a scalar with its variables expanded."""
        return interpolate(self.main, as_text(value, what), self.variables)

    def path(self, value: Value, what: str) -> str:
        return from_folder(self.folder, self.text(value, what))

    def section(self, name: str) -> dict[str, Value]:
        return as_mapping(self.body.get(name), f"`{name}`")


@dataclass
class _Service:
    """The attributes of a service that bear on a launch, under Compose's names."""

    image: str = ""
    working_dir: str = ""
    entrypoint: list[str] | None = None
    command: list[str] | None = None
    env_file: dict[str, str] = field(default_factory=dict)
    """The variables that the files define."""
    environment: dict[str, str] = field(default_factory=dict)
    volumes: list[Mount] = field(default_factory=list)
    configs: list[Mount] = field(default_factory=list)
    secrets: list[Mount] = field(default_factory=list)


def entries(file: LaunchFile, body: Mapping[str, Value]) -> list[PendingEntry]:
    """List the services of a file, of those that it includes, and of its override file."""
    project = _Project(file)
    project.add(file.path, body, file.surroundings.environment)
    return [PendingEntry(name=name, make_command=partial(project.command, name)) for name in project.names()]


class _Project:
    """The files that `docker compose` would read, the weakest first."""

    def __init__(self, main: LaunchFile) -> None:
        self._main = main
        self._load = cache(self._load_file)
        self._files: list[_File] = []
        self._file_count = 0

    def add(self, path: Path, body: Mapping[str, Value], environment: Mapping[str, str]) -> None:
        """Add the project's main file, and the override file that Compose reads unasked."""
        main = _File(
            body=body,
            folder=path.parent,
            variables=self._variables(path.parent, environment),
            main=self._main,
        )
        self._add_file(main)
        overrides = (path.with_name(f"{path.stem}.override{suffix}") for suffix in (".yml", ".yaml"))
        override = next(filter(os.path.isfile, overrides), None)
        if override and path.stem in _DEFAULT_STEMS:
            self._add_file(main._replace(body=self._load(str(override))))

    def names(self) -> list[str]:
        return list(dict.fromkeys(name for file in self._files for name in file.section("services")))

    def command(self, name: str) -> Command:
        service = _Service()
        for file in self._files:
            if name in file.section("services"):
                self._apply(service, file, name, depth=0)
        return containers.container_command(
            service.image,
            entrypoint=service.entrypoint,
            arguments=service.command or (),
            environment=service.env_file | service.environment,
            mounts=[*service.volumes, *service.configs, *service.secrets],
            folder=service.working_dir,
        )

    def _load_file(self, path: str) -> dict[str, Value]:
        try:
            return load(self._main.read(path))
        except InputError as error:
            raise error.about(path) from None

    def _variables(self, folder: Path, environment: Mapping[str, str]) -> dict[str, str]:
        """The variables for interpolation: the environment's, over those of the folder's .env file."""
        defined = {}
        if os.path.isfile(folder / ".env"):  # noqa: PTH113 (Path.is_file can raise)
            defined = read_env_file(self._main, str(folder / ".env"), environment)
        return defined | dict(environment)

    def _add_file(self, file: _File) -> None:
        self._file_count += 1
        if self._file_count > _MAX_FILES:
            raise mistake(f"It includes more than the limit of {_MAX_FILES} files, or it includes itself.")
        for item in as_list(file.body.get("include")):
            options = _long_form(item, "path")
            paths = [file.path(path, "An included path") for path in as_list(options.get("path"))]
            for path in paths:
                folder = Path(paths[0]).parent
                if "project_directory" in options:
                    folder = Path(file.path(options["project_directory"], "`project_directory`"))
                defined = self._env_files(file, options.get("env_file"))
                variables = self._variables(folder, defined | dict(file.variables))
                self._add_file(file._replace(body=self._load(path), folder=folder, variables=variables))
        self._files.append(file)

    def _apply(self, service: _Service, file: _File, name: str, depth: int) -> None:
        """Merge what one file says of a service into it, after what that extends."""
        definition = file.section("services")[name]
        if isinstance(definition, Replacement):
            vars(service).update(vars(_Service()))
            definition = definition.value
        attributes = as_mapping(definition, "A service")
        if "extends" in attributes:
            self._extend(service, file, _long_form(attributes["extends"], "service"), depth)
        for key in vars(service).keys() & attributes.keys():
            value = attributes[key]
            if isinstance(value, Replacement):
                setattr(service, key, getattr(_Service(), key))
                value = value.value
            self._merge(service, file, key, value)

    def _extend(self, service: _Service, file: _File, extends: Mapping[str, Value], depth: int) -> None:
        if depth >= _MAX_EXTENSIONS:
            raise mistake(f"`extends` goes round in a circle, or through over {_MAX_EXTENSIONS} services.")
        base = file.text(extends.get("service"), "`extends.service`")
        if "file" in extends:
            path = file.path(extends["file"], "`extends.file`")
            file = file._replace(body=self._load(path), folder=Path(path).parent)
        if base not in file.section("services"):
            raise mistake(f"It extends {quote(base)}, and there is no such service.")
        self._apply(service, file, base, depth + 1)

    def _merge(self, service: _Service, file: _File, key: str, value: Value) -> None:
        if key in ("image", "working_dir"):
            setattr(service, key, file.text(value, f"`{key}`"))
        elif key in ("entrypoint", "command"):
            setattr(service, key, _words(file, value, f"`{key}`"))
        elif key == "env_file":
            service.env_file |= self._env_files(file, value)
        elif key == "environment":
            service.environment |= containers.variables(_assignments(file, value), file.variables)
        elif key == "volumes":
            service.volumes += [self._volume(file, item) for item in as_list(value)]
        else:
            getattr(service, key).extend(self._mounted_file(file, key, item) for item in as_list(value))

    def _env_files(self, file: _File, value: Value) -> dict[str, str]:
        defined: dict[str, str] = {}
        for item in as_list(value):
            options = _long_form(item, "path")
            path = file.path(options.get("path"), "The path of an `env_file`")
            is_optional = file.text(options.get("required"), "`required`").lower() == "false"
            if is_optional and not os.path.lexists(path):
                continue
            if options.get("format") == "raw":
                lines = self._main.read(path).split("\n")
                defined |= self._main.defined_in(path, containers.variables(lines, file.variables))
            else:
                defined |= read_env_file(self._main, path, defined | dict(file.variables))
        return defined

    def _volume(self, file: _File, item: Value) -> Mount:
        if isinstance(item, dict):
            source = file.text(item.get("source"), "A volume's source")
            mount = Mount(source=None, target=file.text(item.get("target"), "A volume's target"))
            if item.get("type") == "bind":
                return mount._replace(source=from_folder(file.folder, source))
        else:
            text = file.text(item, "A volume")
            source, _, _ = text.partition(":")
            mount = containers.parse_volume(text, file.folder) or Mount(source=None, target=text)
        return mount._replace(source=mount.source or self._bound_folder(source))

    def _bound_folder(self, volume: str) -> str | None:
        """The folder on this machine that a named volume stands for, if its driver only binds one."""
        for file, definition in self._definitions("volumes", volume):
            options = as_mapping(definition.get("driver_opts"), "`driver_opts`")
            if "bind" in file.text(options.get("o"), "`o`").split(","):
                return file.path(options.get("device"), "`device`")
        return None

    def _mounted_file(self, file: _File, section: str, item: Value) -> Mount:
        options = _long_form(item, "source")
        name = file.text(options.get("source"), f"An item of `{section}`")
        target = posixpath.join(_FILE_SECTIONS[section], file.text(options.get("target"), "`target`") or name)
        for owner, definition in self._definitions(section, name):
            if "file" in definition:
                return Mount(source=owner.path(definition["file"], "`file`"), target=target)
            if "content" in definition:
                return Mount(source=None, target=target, text=owner.text(definition["content"], "`content`"))
        return Mount(source=None, target=target)

    def _definitions(self, section: str, name: str) -> Iterator[tuple[_File, dict[str, Value]]]:
        """Yield what each file says of a top-level volume, config or secret, the strongest first."""
        for file in reversed(self._files):
            yield file, as_mapping(file.section(section).get(name), f"An item of `{section}`")


def _long_form(value: Value, main_key: str) -> dict[str, Value]:
    """Many attributes take either a mapping, or just the value of its main key."""
    if isinstance(value, dict):
        return value
    return {main_key: value}


def _words(file: _File, value: Value, what: str) -> list[str] | None:
    if value is None:
        return None
    if isinstance(value, list):
        return [file.text(word, f"A word of {what}") for word in value]
    return split_command(file.text(value, what))


def _assignments(file: _File, environment: Value) -> Iterator[str]:
    """Write either form of `environment` as NAME=VALUE, or as NAME for a variable that is passed on."""
    if not isinstance(environment, dict):
        yield from (file.text(item, "An item of `environment`") for item in as_list(environment))
        return
    for name, value in environment.items():
        if isinstance(value, Replacement):
            value = value.value or ""
        if value is None:
            yield name
        else:
            yield f"{name}={file.text(value, f'The variable {name}')}"
