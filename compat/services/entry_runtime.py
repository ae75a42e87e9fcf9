"""Names the runtime that an entry itself asks for: its image's, or its program."""

import os
import re
import shutil
from pathlib import Path

from ..model import InputError
from ..model.command import Command
from ..parsing.local_paths import local_path
from .runtime_resolver import RuntimeResolver

_NAME_IT = "Name the runtime with -r."


def own_runtime(entry: Command, runtimes: RuntimeResolver, default: str = "latest") -> str:
    """Return the name of an entry's own runtime, or `default` if it leaves that open, as presets do.

    Raises InputError if it has one that cannot be identified.
    """
    if not entry.program:
        return "ollama:latest" if entry.kind == "ollama" else default
    if entry.image:
        if not entry.image.runtime:
            image = entry.image.name or "that it builds"
            raise InputError("unknown-runtime", f"The name of the image {image} tells no build.", _NAME_IT)
        runtimes.add_image(entry.image)
        return entry.image.name

    program = str(_program(entry))
    if entry.named_in:
        runtimes.restrict(program, entry.named_in)
    return program


def _program(call: Command) -> Path:
    path = local_path(call.files, call.program)
    if not re.search(r"[/\\]", call.program):
        path = shutil.which(call.program, path=call.environment.get("PATH")) or path
    path = shutil.which(path) or path  # On Windows this adds the extension.
    if not os.path.isfile(path):  # noqa: PTH113 (Path.is_file can raise)
        raise InputError("unknown-runtime", f"The program {call.program} is not on this machine.", _NAME_IT)
    return Path(path).absolute()
