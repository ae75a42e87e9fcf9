"""What a Go expression stands for while the file is still a symbol."""

import math
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from tree_sitter import Node

from ...table.kinds import LOOP_VARIABLES
from ..terms import UNKNOWN, Operation, Term, apply, choose, negate, operation, substitute, truth
from .packages import GoType, Package

Value = Any
"""A Term, None for nil, a tuple for a call's several results, or one of the records below."""

TRUE = 1
FALSE = 0
LOOP_INDICES = [operation("variable", name) for name in LOOP_VARIABLES]
ELEMENT = LOOP_INDICES[0]
"""The variable that stands for the position in a Series."""


@dataclass(eq=False)
class Struct:
    """A struct, or a pointer to it. `born` holds the conditions under which it was made."""

    type: GoType | None
    fields: dict[str, Value]
    born: frozenset[Term]
    embedded: tuple[str, ...] = ()


@dataclass(eq=False)
class Items:
    """A slice or array whose length is known."""

    elements: list[Value]


@dataclass(eq=False)
class Series:
    """A slice whose length depends on the file. One value, in terms of ELEMENT, describes all elements."""

    length: Term
    element: Value
    born: frozenset[Term] = frozenset()


@dataclass(eq=False)
class Table:
    """A map with integers for keys: whether it `holds` the key ELEMENT, and its `element` for that key."""

    holds: Term
    element: Value
    born: frozenset[Term]


@dataclass(frozen=True)
class Tensor:
    """A tensor's four dimensions."""

    shape: tuple[Term, ...] = (UNKNOWN,) * 4


@dataclass(frozen=True)
class Choice:
    """One of two values, depending on a condition."""

    condition: Term
    then: Value
    otherwise: Value


@dataclass(frozen=True)
class External:
    """An object or function of a package that is not followed. It is never nil."""

    name: str


@dataclass(frozen=True)
class GoError:
    """An error: its format, and the values for that."""

    message: str
    values: tuple[Term, ...] = ()


class Variable(NamedTuple):
    """A local variable, and the conditions under which it was declared."""

    value: Value
    born: frozenset[Term]


@dataclass(eq=False)
class Scope:
    """The variables of a block."""

    package: Package
    outer: "Scope | None" = None
    variables: dict[str, Variable] = field(default_factory=dict)

    def inner(self) -> "Scope":
        """The scope of a block within this one."""
        return Scope(self.package, outer=self)

    def declare(self, name: str, value: Value, born: frozenset[Term]) -> None:
        """Add a variable."""
        self.variables[name] = Variable(value, born)

    def owner(self, name: str) -> "Scope | None":
        """The scope that declares a variable."""
        if name in self.variables:
            return self
        return self.outer.owner(name) if self.outer else None


@dataclass(frozen=True)
class Function:
    """A function, closure or bound method whose source is followed."""

    node: Node
    scope: Scope
    receiver: Value = None


def is_formula(value: Value) -> bool:
    """Whether a value is a number, a text or a condition."""
    return isinstance(value, Operation | int | str)


def as_formula(value: Value) -> Term:
    """A value as a term, which is unknown if the value is anything else."""
    term: Term = value if is_formula(value) else UNKNOWN
    return term


def variable(name: str) -> Operation:
    """The variable of a `first` or a `fold`, other than a loop's index."""
    return operation("variable", f"_{name}")


def variables_in(value: Value) -> frozenset[str]:
    """The names of the variables on which a value depends, if it is a term."""
    if not isinstance(value, Operation):
        return frozenset()
    return value.symbols - {UNKNOWN.name}


def _operands(term: Term, op: str) -> tuple[Term, ...]:
    """A term's operands if it has this operator, and otherwise none."""
    if isinstance(term, Operation) and term.op == op:
        return term.operands
    return ()


def conjuncts(condition: Term) -> list[Term]:
    """The conditions that all hold if this one does."""
    parts = list(_operands(condition, "and"))
    for negated in _operands(condition, "not"):
        parts += map(negate, _operands(negated, "or"))
    return [inner for part in parts for inner in conjuncts(part)] or [condition]


def _factors(term: Term) -> list[Term]:
    return [factor for part in _operands(term, "*") for factor in _factors(part)] or [term]


