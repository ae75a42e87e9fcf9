"""The support table's formulas, in three-valued logic: None is 'unknown'. docs/data.md describes them.

They have Python's syntax and the arithmetic of C++ and Go, with which the miners also fold constants.
They are turned into closures, never executed as code.
"""

import ast
import operator
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, NamedTuple, Protocol

MAX_ROUNDS = 4096
"""A loop that runs more often is not worked out."""

_SIGNS: dict[type, str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.Mod: "%",
    ast.Eq: "==",
    ast.NotEq: "!=",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
}
_OWN_FUNCTIONS = ("min", "max", "int", "largest", "total", "first", "fold")
_ZERO = ast.Constant(0)


def _divide(left: Any, right: Any) -> Any:
    """A quotient. That of two integers is rounded towards zero."""
    if isinstance(left + right, float):
        return left / right
    quotient = abs(left) // abs(right)
    if (left < 0) != (right < 0):
        return -quotient
    return quotient


def _remainder(left: Any, right: Any) -> Any:
    """What a division leaves, which has the sign of the dividend."""
    return left - right * _divide(left, right)


OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": _divide,
    "%": _remainder,
    "|": operator.or_,
    "&": operator.and_,
    "<<": operator.lshift,
    ">>": operator.rshift,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "min": min,
    "max": max,
}


def calculate(op: str, left: Any, right: Any) -> Any:
    """Apply one of the OPERATORS. None if an operand is unknown (None), or the result is not defined."""
    if left is None or right is None or isinstance(left, str) != isinstance(right, str):
        return None
    try:
        return OPERATORS[op](left, right)
    except (ArithmeticError, KeyError, TypeError, ValueError):
        return None


class Environment(Protocol):
    """Gives the names in a formula their values."""

    def call(self, name: str, *arguments: Any) -> Any:
        """The value of a built-in such as key(), or of a defined name."""


Counters = dict[str, Any]
"""The values of variables, most of which count a loop's rounds."""
Compiled = Callable[[Environment, Counters], Any]


class Formula(NamedTuple):
    """A compiled formula, with the names that it asks of its environment, and its unbound variables."""

    evaluate: Compiled
    names: frozenset[str]
    counters: frozenset[str]


@cache
def formula(text: str) -> Formula:
    """Compile a formula. Raises ValueError for syntax that formulas do not have."""
    compiler = _Compiler()
    evaluate = compiler.compile(ast.parse(text, mode="eval").body)
    return Formula(evaluate, frozenset(compiler.names), frozenset(compiler.counters))


def deciding_calls(text: str, environment: Environment, counters: Counters) -> Iterator[tuple[Any, ...]]:
    """The calls to its environment on which a formula's value rests, each as a name and the arguments.

    Of a choice that is decided, only the branch taken counts. Of an `and` or `or`, the parts that decide it.
    """

    def value(node: ast.expr) -> Any:
        return _Compiler().compile(node)(environment, counters)

    def calls_in(node: ast.AST) -> Iterator[tuple[Any, ...]]:
        parts: list[Any] = []
        match node:
            case ast.Name(id=name) if not _is_variable(name):
                yield (name,)
            case ast.Call(func=ast.Name(id=name), args=arguments) if name not in _OWN_FUNCTIONS:
                yield (name, *map(value, arguments))
            case ast.Call(args=arguments):
                parts = arguments
            case ast.IfExp(test=test, body=yes, orelse=no) if value(test) is not None:
                parts = [yes if value(test) else no]
            case ast.BoolOp(op=junction, values=operands):
                decisive = isinstance(junction, ast.Or)
                parts = [part for part in operands if _truth(value(part)) is decisive] or operands
            case _:
                parts = list(ast.iter_child_nodes(node))
        for part in parts:
            yield from calls_in(part)

    return calls_in(ast.parse(text, mode="eval").body)


def _truth(value: Any) -> bool | None:
    return None if value is None else bool(value)


def _is_variable(name: str) -> bool:
    return len(name) == 1 or name.startswith("_")


