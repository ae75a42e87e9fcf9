"""Writes LLAMA_ARG_* variables, config.ini and presets as the flags that they stand for on one build.

What a build does not know is left out, as the build leaves it out.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from ..model.presets import Settings
from .build_flags import Flag, FlagSet
from .flag_uses import read_uses
from .llama import SOURCES, VARIABLE_PREFIX

# As `is_truthy` and `is_falsey` in common/arg.cpp. Any other word is neither.
TRUE_WORDS = ("on", "enabled", "true", "1")
_FALSE_WORDS = ("off", "disabled", "false", "0")
_NEGATED_PREFIX = f"{VARIABLE_PREFIX}NO_"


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
    names = sorted(name for name in environment if name.startswith(VARIABLE_PREFIX))
    for name in names:
        flag = flags.find(name)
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
    return flag.name not in SOURCES and not flag.presets_only


def _pair_negated_by(flags: FlagSet, variable: str) -> Flag | None:
    if not variable.startswith(_NEGATED_PREFIX):
        return None
    flag = flags.find(VARIABLE_PREFIX + variable.removeprefix(_NEGATED_PREFIX))
    if flag and flag.opposite:
        return flag
    return None
