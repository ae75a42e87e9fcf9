"""Reads llama-swap's configuration. Mirrors its `resolveConfigMacros` and `SanitizeCommand`."""

import os
import re
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path

from ..launch.command import Command, local_path
from ..launch.containers import variables
from ..launch.parse import parse_command, split_words
from .base import LaunchFile, PendingEntry, check_length, mistake, substitute
from .yaml_values import Value, as_list, as_mapping, as_text

_DEFAULT_FILE = "config.yaml"
_DEFAULT_START_PORT = 5800
_MAX_MACROS = 1000
_COST_OF_SPLITTING = 8  # times that of expanding a text
_MACRO = re.compile(r"\$\{(?P<name>[A-Za-z0-9_-]+)\}")
_VARIABLE = re.compile(r"\$\{env\.(?P<name>[A-Za-z_]\w*)\}")
_WINDOWS_WORD = re.compile(r'(?:\\"|"(?:\\"|[^"])*"|\S)+')


def config_files(call: Command) -> list[str]:
    """Return the paths of the files that a llama-swap command reads, in order and as it sees them."""
    (words,) = call.launches
    file = _option(words, "config")
    folder = _option(words, "config-dir")
    if not folder:
        return [file or _DEFAULT_FILE]
    in_folder = Path(local_path(call.files, folder)).glob("*")
    files = sorted(f"{folder}/{path.name}" for path in in_folder if path.suffix in (".yml", ".yaml"))
    if file:
        files.insert(0, file)
    return files


def _option(words: Sequence[str], name: str) -> str | None:
    """Return the value of one of llama-swap's own options. Go takes one dash or two, and `=` or a space."""
    value = None
    for word, following in pairwise([*words, ""]):
        flag, equals_sign, attached = word.partition("=")
        if flag in (f"-{name}", f"--{name}"):
            value = attached if equals_sign else following
    return value


def entries(file: LaunchFile, config: Mapping[str, Value], parent: Command) -> list[PendingEntry]:
    """List a configuration's models. `parent` is llama-swap's own command, whose surroundings they get."""
    models = as_mapping(config.get("models"), "`models`")
    macros = _macros(config)
    start_port = as_text(config.get("startPort"), "`startPort`")
    first_port = int(start_port) if re.fullmatch(r"[0-9]{1,5}", start_port) else _DEFAULT_START_PORT
    ports = {name: port for port, name in enumerate(sorted(models), first_port)}
    found = []
    for name, model in models.items():
        built_in = {"PORT": str(ports[name]), "MODEL_ID": name}
        found.append(
            PendingEntry(name=name, make_command=partial(_command, file, model, built_in, macros, parent))
        )
    return found


def _macros(owner: Mapping[str, Value]) -> dict[str, str]:
    macros = as_mapping(owner.get("macros"), "`macros`")
    if len(macros) > _MAX_MACROS:
        raise mistake(f"It has more than the limit of {_MAX_MACROS:,} macros.")
    return {name: as_text(value, f"The macro {name}") for name, value in macros.items()}


def _command(
    file: LaunchFile, value: Value, built_in: dict[str, str], shared: dict[str, str], parent: Command
) -> Command:
    model = as_mapping(value, "A model")
    macros = built_in | shared | _macros(model)
    places = {name: place for place, name in enumerate(macros)}

    def expand(text: str) -> str:
        return _with_variables(file, _with_macros(file, text, macros, places), parent.environment)

    text = expand(_without_comments(as_text(model.get("cmd"), "`cmd`")))
    file.count(_COST_OF_SPLITTING * len(text))
    words = _split(re.sub(r"(?m)\\[ \t]*$", " ", _without_comments(text)))
    if not words:
        raise mistake("It has no `cmd`.", "Give the command that starts the model.")
    assignments = [expand(as_text(item, "An item of `env`")) for item in as_list(model.get("env"))]
    environment = {**parent.environment, **variables(assignments, inherited={})}
    call = parse_command(parent._replace(words=tuple(words), environment=environment), file.read)
    if call.kind == "llama-swap":  # It could be given this very file.
        raise mistake("It starts another llama-swap.", "Check that one's file by itself.")
    return call


def _without_comments(text: str) -> str:
    return "\n".join(line for line in text.split("\n") if not line.lstrip().startswith("#"))


def _with_macros(file: LaunchFile, text: str, macros: Mapping[str, str], places: Mapping[str, int]) -> str:
    """Apply each macro once, the last first. So a macro can use only those before it."""
    limit = len(places)
    while True:
        check_length(len(text))
        file.count(len(text))
        usable = [name for name in _MACRO.findall(text) if places.get(name, limit) < limit]
        if not usable:
            break
        name = max(usable, key=places.__getitem__)
        limit = places[name]
        use = f"${{{name}}}"
        check_length(len(text) + text.count(use) * (len(macros[name]) - len(use)))
        text = text.replace(use, macros[name])
    leftover = _MACRO.search(text)
    if leftover:
        message = f"The macro {leftover.group()} is not defined, so llama-swap refuses the whole file."
        raise mistake(message, "Define it, above any macro that uses it.")
    return text


def _with_variables(file: LaunchFile, text: str, environment: Mapping[str, str]) -> str:
    """Fill in ${env.NAME}."""

    def value_of(match: re.Match[str]) -> str:
        if match["name"] not in environment:
            raise mistake(f"The variable {match['name']} is not set.", "Set it as it is set for llama-swap.")
        return file.value(match["name"], environment)

    return substitute(_VARIABLE, value_of, text)


def _split(text: str) -> list[str]:
    """Split a command by the rules of this system. On Windows a backslash escapes only a double quote."""
    if os.name != "nt":
        return split_words(text)
    return [re.sub(r'\\(")|"', r"\1", word) for word in _WINDOWS_WORD.findall(text)]
