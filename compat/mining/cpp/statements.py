"""Runs each kind of C++ statement but the loops. `STATEMENTS`, at the end, is the interpreter's table."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from .. import terms
from ..terms import UNKNOWN, Term
from .syntax import Syntax
from .values import Aggregate, Array, Value, is_array_type, is_map_or_set_type

if TYPE_CHECKING:
    from .interpreter import Interpreter


_WITHOUT_EFFECT = {
    "alias_declaration",
    "attributed_statement",
    "static_assert_declaration",
    "struct_specifier",
    "type_definition",
    "using_declaration",
}

# Declarations


def _declaration(interpreter: Interpreter, statement: Syntax) -> None:
    declared_type = statement["type"].text
    after_type = statement.children.index(statement["type"]) + 1
    for child in statement.children[after_type:]:
        if child.kind == "init_declarator":
            declarator = child["declarator"]
            referent = interpreter.struct_at(child["value"])
            if declarator.kind == "reference_declarator":
                referent = interpreter.variable_of(child["value"])
            value = referent or _construct(interpreter, declared_type, child["value"])
            interpreter.bind(declarator, value, declared_type)
        elif child.kind == "identifier":
            interpreter.bind(child, _construct_default(interpreter, declared_type), declared_type)
        elif child.kind != "type_qualifier":
            interpreter.bind(child, UNKNOWN, declared_type)


def _construct(interpreter: Interpreter, declared_type: str, initializer: Syntax) -> Value:
    if initializer.text == "{}":
        return _construct_default(interpreter, declared_type)
    if initializer.kind != "argument_list":
        return interpreter.evaluate(initializer)
    # `T name(x)` copies x, unless T is a vector and x its size.
    if len(initializer.children) == 1 and not is_array_type(declared_type):
        return interpreter.evaluate(initializer.first_child)
    return UNKNOWN


def _construct_default(interpreter: Interpreter, declared_type: str) -> Value:
    if is_array_type(declared_type):
        if "vector" in declared_type:
            return Array(0, size=0)
        return Array(0)
    if is_map_or_set_type(declared_type):
        return Array(UNKNOWN, size=0)
    if declared_type == "std::string":
        return ""
    may_be_struct = re.fullmatch(r"\w+_t", declared_type) and "int" not in declared_type
    if not may_be_struct:
        return UNKNOWN
    members = interpreter.struct_members(declared_type)
    if not members:
        return UNKNOWN
    items: list[Value] = []
    for member in members.values():
        if member.initializer:
            items.append(interpreter.evaluate_initializer(member.initializer))
        else:
            items.append(UNKNOWN)
    return Aggregate(tuple(items), names=tuple(members))


# Blocks and conditions


def _compound_statement(interpreter: Interpreter, statement: Syntax) -> None:
    with interpreter.block():
        for child in statement.children:
            interpreter.run(child)


def _expression_statement(interpreter: Interpreter, statement: Syntax) -> None:
    for child in statement.children:
        if child.kind == "identifier":
            interpreter.demand("opaque", f"the macro {child.text}", anything=True)
        interpreter.evaluate(child)


def _try_statement(interpreter: Interpreter, statement: Syntax) -> None:
    handler = statement.last_child
    interpreter.run_either(
        UNKNOWN, partial(interpreter.run, statement["body"]), partial(interpreter.run, handler["body"])
    )


def _if_statement(interpreter: Interpreter, statement: Syntax) -> None:
    with interpreter.block():
        head = statement["condition"]
        if "initializer" in head.fields:  # if (int n = f(); n > 0)
            interpreter.run(head["initializer"].first_child)
        tested = head["value"]
        if tested.kind == "declaration":  # if (auto * t = f())
            condition = interpreter.term(tested["value"])
            interpreter.bind(tested["declarator"], condition)
        else:
            condition = interpreter.term(tested)
        otherwise = None
        if "alternative" in statement.fields:
            otherwise = partial(interpreter.run, statement["alternative"].last_child)
        interpreter.run_either(condition, partial(interpreter.run, statement["consequence"]), otherwise)


def _switch_statement(interpreter: Interpreter, statement: Syntax) -> None:
    subject = interpreter.term(statement["condition"]["value"])
    cases = statement["body"].children
    with interpreter.block(), interpreter.jump_target("break"):
        _run_matching_case(interpreter, subject, cases, start=0)


def _run_matching_case(interpreter: Interpreter, subject: Term, cases: list[Syntax], start: int) -> None:
    """Test the labels from `start` on as an if-else chain, which ends with the default."""
    for position in range(start, len(cases)):
        label = cases[position].fields.get("value")
        if label is None:
            continue
        matches = terms.apply("==", subject, interpreter.term(label))
        if matches != 0:
            interpreter.run_either(
                matches,
                then=partial(_fall_through, interpreter, cases[position:]),
                otherwise=partial(_run_matching_case, interpreter, subject, cases, position + 1),
            )
            return
    for position, case in enumerate(cases):
        if "value" not in case.fields:
            _fall_through(interpreter, cases[position:])
            return


def _fall_through(interpreter: Interpreter, cases: list[Syntax]) -> None:
    for case in cases:
        label = case.fields.get("value")
        for child in case.children:
            if child is not label:
                interpreter.run(child)


# Jumps


def _return_statement(interpreter: Interpreter, statement: Syntax) -> None:
    if statement.children:
        interpreter.jump("return", interpreter.evaluate(statement.first_child))
    else:
        interpreter.jump("return")


def _break_statement(interpreter: Interpreter, statement: Syntax) -> None:
    interpreter.jump("break")


def _continue_statement(interpreter: Interpreter, statement: Syntax) -> None:
    interpreter.jump("continue")


def _throw_statement(interpreter: Interpreter, statement: Syntax) -> None:
    call = _first_call_with_format(statement)
    values: list[Term] = []
    if call:  # throw error(format("%s: bad size %d", __func__, size))
        template, *arguments = call.children
        message = str(interpreter.evaluate(template))
        values = [interpreter.term(argument) for argument in arguments if argument.text != "__func__"]
        if len(values) < len(arguments):
            message = message.removeprefix("%s: ")
    else:  # throw error("bad name '" + name + "'")
        literals = [node for node in statement.walk() if node.kind == "string_literal"]
        message = "%s".join(str(interpreter.evaluate(literal)) for literal in literals)
    interpreter.refuse(message.strip(), values)
    interpreter.branch = None


def _first_call_with_format(statement: Syntax) -> Syntax | None:
    """Find the first list of arguments that starts with a string."""
    for node in statement.walk():
        has_arguments = node.kind == "argument_list" and node.children
        if has_arguments and node.first_child.kind in ("string_literal", "concatenated_string"):
            return node
    return None


STATEMENTS: dict[str, Callable[[Interpreter, Syntax], None]] = {
    **dict.fromkeys(_WITHOUT_EFFECT, lambda interpreter, statement: None),
    "declaration": _declaration,
    "compound_statement": _compound_statement,
    "expression_statement": _expression_statement,
    "try_statement": _try_statement,
    "if_statement": _if_statement,
    "switch_statement": _switch_statement,
    "return_statement": _return_statement,
    "break_statement": _break_statement,
    "continue_statement": _continue_statement,
    "throw_statement": _throw_statement,
}
