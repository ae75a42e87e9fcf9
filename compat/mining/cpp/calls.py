"""Evaluates calls, and models the standard library and ggml's assertions. `CALLS`, at the end, lists them."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from .. import terms
from ..terms import INDEX, UNKNOWN, Term
from .syntax import Syntax
from .values import Aggregate, Array, Closure, TensorName, Value, Variable, as_term, cast

if TYPE_CHECKING:
    from .interpreter import Interpreter


NAMES_KEY_OR_TENSOR = re.compile(r"LLM_KV_|LLM_TENSOR_")
# Logging, and other functions that do not affect whether a file loads.
_IGNORED = re.compile(r"LLAMA_LOG_\w+|f?printf|GGML_UNUSED|assert|\w*rope_type|ctx_for\w+|gguf_kv_to_str")
_READ_ONLY_METHODS = ("begin", "end", "data", "find", "count", "reserve", "front", "back")
_CASTS = re.compile(
    r"static_cast|int|int(?:32|64)_t|uint(?:16|32|64)_t|size_t|float|double|bool|std::string|llama_pooling_type"
)


def evaluate_call(interpreter: Interpreter, expression: Syntax) -> Value:
    """Evaluate a cast, or a call of a function or a method."""
    callee = expression["function"]
    arguments = expression["arguments"].children
    owner = None
    if callee.kind == "field_expression":
        owner = callee["argument"]
        callee = callee["field"]
    name, _, template_arguments = callee.text.partition("<")

    if not owner and name.removeprefix("std::") in interpreter.calls:
        return call_function(interpreter, name, arguments)
    gives_a_name = name.endswith("_name") and not NAMES_KEY_OR_TENSOR.search(expression.text)
    if gives_a_name or _IGNORED.fullmatch(name):
        return UNKNOWN
    if owner:
        return interpreter.call_method(owner, name, arguments)
    if not _CASTS.fullmatch(name):
        return call_function(interpreter, name, arguments)
    if not arguments:
        return UNKNOWN
    return cast(interpreter.evaluate(arguments[0]), template_arguments.rstrip(">") or name)


def call_function(interpreter: Interpreter, name: str, arguments: list[Syntax]) -> Value:
    """Evaluate a call by the function's model, or else by the lambda or the source of that name."""
    model = interpreter.calls.get(name.removeprefix("std::"))
    if model:
        return model(interpreter, arguments)
    if name in interpreter.scope:
        local = interpreter.read(interpreter.scope[name])
        if isinstance(local, Closure):
            return interpreter.invoke(local, arguments)
    return interpreter.call_from_source(name, arguments)


def invalidate_outputs(interpreter: Interpreter, argument: Syntax, *, only_reads: bool = False) -> None:
    """Make unknown what a function may change through an argument: by a lambda, an address or an iterator."""
    if argument.kind == "lambda_expression":
        interpreter.invalidate_assigned(argument)
    for node in argument.walk():
        is_address = node.kind == "pointer_expression" and node.text.startswith("&")
        is_iterator = node.kind == "field_expression" and node["field"].text in ("begin", "data")
        if is_address or (is_iterator and not only_reads):
            interpreter.invalidate(node["argument"])


# Containers


def container_method(interpreter: Interpreter, owner: Syntax, name: str, arguments: list[Syntax]) -> Value:
    """Evaluate a method of a string, an array, a vector, a map or a set."""
    value = interpreter.evaluate(owner)
    variable = interpreter.variable_of(owner)
    if name in ("c_str", "str"):
        return value
    if name == "size":
        return _size(value)
    if name == "empty":
        if isinstance(value, Array | Aggregate):
            return terms.apply("==", _size(value), 0)
        return terms.apply("==", as_term(value), "")
    if name == "count" and isinstance(value, Array):
        return terms.choose(terms.apply("==", value.size, 0), 0, UNKNOWN)
    if variable and isinstance(value, Array) and name in ("fill", "assign", "resize"):
        interpreter.write(variable, _refill(interpreter, value, name, arguments))
        return UNKNOWN
    if variable and interpreter.type_of(variable.path).startswith("std::bitset") and name in ("set", "reset"):
        _set_bits(interpreter, variable, arguments, bit=int(name == "set"))
        return UNKNOWN
    is_of_layers = variable and variable.path.startswith("layers")
    if name not in _READ_ONLY_METHODS and not is_of_layers:
        interpreter.invalidate(owner)
    return UNKNOWN


