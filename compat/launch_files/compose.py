"""Reads the services of a Compose file, as the Compose specification describes them.

Its commands are split as the library go-shellwords does.

See "Interpolation" and "env_file" in the Compose specification.
"""

import json
import os
import posixpath
import re
from collections import ChainMap
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from ..errors import InputError
from ..launch import containers
from ..launch.command import Command, Mount, from_folder
from ..launch.conditions import Company, Conditions
from ..launch.words import Word, assigned, group_at, joined, traced
from ..util.formatting import quote
from .base import LaunchFile, PendingEntry, check_length, mistake, substitute
from .refusals import Refusals, RefusedError
from .yaml_values import (
    Replacement,
    Value,
    as_list,
    as_mapping,
    as_text,
    at,
    load_all,
    mapping_at,
    misfits,
    texts_in,
)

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
_DEFAULT_FILES = [f"{stem}{suffix}" for stem in _DEFAULT_STEMS for suffix in (".yaml", ".yml")]
_OVERRIDE_FILES = [f"{stem}.override{suffix}" for stem in _DEFAULT_STEMS for suffix in (".yml", ".yaml")]
_TO_MERGE = "If it amends another file, name both in COMPOSE_FILE, as in COMPOSE_FILE=compose.yaml:gpu.yaml."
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
    text = Word.of(text)
    pieces: list[str] = []
    position = length = 0
    while dollar := _DOLLAR.search(text, position):
        pieces.append(text.cut(position, dollar.start()))
        position = dollar.end()
        if dollar["brace"]:
            end = _closing_brace(text, position)
            pieces.append(_braced_value(file, text.cut(position, end), variables, depth))
            position = end + 1
        else:
            pieces.append(dollar["escaped"] or file.value(dollar["bare"], variables))
        length += len(pieces[-2]) + len(pieces[-1])
        check_length(length)
    return joined([*pieces, text.cut(position)])


def _closing_brace(text: str, start: int) -> int:
    depth = 1
    for index in range(start, len(text)):
        depth += {"{": 1, "}": -1}.get(text[index], 0)
        if depth == 0:
            return index
    raise RefusedError("A `${` is not closed.", "Write `$$` for a dollar sign.")


def _braced_value(file: LaunchFile, content: str, variables: Mapping[str, str], depth: int) -> str:
    match = _BRACED.fullmatch(content)
    if not match:
        raise RefusedError("A `${...}` is not of a form that Compose knows.", "Write `$$` for a dollar sign.")
    name = match["name"]
    value = file.value(name, variables)
    is_set = bool(value) if match["colon"] else name in variables
    if match["operator"] == "?" and not is_set:
        raise RefusedError(
            f"The variable {name} is required, and has no value.", "Set it, or put it in .env."
        )
    if (match["operator"], is_set) in (("-", False), ("+", True)):
        return interpolate(file, group_at(match, "word"), variables, depth + 1)
    return value


def read_env_file(file: LaunchFile, path: str, outer: Mapping[str, str]) -> dict[str, str]:
    """Read a .env file. Its values may use the `outer` variables, and those defined above them."""
    defined: dict[str, str] = {}
    file.count(len(outer))
    variables = ChainMap(dict(outer), defined)
    for definition in _DEFINITION.finditer(file.read(path)):
        name = definition["name"]
        if definition["single"] is not None:
            value: str = substitute(r"\\'", "'", group_at(definition, "single"))
        elif definition["double"] is not None:
            value = interpolate(
                file, substitute(r"\\.", _unescape, group_at(definition, "double")), variables
            )
        elif definition["bare"] is not None:
            if definition["bare"].startswith(("'", '"')):
                message = f"The value of {name} in {Path(path).name} has a quote that is not closed."
                raise RefusedError(
                    message, "Close it.", "unterminated quoted value", word=group_at(definition)
                )
            value = interpolate(
                file, substitute(" #.*", "", group_at(definition, "bare")).trimmed(), variables
            )
        elif name in outer:
            value = outer[name]
        else:
            continue
        defined[name] = assigned(group_at(definition, "name"), value)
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
            raise RefusedError(message, "Quote that word, or write the command as a list.")
    return list(traced(words, text))


