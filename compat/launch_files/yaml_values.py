"""Reads YAML into text, lists and mappings, within limits.

Scalars become the text that the programs which read these files make of them. Those are written in Go, where
`on` is text and not, as for PyYAML, true.
"""

import re
from typing import TypeAlias

import yaml
from yaml.composer import Composer

from ..util.formatting import quote
from .base import mistake

Value: TypeAlias = "str | list[Value] | dict[str, Value] | Replacement | None"

_MAX_VALUES = 200_000
"""In the whole file, counting an anchor's values once for each alias."""
_LONG_TEXT = 256
"""A text counts as one more value for each stretch of this length."""
_NULL_TAG = "tag:yaml.org,2002:null"
_MERGE_TAG = "tag:yaml.org,2002:merge"


class Replacement:
    """A value with Compose's tag !override or !reset: it replaces an earlier file's, and is not merged."""

    def __init__(self, value: Value) -> None:
        self.value = value


class _Composer(Composer, yaml.CSafeLoader):
    """libyaml's parser, of which Go's is a port, under PyYAML's composer, which survives deep nesting."""

    def __init__(self, text: str) -> None:
        yaml.CSafeLoader.__init__(self, text)
        Composer.__init__(self)


def load(text: str) -> dict[str, Value]:
    """Parse a file whose top level is a mapping. Raises InputError if it is anything else."""
    try:
        documents = [root for root in yaml.compose_all(text, _Composer) if root.tag != _NULL_TAG]
        if not documents:
            raise mistake("It is empty.")
        if len(documents) > 1:
            raise mistake(
                "It holds several YAML documents.", "Join them, or check each as a file of its own."
            )
        return as_mapping(_Converter().convert(documents[0]), "The file")
    except yaml.MarkedYAMLError as error:
        # The error's own text quotes the line, which may hold a key.
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        message = f"Line {line} is not valid YAML: {error.problem}."
        raise mistake(message, _syntax_fix(text)) from None
    except (yaml.YAMLError, ValueError):
        raise mistake("It has a character that YAML does not allow.", "Save it as plain text.") from None
    except RecursionError:
        raise mistake("Its values are nested too deeply, or an alias refers to itself.") from None


def _syntax_fix(text: str) -> str:
    if text.lstrip().startswith("```"):
        return "Remove the ``` lines that were copied with it."
    if "\xa0" in text:
        return "It has no-break spaces, as from a web page; type them again."
    return "Check the quotes, and indent with spaces only."


def as_mapping(value: Value, what: str) -> dict[str, Value]:
    """Return a mapping, which is empty if there is no value. `what` names the value in a message."""
    if value is None:
        return {}
    if not isinstance(value, dict):
        raise mistake(f"{what} must be a mapping of names to values.", "Check the indentation.")
    return value


def as_list(value: Value) -> list[Value]:
    """Return a list. A single value counts as a list of one."""
    if value is None:
        return []
    if isinstance(value, list):
        return value
    return [value]


def as_text(value: Value, what: str) -> str:
    """Return a scalar's text, which is empty if there is no value. `what` names it in a message."""
    if value is None:
        return ""
    if not isinstance(value, str):
        raise mistake(f"{what} must be text, not a list or a mapping.", "Put it in quotes.")
    return value


def _as_go_prints(plain: str) -> str:
    """A scalar without quotes that is a boolean or a decimal number is read as one, and written anew."""
    if plain in ("True", "TRUE", "False", "FALSE"):
        return plain.lower()
    if re.fullmatch(r"-?[1-9][0-9_]*", plain):
        return plain.replace("_", "")
    if re.fullmatch(r"-?[0-9]+\.[0-9]+", plain):
        return repr(float(plain)).removesuffix(".0")
    return plain


class _Converter:
    """Turns PyYAML's nodes into values. It counts them, since a few aliases can stand for billions."""

    def __init__(self) -> None:
        self._count = 0

    def convert(self, node: yaml.Node) -> Value:
        self._count += 1
        if isinstance(node, yaml.ScalarNode):
            self._count += len(node.value) // _LONG_TEXT
        if self._count > _MAX_VALUES:
            raise mistake(f"With its aliases expanded, it has more than the limit of {_MAX_VALUES:,} values.")
        if node.tag == "!reset":
            return Replacement(None)
        if node.tag == "!override":
            return Replacement(self._content(node))
        return self._content(node)

    def _content(self, node: yaml.Node) -> Value:
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node)
        if isinstance(node, yaml.SequenceNode):
            return [self.convert(item) for item in node.value]
        if node.tag == _NULL_TAG:
            return None
        if isinstance(node, yaml.ScalarNode) and not node.style:
            return _as_go_prints(node.value)
        return str(node.value)

    def _mapping(self, node: yaml.MappingNode) -> dict[str, Value]:
        merged: dict[str, Value] = {}
        own: dict[str, Value] = {}
        for key_node, value_node in node.value:
            line = key_node.start_mark.line + 1
            key = as_text(key_node.value, f"The name in line {line}")
            if key_node.tag == _MERGE_TAG:
                for source in reversed(as_list(self.convert(value_node))):  # The first has priority.
                    merged |= as_mapping(source, f"What line {line} merges")
            elif key in own:
                raise mistake(f"Line {line} repeats the name {quote(key)}.", "Rename or remove one of them.")
            else:
                own[key] = self.convert(value_node)
        return merged | own
