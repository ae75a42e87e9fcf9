"""Formulas over a header's keys and tensors: simplified as the miners build them, and written for the table.

A term is a constant or an `Operation` on other terms. As in C, 1 is true and 0 is false.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from typing import NamedTuple, TypeAlias

from ..table.formulas import OPERATORS, calculate

_MAX_SIZE = 600  # a larger formula counts as unknown, since it would be written out in full
_size_is_limited = ContextVar("size_is_limited", default=True)
COMPARISONS = {"==": "!=", "!=": "==", "<": ">=", ">=": "<", ">": "<=", "<=": ">"}
"""Each comparison, with its opposite."""
_BOOLEAN_OPERATORS = {*COMPARISONS, "and", "or", "not", "has", "listed", "tensor", "drafting", "finite"}
_LOOP_OPERATORS = {"carried", "largest", "total"}
_WRITABLE_OPERATORS = {*COMPARISONS, "+", "-", "*", "/", "%", "min", "max"}
_BOUND_VARIABLES = {"first": 1, "fold": 2}
"""How many of an operator's first operands are variables of its own. As many more lie outside their scope."""


_PRECEDENCE = {
    "if": 0,
    "or": 1,
    "and": 2,
    "not": 3,
    **dict.fromkeys(COMPARISONS, 4),
    "+": 5,
    "-": 5,
    "*": 6,
    "/": 6,
    "%": 6,
}


class Operation:
    """An operator with its operands. Make one with `operation`, so that equal ones are the same object.

    Besides C's operators and the functions listed in docs/data.md, `op` may be:
    "if" (condition, then, otherwise), "variable" (name), "defined" (a definition's name, and perhaps an
    index), or "carried" (the value that a variable had when a loop's iteration began).
    """

    __slots__ = ("name", "op", "operands", "size", "symbols")

    def __init__(self, op: str, operands: tuple["Term", ...]) -> None:
        self.op = op
        self.operands = operands
        self.name = ""  # its entry in `symbols`, if it is a variable, a definition or a loop operator
        self.size: int = 1 + len(operands)
        symbols: set[str] = set()
        if op in ("variable", "defined"):
            self.name = str(operands[0])
            symbols.add(self.name)
        elif op in _LOOP_OPERATORS:
            self.name = op
            symbols.add(op)
        for operand in operands:
            if isinstance(operand, Operation):
                self.size += operand.size
                symbols |= operand.symbols
        if op in _BOUND_VARIABLES:
            count = _BOUND_VARIABLES[op]
            symbols.difference_update(*map(symbols_of, operands[:count]))
            symbols.update(*map(symbols_of, operands[count : 2 * count]))
        # The names that occur unbound at any depth, and those of `_LOOP_OPERATORS` that occur.
        self.symbols: frozenset[str] = frozenset(symbols)


Term: TypeAlias = Operation | int | float | str
_cached = lru_cache(maxsize=None, typed=True)  # typed, because 1 and 1.0 divide differently


class Bounds(NamedTuple):
    """The values that a loop's counter takes: from `first` up to, but not including, `end`."""

    first: Term
    end: Term


def symbols_of(term: Term) -> frozenset[str]:
    """Return the names that occur unbound in a term. A constant has none."""
    if isinstance(term, Operation):
        return term.symbols
    return frozenset()


@_cached
def operation(op: str, *operands: Term) -> Operation:
    """Return the operation as it is, without simplifying it."""
    made = Operation(op, operands)
    if made.size > _MAX_SIZE and _size_is_limited.get():
        return UNKNOWN
    return made


@contextmanager
def any_size() -> Iterator[None]:
    """Let terms grow without limit, for a miner that writes what they share only once."""
    token = _size_is_limited.set(False)
    try:
        yield
    finally:
        _size_is_limited.reset(token)


UNKNOWN = operation("variable", "unknown")
INDEX = operation("variable", "n")
"""The position in an array, in the formula for its elements."""
LOOP_COUNTERS = [operation("variable", name) for name in "ijk"]
"""The counters of nested loops, outermost first."""


def _same(left: Term, right: Term) -> bool:
    """Compare two terms, telling 1 from 1.0."""
    return left is right or (type(left) is type(right) and left == right)


def _is_boolean(term: Term) -> bool:
    if not isinstance(term, Operation):
        return _same(term, 0) or _same(term, 1)
    if term.op == "if":
        _, then, otherwise = term.operands
        return _is_boolean(then) and _is_boolean(otherwise)
    return term.op in _BOOLEAN_OPERATORS


