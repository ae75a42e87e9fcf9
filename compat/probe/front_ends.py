"""Asks an installed Ollama or KoboldCpp for its release."""

import os
import re
from contextlib import suppress
from pathlib import Path

from ..errors import InputError
from ..util.files import open_regular
from . import child

_PRINTED_VERSIONS = {
    "ollama": r"version is (?P<version>\S+)",
    "koboldcpp": r"(?m)^v?(?P<version>\d+\.[\d.]+)\s*$",
}
_VERSION_IN_SOURCE = r'(?m)^KcppVersion = "(?P<version>[\d.]+)'
_OWN_HOST = r"(?:\w+://)?(?:localhost|127[\d.]+|0\.0\.0\.0|\[?::1?\]?)?(?::\d+)?/?"
_MAX_SOURCE_BYTES = 8 << 20


def front_end_name(program: Path) -> str | None:
    """The runtime that a file is named after, if it is one of these."""
    if not program.is_file():
        return None
    if program.stem == "ollama":
        return "ollama"
    if program.name.lower().startswith("koboldcpp"):
        return "koboldcpp"
    return None


def serves_elsewhere(name: str) -> bool:
    """Tell whether the program is only the client of a server that may be on another machine."""
    return name == "ollama" and not re.fullmatch(_OWN_HOST, os.environ.get("OLLAMA_HOST", "").strip())


def must_be_run(program: Path) -> bool:
    """Tell whether only running the program tells its release. KoboldCpp's source states it."""
    return program.suffix != ".py"


def release_of(program: Path, name: str) -> str:
    """Return the runtime's name with its version, such as ollama:0.12.8. Raises InputError without one."""
    found = None
    with suppress(OSError):
        if must_be_run(program):
            found = re.search(_PRINTED_VERSIONS[name], child.run([program.absolute(), "--version"]).log)
        else:
            with open_regular(program) as file:
                source = file.read(_MAX_SOURCE_BYTES) or b""
            found = re.search(_VERSION_IN_SOURCE, source.decode("latin-1"))
    if not found:
        message = f"{program} does not report its version."
        raise InputError("unknown-runtime", message, f"Name it with -r {name}:VERSION.")
    return f"{name}:{found['version'].rstrip('.')}"
