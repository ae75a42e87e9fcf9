"""Finds the runtime in a command line, behind any wrappers, and reads what that program would load."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import Any

from ..errors import InputError
from ..table.profiles import profile_of
from . import containers, llama
from .command import Command, ModelArgument, Package, local_path
from .flag_uses import read_uses
from .words import Word, assigned, assignment, group_at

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
    r"llama-complet.*": "completion",
    r"llama-perplexity.*": "perplexity",
    r"llama-embedding.*": "embedding",
    r"llama-(?:batched-bench|imatrix|speculative|fit-params).*|main": "tool",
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
_PYTHON = r"python[\d.]*|py"
# These run the command that follows them, on the same files. Each has the pattern of its options whose
# value is a name, which could be taken for a program's.
_WRAPPERS = {
    r"nice|ionice|chrt|taskset|numactl|time|timeout|nohup|setsid|stdbuf|unbuffer|caffeinate": "",
    r"tini|dumb-init|prime-run|gamemoderun|systemd-inhibit": r"--wh[oy]",
    r"ggufcheck": "",
    _PYTHON: "",
    r"env|exec": r"-[au]",
    r"sudo|doas": r"-[A-Za-z]*[ug]|--user|--group",
    r"screen": r"-[A-Za-z]*[St]|-Logfile",
    r"toolbox": r"-c|--container",
    r"distrobox|distrobox-enter": r"enter|-n|--name|distrobox-enter",
}
_CHANGES_MORE = r"-C|--chdir.*|-S|--split-string.*"
_SHARING_CONTAINERS = ("toolbox", "distrobox", "distrobox-enter")
"""Their containers see the user's files, but have programs of their own."""
_CONTAINER_ENGINES = ("docker", "podman", "nerdctl")
_SHELLS = {
    **dict.fromkeys(("sh", "bash", "dash", "ash", "ksh", "zsh"), "shell"),
    **dict.fromkeys(("powershell", "pwsh"), "powershell"),
    "cmd": "batch",
}
_SCRIPT = r"(?i).*\.(?:sh|bash|bat|cmd|ps1)"
_NAMES_A_MODEL = (
    r"(?i)\b(?:llama[- ](?:serve|cli|bench|swap|mtmd|complet)|koboldcpp|ollama run)[^\s:/]{0,64}+(?:\s|$)"
    r"|\.gguf\b|\s-hf\s|\bllama[._-]?cpp(?![/\\])|\bLLAMA_ARG_"
)
# Programs that start no model of llama.cpp, whatever their arguments name.
_OTHER_PROGRAMS = (
    r"true|false|echo|printf|cat|tee|ls|cp|mv|rm|ln|mkdir|touch|chmod|chown|stat|du|df|file|find|head|tail"
    r"|wc|sort|cut|tr"
    r"|[ef]?grep|rg|sed|awk|jq|dirname|basename|realpath|readlink|\w+sum|tar|unzip|test|sleep|wait|ps|lsof|ldd"
    r"|p?kill|killall|pgrep|pidof|which|type|command|logger|notify-send|systemctl|journalctl|tasklist|taskkill"
    r"|curl|wget|aria2c|rsync|scp|git|hf|huggingface-cli|cmake|ninja|pip3?|apt|apt-get|brew|dnf|install"
    r"|llama-(?:quantize|gguf.*|tokenize)|quantize|convert[\w-]*\.py"
    r"|vllm.*|sglang.*|mlx_lm.*|tabbyapi|whisper.*|sd|sd-server|sd-cli|comfyui|kokoro.*|open-webui|nginx|caddy"
)
_MAX_NESTING = 8
_JSON_FIELD = r'"(?P<name>\w++)"\s*+:\s*+(?P<value>"(?:\\.|[^"\\])*+"|[\w.-]++)'
_NO_LOAD = ("-h", "--help", "--usage", "--version", "--list-devices", "--completion-bash", "--cache-list")

ReadText = Callable[[str], str]
"""Returns the text of a file on this machine."""


