"""Reads an Ollama Modelfile. Mirrors `ParseFile` and `CreateRequest` in Ollama's parser/parser.go."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import NamedTuple

from ..header.file_names import shard_name
from ..launch.command import Command, ModelArgument, from_folder
from ..launch.parse import named_model
from ..launch.words import Word, group_at, joined, traced
from ..util.formatting import closest_match, quote
from .base import LaunchFile, PendingEntry, mistake
from .refusals import Refusals, RefusedError
from .yaml_values import field_kinds

_INSTRUCTIONS = "FROM|ADAPTER|DRAFT|TEMPLATE|SYSTEM|PARAMETER|MESSAGE|LICENSE|RENDERER|PARSER|REQUIRES"
_HEAD = re.compile(
    rf"(?i)[ \t]*(?:(?:PARAMETER|MESSAGE)[ \t]+\w+|(?!PARAMETER|MESSAGE)(?:{_INSTRUCTIONS}))[ \t]+"
)
# The parameters that are numbers and bear on loading, and llama-server's flag for each.
_PARAMETER_FLAGS = {
    "num_ctx": "--ctx-size",
    "num_batch": "--batch-size",
    "num_gpu": "--n-gpu-layers",
    "main_gpu": "--main-gpu",
}
_FALSE = ("0", "f", "false")
_MEANT_BOOLEANS = {"yes": "true", "on": "true", "no": "false", "off": "false"}
_LOOKS_LIKE_PATH = r"[./\\~]|[A-Za-z]:[/\\]|(?!hf\.co/|huggingface\.co/).*\.(?i:gguf)$"
_ROLES = ("system", "user", "assistant")
_VERSION = r"v?\d+(?:\.\d+(?:\.\d+(?:[-+][\w.+-]+)?)?)?"

_LITERAL = r"""(?s:/\*.*?(?:\*/|\Z))|"(?:\\.|[^"\\\n])*+"?|`[^`]*+`?|'(?:\\.|[^'\\\n])'"""
_ACTION = re.compile(rf"\{{\{{(?P<code>(?:{_LITERAL}|(?!\}}\}})[\s\S])*+)(?P<end>\}}\}})?")
_FUNCTION = re.compile(r"(?<![\w.$])[^\W\d]\w*")
_BLOCKS = ("if", "range", "with", "define", "block")
_TEMPLATE_WORDS = (
    *(*_BLOCKS, "else", "end", "template", "break", "continue", "nil", "true", "false"),
    *("and", "or", "not", "eq", "ne", "lt", "le", "gt", "ge", "len", "index", "slice", "call"),
    *("print", "printf", "println", "html", "js", "urlquery"),
    *("json", "currentDate", "yesterdayDate", "toTypeScriptType"),  # Ollama's own
)


class _Values(NamedTuple):
    """What Go's strconv takes for one kind of parameter."""

    go_name: str
    pattern: str
    words: str


_VALUES = {
    "integer": _Values(go_name="int", pattern=r"[-+]?[0-9]{1,18}", words="a whole number"),
    "float": _Values(
        go_name="float", pattern=r"[-+]?(?:\d++\.?\d*+|\.\d++)(?:[eE][-+]?\d++)?", words="a number"
    ),
    "boolean": _Values(
        go_name="bool", pattern="[01tTfF]|true|True|TRUE|false|False|FALSE", words="true or false"
    ),
}


class _Instruction(NamedTuple):
    name: str
    """In upper case."""
    argument: str
    """A parameter's name, or a message's role."""
    value: str


def entries(file: LaunchFile) -> list[PendingEntry]:
    """List the one model, which is named after the file."""
    refusals = Refusals("`ollama create`")
    instructions = []
    with refusals.collecting():
        for instruction in _instructions(file.text):
            with refusals.collecting(instruction.value):
                _check(instruction)
                instructions.append(instruction)
        if not any(instruction.name == "FROM" for instruction in instructions):
            raise RefusedError("It has no FROM line.", "Add one that names the model.", "no FROM line")
    return [refusals.entry(file.path.stem, partial(_command, instructions, file.path.parent))]


def _command(instructions: Iterable[_Instruction], folder: Path) -> Command:
    """Return what Ollama would load for a Modelfile in this folder, in llama-server's flags."""
    values = defaultdict(list)
    for instruction in instructions:
        values[instruction.argument or instruction.name].append(instruction.value)
    if not values["FROM"]:
        raise mistake("It names no model.")

    sources = list(filter(_is_first_shard, values["FROM"])) or values["FROM"]
    model, *projectors = sorted(sources, key=_is_projector)
    flags = _parameter_flags(values)
    unchecked = []
    companions = {"--mmproj": projectors[:1], "--model-draft": values["DRAFT"], "--lora": values["ADAPTER"]}
    for flag, names in companions.items():
        for name in names[-1:]:
            path = from_folder(folder, name)
            if path.endswith(".safetensors") or os.path.isdir(path):  # noqa: PTH112 (never raises)
                unchecked.append(f"{name}, which Ollama converts to GGUF itself.")
            else:
                flags += [flag, path]
    return Command(
        words=(model,),
        kind="ollama",
        models=(_model(str(model), folder),),
        launches=(tuple(flags),),
        unchecked=tuple(unchecked),
        prompt_format=next(
            (f"the Modelfile's {name}" for name in ("RENDERER", "TEMPLATE") if values[name]), None
        ),
    )


