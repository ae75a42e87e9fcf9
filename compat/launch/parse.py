"""Finds the runtime in a command line, behind any wrappers, and reads what that program would load."""

import json
import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import Any

from ..errors import InputError
from ..table.profiles import profile_of
from . import containers, llama
from .command import Command, ModelArgument, local_path
from .flag_uses import read_uses

_Settings = dict[str, object]
"""Values, named as in KoboldCpp's own argument parser."""

# Patterns of program names, to `Command.kind`. `llama serve` is looked up as llama-serve.
_KINDS = {
    r"koboldcpp.*": "koboldcpp",
    r"ollama": "ollama",
    r"llama-swap.*": "llama-swap",
    r"llama-bench.*": "bench",
    r"llama-serve.*|server": "server",
    r"llama-cli.*": "cli",
    r"llama-mtmd-cli.*": "multimodal",
    r"llama-(?:complet|perplexity|embedding|batched-bench|imatrix|speculative|fit-params).*|main": "tool",
}
_UNIFIED_PROGRAM = "llama"
# The script of llama.cpp's `full` images, and the program that each first argument starts.
_IMAGE_SCRIPT = "tools.sh"
_IMAGE_SCRIPT_PROGRAMS = {
    ("--server", "-s"): "llama-server",
    ("--run", "-r"): "llama-cli",
    ("--run-legacy", "-l"): "llama-completion",
    ("--bench", "-b"): "llama-bench",
    ("--perplexity", "-p"): "llama-perplexity",
}
# These run the command that follows them, on the same files.
_WRAPPERS = (
    r"env|exec|nice|ionice|chrt|taskset|numactl|time|timeout|nohup|stdbuf|caffeinate|tini|python[\d.]*|py"
)
_CONTAINER_ENGINES = ("docker", "podman", "nerdctl")
_SHELLS = ("sh", "bash", "dash", "ash", "zsh")
_STARTS_A_MODEL = (
    r"\b(?:llama[- ](?:serve|cli|bench|swap|mtmd|complet)|koboldcpp|ollama run)[^\s:/]{0,64}+(?:\s|$)"
)
_QUOTED_LITERALLY = r"""'[^']*'|"[^"$`\\]*\""""
_SHELL_SYNTAX = r"[$`;&|<>()*?~#{\n]"
_CHANGE_OF_FOLDER = r"cd +(?P<folder>/[\w./@+-]*) *&&\s*"
_TRAILING_REDIRECTIONS = r"(?: (?:[12&]?>>? *[\w./@+-]+|[12]?>&[12]) *?){1,3}\Z"
_MAX_NESTING = 8
_NO_LOAD = ("-h", "--help", "--usage", "--version", "--list-devices", "--completion-bash", "--cache-list")

ReadText = Callable[[str], str]
"""Returns the text of a file on this machine."""


# Parses KoboldCpp's arguments, or the .kcpps file that replaces them. Mirrors `main` in koboldcpp.py.


def _read_koboldcpp(command: Command, words: Sequence[str], read_text: Callable[[str], str]) -> Command:
    """Fill in the command's model and flags. `read_text` returns the text of a settings file."""
    syntax = profile_of("koboldcpp").command_line
    settings = _parse_arguments(words, syntax)
    if settings.get("config"):
        settings = _read_settings(local_path(command.files, str(settings["config"])), read_text)
    elif _model(settings).lower().endswith(tuple(syntax["settings_extensions"])):
        settings = _read_settings(local_path(command.files, _model(settings)), read_text)

    flags = []
    for name, flag in syntax["settings"].items():
        if settings.get(name):
            flags += [flag, str(settings[name])]
    flags += [flag for name, flag in syntax["switches"].items() if settings.get(name)]
    command = command._replace(launches=(tuple(flags),))
    model = _model(settings)
    if model:
        return command._replace(models=(ModelArgument(path=model),))
    return command


def _model(settings: _Settings) -> str:
    """The model's path, which is empty if none is given."""
    model = settings.get("model_param") or settings.get("model")
    if isinstance(model, list):
        model = next(iter(model), None)
    return str(model or "")


def _parse_arguments(arguments: Sequence[str], syntax: Mapping[str, Any]) -> _Settings:
    words = []
    for argument in arguments:
        if argument.startswith("--"):
            words += argument.split("=", 1)
        else:
            words.append(argument)

    values: _Settings = {}
    for previous, word in pairwise(["", *words]):
        looks_like_model = word.lower().endswith((".gguf", *syntax["settings_extensions"]))
        takes_word = re.search(syntax["flags_with_file"], previous) or not looks_like_model
        if word.startswith("-"):
            if _setting_name(word) in syntax["switches"]:
                values[_setting_name(word)] = True
        elif previous.startswith("-") and takes_word:
            values[_setting_name(previous)] = word
        elif looks_like_model or not previous:
            values.setdefault("model_param", word)
    return values


def _setting_name(flag: str) -> str:
    if flag == "-m":
        return "model"
    return flag.lstrip("-")


def _read_settings(file: str, read_text: Callable[[str], str]) -> _Settings:
    try:
        return dict(json.loads(read_text(file)))
    except (TypeError, ValueError, RecursionError):
        message = "It is not a KoboldCpp settings file."
        raise InputError("unreadable", message, "Save the settings again from KoboldCpp.", file) from None


# Parses the arguments of `ollama run`. Mirrors `runCmd` in Ollama's cmd/cmd.go.


