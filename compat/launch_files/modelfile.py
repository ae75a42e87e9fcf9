"""Reads an Ollama Modelfile. Mirrors `ParseFile` and `CreateRequest` in Ollama's parser/parser.go."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from ..header.file_names import shard_name
from ..launch.command import Command, ModelArgument, from_folder
from ..launch.parse import named_model
from ..util.formatting import quote
from .base import LaunchFile, PendingEntry, mistake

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
_LOOKS_LIKE_PATH = r"[./\\~]|[A-Za-z]:[/\\]|(?!hf\.co/|huggingface\.co/).*\.(?i:gguf)$"


class _Instruction(NamedTuple):
    name: str
    """In upper case; or for a parameter, its own name."""
    value: str


def entries(file: LaunchFile) -> list[PendingEntry]:
    """List the one model, which is named after the file."""
    call = read(file.text, file.path.parent)
    return [PendingEntry(name=file.path.stem, make_command=lambda: call)]


def read(text: str, folder: Path) -> Command:
    """Return what Ollama would load for a Modelfile in this folder, in llama-server's flags."""
    values = defaultdict(list)
    for instruction in _instructions(text):
        values[instruction.name].append(instruction.value)
    if not values["FROM"]:
        raise mistake("It has no FROM line.", "Add one that names the model.")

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
        kind="ollama",
        models=(_model(model, folder),),
        launches=(tuple(flags),),
        unchecked=tuple(unchecked),
        prompt_format=next(
            (f"the Modelfile's {name}" for name in ("RENDERER", "TEMPLATE") if values[name]), None
        ),
    )


def _instructions(text: str) -> Iterator[_Instruction]:
    lines = enumerate(text.split("\n"), 1)
    for number, line in lines:
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        head = _HEAD.match(line)
        if not head:
            first_word, *_ = line.split()
            message = (
                f"Line {number} starts with {quote(first_word, 20)}, and is no instruction with a value."
            )
            raise mistake(message, 'Put a value of several lines within """.')
        value = _whole_value(line[head.end() :].strip(), lines)
        if value is None:
            raise mistake(
                f"The quote that opens in line {number} is not closed.", "Close it at a line's end."
            )
        name, *parameter = head.group().split()
        if name.upper() == "PARAMETER":
            yield _Instruction(name=parameter[0], value=value)
        else:
            yield _Instruction(name=name.upper(), value=value)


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
    return "\n".join(parts).rstrip().removesuffix(quotes)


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
            if not re.fullmatch(r"[-+]?[0-9]{1,18}", value):
                raise mistake(f"{name} is {quote(value)}, which is not a whole number.", "Write only digits.")
            if int(value) >= 0:  # A negative one leaves the choice to Ollama.
                flags += [flag, value]
    if values.get("use_mmap", ["true"])[-1].lower() in _FALSE:
        flags.append("--no-mmap")
    return flags
