"""The arithmetic of C++ and Go, with which the miners fold constants and the rules evaluate formulas."""

import operator
from collections.abc import Callable
from typing import Any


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
