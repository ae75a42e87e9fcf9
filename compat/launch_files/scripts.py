"""Follows a command into the scripts that it starts, and tells which of their commands may start a model."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

from ..errors import InputError
from ..launch.command import Command, inline_text, local_path
from ..launch.parse import (
    is_container_engine,
    is_other_program,
    is_runtime,
    is_wrapper,
    mentions_a_model,
    parse_command,
    program_name,
    shell_of,
)
from ..launch.words import Word, cause_in, joined
from ..sources.text_files import decode_leniently, read_start
from ..util.formatting import quote
from ..util.secrets import MASK
from .base import MAX_FILE_BYTES, LaunchFile, mistake
from .formats import SHELL_SHEBANG

MAX_SCRIPT_NESTING = 8
_USE_RUN = "Put `ggufcheck run --` before the runtime, where that is started."
_READERS = {".bat": "batch", ".cmd": "batch", ".ps1": "powershell", ".sh": "shell", ".bash": "shell"}
# Of each shell: any option, that which gives the script's text, and one that takes a value.
_SHELL_OPTIONS = {
    "shell": (r"[-+][\w-]*", r"-[a-z]*c[a-z]*", r"[-+][a-z]*[oO]|--rcfile|--init-file"),
    "batch": (r"/\w(?::\w+)?", r"(?i)/[ck]", ""),
    "powershell": (r"-\w+", r"(?i)-c|-command", r"(?i)-(?:ex|ep|win)\w*"),
}
_OTHER_SCRIPT = r"(?i).*\.(?:py|[mc]?js|ts|rb|pl|fish|nu)"
_RELATIVE_FILE = r"(?i)(?![/-]|\w+:).*\.(?:gguf|jinja|ini|json|txt|gbnf|ya?ml|kcpps)"


class _Script(NamedTuple):
    """A script as a command starts it."""

    reader: str
    """The module whose `commands` lists what it starts."""
    text: Word
    arguments: list[str]
    """Its own name, and then its arguments."""
    environment: Mapping[str, str]


def launches(command: Command, file: LaunchFile, around: tuple[_Script, ...] = ()) -> list[Command]:
    """List the parsed commands of runtimes that a command leads to, in the order of running.

    One that may start a model, but cannot be read, has a `doubt`. `around` are the scripts that led to it.
    """
    try:
        call = parse_command(command, file.read)
    except InputError as error:
        doubt = _unknown_value(*command.words, *command.files.folders)
        if not doubt and not around:
            raise
        return [doubted(command, doubt or _doubt(str(error), _USE_RUN))]
    if call.kind == "utility" or is_other_program(call):
        file.commands.append(call)
        return []
    if call.kind == "unknown":
        return _behind(call, file, around)
    doubt = _unknown_value(*_what_matters(call)) or call.doubt
    return [doubted(call, doubt) if doubt else call]


def _behind(call: Command, file: LaunchFile, around: tuple[_Script, ...]) -> list[Command]:
    """The launches behind a program that is no runtime."""
    doubt = _unknown_value(call.program, call.image.name if call.image else "")
    if doubt:
        return [doubted(call, call.doubt or doubt)]
    try:
        script = _script(call, file)
    except InputError as error:
        if call.image and not _shows_a_model(call):
            return []  # such as a database's own entrypoint
        message = f"It starts a script that cannot be read. {error.ref or call.program}: {error.message}"
        return [doubted(call, _unknown_value(*call.words, *call.files.folders) or _doubt(message, _USE_RUN))]
    if script:
        return [] if script in around else _in_script(call, file, (*around, script))
    file.commands.append(call)
    if not _shows_a_model(call) and not _may_hide_a_model(call, is_entry=not around):
        return []
    is_named = call.program and not (call.image and call.program == call.image.name)
    subject = quote(program_name(call.program)) if is_named else "Its image"
    message = f"{subject} may start a model, and ggufcheck cannot see through it."
    doubt = _unknown_value(*call.words) if is_wrapper(call.program) else None
    return [doubted(call, doubt or _doubt(message, _USE_RUN))]


def _in_script(call: Command, file: LaunchFile, around: tuple[_Script, ...]) -> list[Command]:
    """The launches in the last of some scripts."""
    if len(around) > MAX_SCRIPT_NESTING:
        raise mistake(f"Its scripts start each other deeper than the limit of {MAX_SCRIPT_NESTING}.")
    reader, text, arguments, environment = around[-1]
    file.has_scripts = True
    parent = Command(
        environment=environment,
        files=call.files,
        image=call.image,
        unchecked=call.unchecked,
        named_in=(*call.named_in, *([text.place.file] if text.place else [])),
    )
    found: list[Command] = []
    said = set()
    for command in import_module(f".{reader}", __package__).commands(file, text, arguments, parent):
        is_sure_launch = any(map(is_runtime, command.words))
        for launch in launches(command._replace(doubt=command.doubt or call.doubt), file, around):
            if not launch.doubt or is_sure_launch or launch.doubt.message not in said:
                found.append(launch)
            said.add(launch.doubt.message if launch.doubt else "")
    if not found and _has_a_launch(text):
        message = "As it is started here, the script ends without starting a model."
        fix = "Set the variables that it expects, or give its arguments after `--`."
        return [doubted(call, _doubt(message, fix))]
    return found


def _has_a_launch(text: str) -> bool:
    """Whether a script names a runtime and a model, outside its comments."""
    code = re.sub(r"(?im)^[ \t]*+(?:#|::|@?rem\b).*", "", text)
    names_a_model = re.search(r"\s(?:-m|--model|-hf|--hf-repo|--models-\w+)\s|ollama run", code)
    return names_a_model is not None and mentions_a_model(code)


def _script(call: Command, file: LaunchFile) -> _Script | None:
    """The script that a command runs, if it runs one."""
    reader = shell_of(call.program)
    words = list(call.words)
    if reader and words and words[0] == call.program:
        is_inline, words = _shell_arguments(reader, words[1:])
        if is_inline and reader == "shell":
            return _Script(reader, Word.of(words[0]), words[1:] or [call.program], call.environment)
        if is_inline:
            text = joined(text for word in words for text in (_requoted(word, words), " "))
            return _Script(reader, text, [""], call.environment)
    elif call.program not in words[:1] or not re.search(r"[/\\.]", call.program):
        return None
    path = words[0]
    reader = reader or _READERS.get(Path(path).suffix.lower())
    inline = inline_text(call.files, path)
    if inline is not None:
        return _Script(reader or "shell", Word.of(inline), words, call.environment)
    if not reader and not re.match(SHELL_SHEBANG, _start_of(call, path)):
        return None
    here = local_path(call.files, path)
    own_name = path if call.files.mounts is not None else os.path.abspath(here)  # noqa: PTH100
    return _Script(reader or "shell", file.read(here), [own_name, *words[1:]], call.environment)


def _shell_arguments(reader: str, words: list[str]) -> tuple[bool, list[str]]:
    """Whether a shell is given its script's text, and its words after its own options."""
    option, gives_text, takes_value = _SHELL_OPTIONS[reader]
    is_inline = False
    while words and re.fullmatch(option, words[0]):
        is_inline |= re.fullmatch(gives_text, words[0]) is not None
        words = words[2:] if re.fullmatch(takes_value, words[0]) else words[1:]
    if not words:
        raise InputError("unreadable", "It reads its commands from its input.")
    return is_inline, words


