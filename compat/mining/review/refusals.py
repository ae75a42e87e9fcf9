"""Finds the places where a function can refuse a model, their fingerprints, and the code before each."""

import hashlib
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from tree_sitter import Node

from .. import cpp
from ..cpp import Function
from ..cpp.syntax import parse_file, text_of
from ..extractors.loader import SUSPECTED

_FINGERPRINT_DIGITS = 10
_STOPS = r"GGML_ABORT|abort|_?[eE]xit|terminate|GGML_UNREACHABLE"
_DEMANDS = r"get_key|get_key_or_arr|get_arr|get_arr_n|GGUF_GET_KEY|require_\w+|create_tensor|_set_token_attr"
_NOT_OK = r"\b\w+_ok\s*=\s*false"
_ALWAYS_A_REFUSAL = rf"\bthrow\b|\b(?:GGML_ASSERT|{_STOPS}|{_DEMANDS})\s*\(|\bat\s*\(\s*\"|{_NOT_OK}"
_FAILURE = r"\breturn\s*(?:\{\s*)?(?:false|nullptr|NULL|-\d)|\bok\s*=(?!\s*true|=)"
# The functions that tell of a refusal by their result.
_RETURNS_FAILURE = re.compile(
    r"llama_(?:model_load|load_model|init_from_model|new_context_with_model|model_create|prepare_model)\w*"
    r"|(?:llm_)?load_tensors|gguf_(?:init_from|read_emplace)\w+"
)
_CHECK_KINDS = ("throw_statement", "call_expression", "return_statement", "assignment_expression")
_CONSTANT = re.compile(rf"{cpp.STRING}|\b(?:\d+|[A-Z][A-Z\d_]+|true|false)\b|\|\|")
_MACRO = re.compile(r"#\s*define\s+(?P<name>\w+)(?P<body>(?:.*\\\n)*.*)")


class Refusal(NamedTuple):
    """A `throw`, an assertion, a failing `return`, or a demand for a key, a tensor or a token."""

    function: Function
    node: Node
    fingerprint: str
    """A hash of its function's name, its own code and the conditions around it."""
    gist: str | None
    """A hash of its message and of the constants that it tests, which most refactoring leaves as they are."""


@lru_cache(maxsize=512)
def refusing_macros(text: str) -> frozenset[str]:
    """Return the names of the macros in a file that expand to a refusal."""
    macros = _MACRO.finditer(text)
    return frozenset(macro["name"] for macro in macros if re.search(_ALWAYS_A_REFUSAL, macro["body"]))


@lru_cache(maxsize=4096)
def refusals(function: Function, macros: frozenset[str]) -> list[Refusal]:
    """Return a function's refusals. A use of one of the `macros` is one too."""
    patterns = [_ALWAYS_A_REFUSAL, *(rf"\b{name}\b" for name in macros)]
    if _RETURNS_FAILURE.fullmatch(function.name):
        patterns.append(_FAILURE)
    pattern = re.compile("|".join(patterns).encode())
    if not pattern.search(function.body.encode()):
        return []
    root = parse_file(f"void f() {function.body}")
    found = []
    for match in pattern.finditer(root.text or b""):
        node = _check_at(root, match.start())
        if node and not (_is_optional_key(node) or _is_in_handler(node) or _repeats_demand(function, node)):
            fingerprint = _fingerprint(function, node)
            found.append(Refusal(function=function, node=node, fingerprint=fingerprint, gist=_gist(node)))
    return found


def _ancestors(node: Node) -> Iterator[tuple[Node, Node]]:
    """Yield each node around this one, innermost first, with its child that leads here."""
    while node.parent:
        yield node.parent, node
        node = node.parent


def innermost_if(node: Node) -> Node | None:
    """Return the nearest `if` statement around a node."""
    return next((parent for parent, _child in _ancestors(node) if parent.type == "if_statement"), None)


