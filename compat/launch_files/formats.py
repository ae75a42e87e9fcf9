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
SHELL_SHEBANG = r"\A#!.*\b(?:ba|da|a|z|k)?sh\b"
_SAMPLE_BYTES = 1 << 16
_NAME_A_MODEL = "It must run a program of llama.cpp, KoboldCpp or `ollama run`, and name a model."
_COMMAND_IN_A_SCRIPT = r"\bllama-(?:server|cli|bench)\S{0,64}+[ \t]++[-\\]"
_COPY_THE_COMMAND = "Check its command with `ggufcheck run --dry-run -r {} -- llama-server FLAGS`."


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
    refusal: tuple[str, str] = ("", "")
    """For a format that is not read: what such a file is called, and how to check what it starts."""
    is_script: bool = False

    def entries(self, file: "LaunchFile") -> "Iterable[PendingEntry]":
        """List a file's entries. Raises InputError if it cannot be understood."""
        if not self.reader:
            form, fix = self.refusal
            raise InputError(
                "bad-launch-file", f"It looks like {form}, which is not read as a launch file.", fix
            )
        found: Iterable[PendingEntry] = import_module(f".{self.reader}", __package__).entries(file)
        return found


SCRIPT = Format(reader="shell", name=r".*\.(?:sh|bash|zsh|command)", text=SHELL_SHEBANG, is_script=True)
PLAN = Format(
    reader=None,
    name=r".*\.toml",
    refusal=("a sweep's plan", "Check it with `ggufcheck sweep`, or add --upgrade-to."),
)
_KUBERNETES = Format(
    reader=None,
    name="",
    text=r"^apiVersion:",
    refusal=("a Kubernetes manifest", _COPY_THE_COMMAND.format("IMAGE")),
)
FORMATS = (
    SCRIPT,
    Format(reader="batch", name=r".*\.(?:bat|cmd)", text=r"(?i)\A@echo off", is_script=True),
    Format(reader="powershell", name=r".*\.ps1", text=r"\A#!.*\bpwsh", is_script=True),
    Format(reader="kcpps", name=r".*\.kcpp[st]", no_model_fix="Choose a model in KoboldCpp, and save again."),
    PLAN,
    _KUBERNETES,
    Format(
        reader=None,
        name=r".*\.(?:container|kube|pod)",
        text=r"^\[Container\]",
        refusal=("a Podman quadlet", _COPY_THE_COMMAND.format("IMAGE")),
    ),
    Format(
        reader=None,
        name=r"(?:.*\.)?(?:docker|container)file(?:[._-](?!.*\.(?:ya?ml|service|ini)$).*)?",
        text=r"\A(?:(?:#|ARG ).*\n|\n)*+FROM[ \t](?s:.*?)^(?:RUN|CMD|ENTRYPOINT|COPY)[ \t]",
        refusal=("a Dockerfile", _COPY_THE_COMMAND.format("IMAGE")),
    ),
    Format(
        reader=None,
        name=r"(?:gnu)?makefile|.*\.mk|\.?justfile",
        text=r"^\.PHONY:",
        refusal=("a Makefile", "Save what `make -n TARGET` prints as a .sh file, and check that."),
    ),
    Format(
        reader=None,
        name=r".*\.(?:py|fish|nu|[mc]?js|rb|pl)",
        text=r"\A#!",
        refusal=("a script in another language", "In it, put `ggufcheck run --` before the runtime."),
    ),
    Format(
        reader="systemd",
        name=r".*\.service",
        text=r"^[ \t]*+\[Service\]",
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
    text = decode_leniently(start)
    if name.endswith((".yml", ".yaml")) and re.search(str(_KUBERNETES.text), text, re.MULTILINE):
        return _KUBERNETES
    for file_format in FORMATS:
        if re.fullmatch(file_format.name, name):
            return file_format
    for file_format in FORMATS:
        if file_format.text and re.search(file_format.text, text, re.MULTILINE):
            return file_format
    return SCRIPT if re.search(_COMMAND_IN_A_SCRIPT, text) else None
