"""Looks up what code refers to elsewhere in its tree: functions, structs, constants and tables of names.

A function whose file is known is found by a search in the text. Only to list all functions is a file parsed.
Most files are the same from one build to the next, so what is read from one is cached by its text.
"""

import re
from collections.abc import Callable, Hashable, Iterator
from functools import lru_cache, wraps
from typing import TYPE_CHECKING, NamedTuple, TypeAlias, TypeVar, cast

from tree_sitter import Node

from . import Function, block, enumerators, find_functions, find_message, name_table
from .syntax import parse_file, text_of

if TYPE_CHECKING:
    from ..tree import Tree

Roles: TypeAlias = tuple[str, ...]
"""The files to look in, in order."""
_Query: TypeAlias = tuple[Callable[..., object], tuple[Hashable, ...]]  # a look-up and its arguments
Answers: TypeAlias = dict[_Query, object]
_LookUp = TypeVar("_LookUp", bound=Callable[..., object])

# What stands before a function's name in its definition: a type, or nothing for a constructor.
_RETURN_TYPE = re.compile(r"(?: *(?!return |else )[\w:]+[\w:<>*&, ]*[ *&])?")
# uint32_t count = 0; or float sizes[4] {};
_MEMBER = re.compile(
    r"(?m)^\s*(?:(?:struct|enum|const|static)\s+)*(?P<type>[\w:]+(?:\s*<[^;=()]*>)?(?:\s*\*)?)"
    r"\s*\b(?P<name>\w+)\s*(?P<extent>\[\w*\])?"
    r"\s*(?:=\s*(?P<assigned>[^;]+)|(?P<braced>\{[^;]*\}))?;"
)
# "#define MAX_THINGS 512", or "TENSOR_FLAG = 1 << 2;"
_NUMBER = re.compile(r"(?:#define\s+([A-Z]\w+)\s+|\b(TENSOR_\w+)\s*=\s*)(\d+)(?:\s*<<\s*(\d+))?\s*[;\n]")
_TEMPLATE_ARGUMENTS = re.compile(r"<[^()]*?>|\s")
_CLASSES = ("struct_specifier", "class_specifier")
_HOLDS_NO_FUNCTION = ("initializer_list", "enum_specifier", "parameter_list")


class Member(NamedTuple):
    """A data member of a struct."""

    type: str
    initializer: str | None


class Struct(NamedTuple):
    """A struct's data members, and the methods that are defined inside it."""

    members: dict[str, Member]
    methods: dict[str, Function]


def recorded(look_up: _LookUp) -> _LookUp:
    """Cache a function whose first argument is a `SourceIndex`, and add each use to the index's recording."""

    @wraps(look_up)
    def ask(index: "SourceIndex", *arguments: Hashable) -> object:
        query = (look_up, arguments)
        answer = index._answer(query)
        index._recording[query] = answer
        return answer

    return cast(_LookUp, ask)


class SourceIndex:
    """The declarations of one tree.

    Look-ups are recorded. If the next build gives the same answers, what was derived from them still holds.
    So code that relies on that reads `tree` only inside a function under `@recorded`.
    """

    def __init__(self, tree: "Tree") -> None:
        self.tree = tree
        self._cache: Answers = {}
        self._recording: Answers = {}

    def start_recording(self) -> Answers:
        """Return a dictionary that collects all look-ups until the next recording starts."""
        self._recording = {}
        return self._recording

    def still_gives(self, answers: Answers) -> bool:
        """Tell whether this tree answers as the tree did on which a recording was made."""
        return all(self._answer(query) == answer for query, answer in answers.items())

    def _answer(self, query: _Query) -> object:
        if query not in self._cache:
            look_up, arguments = query
            # Only the answer matters, and not the look-ups that went into it.
            recording, self._recording = self._recording, {}
            self._cache[query] = look_up(self, *arguments)
            self._recording = recording
        return self._cache[query]

    @recorded
    def members(self, roles: Roles, struct_name: str) -> dict[str, Member]:
        """Return a struct's data members, in order."""
        for role in roles:
            members = struct(self.tree[role], struct_name).members
            if members:
                return members
        return {}

    @recorded
    def number(self, roles: Roles, name: str) -> int | None:
        """Return the value of an integer macro or an enumerator."""
        for role in roles:
            numbers = _numbers(self.tree[role])
            if name in numbers:
                return numbers[name]
        return None

    @recorded
    def name(self, role: str, table: str, constant: str) -> str | None:
        """Return the name that a global table gives a constant."""
        return name_table(self.tree[role], table).get(constant)

    @recorded
    def message(self, role: str, pattern: str) -> str | None:
        """Return the first message of a file in which the pattern matches."""
        return find_message(self.tree[role], pattern)

    @recorded
    def library_functions(self, name: str) -> list[Function]:
        """Return the functions and methods of this name in all of the library's files."""
        found: list[Function] = []
        for path, text in self.tree.library().items():
            if name in text:
                self.tree.consulted.add(path)
                found += [function for function in all_functions(text) if function.name == name]
        return found