def named_model(name: str) -> ModelArgument:
    """Make the model that Ollama means by a name, such as qwen3:8b or hf.co/OWNER/REPO."""
    *_, last_part = name.split("/")
    if ":" not in last_part:
        name += ":" + profile_of("ollama").command_line["default_tag"]
    return ModelArgument(path=f"ollama:{name}", is_reference=True)


def _read_ollama(command: Command, words: Sequence[str]) -> Command:
    """Fill in the command's model. No other subcommand loads one that is known beforehand."""
    flags_with_value = profile_of("ollama").command_line["flags_with_value"]
    remaining = iter(words)
    if next(remaining, None) == "run":
        for word in remaining:
            if re.search(flags_with_value, word):
                next(remaining, None)
            elif not word.startswith("-"):
                return command._replace(models=(named_model(word),), launches=((),))
    return command._replace(kind="utility")


def parse_command(command: Command, read: ReadText) -> Command:
    """Parse a command line, unless that has been done. `read` is for the files of settings that it names."""
    if command.kind:
        return command
    for _ in range(_MAX_NESTING):
        inner = _started_by(command, read)
        if inner is None:
            break
        command = inner
    program, *words = command.words or ("",)
    if command.image and (not program or program.startswith("-")):
        # Its entrypoint is not known, but an image may be named after its program.
        program, words = command.image.name, list(command.words)
    kind, words = _kind_and_arguments(program, words)
    blank = command._replace(program=program, kind=kind, launches=(tuple(words),))
    if kind == "utility" or any(use.word in _NO_LOAD for use in read_uses(words)):
        return blank._replace(kind="utility")
    if kind == "llama-swap":
        return blank
    if kind == "ollama":
        return _read_ollama(blank, words)
    if kind == "koboldcpp":
        return _read_koboldcpp(blank, words, read)
    if kind == "bench":
        return llama.read_bench(blank, words)
    return llama.read(blank, words)


def _kind_and_arguments(program: str, words: list[str]) -> tuple[str, list[str]]:
    """Tell what a program does, and return its arguments without the subcommand that decides that."""
    name = _program_name(program)
    subcommand, *arguments = words or [""]
    if name == _UNIFIED_PROGRAM:
        return _kind(f"llama-{subcommand}") or "utility", arguments
    if name == _IMAGE_SCRIPT:
        for options, started in _IMAGE_SCRIPT_PROGRAMS.items():
            if subcommand in options:
                return _kind_and_arguments(started, arguments)
    return _kind(name) or "unknown", words


def _started_by(command: Command, read: ReadText) -> Command | None:
    """Return the command that a wrapper, container engine or shell starts. None for any other program."""
    name = _program_name(next(iter(command.words), ""))
    if name in _CONTAINER_ENGINES:
        return containers.started_by(command, read)
    if name in _SHELLS:
        return _started_by_shell(command)
    if re.fullmatch(_WRAPPERS, name):
        return _started_by_wrapper(command)
    return None


def _started_by_wrapper(command: Command) -> Command | None:
    environment = dict(command.environment)
    for index, word in enumerate(command.words):
        if re.match(r"\w+=", word):  # As in `env NAME=VALUE llama-server`.
            name, _, value = word.partition("=")
            environment[name] = value
        elif "=" not in word and _is_known_program(word):
            return command._replace(words=command.words[index:], environment=environment)
    return None


def _started_by_shell(command: Command) -> Command | None:
    """Read `sh -c SCRIPT`, if the script is one plain command. It may follow `cd`, or be redirected."""
    script = _shell_script(command.words)
    if not re.search(_STARTS_A_MODEL, script):
        return None
    script = re.sub(_TRAILING_REDIRECTIONS, "", script)
    change_of_folder = re.match(_CHANGE_OF_FOLDER, script)
    if change_of_folder:
        script = script[change_of_folder.end() :]
        command = command._replace(files=command.files._replace(folders=(change_of_folder["folder"],)))
    if re.search(_SHELL_SYNTAX, re.sub(_QUOTED_LITERALLY, "", script)):
        message = "The runtime is started by a shell script, whose effect is known only once it runs."
        raise InputError("shell-script", message, "Put `ggufcheck run --` before the runtime in the script.")
    return command._replace(words=("env", *split_words(script)))


def _shell_script(words: Sequence[str]) -> str:
    for index, word in enumerate(words[:-1]):
        if re.fullmatch(r"-[a-z]*c[a-z]*", word):
            return words[index + 1].replace("\\\n", "").strip()
    return ""


def split_words(text: str) -> list[str]:
    """Split a command as a POSIX shell does, but expand nothing. Raises InputError if that fails."""
    try:
        return shlex.split(text)
    except ValueError:
        message = "The command has a quote that is not closed, or ends in a backslash."
        raise InputError("bad-launch-file", message, "Close the quote, or remove it.") from None


def is_container_engine(program: str) -> bool:
    """Tell whether a program is Docker or one of its like."""
    return _program_name(program) in _CONTAINER_ENGINES


def is_unified_program(program: str) -> bool:
    """Tell whether a program is `llama`, whose first argument picks the tool."""
    return _program_name(program) == _UNIFIED_PROGRAM


def _is_known_program(word: str) -> bool:
    name = _program_name(word)
    return name in (_UNIFIED_PROGRAM, *_CONTAINER_ENGINES, *_SHELLS) or _kind(name) is not None


def _program_name(path: str) -> str:
    *_, name = re.split(r"[/\\]", path)
    return name.lower().removesuffix(".exe")


def _kind(name: str) -> str | None:
    for pattern, kind in _KINDS.items():
        if re.fullmatch(pattern, name):
            return kind
    return None
