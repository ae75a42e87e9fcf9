"""What llama-server reads beside its command line: variables, config.ini, presets and --models-dir.

Variables and keys are written as the flags that they stand for on one build. What a build does not know is
left out, as the build leaves it out.
"""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

from ..errors import InputError
from ..util.secrets import mask_secrets
from . import llama
from .command import Command, local_path, read_file
from .conditions import Company, Conditions
from .flag_uses import Flag, FlagSet, read_uses
from .launch import Preset, PresetKey, PresetsOutline, Settings
from .parse import ReadText
from .words import assigned, group_at

SHARED_SECTION = "*"
DEFAULT_SECTION = "default"
"""The section of the keys that stand before any heading."""

_HEADING = re.compile(r"\[(?:[ \t](?!\]))*+(?P<name>[^\]]+)\][ \t]*(?:[;#].*)?")
_SETTING = re.compile(r"(?P<key>[A-Za-z_][A-Za-z0-9_.-]*)[ \t]*=(?P<value>[^;#]*)(?:[;#].*)?")
_LINE = re.compile(r".*")
_HEADING_OR_LINE = re.compile(r"(?:\[[^\]]*\])?.*")
_RESERVED_KEY = "version"

# As `is_truthy` and `is_falsey` in common/arg.cpp. Any other word is neither.
TRUE_WORDS = ("on", "enabled", "true", "1")
_FALSE_WORDS = ("off", "disabled", "false", "0")
_NEGATED_PREFIX = f"{llama.VARIABLE_PREFIX}NO_"

_MODEL = "LLAMA_ARG_MODEL"
_PROJECTOR = "LLAMA_ARG_MMPROJ"
_REPO = "LLAMA_ARG_HF_REPO"
_ROUTER_FLAGS = ("--models-preset", "--models-dir")
_AT_STARTUP = "load-on-startup"
_CACHED_NAME = r"(?a)[\w.-]+/[\w.-]+:[\w.-]+"


class Ini(NamedTuple):
    """A parsed file."""

    sections: dict[str, dict[str, str]]
    bad_line: int | None
    """The number of the first line that llama.cpp cannot parse. It then refuses the whole file."""

    def outline(self, name: str) -> PresetsOutline:
        """Leave out the secrets. `name` is the file's."""
        keys = [
            PresetKey(section=str(section), key=key, value=_masked(key, value))
            for section, settings in self.sections.items()
            for key, value in settings.items()
        ]
        return PresetsOutline(name=name, keys=tuple(keys), bad_line=self.bad_line)


def _masked(key: str, value: str) -> str:
    _, shown = mask_secrets([f"--{key}", value])
    return shown


def own_variables(call: Command) -> tuple[tuple[str, str], ...]:
    """Return the variables of a command that are named like llama.cpp's, with their secrets masked."""
    names = sorted(name for name in call.environment if name.startswith("LLAMA_"))
    return tuple((name, _masked(name, call.environment[name])) for name in names)


def flag_for_variable(flags: FlagSet, name: str) -> Flag | None:
    """Find the flag that a variable sets or turns off."""
    return flags.of_variable(name) or _pair_negated_by(flags, name)


def parse(text: str) -> Ini:
    """Parse a file. A bad line is read as it was probably meant, so that the models can still be listed.

    Mirrors `parse_ini_from_file` in common/preset.cpp. Python's configparser has other rules for comments,
    indentation and repeated sections.
    """
    sections: dict[str, dict[str, str]] = {}
    section = DEFAULT_SECTION
    bad_lines = []
    for number, line in _lines(text):
        content = line.lstrip(" \t")
        if not content or content.startswith((";", "#")):
            continue
        heading = _HEADING.fullmatch(line, len(line) - len(content))
        setting = _SETTING.fullmatch(line, len(line) - len(content.lstrip("-")))
        if heading:
            # Only the name's first line is kept, since further ones could hold a secret.
            section = next(group_at(heading, "name").matches(".*"))
            sections[section] = {}  # A repeated section replaces the earlier one.
        elif setting and setting["key"] != _RESERVED_KEY:
            value = assigned(group_at(setting, "key"), group_at(setting, "value").trimmed(" \t"))
            sections.setdefault(section, {})[setting["key"]] = value
        if not _HEADING.fullmatch(line) and not _SETTING.fullmatch(line):
            bad_lines.append(number)
    return Ini(sections=sections, bad_line=min(bad_lines, default=None))