def product(*factors: Term) -> Term:
    """The product of integers, with its constant factor first."""
    flat = [part for factor in factors for part in _factors(factor)]
    result: Term = math.prod(factor for factor in flat if isinstance(factor, int))
    for factor in flat:
        if not isinstance(factor, int):
            result = apply("*", result, factor)
    return result


def on_integers(op: str, left: Term, right: Term) -> Term:
    """Apply a binary operator, and cancel the factors that both sides have, as the sizes of tensors do."""
    if op == "*":
        return product(left, right)
    if op in ("/", "%", "==") and isinstance(left, Operation) and UNKNOWN not in (left, right):
        quotient = _exact_quotient(left, right)
        if op == "/" and quotient is not None:
            return quotient
        if op == "%" and quotient is not None:
            return 0
        if op == "==" and quotient == 1:
            return TRUE
    return apply(op, left, right)


def _exact_quotient(dividend: Term, divisor: Term) -> Term | None:
    """What is left of a product without the divisor's factors. None if it lacks one of them."""
    remaining = _factors(dividend)
    for factor in _factors(divisor):
        if factor in remaining:
            remaining.remove(factor)
        elif factor != 1:
            return None
    return product(*remaining)


def differ(left: Term, right: Term) -> Term:
    """The condition that two values are not equal."""
    return negate(on_integers("==", left, right))


def less(left: Term, right: Term) -> Term:
    """The condition that the left number is the smaller."""
    return apply("<", left, right)


def indivisible(dividend: Term, divisor: Term) -> Term:
    """The condition that a division leaves a remainder."""
    return differ(on_integers("%", dividend, divisor), 0)


def in_some_turn(index: Operation, turns: Term, condition: Term) -> Term:
    """The condition that another holds in any turn of a loop."""
    return less(-1, operation("first", index, turns, condition))


def narrow(value: Value, known: Collection[Term]) -> Value:
    """What is left of a choice when some conditions are known to hold."""
    if isinstance(value, Choice):
        if all(part in known for part in conjuncts(value.condition)):
            return narrow(value.then, known)
        if negate(value.condition) in known or any(
            negate(part) in known for part in conjuncts(value.condition)
        ):
            return narrow(value.otherwise, known)
    return value


def merge(condition: Term, then: Value, otherwise: Value) -> Value:
    """One of two values, depending on a condition."""
    condition = truth(condition)
    if condition == TRUE or then is otherwise:
        return then
    if condition == FALSE:
        return otherwise
    then = narrow(then, conjuncts(condition))
    otherwise = narrow(otherwise, conjuncts(negate(condition)))
    if is_formula(then) and is_formula(otherwise):
        return choose(condition, then, otherwise)
    if isinstance(then, Tensor) and isinstance(otherwise, Tensor):
        return Tensor(merge(condition, then.shape, otherwise.shape))
    if isinstance(then, tuple) and isinstance(otherwise, tuple):
        return tuple(merge(condition, *pair) for pair in zip(then, otherwise, strict=True))
    return Choice(condition, then, otherwise)


def is_nil(value: Value) -> Term:
    """The condition that a value is nil. An empty slice counts as nil."""
    if isinstance(value, Choice):
        return choose(value.condition, is_nil(value.then), is_nil(value.otherwise))
    if isinstance(value, Items):
        return int(not value.elements)
    if isinstance(value, Series):
        return negate(less(0, value.length))
    if isinstance(value, Operation):
        return UNKNOWN
    return int(value is None)


def at_position(value: Value, position: Term, index: Operation = ELEMENT) -> Value:
    """A value with a loop's variable replaced."""
    if position is index:
        return value
    if isinstance(value, Operation):
        return substitute(value, index, position)
    if isinstance(value, tuple):
        return tuple(at_position(part, position, index) for part in value)
    if isinstance(value, Tensor):
        return Tensor(at_position(value.shape, position, index))
    if isinstance(value, Choice):
        return merge(*at_position((value.condition, value.then, value.otherwise), position, index))
    if isinstance(value, Struct):
        fields = {name: at_position(part, position, index) for name, part in value.fields.items()}
        return replace(value, fields=fields)
    return value