def _instructions(text: Word) -> Iterator[_Instruction]:
    lines = enumerate(text.matches("(?m)^.*"), 1)
    for number, line in lines:
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        head = _HEAD.match(line)
        if not head:
            first_word, *_ = line.split()
            message = (
                f"Line {number} starts with {quote(first_word, 20)}, and is no instruction with a value."
            )
            raise RefusedError(message, 'Put a value of several lines within """.', word=line)
        value = _whole_value(line.cut(head.end()).trimmed(), lines)
        if value is None:
            raise RefusedError(
                f"The quote that opens in line {number} is not closed.",
                "Close it at a line's end.",
                word=line,
            )
        name, *argument = group_at(head).matches(r"\S+")
        yield _Instruction(name=name.upper(), argument=joined(argument), value=value)


def _check(instruction: _Instruction) -> None:
    """Raise RefusedError for an instruction that Ollama does not take."""
    name, argument, value = instruction
    if name == "PARAMETER":
        _check_parameter(argument, value)
    elif name == "TEMPLATE":
        _check_template(value)
    elif name == "MESSAGE" and argument not in _ROLES:
        raise RefusedError(f"A MESSAGE has the role {quote(argument)}.", f"Write {' or '.join(_ROLES)}.")
    elif name == "REQUIRES" and not re.fullmatch(_VERSION, value):
        raise RefusedError(f"REQUIRES is {quote(value)}, which is no version.", "Write it as 0.14.0.")


def _check_parameter(name: str, value: str) -> None:
    """Mirrors `FormatParams` in api/types.go."""
    parameters = field_kinds("modelfile")
    if name not in parameters:
        close = closest_match(name.lower(), parameters, likeness=0.75)
        fix = (
            f"Did you mean {close}?"
            if close
            else "Remove it. Ollama's server takes some settings as variables."
        )
        message, prints = f"There is no parameter {quote(name)}.", f"unknown parameter '{name}'"
        raise RefusedError(message, fix, prints, word=name, correction=close)
    (kind,) = parameters[name]
    if kind in _VALUES and not re.fullmatch(_VALUES[kind].pattern, value):
        fix = "Put the comment on a line of its own." if "#" in value else f"Write {_VALUES[kind].words}."
        message = f"{name} is {quote(value)}, which is not {_VALUES[kind].words}."
        prints = f"invalid {_VALUES[kind].go_name} value [{value}]"
        meant = _MEANT_BOOLEANS.get(value.lower()) if kind == "boolean" else None
        raise RefusedError(message, fix, prints, word=value, correction=meant)


def _check_template(template: str) -> None:
    """Find unknown functions and unclosed blocks, as Go's text/template does while it parses."""
    fix = "Write a template of Go's, not one of Jinja's. Or remove TEMPLATE."
    depth = 0
    for action in _ACTION.finditer(template):
        if not action["end"]:
            raise RefusedError("TEMPLATE has a {{ that is not closed.", fix, "template error")
        words = _FUNCTION.findall(re.sub(_LITERAL, " ", action["code"]))
        for word in words:
            if word not in _TEMPLATE_WORDS:
                message = f"TEMPLATE calls {quote(word)}, which is no function of Ollama's templates."
                raise RefusedError(message, fix, f'function "{word}" not defined')
        first = next(iter(words), "")
        depth += (first in _BLOCKS) - (first == "end")
        if depth < 0:
            break
    if depth:
        message = "TEMPLATE has not one {{ end }} for each if, range and with."
        raise RefusedError(message, "Add or remove one.", "template error")


def _whole_value(start: str, lines: Iterator[tuple[int, str]]) -> str | None:
    """Return a value without its quotes, taking more lines up to one that ends in them. None if none does."""
    if not start.startswith('"'):
        return start
    quotes = '"""' if start.startswith('"""') else '"'
    parts = [start.removeprefix(quotes)]
    while not parts[-1].rstrip().endswith(quotes):
        following = next(lines, None)
        if following is None:
            return None
        _, line = following
        parts.append(line)
    value = "\n".join(parts).rstrip().removesuffix(quotes)
    return joined([*traced([value[: len(parts[0])]], start), value[len(parts[0]) :]])


def _is_first_shard(name: str) -> bool:
    shard = shard_name(name)
    return shard is None or shard.number == 1


def _is_projector(name: str) -> bool:
    return "mmproj" in Path(name).name.lower()


def _model(name: str, folder: Path) -> ModelArgument:
    """FROM names a file if there is one, and otherwise a model of Ollama's."""
    path = from_folder(folder, name)
    if os.path.lexists(path) or re.match(_LOOKS_LIKE_PATH, name):
        return ModelArgument(path=path, is_reference=True)
    return named_model(name)


def _parameter_flags(values: Mapping[str, list[str]]) -> list[str]:
    flags = []
    for name, flag in _PARAMETER_FLAGS.items():
        for value in values.get(name, [])[-1:]:
            if int(value) >= 0:  # A negative one leaves the choice to Ollama.
                flags += [flag, str(value)]
    if values.get("use_mmap", ["true"])[-1].lower() in _FALSE:
        flags.append("--no-mmap")
    return flags