def _lines(text: str) -> Iterator[tuple[int, str]]:
    """Yield the numbered lines. A heading that is not closed takes in all up to the next `]`."""
    number = 1
    last_bracket = text.rfind("]")
    position = 0
    while position < len(text):
        pattern = _HEADING_OR_LINE if position < last_bracket else _LINE
        line = group_at(next(pattern.finditer(text, position)))
        yield number, line
        number += line.count("\n") + 1
        position += len(line) + 1


def flag_for_key(flags: FlagSet, key: str) -> Flag | None:
    """Find the flag that a key of an INI file names. Mirrors `get_map_key_opt`."""
    flag = flags.find(key)
    if flag is None and key.startswith(_NEGATED_PREFIX):
        return _pair_negated_by(flags, key)
    if "_" in key and not key.isupper():  # Only the command line takes _ for -.
        return None
    return flag


def from_variables(flags: FlagSet, environment: Mapping[str, str]) -> Iterator[str]:
    """Translate the environment. Mirrors `common_arg::get_value_from_env` and `common_params_parse_ex`."""
    names = sorted(environment)
    for name in names:
        flag = flags.of_variable(name)
        value = environment[name]
        if flag is None or not _is_passed_on(flag):
            continue
        if flag.arity:
            yield from (flag.name, value)
        elif value in TRUE_WORDS:
            yield flag.name
        elif flag.opposite and value in _FALSE_WORDS:
            yield flag.opposite
        elif flag.opposite:  # The build refuses any other value for such a switch, and so will the rules.
            yield from (flag.name, value)
    for name in names:  # LLAMA_ARG_NO_X turns X off, whatever its value.
        flag = _pair_negated_by(flags, name)
        if flag and flag.opposite:
            yield flag.opposite


def read_config(environment: Mapping[str, str], read: ReadText) -> list[Settings]:
    """Read the system's and the user's config.ini. Mirrors `common_params_apply_system_config`.

    Returns the sections that apply to a program with this environment, the weakest first.
    """
    home = environment.get("HOME")
    folders = ["/etc", environment.get("XDG_CONFIG_HOME") or (home and f"{home}/.config")]
    if os.name == "nt":
        folders = [environment.get(name) for name in ("PROGRAMDATA", "APPDATA")]
    files = [str(Path(folder, "llama.cpp/config.ini")) for folder in folders if folder]
    sections: list[Settings] = []
    for file in filter(os.path.exists, files):
        ini = parse(read(file))
        if ini.bad_line:
            fix = "Write `key = value`, with no indentation and no dashes."
            raise InputError("cannot-load", f"llama.cpp cannot parse line {ini.bad_line}.", fix, file)
        sections += [ini.sections.get(name, {}) for name in (SHARED_SECTION, DEFAULT_SECTION)]
    return sections


def from_config(flags: FlagSet, settings: Settings) -> Iterator[str]:
    """Translate a section of config.ini. Mirrors `common_preset::apply_to_params`."""
    for flag, value in _options(flags, [settings]).values():
        if flag.arity:
            yield from (flag.name, value)
        elif flag.opposite and value not in TRUE_WORDS:
            yield flag.opposite
        else:  # A switch without an opposite is on whatever its value.
            yield flag.name


