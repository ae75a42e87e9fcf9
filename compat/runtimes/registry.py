"""The user's own runtimes in runtimes.json, and what a runtime's name means without the support table."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from typing import cast

from ..errors import InputError
from ..table.profiles import downstream_names
from ..table.upstream import RegisteredRuntime
from ..util import files
from ..util.formatting import quote

_MAX_SIZE = 1 << 20
_EXAMPLE = '{"mine": {"path": "/opt/llama.cpp"}}'


def registered() -> dict[str, RegisteredRuntime]:
    """The runtimes that `runtimes add` has named. Raises InputError if the file is not usable."""
    file = files.registry_file()
    if not os.path.exists(file):  # noqa: PTH110 (never raises)
        return {}
    from ..sources.text_files import read_text

    text = read_text(file, "list of runtimes", _MAX_SIZE)
    if not text.strip():
        return {}
    try:
        entries = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise _unusable(f"it is not valid JSON ({error})") from None
    if not isinstance(entries, dict):
        raise _unusable("it is not a JSON object")
    return {name: _validated(name, entry) for name, entry in entries.items()}


def save(runtimes: Mapping[str, RegisteredRuntime]) -> None:
    """Replace the list of registered runtimes, whole or not at all."""
    files.write_atomically(files.registry_file(), f"{json.dumps(runtimes, indent=1)}\n".encode())


def _validated(name: str, entry: object) -> RegisteredRuntime:
    if isinstance(entry, str):
        entry = {"path": entry}
    if not isinstance(entry, dict) or not _is_text(entry.get("path")):
        raise _unusable(f'{quote(name)} needs a "path"')
    if entry.get("url") is None:
        entry.pop("url", None)
    elif not _is_text(entry["url"]):
        raise _unusable(f'the "url" of {quote(name)} is not an address')
    return cast(RegisteredRuntime, entry)  # any other keys are the user's, and are saved again


def _is_text(value: object) -> bool:
    return isinstance(value, str) and bool(value.strip()) and "\0" not in value


def _unusable(cause: str) -> InputError:
    fix = f"Fix or delete it. It should look like {_EXAMPLE}."
    return InputError("table", f"{files.registry_file()} cannot be read: {cause}.", fix)


def refuse_empty(text: str, what: str = "runtime's name") -> None:
    """Raise InputError for an empty argument, which is usually an unset shell variable."""
    if not text.strip():
        raise InputError("unknown-runtime", f"The {what} is empty.", "Is a shell variable unset?")


def expand(name: str) -> list[str]:
    """The runtimes that a name stands for: several for `all` and `installed`, otherwise itself."""
    refuse_empty(name)
    if name == "all":
        return ["latest", *downstream_names(), *registered()]
    if name == "installed":
        from ..probe.install import installed

        found = installed()
        if not found:
            message = "No runtime was found on this machine."
            raise InputError("unknown-runtime", message, "Give its path or its build.")
        return [str(path) for path in found]
    return [name]


def chosen_runtime() -> str | None:
    """The user's standing choice of a runtime, if they have made one."""
    return os.environ.get("GGUFCHECK_RUNTIME") or None


def default_runtimes(
    chosen: str | None = None, *, kind: str | None = None, otherwise: Sequence[str] = ("latest",)
) -> list[str]:
    """The runtimes for a launch that names none: `chosen`, $GGUFCHECK_RUNTIME, or those that are installed.

    `kind` is "llama.cpp" or "ollama" if only that can start the launch.
    """
    chosen = chosen or chosen_runtime()
    if chosen and kind != "ollama":
        return expand(chosen)
    from ..probe.install import installed

    return [str(path) for path in installed(kind)] or list(otherwise)


def is_on_disk(name: str) -> bool:
    """Whether a name is registered or is clearly a path. A bare word is not: a folder may be called b9894."""
    if name in registered():
        return True
    before_slash, _, _ = name.partition("/")
    is_version_output = "\n" in name or "version" in before_slash
    return bool(re.search(r"[/\\]|^[.~]", name)) and not is_version_output


def is_cacheable(name: str) -> bool:
    """Whether a name means the same runtime for as long as the support table is unchanged."""
    return not is_on_disk(name) and not os.path.lexists(name)