def _set_bits(interpreter: Interpreter, bits: Variable, arguments: list[Syntax], bit: int) -> None:
    """Run `set` or `reset` of a `std::bitset`: on all bits, on one, or on one with a given value."""
    match arguments:
        case []:
            interpreter.write(bits, Array(bit))
        case [position]:
            interpreter.write(Variable(bits.path, interpreter.term(position)), bit)
        case [position, value, *_]:
            interpreter.write(
                Variable(bits.path, interpreter.term(position)), terms.truth(interpreter.term(value))
            )


def _refill(interpreter: Interpreter, array: Array, method: str, arguments: list[Syntax]) -> Array:
    """Return an array after `fill(value)`, `resize(size)` or `assign(size, value)`."""
    first, last = arguments[0], arguments[-1]
    if "begin" in first.text:  # a copy of a range
        return Array(UNKNOWN)
    if method == "fill":
        return Array(element=interpreter.term(last), size=array.size)
    if method == "resize":
        return Array(element=array.element, size=interpreter.term(first))
    return Array(size=interpreter.term(first), element=interpreter.term(last))


def _size(container: Value) -> Term:
    if isinstance(container, Array):
        return container.size
    if isinstance(container, Aggregate):
        return len(container.items)
    return UNKNOWN


# Models of functions


def first_argument(interpreter: Interpreter, arguments: list[Syntax]) -> Value:
    """The model of a function whose result stands for the same as its argument."""
    return interpreter.evaluate(arguments[0])


def _assert(interpreter: Interpreter, arguments: list[Syntax]) -> Value:
    condition, *_ = arguments
    message = "assert: " + " ".join(condition.text.split())
    interpreter.run_either(interpreter.term(condition), otherwise=partial(interpreter.refuse, message))
    return UNKNOWN


def _abort(interpreter: Interpreter, arguments: list[Syntax]) -> Value:
    template, *values = arguments
    interpreter.refuse(
        str(interpreter.evaluate(template)).strip(), [interpreter.term(value) for value in values]
    )
    interpreter.branch = None
    return UNKNOWN


def _format(interpreter: Interpreter, arguments: list[Syntax]) -> Value:
    """Evaluate `format("blk.%d.x", i)`. Its result matters only as a tensor's name."""
    template_argument, *numbers = arguments
    template = interpreter.evaluate(template_argument)
    if not isinstance(template, str) or "%s" in template:
        return UNKNOWN
    return TensorName(re.sub(r"%z?[du]", "{}", template), tuple(map(interpreter.term, numbers)))


def _fill(interpreter: Interpreter, arguments: list[Syntax]) -> Value:
    begin, end, *value = arguments
    container = begin.text.removesuffix(".begin()")
    if container == begin.text or end.text != f"{container}.end()":
        return interpreter.call_from_source("std::fill", arguments)
    return container_method(interpreter, begin["function"]["argument"], "fill", value)


def _iota(interpreter: Interpreter, arguments: list[Syntax]) -> Value:
    begin, _end, start = arguments
    if begin.text.endswith(".begin()"):
        variable = interpreter.variable_of(begin["function"]["argument"])
        if variable:
            interpreter.write(variable, Array(terms.apply("+", INDEX, interpreter.term(start))))
    return UNKNOWN


def _apply_to_pair(interpreter: Interpreter, arguments: list[Syntax], op: str) -> Value:
    if len(arguments) != 2:
        return UNKNOWN
    return terms.apply(op, *map(interpreter.term, arguments))


def _isfinite(interpreter: Interpreter, arguments: list[Syntax]) -> Value:
    number = interpreter.term(arguments[0])
    if number is UNKNOWN:
        return UNKNOWN
    return terms.operation("finite", number)


def _to_string(interpreter: Interpreter, arguments: list[Syntax]) -> Value:
    return TensorName("{}", (interpreter.term(arguments[0]),))


CALLS: dict[str, Callable[[Interpreter, list[Syntax]], Value]] = {
    "GGML_ASSERT": _assert,
    "GGML_ABORT": _abort,
    "format": _format,
    "fill": _fill,
    "iota": _iota,
    "min": partial(_apply_to_pair, op="min"),
    "max": partial(_apply_to_pair, op="max"),
    "isfinite": _isfinite,
    "move": first_argument,
    "to_string": _to_string,
}
"""The functions that all code may call, without their `std::`."""