def from_preset(flags: FlagSet, layers: Iterable[Settings], router_words: Sequence[str]) -> Iterator[str]:
    """Translate the sections that apply to a model, the weakest first. Mirrors `common_preset::to_args`.

    An option that is also among the router's own words is left out: those replace it.
    """
    options = _options(flags, layers)
    for use in read_uses(router_words, flags):
        for flag in flags.forms(use.word):
            options.pop(_option_name(flag), None)
    for flag, value in options.values():
        if flag.arity:
            yield from (flag.name, value)
        elif value not in _FALSE_WORDS:
            yield flag.name
        elif flag.opposite:
            yield flag.opposite


def _options(flags: FlagSet, layers: Iterable[Settings]) -> dict[str, tuple[Flag, str]]:
    """Collect each option's last flag and value. In a section, the last key in byte order wins."""
    options = {}
    for settings in layers:
        for key in sorted(settings):
            flag = flag_for_key(flags, key)
            if flag is None or not _is_passed_on(flag):
                continue
            value = settings[key]
            if flag.is_negative and value not in TRUE_WORDS:  # As `parse_bool_arg` reverses it.
                value = "false"
            options[_option_name(flag)] = (flag, value)
    return options


def _option_name(flag: Flag) -> str:
    """One name for both flags of a pair such as --mmap and --no-mmap."""
    if flag.is_negative and flag.opposite:
        return flag.opposite
    return flag.name


def _is_passed_on(flag: Flag) -> bool:
    """The flags that name the model are read elsewhere, and the router keeps its own keys."""
    return flag.name not in llama.SOURCES and not flag.presets_only


def _pair_negated_by(flags: FlagSet, variable: str) -> Flag | None:
    if not variable.startswith(_NEGATED_PREFIX):
        return None
    flag = flags.find(llama.VARIABLE_PREFIX + variable.removeprefix(_NEGATED_PREFIX))
    if flag and flag.opposite:
        return flag
    return None


class _Found(NamedTuple):
    """A model in --models-dir, with its paths as the router sees them."""

    settings: dict[str, str]
    draft: str | None = None


def is_router(call: Command) -> bool:
    """Tell whether a command starts a router whose models are in a presets file or a folder."""
    if call.kind != "server" or call.models:
        return False
    return any(llama.option(call, flag) for flag in _ROUTER_FLAGS)


def models_own_flags(words: Sequence[str]) -> tuple[str, ...] | None:
    """Return a model's flags without those that make a router. None if it has none of those."""
    own = tuple(word for use in read_uses(words) if use.name not in _ROUTER_FLAGS for word in use.words)
    if len(own) == len(words):
        return None
    return own


def router_children(router: Command, read: ReadText, draft_prefixes: Sequence[str]) -> dict[str, Command]:
    """Return the server that the router starts for each name: those of the presets, then the folder's.

    Mirrors `server_models::load_models`.
    """
    router = _with_variables_as_flags(router)
    found = {}
    folder = llama.option(router, "--models-dir")
    if folder:
        try:
            found = dict(_models_in_folder(folder, local_path(router.files, folder), tuple(draft_prefixes)))
        except InputError:  # It stands for its models, which cannot be read, so that the rest is judged.
            found = {folder: _Found(settings={_MODEL: folder})}
    is_unlisted = folder in found
    sections: dict[str, dict[str, str]] = {}
    outline = None
    file = llama.option(router, "--models-preset")
    if file:
        ini = parse(read_file(router.files, file, read))
        sections = ini.sections
        outline = ini.outline(Path(file).name)
    shared = sections.pop(SHARED_SECTION, {})

    if outline:
        every_models = [shared | sections.get(name, {}) for name in sections | found]
        outline = _with_startup(outline, router, every_models)

    loaded = [
        name for name in sections | found if (shared | sections.get(name, {})).get(_AT_STARTUP) in TRUE_WORDS
    ]
    at_startup = Company(parts=tuple(loaded))
    servers = {}
    for name in sections | found:
        listed = found.get(name) or _in_cache(name)
        if is_unlisted and not listed.settings:
            listed = _Found(settings={_MODEL: f"{folder}/{name}.gguf"})
        own = sections.get(name, {})
        if not llama.models_in(own):
            own = listed.settings | own
        elif _PROJECTOR in listed.settings:
            own = {_PROJECTOR: listed.settings[_PROJECTOR]} | own
        preset = Preset(own=own, shared=shared, draft=listed.draft, outline=outline)
        models = llama.models_in(own) or llama.models_in(shared)
        conditions = Conditions(member=(at_startup, name), company=at_startup if name in loaded else None)
        servers[name] = router._replace(models=models, preset=preset, conditions=(conditions,))
    return servers


