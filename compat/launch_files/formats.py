"""The formats of launch files, and how a file's format is told. A reader is imported when it is needed."""

import os
import re
from collections.abc import Iterable
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ..errors import InputError
from ..sources.text_files import decode_leniently, read_start

if TYPE_CHECKING:
    from .base import LaunchFile, PendingEntry

HF_FLAG = "-hf "
"""How a reference starts that stands for llama-server's own choice among a repo's files."""
_SAMPLE_BYTES = 1 << 16
_NAME_A_MODEL = "It must run a program of llama.cpp, KoboldCpp or `ollama run`, and name a model."
_COMMAND_IN_A_SCRIPT = r"\bllama-(?:server|cli|bench)\S{0,64}+[ \t]++[-\\]"


class Format(NamedTuple):
    """One kind of file that says how models are launched."""

    reader: str | None
    """The module of this folder whose `entries(file)` lists the entries. None if the format is not read."""
    name: str
    """A pattern for the file's name, in lower case."""
    text: str | None = None
    """A pattern for the start of a file whose name tells no format."""
    no_model_fix: str = _NAME_A_MODEL
    """The advice for a file in which no entry starts a model."""

    def entries(self, file: "LaunchFile") -> "Iterable[PendingEntry]":
        """List a file's entries. Raises InputError if it cannot be understood."""
        if self is PLAN:
            fix = "Check it with `ggufcheck sweep`, or add --upgrade-to."
            raise InputError("bad-launch-file", "It looks like a sweep's plan.", fix)
        if not self.reader:
            message = "It is a script, and ggufcheck executes nothing that a file contains."
            raise InputError("shell-script", message, "In it, put `ggufcheck run --` before the runtime.")
        found: Iterable[PendingEntry] = import_module(f".{self.reader}", __package__).entries(file)
        return found


SCRIPT = Format(reader=None, name=r".*\.(?:sh|bash|zsh|bat|cmd|ps1)", text=r"\A#!")
PLAN = Format(reader=None, name=r".*\.toml")
FORMATS = (
    SCRIPT,
    PLAN,
    Format(
        reader="systemd",
        name=r".*\.service",
        text=r"^[ \t]*+\[Service\]",
        no_model_fix=f"{_NAME_A_MODEL} "
        "If it runs a script, put `ggufcheck run --` before the runtime in that.",
    ),
    Format(
        reader="yaml_files",
        name=r".*\.ya?ml",
        text=r"^(?:models|services):|\A\s*+\{(?s:.*)\"(?:cmd|services)\"\s*+:",
    ),
    Format(
        reader="modelfile",
        name=r"modelfile.*|.*[._-]modelfile",
        text=r"(?i)\A(?:[ \t]*+(?:#.*)?\n)*+[ \t]*+(?:FROM|PARAMETER|TEMPLATE|SYSTEM)[ \t]++[^\s=]",
    ),
    Format(
        reader="router_presets",
        name=r".*\.ini",
        text=r"^\[[^\]\n]++\].*+\n(?:[ \t]*+(?:[;#].*)?\n)*+[ \t]*+[\w.-]++[ \t]*+=",
        no_model_fix="Each section needs `model = PATH` or `hf = OWNER/REPO`, with the key in lower case.",
    ),
)


def describes_launches(ref: str) -> bool:
    """Tell whether a reference is a launch file or -hf, rather than only the place of some models."""
    return ref.startswith(HF_FLAG) or launch_file_format(ref) is not None


def launch_file_format(ref: str) -> Format | None:
    """Return the format of the launch file that a reference names, or None if it names anything else."""
    name = Path(ref).name.lower()
    if name.endswith(".gguf") or not os.path.isfile(ref):  # noqa: PTH113 (Path.is_file can raise)
        return None
    start = read_start(Path(ref), _SAMPLE_BYTES)
    if start.startswith(b"GGUF"):
        return None
    for file_format in FORMATS:
        if re.fullmatch(file_format.name, name):
            return file_format
    text = decode_leniently(start)
    for file_format in FORMATS:
        if file_format.text and re.search(file_format.text, text, re.MULTILINE):
            return file_format
    return SCRIPT if re.search(_COMMAND_IN_A_SCRIPT, text) else None