# Parses KoboldCpp's arguments, or the .kcpps file that replaces them. Mirrors `main` in koboldcpp.py.


def _read_koboldcpp(command: Command, words: Sequence[str], read_text: Callable[[str], str]) -> Command:
    """Fill in the command's model and flags. `read_text` returns the text of a settings file."""
    syntax = profile_of("koboldcpp").command_line
    settings = _parse_arguments(words, syntax)
    written: dict[str, Word] = {}
    if settings.get("config"):
        settings, written = _read_settings(local_path(command.files, str(settings["config"])), read_text)
    elif _model(settings).lower().endswith(tuple(syntax["settings_extensions"])):
        settings, written = _read_settings(local_path(command.files, _model(settings)), read_text)

    flags = []
    for name, flag in syntax["settings"].items():
        if settings.get(name):
            flags += [flag, str(settings[name])]
    flags += [flag for name, flag in syntax["switches"].items() if settings.get(name)]
    names = {flag: name for name, flag in (syntax["settings"] | syntax["switches"]).items()}
    command = command._replace(launches=(tuple(flags),), setting_names=names, settings=written)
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


def _read_settings(file: str, read_text: Callable[[str], str]) -> tuple[_Settings, dict[str, Word]]:
    """Return the values, and the JSON in which the plain ones are written."""
    try:
        text = read_text(file)
        settings = dict(json.loads(text))
    except (TypeError, ValueError, RecursionError):
        message = "It is not a KoboldCpp settings file."
        raise InputError("unreadable", message, "Save the settings again from KoboldCpp.", file) from None
    fields = re.finditer(_JSON_FIELD, text)
    return settings, {
        field["name"]: assigned(group_at(field, "name"), group_at(field, "value")) for field in fields
    }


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


# Any command line: which program it starts, and behind which wrappers.


def parse_command(command: Command, read: ReadText) -> Command:
    """Parse a command line, unless that has been done. `read` is for the files of settings that it names."""
    if command.kind:
        return command
    for _ in range(_MAX_NESTING):
        inner = _started_by(command, read)
        if inner is None:
            break
        command = inner
    program, *words = map(str, command.words or ("",))  # only `words` itself keeps where they are written
    if command.image and (not program or program.startswith("-")):
        # Its entrypoint is not known, but an image may be named after its program.
        program, words = command.image.name, list(map(str, command.words))
    kind, words = _kind_and_arguments(program, words)
    blank = command._replace(program=program, kind=kind, launches=(tuple(words),))
    asks_for_help = not shell_of(program) and any(use.word in _NO_LOAD for use in read_uses(words))
    if kind == "utility" or asks_for_help:
        return blank._replace(kind="utility")
    if kind == "llama-swap":
        return blank
    if kind == "ollama":
        return _read_ollama(blank, words)
    if shell_of(program):
        return blank
    if kind == "koboldcpp":
        return _read_koboldcpp(blank, words, read)
    if kind == "bench":
        return llama.read_bench(blank, words)
    return llama.read(blank, words)


def _kind_and_arguments(program: str, words: list[str]) -> tuple[str, list[str]]:
    """Tell what a program does, and return its arguments without the subcommand that decides that."""
    name = program_name(program)
    subcommand, *arguments = words or [""]
    if name == _UNIFIED_PROGRAM:
        return _kind(f"llama-{subcommand}") or "utility", arguments
    if re.fullmatch(_SCRIPT, name) and name != _IMAGE_SCRIPT and not name.startswith("koboldcpp"):
        return "unknown", words  # such as llama-server.sh
    if name == _IMAGE_SCRIPT:
        for options, started in _IMAGE_SCRIPT_PROGRAMS.items():
            if subcommand in options:
                return _kind_and_arguments(started, arguments)
    return _kind(name) or "unknown", words


def _started_by(command: Command, read: ReadText) -> Command | None:
    """Return the command that a wrapper, container engine or shell starts. None for any other program."""
    name = program_name(next(iter(command.words), ""))
    if name in _CONTAINER_ENGINES:
        return containers.started_by(command, read)
    for wrapper, options in _WRAPPERS.items():
        if re.fullmatch(wrapper, name):
            return _started_by_wrapper(command, name, options)
    return None