def _with_variables_as_flags(router: Command) -> Command:
    """A build without a router ignores its variables and starts no model. As flags, the rules refuse them."""
    (words,) = router.launches
    environment = dict(router.environment)
    for flag in _ROUTER_FLAGS:
        value = environment.pop(llama.variable_of(flag), None)
        if value and all(use.name != flag for use in read_uses(words)):
            words = (flag, value, *words)
    return router._replace(launches=(words,), environment=environment)


def _with_startup(outline: PresetsOutline, router: Command, models: Sequence[Settings]) -> PresetsOutline:
    """Add what tells how many models the router loads as it starts, and how many it may."""
    values = tuple(settings[_AT_STARTUP] for settings in models if _AT_STARTUP in settings)
    limit = llama.option(router, "--models-max") or ""
    if re.fullmatch(r"[0-9]{1,9}", limit):
        outline = outline._replace(models_max=int(limit))
    return outline._replace(startup_values=values, is_command_known=bool(router.program))


def _in_cache(name: str) -> _Found:
    """A section that is named OWNER/REPO:TAG amends the model that -hf has downloaded under that name."""
    if re.fullmatch(_CACHED_NAME, name):
        return _Found(settings={_REPO: name})
    return _Found(settings={})


def _models_in_folder(
    folder: str, here: str, draft_prefixes: tuple[str, ...]
) -> Iterator[tuple[str, _Found]]:
    """Mirrors `load_from_models_dir`. `here` is the folder's path on this machine."""
    for item in sorted(_listing(here), key=attrgetter("name")):
        path = f"{folder.rstrip('/')}/{item.name}"
        if item.is_dir():
            found = _model_in_subfolder(path, _listing(item.path), draft_prefixes)
            if _MODEL in found.settings:
                yield item.name, found
        elif _is_gguf(item) and "mmproj" not in item.name and not item.name.startswith(draft_prefixes):
            yield item.name.replace(".gguf", ""), _Found(settings={_MODEL: path})


def _model_in_subfolder(
    folder: str, items: Sequence[os.DirEntry[str]], draft_prefixes: tuple[str, ...]
) -> _Found:
    """Pick among the files in the order in which the system lists them, as the router does."""
    settings = {}
    first_shard = None
    draft = None
    for item in filter(_is_gguf, items):
        path = f"{folder}/{item.name}"
        if "mmproj" in item.name:
            settings[_PROJECTOR] = path
        elif item.name.startswith(draft_prefixes):
            draft = draft or path
        elif "-00001-of-" in item.name:
            first_shard = path
        else:
            settings[_MODEL] = path
    if first_shard:
        settings[_MODEL] = first_shard
    return _Found(settings=settings, draft=draft)


def _is_gguf(item: os.DirEntry[str]) -> bool:
    return item.name.endswith(".gguf") and os.path.isfile(item)  # noqa: PTH113 (Path.is_file can raise)


def _listing(folder: str) -> list[os.DirEntry[str]]:
    try:
        return list(os.scandir(folder))
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        message = f"The folder of models cannot be read: {reason}."
        raise InputError("unreadable", message, "Check the path of --models-dir.", folder) from None
