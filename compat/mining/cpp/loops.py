"""Runs C++ loops on symbols.

A loop's body runs once, with a symbol as its counter, and so stands for every iteration. That is exact
while iterations are independent. A variable that one iteration hands to the next is "carried". It is
unknown after the loop, unless the loop only takes a maximum or a sum in it, or overwrites it.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from .. import terms
from ..terms import INDEX, LOOP_COUNTERS, UNKNOWN, Bounds, Operation, Term
from .clauses import Demand
from .syntax import Syntax
from .values import LOCAL, Aggregate, Array, Value, Variable, as_term, unknown_like

if TYPE_CHECKING:
    from .interpreter import Branch, Interpreter


_COUNTER_DECLARATION = re.compile(r"[\w: ]+ (?P<name>\w+) ?=[^,]*;")  # int i = 0;


class _Loop(NamedTuple):
    counter: Operation
    bounds: Bounds
    body: Syntax
    declare_variable: Callable[[Operation], None]  # declares the loop's own variable, given the counter


class _Iteration(NamedTuple):
    """What one run of a loop's body did."""

    written: set[str]  # the paths of the variables from outside the loop that it wrote
    carried: set[str]  # those of them that may pass from one iteration to the next
    unread: set[str]  # those of them that are arrays of which it read no element
    breaks: list[Branch]
    returns: list[Branch]

    @property
    def may_exit_early(self) -> bool:
        return bool(self.breaks or self.returns)


def _for_statement(interpreter: Interpreter, statement: Syntax) -> None:
    name = _counter_name(statement)
    if name is None:
        interpreter.skip_unsupported(statement)
        return
    condition = statement["condition"]
    first = interpreter.term(statement["initializer"]["declarator"]["value"])
    end = interpreter.term(condition["right"])
    if condition["operator"].text == "<=":
        end = terms.apply("+", end, 1)
    run_loop(interpreter, Bounds(first, end), statement["body"], partial(interpreter.declare, name))


def _for_range_loop(interpreter: Interpreter, statement: Syntax) -> None:
    declarator = statement["declarator"]
    container = statement["right"]
    items = interpreter.evaluate(container)
    if items is UNKNOWN and container.text.isupper():
        items = interpreter.global_table(container.text)
    if isinstance(items, Aggregate):
        _unroll(interpreter, declarator, items, statement["body"])
        return
    is_given = _key_that_fills(items)
    if not isinstance(items, Array) or is_given is None:
        _loop_over(interpreter, statement, items)
        return
    # Without the key, the array holds only its default, and much of the body may not run at all.
    assert isinstance(items.element, Operation)
    *_, default = items.element.operands
    interpreter.run_either(
        is_given,
        then=partial(_loop_over, interpreter, statement, items),
        otherwise=partial(_loop_over, interpreter, statement, items._replace(element=default)),
    )


def _loop_over(interpreter: Interpreter, statement: Syntax, items: Value) -> None:
    declarator = statement["declarator"]
    end: Term = UNKNOWN
    referent = None
    if isinstance(items, Array):
        end = items.size
        if "&" in declarator.text:
            referent = interpreter.variable_of(statement["right"])

    def declare_element(counter: Operation) -> None:
        if referent:
            interpreter.bind(declarator, Variable(referent.path, counter))
        elif isinstance(items, Array):
            interpreter.bind(declarator, items.at(counter))
        else:
            interpreter.bind(declarator, UNKNOWN)

    run_loop(interpreter, Bounds(0, end), statement["body"], declare_element)


def _unroll(interpreter: Interpreter, declarator: Syntax, items: Aggregate, body: Syntax) -> None:
    with interpreter.jump_target("break"):
        for item in items.items:
            with interpreter.block(), interpreter.jump_target("continue"):
                interpreter.bind(declarator, item)
                interpreter.run(body)


