"""Parses C++ statements with tree-sitter, into trees of plain Python objects."""

import re
from collections.abc import Iterator
from functools import cache, lru_cache
from typing import NamedTuple

import tree_sitter
import tree_sitter_cpp

_DIRECTIVE = re.compile(r"\s*#\s*(?P<name>\w+)\s*(?P<condition>.*)")


class Syntax:
    """A node of a syntax tree. `kind` and the names of `fields` are those of tree-sitter-cpp's grammar.

    `children` leaves out punctuation and keywords. `node["body"]` is the child in the field "body".
    """

    __slots__ = ("children", "fields", "kind", "text")

    def __init__(self, node: tree_sitter.Node) -> None:
        self.kind = node.type
        self.text = text_of(node)
        self.children: list[Syntax] = []
        self.fields: dict[str, Syntax] = {}
        for index, child in enumerate(node.children):
            field = node.field_name_for_child(index)
            if not child.is_named and not field:
                continue
            converted = Syntax(child)
            if child.is_named:
                self.children.append(converted)
            if field:
                self.fields.setdefault(field, converted)

    def __getitem__(self, field: str) -> "Syntax":
        return self.fields[field]

    @property
    def first_child(self) -> "Syntax":
        """The first of `children`."""
        return self.children[0]

    @property
    def last_child(self) -> "Syntax":
        """The last of `children`."""
        return self.children[-1]

    def walk(self) -> Iterator["Syntax"]:
        """Yield this node and all below it, in source order."""
        yield self
        for child in self.children:
            yield from child.walk()


UNEXPECTED_SYNTAX = (AttributeError, IndexError, KeyError, RecursionError, TypeError, ValueError)
"""What code that walks a syntax tree raises on one of a shape that it does not expect."""


class ParsedFunction(NamedTuple):
    """A function's syntax. If it could not be parsed, `body` has the kind "ERROR"."""

    parameters: list[Syntax]
    body: Syntax


@cache
def _parser() -> tree_sitter.Parser:
    return tree_sitter.Parser(tree_sitter.Language(tree_sitter_cpp.language()))


def parse_file(text: str) -> tree_sitter.Node:
    """Parse a whole file into tree-sitter's own nodes, which is much faster than making `Syntax` of it."""
    return _parser().parse(_preprocess(text).encode()).root_node


def text_of(node: tree_sitter.Node | None) -> str:
    """Return the source text of one of tree-sitter's nodes, or "" for a field that is absent."""
    if node is None or node.text is None:
        return ""
    return node.text.decode()


@lru_cache(maxsize=1024)
def parse(statements: str, parameters: str = "") -> ParsedFunction:
    """Parse statements as the body of a function with these parameters."""
    # Without the semicolon, a body of `{}` would be read as an initializer list.
    code = f"void f({parameters}) {{;\n{_preprocess(statements)}\n}}"
    root = Syntax(_parser().parse(code.encode()).root_node)
    function = root.first_child
    if function.kind != "function_definition" or len(root.children) > 1:
        root.kind = "ERROR"
        return ParsedFunction(parameters=[], body=root)
    return ParsedFunction(parameters=function["declarator"]["parameters"].children, body=function["body"])


def _preprocess(text: str) -> str:
    """Drop directives, and the lines that a build with no macro defined would skip."""
    if "#" not in text:
        return text
    kept: list[str] = []
    active: list[bool] = []  # one for each open #if
    for line in text.replace("\\\n", " ").splitlines():
        directive = _DIRECTIVE.match(line)
        if not directive:
            if all(active):
                kept.append(line)
            continue
        name = directive["name"]
        if name.startswith("if"):
            active.append(name == "ifndef" or directive["condition"].startswith(("!", "1")))
        elif active and name in ("else", "elif", "endif"):
            was_active = active.pop()
            if name != "endif":
                active.append(name == "else" and not was_active)
    return "\n".join(kept)
