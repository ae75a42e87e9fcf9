"""The language of formulas: the miners' terms, their text, and its evaluation."""

import itertools

import pytest

from ggufcheck.mining.terms import COMPARISONS, UNKNOWN, any_size, apply, format_term, operation, substitute
from ggufcheck.table.formulas import deciding_calls, formula

OUTER, INNER = (operation("variable", name) for name in "ij")


class Known:
    def call(self, name, *arguments):
        return {"two": 2, "text": "x"}.get(name)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("unknown and 0", False),
        ("unknown or two", True),
        ("unknown and two", None),
        ("not unknown", None),
        ("two if unknown else 2", 2),
        ("two if unknown else 3", None),
        ("-7 / two", -3),
        ("two / 0", None),
        ("text == 1", None),
        ("text * two", None),
        ("largest(0, 4, m * two)", 6),
        ("first(i, 5, i * i > two)", 2),
        ("first(i, 5, i > 9)", -1),
        ("first(i, 5, i > 2 or unknown)", None),
        ("fold(i, _sum, 5, 10, _sum + i, 0)", 20),
        ("fold(i, _sum, 5, 10, _sum + i, i == two)", 13),
        ("fold(i, _sum, unknown, 10, _sum, 0)", None),
    ],
)
def test_three_valued_logic(text, value):
    assert formula(text).evaluate(Known(), {}) == value


def test_formulas_are_not_python():
    with pytest.raises(ValueError, match="not a formula"):
        formula("().__class__")


def folded_and_evaluated(op, left, right):
    folded = apply(op, left, right)
    text = format_term(apply(op, OUTER, INNER))
    return None if folded is UNKNOWN else folded, formula(text).evaluate(Known(), {"i": left, "j": right})


@pytest.mark.parametrize(
    ("left", "op", "right", "value"),
    [
        (-7, "/", 2, -3),
        (7, "/", -2, -3),
        (-7, "/", -2, 3),
        (-7, "%", 2, -1),
        (7, "%", -2, 1),
        (2**63 - 1, "/", 2, 2**62 - 1),
        (7.0, "/", 2, 3.5),
        (7, "%", 0, None),
    ],
)
def test_division_is_that_of_cpp_and_go(left, op, right, value):
    """See [expr.mul] in the C++ standard, and "Integer operators" in Go's specification."""
    assert folded_and_evaluated(op, left, right) == (value, value)


@pytest.mark.parametrize("op", [*COMPARISONS, "+", "-", "*", "/", "%", "min", "max"])
def test_the_miner_folds_constants_as_the_evaluator_would(op):
    for left, right in itertools.product((-7, -2, 0, 1, 3, 2.5, "a"), repeat=2):
        folded, evaluated = folded_and_evaluated(op, left, right)
        assert folded == evaluated, (left, right)


def test_a_loops_own_variable_is_left_alone():
    search = operation("first", OUTER, OUTER, apply("==", OUTER, INNER))
    assert format_term(substitute(search, OUTER, 9)) == "first(i, 9, i == j)"
    assert substitute(search, OUTER, 9).symbols == formula("first(i, 9, i == j)").counters == {"j"}


def test_a_huge_term_is_unknown_unless_the_miner_allows_it():
    def squared_often(term):
        for _ in range(10):
            term = apply("*", term, term)
        return term

    with any_size():
        assert squared_often(operation("variable", "allowed")) is not UNKNOWN
    assert squared_often(operation("variable", "limited")) is UNKNOWN


@pytest.mark.parametrize(
    ("text", "calls"),
    [
        ("yes(1) if two else no(2)", [("yes", 1)]),
        ("yes(1) if unknown else no(two)", [("unknown",), ("yes", 1), ("no", 2)]),
        ("two == 3 and text == 'x'", [("two",)]),
        ("two == 2 and text == 'x'", [("two",), ("text",)]),
        ("unknown or max(two, i)", [("two",)]),
    ],
)
def test_the_calls_that_decide_a_value(text, calls):
    assert list(deciding_calls(text, Known(), {"i": 0})) == calls