def run_loop(
    interpreter: Interpreter, bounds: Bounds, body: Syntax, declare_variable: Callable[[Operation], None]
) -> None:
    """Run a loop's body for every value of its counter. `declare_variable` is given the counter."""
    before = interpreter.branch
    if not before or terms.apply("<", bounds.first, bounds.end) == 0:
        return
    depth = len(interpreter.loops)
    if depth == len(LOOP_COUNTERS):
        interpreter.skip_unsupported(body)
        return
    loop = _Loop(counter=LOOP_COUNTERS[depth], bounds=bounds, body=body, declare_variable=declare_variable)
    first_demand = len(interpreter.demands)

    # Only running the body shows which variables it carries. Start over until no new one turns up.
    carried: set[str] = set()
    iteration = _iterate(interpreter, loop, before, carried, unread=set())
    while not iteration.carried <= carried:
        carried |= iteration.carried
        del interpreter.demands[first_demand:]
        iteration = _iterate(interpreter, loop, before, carried, iteration.unread)

    after = interpreter.branch or before
    interpreter.branch = before
    for path in sorted(iteration.written):
        old = interpreter.value_on(before, path)
        new = interpreter.value_on(after, path)
        if not isinstance(old, Array) and not iteration.may_exit_early:
            carry = _Carry(previous=_carried_value(path), initial=as_term(old), step=as_term(new))
            before.variables[path] = _accumulate(carry, loop.counter, loop.bounds)
            _resolve_in(interpreter.demands[first_demand:], carry, loop)
        elif isinstance(old, Array) and isinstance(new, Array) and path not in carried:
            before.variables[path] = _fill(loop, old, new)
        elif isinstance(old, Array) and isinstance(new, Array) and not iteration.may_exit_early:
            carry = _Carry(previous=_carried_value(path, INDEX), initial=old.element, step=new.element)
            before.variables[path] = Array(_accumulate(carry, loop.counter, loop.bounds))
        else:
            before.variables[path] = unknown_like(old)

    if iteration.may_exit_early:  # then it is not known which iterations run
        for demand in interpreter.demands[first_demand:]:
            demand.condition = terms.all_of(demand.condition, UNKNOWN)
    if iteration.returns:
        _return_from_loop(interpreter, loop, before, iteration)


def _iterate(
    interpreter: Interpreter, loop: _Loop, before: Branch, carried: set[str], unread: set[str]
) -> _Iteration:
    """Run the body once, without assuming any value for the carried variables."""
    interpreter.branch = before.fork()
    for path in sorted(carried):
        if not isinstance(interpreter.value_on(before, path), Array):
            interpreter.branch.variables[path] = _carried_value(path)
        elif path in unread:
            interpreter.branch.variables[path] = Array(_carried_value(path, INDEX))
        else:
            interpreter.branch.variables[path] = Array(UNKNOWN)
    first_read = len(interpreter.element_reads)
    first_write = len(interpreter.writes)
    first_return = len(interpreter.jumps["return"])

    interpreter.loops.append(loop.bounds)
    with interpreter.block(), interpreter.jump_target("break") as breaks, interpreter.jump_target("continue"):
        loop.declare_variable(loop.counter)
        interpreter.run(loop.body)
    interpreter.loops.pop()

    returns = interpreter.jumps["return"][first_return:]
    del interpreter.jumps["return"][first_return:]
    writes = interpreter.writes[first_write:]
    written = {path for path, _ in writes if path in before.variables or not path.startswith(LOCAL)}
    if breaks or returns:
        return _Iteration(written=written, carried=written, unread=set(), breaks=breaks, returns=returns)
    # An array that is only ever touched at the counter keeps its iterations apart.
    reads = interpreter.element_reads[first_read:]
    shared = {access.path for access in reads + writes if access.subscript is not loop.counter}
    unread = written - {read.path for read in reads}
    return _Iteration(
        written=written, carried=written & shared, unread=unread, breaks=breaks, returns=returns
    )


def _return_from_loop(interpreter: Interpreter, loop: _Loop, before: Branch, iteration: _Iteration) -> None:
    """Follow a search such as `for (...) if (test(i)) return true;`. Other returns are unknown."""
    condition: Term = UNKNOWN
    result: Value = UNKNOWN
    returned, *others = iteration.returns
    if not others and not iteration.breaks and isinstance(returned.result, int):
        in_one_iteration = terms.all_of(*returned.conditions_since(before))
        condition = terms.largest(in_one_iteration, loop.counter, loop.bounds)
        result = returned.result
    interpreter.run_either(condition, then=partial(interpreter.jump, "return", result))


def _counter_name(loop: Syntax) -> str | None:
    """Return "i" for `for (int i = a; i < b; ++i)`, and None for a loop of any other shape."""
    if not {"initializer", "condition", "update"} <= loop.fields.keys():
        return None
    declaration = _COUNTER_DECLARATION.fullmatch(loop["initializer"].text)
    if not declaration:
        return None
    name = declaration["name"]
    if loop["update"].text.replace(" ", "") not in (f"++{name}", f"{name}++"):
        return None
    condition = loop["condition"].text
    if "&&" in condition or not re.match(rf"(?:\(\w+\) ?)?{name} ?<[^<]", condition):
        return None
    return name