def _content(piece: re.Match[str]) -> str:
    if piece["single"] is not None:
        return piece["single"]
    return re.sub(r"(?s)\\(?P<character>.)", _unescape_in_word, piece["double"] or piece["bare"] or "")


def _unescape_in_word(escape: re.Match[str]) -> str:
    return _WORD_ESCAPES.get(escape["character"], escape["character"])


class _File(NamedTuple):
    """One Compose file of a project."""

    body: dict[str, Value]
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
    named_volumes: list[str] = field(default_factory=list, init=False)
    """The names among the sources of `volumes`."""
    volumes_from: list[str] = field(default_factory=list)
    profiles: list[str] = field(default_factory=list)
    depends_on: dict[str, Value] = field(default_factory=dict)
    networks: dict[str, Value] = field(default_factory=dict)
    build: dict[str, Value] = field(default_factory=dict)
    """In the long form, with its variables expanded, and with an absolute context."""
    provider: Value = None
    # These three ask for cards.
    gpus: list[str] = field(default_factory=list)
    devices: list[str] = field(default_factory=list)
    deploy: list[str] = field(default_factory=list)


def entries(file: LaunchFile) -> list[PendingEntry]:
    """List the services of a file, of those that it includes, and of those that are merged with it."""
    refusals = Refusals("Compose")
    project = _Project(file, refusals)
    file.count(len(project.names()) ** 2)  # Each service is set against every other.
    services = {}
    errors = {}
    for name in project.names():
        try:
            with refusals.collecting(name):
                services[name] = project.service(name)
        except InputError as error:  # such as a file that is only on another machine
            file.count(0)  # This raises again if the error was that the whole file is past its limit.
            errors[name] = error
    for name, service in services.items():
        with refusals.collecting(name):
            project.check(name, service)

    def command(name: str) -> Command:
        if name not in services:
            raise errors.get(name) or mistake("It cannot be read.")
        return project.command(services[name], services)

    @cache
    def company(profiles: frozenset[str]) -> Company:
        """The services that are started with these profiles."""
        started = (name for name, service in services.items() if _is_started(service, profiles))
        return Company(parts=tuple(started))

    def conditions(name: str) -> Conditions:
        service = services.get(name, _Service())
        if _is_started(service, project.profiles):
            return Conditions(member=(project, name), company=company(project.profiles))
        profile = service.profiles[0]
        idle = f"is started only with the profile {quote(profile)}. COMPOSE_PROFILES turns profiles on."
        return Conditions(member=(project, name), company=company(project.profiles | {profile}), idle=idle)

    return [refusals.entry(name, partial(command, name), conditions(name)) for name in project.names()]


def _is_started(service: _Service, profiles: frozenset[str]) -> bool:
    return not service.profiles or "*" in profiles or not profiles.isdisjoint(service.profiles)