def _arguments(call: Node) -> list[str]:
    """Return the text of a call's arguments; none for any other node."""
    argument_list = call.child_by_field_name("arguments")
    if not argument_list:
        return []
    return [text_of(argument) for argument in argument_list.named_children]


def called_name(call: Node) -> str:
    """Return the name of the function or method that a node calls, or "" if it is no call."""
    return re.split(r"\.|->|::", text_of(call.child_by_field_name("function")))[-1]


def _check_at(root: Node, offset: int) -> Node | None:
    """Return the statement or the call to which the word at an offset belongs."""
    word = root.descendant_for_byte_range(offset, offset + 1)
    if not word or word.type == "string_content":
        return None
    for parent, _child in _ancestors(word):
        if parent.type in _CHECK_KINDS or parent.type in ("expression_statement", "ERROR"):
            return parent
    return None


def _is_optional_key(node: Node) -> bool:
    return called_name(node).startswith("get_") and _arguments(node)[-1:] == ["false"]


def _repeats_demand(function: Function, node: Node) -> bool:
    """Tell whether `create_tensor` only looks again for the tensor that it was asked for."""
    looks_for_tensor = function.name == "create_tensor" and called_name(node).startswith("require_")
    return looks_for_tensor and not re.search(r'"|LLM_TENSOR_', text_of(node))


def _is_in_handler(node: Node) -> bool:
    """Tell whether it only passes on an exception that has been thrown already."""
    return any(parent.type == "catch_clause" for parent, _child in _ancestors(node))


def _fingerprint(function: Function, node: Node) -> str:
    conditions = []
    for parent, child in _ancestors(node):
        # An else-if stands for its own condition alone, so that a chain of names may grow.
        is_in_chain = child.type == "else_clause" and _is_in_long_chain(parent, child)
        if parent.type == "if_statement" and not is_in_chain:
            conditions += [text_of(parent.child_by_field_name("condition")), str(child.type == "else_clause")]
        elif parent.type == "case_statement":
            conditions.append(text_of(parent.child_by_field_name("value")))
    statement = text_of(node)
    if conditions and node.type == "throw_statement":  # then its wording does not matter
        statement = "throw"
    return _hash([function.owner, function.name, statement, *conditions])


def _gist(node: Node) -> str | None:
    guard = innermost_if(node)
    if not guard or node.type == "call_expression":
        return None
    code = text_of(node)
    if node.type != "throw_statement":  # it logs its message first
        code = text_of(guard.child_by_field_name("consequence"))
    message = "".join(cpp.strings(code))
    if not message:
        return None
    return _hash([message, *_CONSTANT.findall(text_of(guard.child_by_field_name("condition")))])


def _hash(parts: list[str]) -> str:
    code = "".join("|".join(parts).split())
    return hashlib.sha256(code.encode()).hexdigest()[:_FINGERPRINT_DIGITS]


def _is_in_long_chain(if_statement: Node, else_clause: Node) -> bool:
    follows_else = if_statement.parent is not None and if_statement.parent.type == "else_clause"
    return follows_else or else_clause.named_children[-1].type == "if_statement"


# Slices: the statements that decide whether a refusal is reached

# The interpreter knows these wherever they occur.
_KNOWN_NAMES = {"model", "hparams", "vocab", "arch", "layers", "ml", "this", "kv", "tn"}
_KEYWORDS = "auto|bool|break|case|const|default|else|false|for|if|int|nullptr|return|switch|true"
# A name that is no member, no namespace, no keyword and no constant.
_VARIABLE = re.compile(rf"(?<![\w.:])(?<!->)(?!(?:{_KEYWORDS})\b)[a-z_]\w*\b(?!::)")
_LEAVES_QUIETLY = re.compile(r"\b(?:return(?:\s+true)?|continue)\s*;\s*\}?$")
_LOOPS = ("for_statement", "for_range_loop")


class Slice(NamedTuple):
    """Statements with `SUSPECTED` in the place of a refusal, and the variables that they use."""

    code: str
    variables: tuple[str, ...]