def _is_choice_of_constants(term: Term) -> bool:
    if not isinstance(term, Operation) or term.op in _BOOLEAN_OPERATORS:
        return True
    if term.op != "if":
        return False
    _, then, otherwise = term.operands
    return _is_choice_of_constants(then) and _is_choice_of_constants(otherwise)


def may_be_fractional(term: Term) -> bool:
    """Tell whether a term's arithmetic involves a floating-point constant."""
    if not isinstance(term, Operation):
        return isinstance(term, float)
    if term.op == "if":
        _, then, otherwise = term.operands
        return may_be_fractional(then) or may_be_fractional(otherwise)
    return term.op in ("+", "-", "*", "/") and any(map(may_be_fractional, term.operands))


def truth(term: Term) -> Term:
    """Convert a term to a condition, as C converts to bool."""
    if not isinstance(term, Operation):
        return int(term != 0)
    if term is UNKNOWN or _is_boolean(term):
        return term
    return apply("!=", term, 0)


@_cached
def negate(term: Term) -> Term:
    """Return `!term`."""
    term = truth(term)
    if not isinstance(term, Operation):
        return int(not term)
    if term is UNKNOWN:
        return UNKNOWN
    if term.op in COMPARISONS:
        return operation(COMPARISONS[term.op], *term.operands)
    if term.op == "not":
        (negated,) = term.operands
        return negated
    return operation("not", term)


def all_of(*conditions: Term) -> Term:
    """Join conditions with `&&`."""
    return _connect("and", conditions)


def any_of(*conditions: Term) -> Term:
    """Join conditions with `||`."""
    return _connect("or", conditions)


@_cached
def _connect(op: str, conditions: tuple[Term, ...]) -> Term:
    decisive, neutral = (1, 0) if op == "or" else (0, 1)
    flattened: list[Term] = []
    for condition in map(truth, conditions):
        if isinstance(condition, Operation) and condition.op == op:
            flattened.extend(condition.operands)
        else:
            flattened.append(condition)
    kept: list[Term] = []
    for condition in flattened:
        if condition == decisive:
            return decisive
        if condition is not UNKNOWN and negate(condition) in kept:
            return decisive
        if isinstance(condition, Operation) and condition not in kept:
            kept.append(condition)
    if len(kept) > 1:
        return operation(op, *kept)
    return next(iter(kept), neutral)


@_cached
def choose(condition: Term, then: Term, otherwise: Term) -> Term:
    """Return `condition ? then : otherwise`."""
    condition = truth(condition)
    if not isinstance(condition, Operation):
        return then if condition else otherwise
    if condition is not UNKNOWN:
        then = assume(then, condition)
        otherwise = assume(otherwise, negate(condition))
    if _same(then, otherwise):
        return then
    if _is_boolean(then) and _is_boolean(otherwise):
        if then == 1:
            return any_of(condition, otherwise)
        if then == 0:
            return all_of(negate(condition), otherwise)
        if otherwise == 1:
            return any_of(negate(condition), then)
        if otherwise == 0:
            return all_of(condition, then)
    if condition.op == "not":
        (negated,) = condition.operands
        return choose(negated, otherwise, then)
    if condition is UNKNOWN:
        return UNKNOWN
    return operation("if", condition, then, otherwise)


def _as_choice(term: Operation) -> tuple[Term, ...]:
    """Return the condition and the two results of an "if". A plain condition chooses between 1 and 0."""
    if term.op == "if":
        return term.operands
    return term, 1, 0


def assume(term: Term, given: Term) -> Term:
    """Simplify a term's outermost choice, given a condition that holds."""
    if not isinstance(term, Operation) or given is UNKNOWN:
        return term
    condition, then, otherwise = _as_choice(term)
    if condition is given:
        return then
    if (term.op == "if" or term.op in _BOOLEAN_OPERATORS) and negate(condition) is given:
        return otherwise
    return term


@_cached
def apply(op: str, left: Term, right: Term) -> Term:
    """Apply one of C's binary operators, or "min" or "max"."""
    if not isinstance(left, Operation) and not isinstance(right, Operation):
        return _apply_to_constants(op, left, right)
    if left is UNKNOWN or right is UNKNOWN:
        return UNKNOWN
    is_test = op in ("|", "&") or op in COMPARISONS
    if is_test and _is_choice_of_constants(left) and _is_choice_of_constants(right):
        return _apply_inside_choice(op, left, right)
    if op == "<<" and isinstance(right, int):
        return apply("*", left, 1 << right)
    if left is right and op in COMPARISONS:
        return int(op in ("==", "<=", ">="))
    if (op in ("+", "-") and _same(right, 0)) or (op in ("*", "/") and _same(right, 1)):
        return left
    if (op == "+" and _same(left, 0)) or (op == "*" and _same(left, 1)):
        return right
    if op == "*" and (_same(left, 0) or _same(right, 0)):
        return 0
    if op in _WRITABLE_OPERATORS or op in ("and", "or"):
        return operation(op, left, right)
    return UNKNOWN