class _Project:
    """The files that `docker compose` would read, the weakest first."""

    def __init__(self, main: LaunchFile, refusals: Refusals) -> None:
        self._main = main
        self._refusals = refusals
        self._load = cache(self._load_file)
        self._files: list[_File] = []
        self._file_count = 0
        variables = self._variables(main.path.parent, main.surroundings.environment)
        paths = _merged_paths(main.path, variables)
        folder = paths[0].parent
        bodies = [body for path in paths for body in self._load(str(path))]
        name = next((body["name"] for body in reversed(bodies) if "name" in body), None)
        with refusals.collecting():
            name = interpolate(main, name, variables) if isinstance(name, str) else ""
            name = variables.get("COMPOSE_PROJECT_NAME") or name or folder.name
            variables["COMPOSE_PROJECT_NAME"] = re.sub(r"[^a-z0-9_-]", "", name.lower()).lstrip("_-")
        self.profiles = frozenset(map(str.strip, variables.get("COMPOSE_PROFILES", "").split(",")))
        """The profiles that are turned on."""
        for body in bodies:
            self._add_file(_File(body=body, folder=folder, variables=variables, main=main))

    def names(self) -> list[str]:
        """The names of the services."""
        return list(dict.fromkeys(name for file in self._files for name in mapping_at(file.body, "services")))

    def service(self, name: str) -> _Service:
        """Merge what all files say of a service."""
        service = _Service()
        for file in self._files:
            if name in mapping_at(file.body, "services"):
                self._apply(service, file, name, depth=0)
        return service

    def check(self, name: str, service: _Service) -> None:
        """Raise RefusedError if a service lacks something. Mirrors `checkConsistency` in compose-go."""
        is_reset = any(
            isinstance(mapping_at(file.body, "services").get(name), Replacement) for file in self._files
        )
        if is_reset or not _is_started(service, self.profiles):
            return
        if not (service.image or service.build or service.provider):
            raise RefusedError(f"The service {quote(name)} has neither an image nor a build.", _TO_MERGE)
        for volume in service.named_volumes:
            if not any(volume in mapping_at(file.body, "volumes") for file in self._files):
                fix = f"For a folder, write ./{volume}. For a volume, add it to the top-level `volumes`."
                raise RefusedError(
                    f"{quote(name)} mounts the volume {quote(volume)}, which is not defined.", fix
                )
        for network in sorted(service.networks.keys() - {"default"}):
            if not any(network in mapping_at(file.body, "networks") for file in self._files):
                message = f"{quote(name)} joins the network {quote(network)}, which is not defined."
                raise RefusedError(message, "Add it to the top-level `networks`.")
        names = self.names()
        for other, options in service.depends_on.items():
            if other not in names and at(options, "required") != "false":
                raise RefusedError(
                    f"{quote(name)} depends on {quote(other)}, which is no service.", "Correct it."
                )

    def command(self, service: _Service, services: Mapping[str, _Service]) -> Command:
        """Make the command of a service's container."""
        image = _built_image(self._main, service.build) or _Service(image=service.image)
        if not containers.image_package(image.image).entrypoint and service.image:
            image.image = service.image  # The name that the build is given may tell more.
        lenders = [services[name] for name in service.volumes_from if name in services]
        arguments = service.command
        if arguments is None and service.entrypoint is None:
            arguments = image.command
        return containers.container_command(
            image.image,
            entrypoint=image.entrypoint if service.entrypoint is None else service.entrypoint,
            arguments=arguments or (),
            environment=image.environment | service.env_file | service.environment,
            mounts=[
                *(mount for lender in lenders for mount in lender.volumes),
                *(*service.volumes, *service.configs, *service.secrets),
            ],
            folder=service.working_dir or image.working_dir,
            gpus=[*service.gpus, *service.devices, *service.deploy],
        )

    def _load_file(self, path: str) -> list[dict[str, Value]]:
        try:
            return load_all(self._main.read(path))
        except InputError as error:
            raise error.about(path) from None

    def _variables(self, folder: Path, environment: Mapping[str, str]) -> dict[str, str]:
        """The variables for interpolation: the environment's, over those of the folder's .env file."""
        defined = {}
        if os.path.isfile(folder / ".env"):  # noqa: PTH113 (Path.is_file can raise)
            with self._refusals.collecting():
                defined = read_env_file(self._main, str(folder / ".env"), environment)
        return defined | dict(environment)

    def _add_file(self, file: _File) -> None:
        self._file_count += 1
        if self._file_count > _MAX_FILES:
            raise mistake(f"It includes more than the limit of {_MAX_FILES} files, or it includes itself.")
        self._refusals.add_faults(misfits(file.body, "compose", may_be_null=bool(self._files)))
        for text in texts_in(file.body):
            if "$" in text:
                with self._refusals.collecting(text):
                    file.text(text, "A value")
        for item in as_list(file.body.get("include")):
            options = _long_form(item, "path")
            paths = [file.path(path, "An included path") for path in as_list(options.get("path"))]
            for path in paths:
                folder = Path(paths[0]).parent
                if "project_directory" in options:
                    folder = Path(file.path(options["project_directory"], "`project_directory`"))
                defined = self._env_files(file, options.get("env_file"))
                variables = self._variables(folder, defined | dict(file.variables))
                for body in self._load(path):
                    self._add_file(file._replace(body=body, folder=folder, variables=variables))
        self._files.append(file)

    def _apply(self, service: _Service, file: _File, name: str, depth: int) -> None:
        """Merge what one file says of a service into it, after what that extends."""
        definition = file.section("services")[name]
        if isinstance(definition, Replacement):
            vars(service).update(vars(_Service()))
            definition = definition.value
        attributes = mapping_at(definition)
        if "extends" in attributes:
            self._extend(service, file, _long_form(attributes["extends"], "service"), depth)
        for key in vars(service).keys() & attributes.keys() - {"named_volumes"}:
            value = attributes[key]
            if isinstance(value, Replacement):
                setattr(service, key, getattr(_Service(), key))
                if key == "volumes":
                    service.named_volumes.clear()
                value = value.value
            self._merge(service, file, key, value)

    def _extend(self, service: _Service, file: _File, extends: Mapping[str, Value], depth: int) -> None:
        if depth >= _MAX_EXTENSIONS:
            raise mistake(f"`extends` goes round in a circle, or through over {_MAX_EXTENSIONS} services.")
        base = file.text(extends.get("service"), "`extends.service`")
        if "file" in extends:
            path = file.path(extends["file"], "`extends.file`")
            file = file._replace(body=self._load(path)[0], folder=Path(path).parent)
        if base not in file.section("services"):
            raise RefusedError(f"It extends {quote(base)}, and there is no such service.")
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
            service.named_volumes += filter(None, (_volume_name(file, item) for item in as_list(value)))
        elif key in ("volumes_from", "profiles"):
            getattr(service, key).extend(file.text(item, f"`{key}`").split(":")[0] for item in as_list(value))
        elif key in ("depends_on", "networks"):
            listed = dict.fromkeys(
                file.text(item, f"`{key}`") for item in as_list(value) if isinstance(item, str)
            )
            getattr(service, key).update(listed | mapping_at(value))
        elif key == "build":
            service.build |= _build_options(file, value, has_context=bool(service.build))
        elif key == "provider":
            service.provider = value
        elif key in ("gpus", "devices", "deploy"):
            getattr(service, key).extend(_cards(file, key, value))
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
                lines = self._main.read(path).matches(".+")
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