def slice_of(refusal: Refusal) -> Slice:
    """Return the slice that leads to a refusal. What it leaves out can only make the refusal rarer."""
    code = _in_place_of(refusal.node)
    for parent, child in _ancestors(refusal.node):
        if parent.type == "compound_statement":
            code = _after_earlier_statements(code, child)
        elif parent.type == "if_statement":
            code = _inside_if(code, parent, child)
        elif parent.type == "case_statement":
            code = _inside_case(_after_earlier_statements(code, child), parent)
        elif parent.type in _LOOPS and child == parent.child_by_field_name("body"):
            code = f"{text_of(parent).removesuffix(text_of(child))} {{ {code} }}"
    return Slice(code=code, variables=tuple(sorted(_variables(code))))


def _in_place_of(check: Node) -> str:
    name = called_name(check)
    given = _arguments(check)
    if name == "GGML_ASSERT":
        return f"if (!({', '.join(given)})) {{ {SUSPECTED} }}"
    if name.startswith("get_") and given:
        return f"if (gguf_find_key(ml, {given[0]}) < 0) {{ {SUSPECTED} }}"
    if name.startswith("require_") and given:
        return f"if (!ml.get_weight({given[0]})) {{ {SUSPECTED} }}"
    return SUSPECTED


def _inside_if(code: str, statement: Node, part: Node) -> str:
    condition = text_of(statement.child_by_field_name("condition"))
    if part.type == "condition_clause":
        return code
    if part.type == "else_clause":
        return f"if {condition} {{}} else {{ {code} }}"
    return f"if {condition} {{ {code} }}"


def _inside_case(code: str, case: Node) -> str:
    """Keep the switch's labels, and the `break` of each case that has one."""
    if not case.parent or not case.parent.parent:
        return code
    cases = []
    for other in case.parent.named_children:
        value = text_of(other.child_by_field_name("value"))
        label = "default:"
        if value:
            label = f"case {value}:"
        if other == case:
            cases.append(f"{label} {{ {code} }} break;")
        elif cpp.ends_with_jump(text_of(other)):
            cases.append(f"{label} break;")
        else:
            cases.append(label)
    return f"switch {text_of(case.parent.parent.child_by_field_name('condition'))} {{ {' '.join(cases)} }}"


def _after_earlier_statements(code: str, statement: Node) -> str:
    """Put before the code those statements of its block that leave early, or may set its variables."""
    if statement.type == "case_statement":
        return code
    earlier = statement.prev_named_sibling
    while earlier:
        text = text_of(earlier)
        if _is_early_exit(earlier):
            code = f"if {text_of(earlier.child_by_field_name('condition'))} {{ return; }}\n{code}"
        elif earlier.type.endswith(("statement", "declaration", "loop")) and _may_set(text, _variables(code)):
            code = f"{text}\n{code}"
        earlier = earlier.prev_named_sibling
    return f"{{ {code} }}"


def _is_early_exit(statement: Node) -> bool:
    if statement.type != "if_statement" or statement.child_by_field_name("alternative"):
        return False
    consequence = statement.child_by_field_name("consequence")
    if consequence and consequence.type == "compound_statement" and consequence.named_children:
        consequence = consequence.named_children[-1]
    return bool(_LEAVES_QUIETLY.match(text_of(consequence)))


def _may_set(statement: str, variables: set[str]) -> bool:
    """Tell whether a statement declares or assigns one of the variables, or hands it to a call."""
    for name in variables & _variables(statement):
        written = rf"\b{name}\s*(?:\[[^\]]*\]\s*)?(?:[-+*|&]?=(?!=)|\+\+|[;{{]|\.(?:push|emplace|insert|res))"
        if re.search(rf"{written}|\w\s+{name}\s*\(|(?:(?<!&)&|\+\+|LLM_KV_\w+,\s*){name}\b", statement):
            return True
    return False


def _variables(code: str) -> set[str]:
    return set(_VARIABLE.findall(re.sub(cpp.STRING, "", code))) - _KNOWN_NAMES