def _key_that_fills(items: Value) -> Term | None:
    """For an array of unknown size that an optional key fills, return the condition that the key is given."""
    if not isinstance(items, Array) or items.size is not UNKNOWN:
        return None
    if not isinstance(items.element, Operation) or items.element.op != "if":
        return None
    condition, _item, _default = items.element.operands
    if not isinstance(condition, Operation) or condition.op != "and":
        return None
    first, *_ = condition.operands
    if isinstance(first, Operation) and first.op == "listed":
        return first
    return None


def _fill(loop: _Loop, old: Array, new: Array) -> Array:
    """Return an array after a loop in which each iteration wrote its own element."""
    is_visited = terms.all_of(terms.apply("<", INDEX, loop.bounds.end))
    if loop.bounds.first != 0:
        is_visited = terms.all_of(terms.apply(">=", INDEX, loop.bounds.first), is_visited)
    element = terms.substitute(new.element, loop.counter, INDEX)
    return old._replace(element=terms.choose(is_visited, element, old.element))


def _resolve_in(demands: list[Demand], carry: _Carry, loop: _Loop) -> None:
    """Give the tests in a loop's own body the value that the earlier iterations leave in a variable."""
    so_far = _accumulate(carry, loop.counter, Bounds(loop.bounds.first, loop.counter))
    if so_far is UNKNOWN:
        return
    depth = LOOP_COUNTERS.index(loop.counter) + 1
    for demand in demands:
        if len(demand.loops) == depth:
            demand.condition = terms.substitute(demand.condition, carry.previous, so_far)


# What a loop leaves in a variable that one iteration hands to the next


class _Carry(NamedTuple):
    """The values that describe how a loop changes a variable."""

    previous: Operation
    """The symbol for its value when an iteration begins."""
    initial: Term
    """Its value before the loop."""
    step: Term
    """Its value when an iteration ends, in terms of `previous`."""


class _Assignment(NamedTuple):
    """An iteration's `if (condition) x = value`, where the value does not depend on x."""

    condition: Term
    value: Term


def _carried_value(path: str, *index: Term) -> Operation:
    """Return the symbol for the value that a variable, or its element, has when an iteration begins."""
    return terms.operation("carried", path, *index)


def _accumulate(carry: _Carry, counter: Operation, bounds: Bounds) -> Term:
    """Return the variable's value after the iterations within these bounds."""
    previous, initial, step = carry
    if not isinstance(step, Operation):
        return UNKNOWN
    if step.op == "max" and previous in step.operands:  # x = max(x, candidate)
        left, right = step.operands
        candidate = right if left is previous else left
        return terms.apply("max", initial, terms.largest(candidate, counter, bounds))
    if step.op == "+" and step.operands[0] is previous:  # x += amount
        _, amount = step.operands
        return terms.apply("+", initial, terms.total(amount, counter, bounds))
    was_set = terms.truth(previous)
    if step.op == "or" and was_set in step.operands:  # x = x || condition
        condition = terms.any_of(*(operand for operand in step.operands if operand is not was_set))
        return terms.any_of(initial, terms.largest(condition, counter, bounds))
    assignment = _as_assignment(step, previous)
    if assignment:
        return _last_assigned(assignment, initial, counter, bounds)
    return UNKNOWN


def _as_assignment(step: Operation, previous: Operation) -> _Assignment | None:
    if step.op != "if":
        return None
    condition, then, otherwise = step.operands
    if then is previous:
        condition, then, otherwise = terms.negate(condition), otherwise, then
    is_carried = isinstance(then, Operation) and "carried" in then.symbols
    if otherwise is not previous or is_carried or then is UNKNOWN:
        return None
    return _Assignment(condition=condition, value=then)


def _last_assigned(assignment: _Assignment, initial: Term, counter: Operation, bounds: Bounds) -> Term:
    """Return the value from the last iteration that assigns one, or `initial` if none does."""
    condition, value = assignment
    if not isinstance(value, Operation):
        return terms.choose(terms.largest(condition, counter, bounds), value, initial)
    if bounds.first != 0:
        return UNKNOWN
    after_last = terms.largest(terms.choose(condition, terms.apply("+", counter, 1), 0), counter, bounds)
    last_value = terms.substitute(value, counter, terms.apply("-", after_last, 1))
    return terms.choose(after_last, last_value, initial)


LOOPS = {"for_statement": _for_statement, "for_range_loop": _for_range_loop}
"""The interpreter's table of the loops that it follows."""