# Reading one file


def functions_named(text: str, name: str, *, indented: bool = False) -> list[Function]:
    """Return a function's overloads. The name of a method that is defined outside its class has the class.

    Only with `indented` do those count that lie inside a class.
    """
    if name not in text:
        return []
    return _functions_named(text, name, indented)


@lru_cache(maxsize=512)
def _functions_named(text: str, name: str, indented: bool) -> list[Function]:
    functions = []
    for function, before, _start, _end in find_functions(text, re.escape(name)):
        has_name = f"{function.owner}::{function.name}".removeprefix("::") == name
        if has_name and _RETURN_TYPE.fullmatch(before) and (indented or not before.startswith(" ")):
            functions.append(function)
    return functions


@lru_cache(maxsize=4096)
def struct(text: str, name: str) -> Struct:
    """Read a struct. It comes out empty if the text does not define it."""
    if name not in text:
        return Struct(members={}, methods={})
    body = block(text, rf"struct {re.escape(name)}\b[^;{{()]*")
    # Methods are cut out first, so that their local variables are not taken for members.
    methods = {}
    without_methods = ""
    position = 0
    for found in find_functions(body, r"\b\w+"):
        methods[found.function.name] = found.function
        without_methods += body[position : found.start] + "();\n"
        position = found.end
    without_methods += body[position:]

    members = {}
    for match in _MEMBER.finditer(without_methods):
        member_type = match["type"].strip()
        if match["extent"]:
            member_type = f"std::array<{member_type}>"
        members[match["name"]] = Member(type=member_type, initializer=match["assigned"] or match["braced"])
    return Struct(members=members, methods=methods)


@lru_cache(maxsize=8)
def _numbers(text: str) -> dict[str, int]:
    """Return the values of integer macros, tensor flags and llama.cpp's public enumerators."""
    values = {}
    for macro, flag, number, shift in _NUMBER.findall(text):
        values[macro or flag] = int(number) << int(shift or 0)
    for body in re.findall(r"\benum (?:llama_\w+|llm_expert\w+) (\{[^}]*\})", text):
        values |= enumerators(body)
    return values


@lru_cache(maxsize=512)
def all_functions(text: str) -> list[Function]:
    """Return every function and method that has a body in a file, however it is formatted or nested."""
    return list(_functions_under(parse_file(text), classes=()))


def _functions_under(parent: Node, classes: tuple[str, ...]) -> Iterator[Function]:
    for node in parent.named_children:
        if node.type == "function_definition":
            yield from _read_function(node, classes)
        elif node.type in _CLASSES:
            yield from _functions_under(node, (*classes, text_of(node.child_by_field_name("name"))))
        elif node.type not in _HOLDS_NO_FUNCTION and "{" in text_of(node):
            yield from _functions_under(node, classes)


def _read_function(function: Node, classes: tuple[str, ...]) -> Iterator[Function]:
    """Yield the definition, unless the function is defaulted or deleted."""
    body = function.child_by_field_name("body")
    declarator = function.child_by_field_name("declarator")
    while declarator and declarator.type != "function_declarator":  # it returns a pointer or a reference
        declarator = next(reversed(declarator.named_children), None)
    if not body or not declarator:
        return
    written_name = _TEMPLATE_ARGUMENTS.sub("", text_of(declarator.child_by_field_name("declarator")))
    *owners, name = (*classes, *written_name.split("::"))
    parameters = text_of(declarator.child_by_field_name("parameters"))
    yield Function(owner="::".join(owners), name=name, parameters=parameters[1:-1], body=text_of(body))
