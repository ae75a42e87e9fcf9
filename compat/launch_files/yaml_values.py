"""Reads YAML into text, lists and mappings, within limits.

Scalars become the text that the programs which read these files make of them. Those are written in Go, where
`on` is text and not, as for PyYAML, true.
"""

import re
from collections.abc import Iterator, Mapping
from functools import cache
from typing import TypeAlias

import yaml
from yaml.composer import Composer

from ..launch.conditions import Fault
from ..launch.words import Word, traced
from ..util.files import read_knowledge
from ..util.formatting import closest_match, quote
from .base import mistake

Value: TypeAlias = "str | list[Value] | dict[str, Value] | Replacement | None"

_MAX_VALUES = 200_000
"""In the whole file, counting an anchor's values once for each alias."""
_LONG_TEXT = 256
"""A text counts as one more value for each stretch of this length."""
_NULL_TAG = "tag:yaml.org,2002:null"
_MERGE_TAG = "tag:yaml.org,2002:merge"
_INTEGER = r"[-+]?(?:0[xX][0-9a-fA-F]{1,16}|0[oO]?[0-7]{1,22}|0[bB][01]{1,64}|0|[1-9][0-9]{0,18})"
_FLOAT = r"[-+]?(?:\.[0-9]+|[0-9]+(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]{1,2})?"
_BEFORE_TEXT = re.compile(r"(?:[&!]\S*+\s*+)*+(?:[|>].*+)?")  # an anchor, a tag, and the header of a block
_YES_OR_NO = r"[yYnN]|yes|Yes|YES|no|No|NO|on|On|ON|off|Off|OFF"
_KIND_WORDS = {
    "text": "text",
    "integer": "a number",
    "float": "a number",
    "boolean": "true or false",
    "null": "empty",
    "list": "a list",
    "mapping": "a mapping",
}


class Typed(Word):
    """The text of a scalar that YAML takes for an integer, a float or a boolean."""

    kind: str


class Replacement:
    """A value with Compose's tag !override or !reset: it replaces an earlier file's, and is not merged."""

    def __init__(self, value: Value) -> None:
        self.value = value


class _Composer(Composer, yaml.CSafeLoader):
    """libyaml's parser, of which Go's is a port, under PyYAML's composer, which survives deep nesting."""

    def __init__(self, text: str) -> None:
        yaml.CSafeLoader.__init__(self, text)
        Composer.__init__(self)


def load_all(text: str, *, may_be_empty: bool = False) -> list[dict[str, Value]]:
    """Parse a file into its documents, of which there is at least one. Each must be a mapping."""
    try:
        documents = [root for root in yaml.compose_all(str(text), _Composer) if root.tag != _NULL_TAG]
        if not documents and not may_be_empty:
            raise mistake("It is empty.")
        converter = _Converter(Word.of(text))
        return [as_mapping(converter.convert(root), "The file") for root in documents] or [{}]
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


