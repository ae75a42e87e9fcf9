"""Compose's variables: their expansion in values, and the .env files that define them.

See "Interpolation" and "env_file" in the Compose specification.
"""

import re
from collections import ChainMap
from collections.abc import Mapping

from .base import LaunchFile, check_length, mistake

_DOLLAR = re.compile(r"\$(?:(?P<escaped>\$)|(?P<bare>[A-Za-z_]\w*)|(?P<brace>\{))", re.ASCII)
_BRACED = re.compile(r"(?P<name>[A-Za-z_]\w*)(?:(?P<colon>:?)(?P<operator>[-+?])(?P<word>.*))?", re.DOTALL)
_MAX_NESTING = 20
_DEFINITION = re.compile(
    r"""^[ \t]*(?:export[ \t]+)?(?P<name>[\w.-]+)[ \t]*
    (?:[=:][ \t]*(?:'(?P<single>(?:\\'|[^'])*+)'|"(?P<double>(?:\\.|[^"\\])*+)"|(?P<bare>[^\n]*))|$)""",
    re.MULTILINE | re.DOTALL | re.VERBOSE,
)
_ESCAPES = {r"\n": "\n", r"\r": "\r", r"\t": "\t", r"\"": '"', r"\\": "\\", r"\$": "$$"}


def interpolate(file: LaunchFile, text: str, variables: Mapping[str, str], depth: int = 0) -> str:
    """Expand $NAME, ${NAME}, and the forms with a default, an alternative or an error. `$$` is a dollar."""
    if depth > _MAX_NESTING:
        raise mistake(f"Variables are nested more than {_MAX_NESTING} deep.")
    check_length(len(text))
    file.count(len(text))
    expanded = ""
    position = 0
    while True:
        dollar = _DOLLAR.search(text, position)
        if not dollar:
            return expanded + text[position:]
        expanded += text[position : dollar.start()]
        position = dollar.end()
        if dollar["brace"]:
            end = _closing_brace(text, position)
            expanded += _braced_value(file, text[position:end], variables, depth)
            position = end + 1
        else:
            expanded += dollar["escaped"] or file.value(dollar["bare"], variables)
        check_length(len(expanded))


def _closing_brace(text: str, start: int) -> int:
    depth = 1
    for index in range(start, len(text)):
        depth += {"{": 1, "}": -1}.get(text[index], 0)
        if depth == 0:
            return index
    raise mistake("A `${` is not closed.", "Write `$$` for a dollar sign.")


def _braced_value(file: LaunchFile, content: str, variables: Mapping[str, str], depth: int) -> str:
    match = _BRACED.fullmatch(content)
    if not match:
        raise mistake("A `${...}` is not of a form that Compose knows.", "Write `$$` for a dollar sign.")
    name = match["name"]
    value = file.value(name, variables)
    is_set = bool(value) if match["colon"] else name in variables
    if match["operator"] == "?" and not is_set:
        raise mistake(f"The variable {name} is required, and has no value.", "Set it, or put it in .env.")
    if (match["operator"], is_set) in (("-", False), ("+", True)):
        return interpolate(file, match["word"], variables, depth + 1)
    return value


def read_env_file(file: LaunchFile, path: str, outer: Mapping[str, str]) -> dict[str, str]:
    """Read a .env file. Its values may use the `outer` variables, and those defined above them."""
    defined: dict[str, str] = {}
    file.count(len(outer))
    variables = ChainMap(dict(outer), defined)
    for definition in _DEFINITION.finditer(file.read(path)):
        name = definition["name"]
        if definition["single"] is not None:
            defined[name] = definition["single"].replace(r"\'", "'")
        elif definition["double"] is not None:
            defined[name] = interpolate(file, re.sub(r"\\.", _unescape, definition["double"]), variables)
        elif definition["bare"] is not None:
            value, _, _ = definition["bare"].partition(" #")
            defined[name] = interpolate(file, value.strip(), variables)
        elif name in outer:
            defined[name] = outer[name]
    return file.defined_in(path, defined)


def _unescape(escape: re.Match[str]) -> str:
    return _ESCAPES.get(escape.group(), escape.group())
