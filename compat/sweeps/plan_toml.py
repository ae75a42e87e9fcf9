"""Reads a plan's TOML, and says on which line a mistake is."""

import re
import tomllib
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..errors import InputError
from ..util.formatting import closest_match, format_list


class Table(NamedTuple):
    """A table of a plan. Each method that reads a key raises InputError if its value is of the wrong kind."""

    values: Mapping[str, object]
    text: str
    """The whole TOML, kept to find the line of a mistake."""
    prefix: str = ""
    """What messages put before its keys, such as `machine.` or `exclude[2].`."""
    start: int = 0
    """Where in the text the search for its keys starts."""

    def allow_only(self, allowed: Sequence[str]) -> None:
        """Refuse any other key."""
        for key in self.values:
            if key in allowed:
                continue
            fix = f"The settings are {format_list(allowed, len(allowed))}."
            close = closest_match(key, allowed)
            if close:
                fix = f"Did you mean {close}?"
            raise self.mistake(key, "There is no such setting.", fix)

    def items(self, key: str) -> list[object]:
        """Return a list that is not empty. A single value may be written without brackets."""
        given = self.values[key]
        if not isinstance(given, list):
            return [given]
        if not given:
            raise self.mistake(key, "The list is empty.", "Give at least one value.")
        return given

    def string(self, key: str, item: object) -> str:
        """Return one of a key's items, which must be text that is not empty."""
        if not isinstance(item, str):
            raise self.mistake(key, "A value is not a string.", "Put it in quotes.")
        if not item.strip():
            raise self.mistake(key, "A value is empty.", "Fill it in, or remove it.")
        return item

    def strings(self, key: str) -> list[str]:
        """Return a key's strings, or none if the table lacks the key."""
        if key not in self.values:
            return []
        return [self.string(key, item) for item in self.items(key)]

    def optional_string(self, key: str) -> str | None:
        """Return a key's one string, or None if the table lacks the key."""
        strings = self.strings(key)
        if len(strings) > 1:
            raise self.mistake(key, "It has several values.", "Give only one.")
        return next(iter(strings), None)

    def table(self, key: str) -> "Table":
        """Return the table under a key. It is empty if there is none."""
        values = self.values.get(key, {})
        if not isinstance(values, dict):
            raise self.mistake(key, "It must be a table.", self._how_to_write_table(key))
        start = self._position(key)
        if start is None:
            start = self.start
        return Table(values=values, text=self.text, prefix=f"{self.prefix}{key}.", start=start)

    def listed_table(self, key: str, index: int) -> "Table":
        """Return one table of a key's list, which [[KEY]] headers or braces may have written."""
        items = self.items(key)
        values = items[index]
        if not isinstance(values, dict):
            raise self.mistake(key, "A value is not a table.", f"Write [[{key}]] above each set of keys.")
        starts = self._starts_of_listed_tables(key)
        tables_before = sum(isinstance(item, dict) for item in items[:index])
        start = next(iter(starts[tables_before:]), self._position(key) or 0)
        return Table(values=values, text=self.text, prefix=f"{key}[{index + 1}].", start=start)

    def mistake(self, key: str, message: str, fix: str | None = None, about: str | None = None) -> InputError:
        """Make an error that names a key and its line; or, if it is `about` one of its values, that one's."""
        position = self._position(key)
        if about and about in self.text[position:]:
            position = self.text.index(about, position)
        if position is None:
            return InputError("bad-plan", f"{self.prefix}{key}: {message}", fix)
        line_number = self.text.count("\n", 0, position) + 1
        return InputError("bad-plan", f"Line {line_number}, {self.prefix}{key}: {message}", fix)

    def _how_to_write_table(self, key: str) -> str:
        if self.prefix:
            return f"Write {key} = {{ NAME = VALUE }}."
        return f"Write [{key}] on a line of its own."

    def _position(self, key: str) -> int | None:
        name = re.escape(key)
        # The name may be quoted, in a [header], in an inline table, or part of a dotted key.
        anywhere = rf"""(?m)(?:^|[{{,.])[ \t\["']*{name}["']?[ \t]*[=\].]"""
        patterns = [anywhere]
        if not self.prefix:  # A model's table may have a key of the same name, further up.
            patterns.insert(0, rf"(?m)^[ \t]*\[+{name}\]")
        for pattern in patterns:
            match = re.compile(pattern).search(self.text, self.start)
            if match:
                return match.start()
        return None

    def _starts_of_listed_tables(self, key: str) -> list[int]:
        headers = re.finditer(rf"(?m)^[ \t]*\[\[[ \t]*{key}[ \t]*\]\]", self.text)
        # A listed table's brace follows a bracket, a comma or a line break, and an inner one's follows "=".
        braces = re.compile(r"[\[,\n][ \t]*\{").finditer(self.text, self._position(key) or 0)
        return [header.start() for header in headers] or [brace.end() - 1 for brace in braces]


def load_toml(text: str) -> Table:
    """Parse TOML. Raises InputError, with the likely cause, if it is not valid."""
    try:
        return Table(values=tomllib.loads(text), text=text)
    except (ValueError, RecursionError) as error:
        fix = _syntax_fix(text, str(error))
        raise InputError("bad-plan", f"It is not valid TOML: {error}.", fix) from None


def _syntax_fix(text: str, error: str) -> str:
    line = ""
    match = re.search(r"line (?P<number>\d+)", error)
    if match:
        line = text.split("\n")[int(match["number"]) - 1]
    if line.startswith("```"):
        return "Remove the ``` lines that were copied with it."
    if "\\" in line:
        return "Put a Windows path in 'single quotes', where a backslash has no special meaning."
    if re.search("[“”‘’\xa0]", line):
        return "It has curly quotes or spaces from a word processor; type them again."
    return "Text needs quotes, and a list needs brackets and commas."