def _merged_paths(path: Path, variables: Mapping[str, str]) -> list[Path]:
    """A file with those that Compose merges with it unasked: those of COMPOSE_FILE, or an override."""
    listed = variables.get("COMPOSE_FILE", "").split(variables.get("COMPOSE_PATH_SEPARATOR") or os.pathsep)
    for folder in (path.parent, Path.cwd()):
        paths = [Path(from_folder(folder, name)) for name in listed if name]
        if Path(from_folder(folder, str(path))) in paths:
            return paths[:_MAX_FILES]
    main, override = (
        next(filter(os.path.isfile, map(path.with_name, names)), None)
        for names in (_DEFAULT_FILES, _OVERRIDE_FILES)
    )
    if override and path.name in _DEFAULT_FILES:
        return [path, override]
    return [main, path] if main and path.name in _OVERRIDE_FILES else [path]


def _volume_name(file: _File, item: Value) -> str | None:
    """The name of the volume that an item mounts, unless it mounts a folder or the like."""
    if isinstance(item, dict):
        return file.text(item.get("source"), "A volume's source") if item.get("type") == "volume" else None
    named = re.match(r"(?P<name>\w[^:]+):", file.text(item, "A volume"))
    return named["name"] if named else None


def _cards(file: _File, key: str, value: Value) -> Iterator[str]:
    """The GPUs that `gpus`, `devices` or `deploy` asks for."""
    if key == "devices":
        yield from containers.named_gpus(
            file.text(item, "A device") for item in as_list(value) if isinstance(item, str)
        )
        return
    if isinstance(value, str) and key == "gpus" and file.text(value, "`gpus`") != "all":
        raise RefusedError("`gpus` must be `all`, or a list.", "For some cards, write `gpus: [{count: 1}]`.")
    for request in as_list(value if key == "gpus" else at(value, "resources", "reservations", "devices")):
        ids = [file.text(item, "`device_ids`") for item in as_list(at(request, "device_ids"))]
        if ids and at(request, "count") is not None:
            raise RefusedError("A request for GPUs has both `count` and `device_ids`.", "Keep one of them.")
        if key == "deploy" and at(request, "capabilities") is None:
            raise RefusedError("A request for GPUs has no `capabilities`.", "Add `capabilities: [gpu]`.")
        if at(request, "driver") == "cdi":
            yield from containers.named_gpus(ids)
        elif key == "gpus" or "gpu" in as_list(at(request, "capabilities")):
            yield from (
                ",".join(ids).split(",")
                if ids
                else containers.first_gpus(file.text(at(request, "count"), "`count`"))
            )