def _started_by_wrapper(command: Command, wrapper: str, options_with_name: str) -> Command | None:
    environment = dict(command.environment)
    keeps_variables = any(re.fullmatch(r"-\w*E\w*|--preserve-env.*", word) for word in command.words[:4])
    if wrapper in ("sudo", "doas", "toolbox") and not keeps_variables:
        environment = {name: value for name, value in environment.items() if not name.startswith("LLAMA_")}
    if wrapper in _SHARING_CONTAINERS:
        command = command._replace(image=Package(name=f"of the {wrapper}"))
    words = command.words
    if wrapper == "ggufcheck" and ("run" not in words or "--dry-run" in words):
        return None
    first = words.index("--") if re.match("distrobox|ggufcheck", wrapper) and "--" in words else 0
    for index, (previous, word) in enumerate(pairwise([wrapper, *words[first + 1 :]]), first + 1):
        if wrapper == "env" and re.fullmatch(_CHANGES_MORE, word):
            return None
        if wrapper == "env" and word in ("-i", "--ignore-environment"):
            environment = {}
        elif not first and options_with_name and re.fullmatch(options_with_name, previous):
            if (wrapper, previous) == ("env", "-u"):
                environment.pop(word, None)
        elif re.match(r"\w+=", word):  # As in `env NAME=VALUE llama-server`.
            environment.update([assignment(word)])
        elif "=" not in word and _is_known_program(
            word, may_be_a_value=previous.startswith("-") and previous != "-m"
        ):
            return command._replace(words=words[index:], environment=environment)
    return None


def shell_of(program: str) -> str | None:
    """Return the language that a program reads, if it is one of shell, batch and powershell."""
    return _SHELLS.get(program_name(program))


def mentions_a_model(text: str) -> bool:
    """Tell whether a text names a runtime or a model."""
    return re.search(_NAMES_A_MODEL, text) is not None


def is_runtime(program: str) -> bool:
    """Tell whether a program's name is that of a runtime."""
    return is_unified_program(program) or _kind(program_name(program)) is not None


def is_wrapper(program: str) -> bool:
    """Tell whether a program does nothing but start another, which its words name."""
    return any(re.fullmatch(wrapper, program_name(program)) for wrapper in _WRAPPERS if wrapper != _PYTHON)


def is_other_program(command: Command) -> bool:
    """Tell whether a parsed command plainly starts something else than a model on a known runtime."""
    if is_container_engine(command.program):
        return not {"run", "exec", "up", "start"}.intersection(command.words)
    name = program_name(command.program)
    if name == "ggufcheck":
        return "run" not in command.words or "--dry-run" in command.words
    if name in ("find", "systemctl") and {"-exec", "start", "restart"}.intersection(command.words):
        return False
    return re.fullmatch(_OTHER_PROGRAMS, name) is not None


def is_container_engine(program: str) -> bool:
    """Tell whether a program is Docker or one of its like."""
    return program_name(program) in _CONTAINER_ENGINES


def is_unified_program(program: str) -> bool:
    """Tell whether a program is `llama`, whose first argument picks the tool."""
    return program_name(program) == _UNIFIED_PROGRAM


def _is_known_program(word: str, *, may_be_a_value: bool) -> bool:
    name = program_name(word)
    patterns = (
        *_CONTAINER_ENGINES,
        *_SHELLS,
        *_WRAPPERS,
        _SCRIPT,
        *([] if may_be_a_value else [_OTHER_PROGRAMS]),
    )
    return is_runtime(word) or any(re.fullmatch(pattern, name) for pattern in patterns)


def program_name(path: str) -> str:
    """Return the name of a program in lower case, without its folder and .exe."""
    *_, name = re.split(r"[/\\]", path)
    return name.lower().removesuffix(".exe")


def _kind(name: str) -> str | None:
    for pattern, kind in _KINDS.items():
        if re.fullmatch(pattern, name):
            return kind
    return None