def at(value: Value, *keys: str) -> Value:
    """Return what lies under some keys, or None if there is no such place."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
        if isinstance(value, Replacement):
            value = value.value
    return value


def mapping_at(value: Value, *keys: str) -> dict[str, Value]:
    """Return the mapping under some keys. It is empty if there is anything else."""
    found = at(value, *keys)
    return found if isinstance(found, dict) else {}


def texts_in(value: Value) -> Iterator[str]:
    """Yield each scalar in a value."""
    if isinstance(value, str):
        yield value
    for inner in _items(value).values():
        yield from texts_in(inner)


@cache
def field_kinds(file_format: str) -> dict[str, list[str]]:
    """Return the kinds of value that each field of a format takes, by its path."""
    fields: dict[str, list[str]] = {}
    for kinds, paths in read_knowledge("launch_files.json")[file_format]["kinds"].items():
        for path in paths:
            start, _, ends = path.removesuffix("}").partition("{")
            fields |= {start + end: kinds.split("|") for end in ends.split(",")}
    return fields


def misfits(body: Value, file_format: str, *, may_be_null: bool = False) -> Iterator[Fault]:
    """Yield a fault for each value of a kind, or under a name, that a format does not take."""
    fields = field_kinds(file_format)
    closed = read_knowledge("launch_files.json")[file_format].get("closed", ())
    children: dict[str, set[str]] = {}
    for path in fields:
        parts = path.split(".")
        for depth, part in enumerate(parts):
            children.setdefault(".".join(parts[:depth]), set()).add(part)

    def walk(value: Value, pattern: str, shown: str, name: str) -> Iterator[Fault]:
        if isinstance(value, Replacement) or (value is None and may_be_null):
            return
        if pattern in fields and _kinds_of(value).isdisjoint(fields[pattern]):
            yield _wrong_kind(value, fields[pattern], shown, name)
            return
        known = children.get(pattern, set())
        for key, inner in _items(value).items():
            part = key if key in known else "*"
            if part in known:
                yield from walk(
                    inner,
                    f"{pattern}.{part}".lstrip("."),
                    f"{shown}.{key}".lstrip("."),
                    key if isinstance(key, Word) else name,
                )
            elif pattern in closed and not key.startswith("x-"):
                close = closest_match(key, known, likeness=0.75)
                fix = f"Did you mean {close}?" if close else "Check its spelling and its indentation."
                message = f"{quote(key)} is no field of {f'`{shown}`' if shown else 'the top level'}."
                yield Fault(message=message, fix=fix, word=key)

    return walk(body, "", "", "")


def _items(value: Value) -> Mapping[str, Value]:
    if isinstance(value, list):
        return {str(index): item for index, item in enumerate(value)}
    return mapping_at(value)


def _kinds_of(value: Value) -> set[str]:
    if isinstance(value, Typed):
        return {value.kind}
    if isinstance(value, str):
        return {"text", "yes-no"} if re.fullmatch(_YES_OR_NO, value) else {"text"}
    if value is None:
        return {"null"}
    return {"list" if isinstance(value, list) else "mapping"}


def _wrong_kind(value: Value, kinds: list[str], shown: str, name: str) -> Fault:
    found = _KIND_WORDS[min(_kinds_of(value))]
    wanted = " or ".join(dict.fromkeys(_KIND_WORDS[kind] for kind in kinds if kind not in ("null", "yes-no")))
    fix = "Check the indentation."
    if "text" in kinds and value is not None:
        fix = "Put it in quotes."
    elif "list" in kinds:
        fix = "Write each item on a line of its own, after `- `."
    elif isinstance(value, str) and "mapping" not in kinds:
        fix = "Write it without quotes or a unit."
    fault = Fault(message=f"`{shown}` is {found}, and must be {wanted}.", fix=fix, word=name)
    if isinstance(value, Typed) and value.place and "text" in kinds:
        return fault._replace(word=value, correction=f'"{value}"')
    return fault


def _as_go_prints(plain: Word) -> str:
    """A scalar without quotes that is a boolean or a number is read as one, and written anew."""
    digits = plain.replace("_", "") if re.match(r"[-+]?[0-9]", plain) else plain
    if plain in ("true", "True", "TRUE", "false", "False", "FALSE"):
        text, kind = plain.lower(), "boolean"
    elif re.fullmatch(_INTEGER, digits):
        text, kind = str(int(digits, 8 if re.match(r"[-+]?0[0-7]", digits) else 0)), "integer"
    elif re.fullmatch(_FLOAT, digits):
        text, kind = repr(float(digits)).removesuffix(".0"), "float"
    else:
        return plain
    typed = Typed(text, plain.parts if text == plain else ())
    typed.kind = kind
    return typed


class _Converter:
    """Turns PyYAML's nodes into values. It counts them, since a few aliases can stand for billions."""

    def __init__(self, source: Word) -> None:
        self._source = source
        self._count = 0
        self._text = cache(self._placed)

    def _placed(self, node: yaml.Node) -> Word:
        written = self._source.cut(node.start_mark.index, node.end_mark.index)
        start = next(_BEFORE_TEXT.finditer(written)).end()
        (text,) = traced([node.value], written.cut(start))
        return text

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
            return _as_go_prints(self._text(node))
        return self._text(node)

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
                own[self._text(key_node)] = self.convert(value_node)
        return merged | own