def _build_options(file: _File, value: Value, *, has_context: bool) -> dict[str, Value]:
    """What one file says of a build, with each argument under the key `args.NAME`."""
    if value is None:
        return {}
    written = _long_form(value, "context")
    keys = written.keys() & {"context", "dockerfile", "dockerfile_inline", "target"}
    options = {key: file.text(written[key], f"`{key}`") for key in keys}
    if "context" in options or not has_context:
        options["context"] = from_folder(file.folder, options.get("context", "."))
    arguments = containers.variables(_assignments(file, written.get("args")), file.variables)
    return {**options, **{f"args.{name}": text for name, text in arguments.items()}}


def _built_image(file: LaunchFile, build: Mapping[str, Value]) -> _Service | None:
    """The image that a build starts from, and what its Dockerfile changes of the command. None if unknown."""
    path = Path(str(build.get("context", "")), str(build.get("dockerfile", "Dockerfile")))
    text = as_text(build.get("dockerfile_inline"), "`dockerfile_inline`")
    if not text and not (build and os.path.isfile(path)):  # noqa: PTH113 (Path.is_file can raise)
        return None
    lines = re.sub(r"\\[ \t]*+\n", " ", re.sub(r"(?m)^[ \t]*+#.*\n", "", text or file.read(str(path))))
    arguments: dict[str, str] = {}
    stages: dict[str, _Service] = {}
    stage = None
    for instruction, rest in re.findall(
        r"(?im)^[ \t]*+(ARG|FROM|ENTRYPOINT|CMD|WORKDIR|ENV)[ \t]++(.*)", lines
    ):
        with suppress(RefusedError):  # A Dockerfile has forms of variables that Compose lacks.
            if instruction.upper() == "FROM":
                words = [
                    word for word in interpolate(file, rest, arguments).split() if not word.startswith("--")
                ]
                base = next(iter(words), "")
                stage = replace(stages.get(base.lower()) or _Service(image=base))
                stages[words[2].lower() if words[2:] else ""] = stage
            elif stage:
                _apply_instruction(stage, instruction.upper(), rest.strip())
            elif instruction.upper() == "ARG":
                name, _, default = rest.strip().partition("=")
                given = build.get(f"args.{name}")
                arguments[name] = str(given or interpolate(file, default.strip("\"'"), arguments))
    return stages.get(str(build["target"]).lower()) if build.get("target") else stage


def _apply_instruction(stage: _Service, instruction: str, text: str) -> None:
    if instruction == "WORKDIR":
        folder = stage.working_dir or containers.image_package(stage.image).folder
        stage.working_dir = posixpath.join(folder, text)
    elif instruction == "ENV":
        name, _, value = text.partition(" ")
        assignments = split_command(text) if "=" in name else [f"{name}={value.strip()}"]
        known = [assignment for assignment in assignments if "$" not in assignment]
        stage.environment = stage.environment | containers.variables(known, inherited={})
    elif instruction in ("ENTRYPOINT", "CMD"):
        words = ["/bin/sh", "-c", text]
        with suppress(ValueError, RecursionError):
            words = list(map(str, json.loads(text))) if text.startswith("[") else words
        setattr(stage, "command" if instruction == "CMD" else "entrypoint", words)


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
            yield joined([name, "=", file.text(value, f"The variable {name}")])