def _apply_to_constants(op: str, left: Term, right: Term) -> Term:
    result: Term | None = calculate(op, left, right)
    if result is None:
        return UNKNOWN
    if isinstance(result, bool):
        return int(result)
    return result


def _apply_inside_choice(op: str, left: Term, right: Term) -> Term:
    """Turn `(c ? A : B) == A` into `c ? A == A : B == A`, which gets rid of flags and enumerators."""
    if isinstance(left, Operation):
        condition, then, otherwise = _as_choice(left)
        return choose(condition, apply(op, then, right), apply(op, otherwise, right))
    assert isinstance(right, Operation)
    condition, then, otherwise = _as_choice(right)
    return choose(condition, apply(op, left, then), apply(op, left, otherwise))


@_cached
def substitute(term: Term, variable: Operation, value: Term) -> Term:
    """Put a value in place of a variable, and simplify again."""
    if term is variable:
        return value
    if not isinstance(term, Operation) or variable.name not in term.symbols or value is variable:
        return term
    count = _BOUND_VARIABLES.get(term.op, 0)
    operands = list(term.operands)
    positions = range(count, 2 * count if variable in operands[:count] else len(operands))
    for position in positions:
        operands[position] = substitute(operands[position], variable, value)
    return simplified(term.op, operands)


def simplified(op: str, operands: Sequence[Term]) -> Term:
    """Return an operation with any operator, simplified."""
    if op in OPERATORS:
        return apply(op, *operands)
    if op in ("and", "or"):
        return _connect(op, tuple(operands))
    if op == "if":
        return choose(*operands)
    if op == "not":
        return negate(*operands)
    return operation(op, *operands)


def largest(term: Term, counter: Operation, bounds: Bounds) -> Term:
    """Return the largest value, and at least 0, that a term takes in any iteration of a loop."""
    return _over_loop("largest", term, counter, bounds)


def total(term: Term, counter: Operation, bounds: Bounds) -> Term:
    """Return the sum of a term over all iterations of a loop."""
    return _over_loop("total", term, counter, bounds)


def _over_loop(op: str, term: Term, counter: Operation, bounds: Bounds) -> Term:
    if term == 0:
        return 0
    if isinstance(term, Operation) and term.symbols & _LOOP_OPERATORS:
        return UNKNOWN
    return operation(op, bounds.first, bounds.end, substitute(term, counter, operation("variable", "m")))


def format_term(term: Term, min_precedence: int = 0) -> str:
    """Write a term, in parentheses if its operator binds less tightly than `min_precedence`."""
    if not isinstance(term, Operation):
        return repr(term)
    if term.op == "carried":
        return format_term(UNKNOWN)
    if term.op in ("variable", "defined"):
        _, *index = term.operands
        if index:
            return _format_call(term.name, *index)
        return term.name
    if term.op not in _PRECEDENCE:
        return _format_call(term.op, *term.operands)

    precedence = _PRECEDENCE[term.op]
    if term.op == "if":
        condition, then, otherwise = term.operands
        key = _key_read_if_present(condition, then)
        if key is not None:
            return _format_call("key", key, otherwise)
        text = f"{format_term(then, 1)} if {format_term(condition, 1)} else {format_term(otherwise)}"
    elif term.op == "not":
        (negated,) = term.operands
        text = f"not {format_term(negated, precedence)}"
    else:
        first, *others = term.operands
        # Operators group to the left, except that Python would read `a < b < c` as a chain.
        first_precedence = precedence + 1 if term.op in COMPARISONS else precedence
        operands = [format_term(first, first_precedence)]
        operands += [format_term(other, precedence + 1) for other in others]
        text = f" {term.op} ".join(operands)
    if precedence < min_precedence:
        return f"({text})"
    return text


def _format_call(function: str, *arguments: Term) -> str:
    return f"{function}({', '.join(map(format_term, arguments))})"


def _key_read_if_present(condition: Term, then: Term) -> Term | None:
    """Return K for `has(K)` and `key(K)`: such a choice is written `key(K, default)`."""
    if not isinstance(condition, Operation) or not isinstance(then, Operation):
        return None
    if condition.op != "has" or then.op != "key" or condition.operands != then.operands:
        return None
    (key,) = then.operands
    return key
