"""What a C++ expression can evaluate to, besides a term."""

import re
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from .. import terms
from ..terms import UNKNOWN, Operation, Term
from . import Function
from .syntax import Syntax, parse

LOCAL = "#"
"""How the path of a local variable starts."""
_INTEGER_TYPE = re.compile(r"\b(?:u?int\d*(?:_t)?|size_t|unsigned)\b(?!\s*>)")


class Variable(NamedTuple):
    """A reference to a variable, or with `subscript` to one of its elements.

    `path` is like "hparams.n_embd", or "#3" for a local. The `wq` of all layers are one array, "layers.wq".
    """

    path: str
    subscript: Term | None = None


class Array(NamedTuple):
    """An array or a vector. `element` is one formula for all elements, in `terms.INDEX`."""

    element: Term
    size: Term = UNKNOWN

    def at(self, index: Term) -> Term:
        """Return the element at an index."""
        return terms.substitute(self.element, terms.INDEX, index)


class TensorName(NamedTuple):
    """A tensor's name, such as "blk.{}.attn_q.weight" with a term for each `{}`."""

    pattern: str | None  # None if the architecture has no name for the tensor, so that no file can hold it
    numbers: tuple[Term, ...] = ()
    unused: bool = False  # the build knows the name, but never loads the tensor

    @property
    def present(self) -> Term:
        """The condition that the file holds this tensor."""
        if not self.pattern:
            return 0
        return terms.operation("tensor", self.pattern, *self.numbers)


@dataclass(frozen=True)
class Aggregate:
    """An initializer list, or a struct with `names` for its members."""

    items: tuple["Value", ...]
    names: tuple[str, ...] = ()

    def member(self, name: str) -> "Value":
        """Return a member's value, which is unknown if there is no such member."""
        if name not in self.names:
            return UNKNOWN
        return self.items[self.names.index(name)]


@dataclass(frozen=True, eq=False)
class Closure:
    """A function or a lambda, with the variables that it can see."""

    parameters: list[Syntax]
    body: Syntax
    scope: dict[str, Variable]
    this: str = ""  # the path of the struct whose method it is, or lies inside; "" is the model

    @classmethod
    def of(cls, function: Function, this: str = "") -> "Closure":
        """Parse a function or a method."""
        parsed = parse(function.body, function.parameters)
        return cls(parameters=parsed.parameters, body=parsed.body, scope={}, this=this)


Value: TypeAlias = Term | Array | TensorName | Aggregate | Closure


def is_array_type(declared: str) -> bool:
    """Tell whether a C++ type is an array, a vector or a set of bits."""
    return declared.startswith(("std::array", "std::vector", "std::bitset"))


def is_map_or_set_type(declared: str) -> bool:
    """Tell whether a C++ type is a map or a set, ordered or not."""
    return declared.removeprefix("std::").removeprefix("unordered_").startswith(("map<", "set<"))


def as_term(value: Value) -> Term:
    """Return a term as it is, and unknown for any other value."""
    if isinstance(value, Operation | int | float | str):
        return value
    return UNKNOWN


def as_tensor_name(value: Value) -> TensorName | None:
    """Return the tensor name that a value holds, if it is one or is a string."""
    if isinstance(value, str):
        return TensorName(value)
    if isinstance(value, TensorName):
        return value
    return None


def unknown_like(value: Value) -> Value:
    """Return an unknown value, which is still an array if this one is."""
    if isinstance(value, Array):
        return Array(UNKNOWN)
    return UNKNOWN


def concatenate(start: str | TensorName, end: Value) -> Value:
    """Add two strings. The loader builds text from numbers only to name a tensor."""
    if isinstance(start, str) and isinstance(end, str):
        return start + end
    first = as_tensor_name(start)
    second = as_tensor_name(end)
    if not (first and first.pattern and second and second.pattern):
        return UNKNOWN
    return TensorName(first.pattern + second.pattern, first.numbers + second.numbers)


def select(condition: Term, then: Value, otherwise: Value) -> Value:
    """Return `condition ? then : otherwise` for values of any kind."""
    if then is otherwise:
        return then
    condition = terms.truth(condition)
    if not isinstance(condition, Operation):
        return then if condition else otherwise
    if isinstance(then, Array) and isinstance(otherwise, Array):
        return Array(
            element=terms.choose(condition, then.element, otherwise.element),
            size=terms.choose(condition, then.size, otherwise.size),
        )
    if isinstance(then, Aggregate) and isinstance(otherwise, Aggregate):
        if len(then.items) != len(otherwise.items):
            return UNKNOWN
        pairs = zip(then.items, otherwise.items, strict=True)
        items = tuple(select(condition, one, other) for one, other in pairs)
        return Aggregate(items, then.names or otherwise.names)
    if isinstance(then, TensorName) and then == otherwise:
        return then
    return terms.choose(condition, as_term(then), as_term(otherwise))


def convert(value: Value, declared_type: str) -> Value:
    """Convert a value as assigning it to a variable of this type would."""
    if declared_type == "bool" and isinstance(value, Operation | int):
        return terms.truth(value)
    if _INTEGER_TYPE.search(declared_type) and not is_array_type(declared_type):
        if isinstance(value, float):
            return int(value)
        if isinstance(value, Operation) and terms.may_be_fractional(value):
            return terms.operation("int", value)
    return value


def cast(value: Value, target_type: str) -> Value:
    """Convert a value as an explicit cast would."""
    if target_type in ("float", "double"):
        return terms.apply("*", as_term(value), 1.0)
    return convert(value, target_type)