class _Compiler:
    """Turns one formula's syntax into a closure, and notes the names and unbound variables in it."""

    def __init__(self) -> None:
        self.names: set[str] = set()
        self.counters: set[str] = set()

    def compile(self, node: ast.expr) -> Compiled:
        match node:
            case ast.Constant(value=value):
                return lambda environment, counters: value
            case ast.Name(id=name) if _is_variable(name):
                self.counters.add(name)
                return lambda environment, counters: counters.get(name)
            case ast.Name(id=name):
                return self._call(name, [])
            case ast.Call(func=ast.Name(id=name), args=arguments):
                return self._function(name, arguments)
            case (
                ast.BinOp(left=left, op=op, right=right)
                | ast.Compare(left=left, ops=[op], comparators=[right])
            ) if type(op) in _SIGNS:
                return self._binary(_SIGNS[type(op)], left, right)
            case ast.Compare(left=left, ops=[ast.In() | ast.NotIn() as op], comparators=[right]):
                return self._membership(left, right, wanted=isinstance(op, ast.In))
            case ast.BoolOp(op=junction, values=parts):
                return _junction(isinstance(junction, ast.Or), [self.compile(part) for part in parts])
            case ast.IfExp(test=test, body=yes, orelse=no):
                return _choice(self.compile(test), self.compile(yes), self.compile(no))
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                return self._binary("==", operand, _ZERO)
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return self._binary("-", _ZERO, operand)
        raise ValueError(f"{ast.unparse(node)} is not a formula")

    def _function(self, name: str, arguments: list[ast.expr]) -> Compiled:
        match name, arguments:
            case "key", [key, default]:
                return _choice(self._call("has", [key]), self._call("key", [key]), self.compile(default))
            case "min" | "max", [left, right]:
                return self._binary(name, left, right)
            case "int", [operand]:
                return _integer(self.compile(operand))
            case "largest" | "total", [first, end, term]:
                combine = max if name == "largest" else sum
                return _over_range(combine, self.compile(first), self.compile(end), self._within(term, "m"))
            case "first", [ast.Name(id=index), count, condition]:
                return _first(index, self.compile(count), self._within(condition, index))
            case "fold", [ast.Name(id=index), ast.Name(id=carried), count, initial, step, stop]:
                outside = self.compile(count), self.compile(initial)
                inside = self._within(step, index, carried), self._within(stop, index, carried)
                return _fold(index, carried, *outside, *inside)
        return self._call(name, arguments)

    def _within(self, node: ast.expr, *bound: str) -> Compiled:
        """Compile the part of a loop in which it gives some variables their values."""
        unbound_before = set(self.counters)
        compiled = self.compile(node)
        self.counters = unbound_before | self.counters.difference(bound)
        return compiled

    def _binary(self, op: str, left: ast.expr, right: ast.expr) -> Compiled:
        first = self.compile(left)
        if isinstance(right, ast.Constant):
            constant = right.value
            return lambda environment, counters: calculate(op, first(environment, counters), constant)
        second = self.compile(right)
        return lambda environment, counters: calculate(
            op, first(environment, counters), second(environment, counters)
        )

    def _membership(self, left: ast.expr, right: ast.expr, *, wanted: bool) -> Compiled:
        """`in` or `not in`: among some constants in brackets, or as a part of a text."""
        member = self.compile(left)
        is_list = isinstance(right, ast.Tuple | ast.List)
        constants = ast.literal_eval(right) if is_list else None
        text = None if is_list else self.compile(right)

        def evaluate(environment: Environment, counters: Counters) -> bool | None:
            value = member(environment, counters)
            whole = text(environment, counters) if text else constants
            if value is None or whole is None:
                return None
            if text and not (isinstance(value, str) and isinstance(whole, str)):
                return None
            return (value in whole) is wanted

        return evaluate

    def _call(self, name: str, arguments: list[ast.expr]) -> Compiled:
        self.names.add(name)
        constants = [argument.value for argument in arguments if isinstance(argument, ast.Constant)]
        if len(constants) == len(arguments) and None not in constants:
            return lambda environment, counters: environment.call(name, *constants)
        parts = [self.compile(argument) for argument in arguments]

        def evaluate(environment: Environment, counters: Counters) -> Any:
            values = []
            for part in parts:
                value = part(environment, counters)
                if value is None:
                    return None
                values.append(value)
            return environment.call(name, *values)

        return evaluate


def _integer(operand: Compiled) -> Compiled:
    def evaluate(environment: Environment, counters: Counters) -> int | None:
        value = operand(environment, counters)
        try:
            return int(value)
        except (ArithmeticError, TypeError, ValueError):
            return None

    return evaluate


def _junction(decisive: bool, parts: list[Compiled]) -> Compiled:
    """`or` if one true part decides it, `and` if one false part does, even beside unknown ones."""

    def evaluate(environment: Environment, counters: Counters) -> bool | None:
        result: bool | None = not decisive
        for part in parts:
            value = part(environment, counters)
            if value is None:
                result = None
            elif bool(value) is decisive:
                return decisive
        return result

    return evaluate


def _choice(test: Compiled, yes: Compiled, no: Compiled) -> Compiled:
    def evaluate(environment: Environment, counters: Counters) -> Any:
        holds = test(environment, counters)
        if holds:
            return yes(environment, counters)
        if holds is not None:
            return no(environment, counters)
        # An unknown test does not matter if both branches agree.
        value = yes(environment, counters)
        if value != no(environment, counters):
            return None
        return value

    return evaluate


def _over_range(
    combine: Callable[[list[Any]], Any], first: Compiled, end: Compiled, term: Compiled
) -> Compiled:
    def evaluate(environment: Environment, counters: Counters) -> Any:
        start, stop = first(environment, counters), end(environment, counters)
        if not isinstance(start, int) or not isinstance(stop, int) or stop - start > MAX_ROUNDS:
            return None
        values = [term(environment, {**counters, "m": m}) for m in range(start, stop)]
        if not all(isinstance(value, int | float) for value in values):
            return None
        return combine([0, *values])

    return evaluate


def _first(index: str, count: Compiled, condition: Compiled) -> Compiled:
    """The first round of a loop in which a condition holds, or -1."""

    def evaluate(environment: Environment, counters: Counters) -> int | None:
        rounds = count(environment, counters)
        if not isinstance(rounds, int) or rounds > MAX_ROUNDS:
            return None
        for number in range(rounds):
            holds = condition(environment, {**counters, index: number})
            if holds is None:
                return None
            if holds:
                return number
        return -1

    return evaluate


def _fold(
    index: str, carried: str, count: Compiled, initial: Compiled, step: Compiled, stop: Compiled
) -> Compiled:
    """The value that a loop leaves in a variable. It ends after a round in which `stop` holds."""

    def evaluate(environment: Environment, counters: Counters) -> Any:
        rounds = count(environment, counters)
        if not isinstance(rounds, int) or rounds > MAX_ROUNDS:
            return None
        value = initial(environment, counters)
        for number in range(rounds):
            inner = {**counters, index: number, carried: value}
            value = step(environment, inner)
            stops = stop(environment, inner)
            if stops is None:
                return None
            if stops:
                break
        return value

    return evaluate