def _requoted(word: str, words: list[str]) -> str:
    return joined(['"', word, '"']) if " " in word and len(words) > 1 else word


def _start_of(call: Command, path: str) -> str:
    with suppress(InputError):
        return decode_leniently(read_start(Path(local_path(call.files, path)), MAX_FILE_BYTES))
    return ""


def _shows_a_model(call: Command) -> bool:
    """Whether its words or its container name a runtime or a model."""
    if call.image and (
        call.image.entrypoint or mentions_a_model(" ".join([call.image.name, *call.environment]))
    ):
        return True
    return mentions_a_model(" ".join(call.words))


def _may_hide_a_model(call: Command, *, is_entry: bool) -> bool:
    """Whether a program whose words name no model may start one all the same."""
    if is_wrapper(call.program) and cause_in(*call.words[1:5]):
        return True
    if call.image:
        return is_entry and call.files.mounts is None  # a toolbox or the like, whose name tells nothing
    if is_container_engine(call.program) or "compose" in program_name(call.program):
        return is_entry or "up" in call.words
    for script in (word for word in call.words if re.fullmatch(_OTHER_SCRIPT, word)):
        text = _start_of(call, script)
        return is_entry or not text or mentions_a_model(text)
    is_beside = call.program.startswith(".") and not _start_of(call, call.program)
    return is_entry or is_beside


def _what_matters(call: Command) -> Iterator[str]:
    """The texts on which the verdict of a runtime's command depends."""
    yield call.program
    yield call.image.name if call.image else ""
    yield from call.words[1:]
    yield from (value for name, value in call.environment.items() if name.startswith("LLAMA_ARG_"))
    yield from (text or "" for mount in call.files.mounts or () for text in (mount.source, mount.target))
    has_relative_paths = any(re.fullmatch(_RELATIVE_FILE, word) for word in call.words)
    if has_relative_paths or re.match(r"[^/].*/", call.program):
        yield from call.files.folders


def _unknown_value(*texts: str) -> InputError | None:
    cause = cause_in(*texts)
    if cause is None:
        return None
    if cause.isidentifier():
        message = f"It depends on the variable {cause}, whose value only running the script would tell."
        return _doubt(message, f"Set {cause} in the environment, and check again.")
    fix = "Give the script's arguments after `--`." if "argument" in cause else _USE_RUN
    return _doubt(f"It depends on {cause}, which only running the script would tell.", fix)


def _doubt(message: str, fix: str) -> InputError:
    return InputError("shell-script", message, fix)


def doubted(call: Command, doubt: InputError | None) -> Command:
    """The entry for a command of which it cannot be told what it starts. It leaves its program open."""
    kind = call.kind if call.kind in ("ollama", "koboldcpp") else "server"
    return Command(
        words=call.words, environment=call.environment, kind=kind, name=call.name, file=call.file, doubt=doubt
    )


def only_launch(call: Command, read_text: Callable[[str], str]) -> Command:
    """See through `sh -c` in a command that is about to be run, if it starts one runtime."""
    if not shell_of(call.program) or not mentions_a_model(" ".join(call.words)):
        return call
    found = launches(call, LaunchFile(Path("-").absolute(), read_text))
    if len(found) > 1:
        raise _doubt("The shell starts several models.", _USE_RUN)
    launch = next(iter(found), call)
    if launch.doubt:
        raise launch.doubt
    return launch._replace(token=None) if launch.token == MASK else launch
