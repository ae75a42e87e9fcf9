"""Evaluates each kind of C++ expression on symbols. `EXPRESSIONS`, at the end, is the interpreter's table."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from .. import terms
from ..terms import UNKNOWN, Operation, Term
from . import unquote
from .syntax import Syntax
from .values import (
    Aggregate,
    Array,
    Closure,
    TensorName,
    Value,
    Variable,
    as_term,
    cast,
    concatenate,
    convert,
    is_map_or_set_type,
    select,
)

if TYPE_CHECKING:
    from .interpreter import Interpreter


_HAS_SIDE_EFFECT = re.compile(r"get_key|get_arr|create_tensor|[^=!<>]=[^=]|\+\+")
_CALL_OF_A_HELPER = re.compile(r"(?<![\w.>:])(?!tn\b|u?int|float|sqrt|gg|llm_arch_)[a-z_]\w*\(")
_KEYWORD_VALUES: dict[str, Term] = {"true": 1, "false": 0, "null": 0, "nullptr": 0}


def _keyword(interpreter: Interpreter, keyword: Syntax) -> Value:
    return _KEYWORD_VALUES[keyword.kind]


def _identifier(interpreter: Interpreter, identifier: Syntax) -> Value:
    _, _, name = identifier.text.rpartition("::")
    is_constant = name.isupper() or name.startswith(("LLM_", "MODEL_", "GGUF_TYPE_", "GGML_TYPE_"))
    if is_constant and identifier.text not in interpreter.scope:
        return interpreter.constant(name)
    return interpreter.read_if_variable(identifier)


def _number_literal(interpreter: Interpreter, literal: Syntax) -> Value:
    text = literal.text.lower().replace("'", "")
    try:
        return int(text.rstrip("ul"), 0)
    except ValueError:
        if re.fullmatch(r"[-\d.e+]+f?", text):
            return float(text.rstrip("f"))
        return UNKNOWN


def _string_literal(interpreter: Interpreter, literal: Syntax) -> Value:
    return unquote(literal.text)


def _concatenated_string(interpreter: Interpreter, expression: Syntax) -> Value:
    text = ""
    for piece in expression.children:
        if piece.kind == "string_literal":
            text += unquote(piece.text)
        else:  # "got %" PRId64 " rows"
            text += "d"
    return text


def _parenthesized_expression(interpreter: Interpreter, expression: Syntax) -> Value:
    return interpreter.evaluate(expression.first_child)


def _initializer_list(interpreter: Interpreter, expression: Syntax) -> Value:
    return Aggregate(tuple(map(interpreter.evaluate, expression.children)))


def _cast_expression(interpreter: Interpreter, expression: Syntax) -> Value:
    return cast(interpreter.evaluate(expression["value"]), expression["type"].text)


def _call_expression(interpreter: Interpreter, expression: Syntax) -> Value:
    element = interpreter.variable_of(expression)
    if element:
        return interpreter.read(element)
    return interpreter.call(expression)


def _lambda_expression(interpreter: Interpreter, expression: Syntax) -> Value:
    parameters = []
    if "declarator" in expression.fields:
        parameters = expression["declarator"]["parameters"].children
    return Closure(parameters, expression["body"], scope=interpreter.scope, this=interpreter.this)


def _field_expression(interpreter: Interpreter, expression: Syntax) -> Value:
    if expression.text.endswith("->type"):
        tensor = interpreter.term(expression["argument"])
        if isinstance(tensor, Operation) and tensor.op == "tensor":
            return terms.operation("type", *tensor.operands)
    variable = interpreter.variable_of(expression)
    if variable:
        return interpreter.read(variable)
    owner = interpreter.evaluate(expression["argument"])
    if isinstance(owner, Aggregate):
        return owner.member(expression["field"].text)
    return UNKNOWN


def _subscript_expression(interpreter: Interpreter, expression: Syntax) -> Value:
    array = expression["argument"]
    if array.kind != "field_expression" or array["field"].text != "ne":
        return interpreter.read_if_variable(expression)
    # A dimension of a tensor in the file: meta->ne[1], or weight->tensor->ne[1].
    owner = array["argument"]
    if owner.text.endswith("->tensor"):
        owner = owner["argument"]
    tensor = interpreter.term(owner)
    if not isinstance(tensor, Operation) or tensor.op != "tensor":
        return UNKNOWN
    axis = interpreter.term(expression.last_child.first_child)
    return terms.operation("extent", axis, *tensor.operands)


def _unary_expression(interpreter: Interpreter, expression: Syntax) -> Value:
    operand = interpreter.term(expression["argument"])
    op = expression["operator"].text
    if op == "!":
        return terms.negate(operand)
    if op != "~":
        return terms.apply(op, 0, operand)
    if isinstance(operand, int):
        return ~operand
    return UNKNOWN


def _binary_expression(interpreter: Interpreter, expression: Syntax) -> Value:
    op = expression["operator"].text
    right = expression["right"]
    if op in ("&&", "||"):
        return _short_circuit(interpreter, op, interpreter.term(expression["left"]), right)
    if op != "+":
        return terms.apply(op, interpreter.term(expression["left"]), interpreter.term(right))
    left = interpreter.evaluate(expression["left"])
    if isinstance(left, str | TensorName):
        return concatenate(left, interpreter.evaluate(right))
    return terms.apply(op, as_term(left), interpreter.term(right))


def _conditional_expression(interpreter: Interpreter, expression: Syntax) -> Value:
    condition = interpreter.term(expression["condition"])
    then = partial(interpreter.evaluate, expression["consequence"])
    otherwise = partial(interpreter.evaluate, expression["alternative"])
    if _has_side_effect(interpreter, expression):
        return interpreter.run_either(condition, then, otherwise)
    return select(condition, then(), otherwise())


def _has_side_effect(interpreter: Interpreter, expression: Syntax) -> bool:
    if _HAS_SIDE_EFFECT.search(expression.text):
        return True
    may_call_helper = interpreter.helpers_have_effects and not interpreter.this
    return may_call_helper and bool(_CALL_OF_A_HELPER.search(expression.text))


def _short_circuit(interpreter: Interpreter, op: str, left: Term, right: Syntax) -> Value:
    # A branch is needed only if it matters whether the right side runs.
    if not _has_side_effect(interpreter, right):
        if op == "&&":
            return terms.all_of(left, interpreter.term(right))
        return terms.any_of(left, interpreter.term(right))

    def run_right() -> Term:
        return terms.truth(interpreter.term(right))

    if op == "&&":
        return interpreter.run_either(left, then=run_right, otherwise=lambda: 0)
    return interpreter.run_either(terms.negate(left), then=run_right, otherwise=lambda: 1)


# Expressions that change a variable


def _assignment_expression(interpreter: Interpreter, expression: Syntax) -> Value:
    target = expression["left"]
    value = interpreter.evaluate(expression["right"])
    op = expression["operator"].text.removesuffix("=")
    variable = interpreter.variable_of(target)
    if op == "|" and variable and interpreter.type_of(variable.path) == "bool":
        value = terms.any_of(interpreter.term(target), as_term(value))
    elif op:  # target += value
        value = terms.apply(op, interpreter.term(target), as_term(value))
    _assign(interpreter, target, value)
    return value


def _pointer_expression(interpreter: Interpreter, expression: Syntax) -> Value:
    if expression.text.startswith("&"):  # whatever gets the address may write there
        interpreter.invalidate(expression["argument"])
    return UNKNOWN


def _update_expression(interpreter: Interpreter, expression: Syntax) -> Value:
    target = expression["argument"]
    op = {"++": "+", "--": "-"}[expression["operator"].text]
    _assign(interpreter, target, terms.apply(op, interpreter.term(target), 1))
    return UNKNOWN


def _assign(interpreter: Interpreter, target: Syntax, value: Value) -> None:
    variable = interpreter.variable_of(target)
    if variable is None:
        if target.kind == "field_expression":
            _assign_to_local_struct(interpreter, target, value)
    elif variable.subscript is None:
        interpreter.write(variable, convert(value, interpreter.type_of(variable.path)))
    elif is_map_or_set_type(interpreter.type_of(variable.path)):
        interpreter.write(Variable(variable.path), Array(UNKNOWN))  # it may have grown
    else:
        interpreter.write(variable, value)


def _assign_to_local_struct(interpreter: Interpreter, target: Syntax, value: Value) -> None:
    owner = interpreter.variable_of(target["argument"])
    if owner is None:
        return
    struct = interpreter.read(owner)
    name = target["field"].text
    if isinstance(struct, Aggregate) and name in struct.names:
        items = list(struct.items)
        items[struct.names.index(name)] = value
        interpreter.write(owner, Aggregate(tuple(items), struct.names))


EXPRESSIONS: dict[str, Callable[[Interpreter, Syntax], Value]] = {
    **dict.fromkeys(_KEYWORD_VALUES, _keyword),
    "identifier": _identifier,
    "qualified_identifier": _identifier,
    "number_literal": _number_literal,
    "string_literal": _string_literal,
    "concatenated_string": _concatenated_string,
    "parenthesized_expression": _parenthesized_expression,
    "initializer_list": _initializer_list,
    "cast_expression": _cast_expression,
    "call_expression": _call_expression,
    "lambda_expression": _lambda_expression,
    "field_expression": _field_expression,
    "subscript_expression": _subscript_expression,
    "unary_expression": _unary_expression,
    "binary_expression": _binary_expression,
    "conditional_expression": _conditional_expression,
    "assignment_expression": _assignment_expression,
    "pointer_expression": _pointer_expression,
    "update_expression": _update_expression,
}
