"""Parses llama.cpp's INI files: the router's presets, and config.ini.

Mirrors `parse_ini_from_file` in common/preset.cpp. Python's configparser has other rules for comments,
indentation and repeated sections.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from ..model.presets import PresetKey, PresetsOutline

SHARED_SECTION = "*"
DEFAULT_SECTION = "default"
"""The section of the keys that stand before any heading."""

_HEADING = re.compile(r"\[(?:[ \t](?!\]))*+(?P<name>[^\]]+)\][ \t]*(?:[;#].*)?")
_SETTING = re.compile(r"(?P<key>[A-Za-z_][A-Za-z0-9_.-]*)[ \t]*=(?P<value>[^;#]*)(?:[;#].*)?")
_LINE = re.compile(r".*")
_HEADING_OR_LINE = re.compile(r"(?:\[[^\]]*\])?.*")
_RESERVED_KEY = "version"


class Ini(NamedTuple):
    """A parsed file."""

    sections: dict[str, dict[str, str]]
    bad_line: int | None
    """The number of the first line that llama.cpp cannot parse. It then refuses the whole file."""

    def outline(self, name: str) -> PresetsOutline:
        """Leave out the values. `name` is the file's."""
        keys = [
            PresetKey(section=section, key=key)
            for section, settings in self.sections.items()
            for key in settings
        ]
        return PresetsOutline(name=name, keys=tuple(keys), bad_line=self.bad_line)


def parse(text: str) -> Ini:
    """Parse a file. A bad line is read as it was probably meant, so that the models can still be listed."""
    sections: dict[str, dict[str, str]] = {}
    section = DEFAULT_SECTION
    bad_lines = []
    for number, line in _lines(text):
        content = line.lstrip(" \t")
        if not content or content.startswith((";", "#")):
            continue
        heading = _HEADING.fullmatch(content)
        setting = _SETTING.fullmatch(content.lstrip("-"))
        if heading:
            section, _, _ = heading["name"].partition("\n")  # Further lines of it could hold a secret.
            sections[section] = {}  # A repeated section replaces the earlier one.
        elif setting and setting["key"] != _RESERVED_KEY:
            sections.setdefault(section, {})[setting["key"]] = setting["value"].strip(" \t")
        if not _HEADING.fullmatch(line) and not _SETTING.fullmatch(line):
            bad_lines.append(number)
    return Ini(sections=sections, bad_line=min(bad_lines, default=None))


def _lines(text: str) -> Iterator[tuple[int, str]]:
    """Yield the numbered lines. A heading that is not closed takes in all up to the next `]`."""
    number = 1
    last_bracket = text.rfind("]")
    position = 0
    while position < len(text):
        pattern = _HEADING_OR_LINE if position < last_bracket else _LINE
        line = next(pattern.finditer(text, position)).group()
        yield number, line
        number += line.count("\n") + 1
        position += len(line) + 1
