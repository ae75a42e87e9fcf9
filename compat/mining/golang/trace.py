"""Where the interpreter is in a model's code, the failures that it has passed, and values born there."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from typing import NamedTuple, TypeVar

from ...table.kinds import Cause, Stage
from ..terms import UNKNOWN, Operation, Term, all_of, negate, operation, truth
from .packages import GoType, child, text
from .values import (
    FALSE,
    LOOP_INDICES,
    TRUE,
    Choice,
    Items,
    Struct,
    Table,
    Value,
    conjuncts,
    is_formula,
    is_nil,
    less,
    merge,
    narrow,
    variables_in,
)

T = TypeVar("T")

_ZERO_OF: dict[str, Value] = {"bool": FALSE, "string": "", "float32": UNKNOWN, "float64": UNKNOWN}
_INTERFACES = ("ml.Tensor", "kvcache.", "model.", "tokenizer.")


class StoppedError(Exception):
    """The code that is being followed cannot go on: it has crashed, or returned an error."""


class Failure(NamedTuple):
    """An EngineFailure whose conditions are still formulas."""

    stage: Stage
    cause: Cause
    fault: Term
    reached: Term
    loops: tuple[Term, ...]
    prints: str
    values: tuple[Term, ...]


class Trace:
    """`path` holds the conditions that lead here, and `loops` how often each loop around here runs."""

    def __init__(self) -> None:
        self.stage: Stage = "construct"
        self.path: list[Term] = []
        self.loops: list[Term] = []
        self.failures: list[Failure] = []
        self.base = Struct(type=None, fields={"Cache": None}, born=frozenset())
        """The model.Base that every model embeds."""
        self._serial = count()

    def here(self) -> frozenset[Term]:
        """The conditions that lead here."""
        return frozenset(self.path)

    def since(self, earlier: frozenset[Term]) -> Term:
        """The condition for getting here from an earlier place."""
        return all_of(*(condition for condition in self.path if condition not in earlier))

    def counted(self) -> list[tuple[Operation, Term]]:
        """The variable of each loop around here, and the number that it stays below."""
        return list(zip(LOOP_INDICES, self.loops, strict=False))

    def condition(self, value: Value) -> Term:
        """A value as a condition, decided if the path decides it. Unknown ones are kept apart."""
        if value is UNKNOWN or not is_formula(value):
            return truth(operation("unknown", next(self._serial)))
        remaining = [part for part in conjuncts(truth(value)) if part not in self.path]
        if all_of(*remaining, *self.path) == FALSE:
            return FALSE
        return all_of(*remaining)

    @contextmanager
    def assuming(self, condition: Term) -> Iterator[None]:
        """Follow code that runs only under a condition."""
        length = len(self.path)
        self.path += [part for part in conjuncts(condition) if part != TRUE]
        try:
            yield
        finally:
            del self.path[length:]

    def branch(self, value: Value, then: Callable[[], T], otherwise: Callable[[], T]) -> T:
        """Follow both sides of a condition. A side that stops has been recorded, and adds no value."""
        condition = self.condition(value)
        results = []
        for side, follow in ((condition, then), (negate(condition), otherwise)):
            if side == FALSE:
                continue
            try:
                with self.assuming(side):
                    results.append(follow())
            except StoppedError:
                continue
        if not results:
            raise StoppedError
        if len(results) == 1:
            return results[0]
        merged: T = merge(condition, *results)
        return merged

    def each(self, value: Value, action: Callable[[Value], T]) -> T:
        """Apply an action to each value that a choice may be."""
        value = narrow(value, self.path)
        if not isinstance(value, Choice):
            return action(value)
        return self.branch(
            value.condition, lambda: self.each(value.then, action), lambda: self.each(value.otherwise, action)
        )

    def dereference(self, value: Value) -> Value:
        """Record that a value must not be nil, and give what it is then."""
        value = narrow(value, self.path)
        self.fail_if(is_nil(value), "nil")
        return without_nil(value)

    def fail_if(self, fault: Term, cause: Cause, prints: str = "", *values: Term) -> None:
        """Record a failure. One whose fault is not known says nothing about a file, and is dropped."""
        if fault is UNKNOWN:
            return
        fault = self.condition(fault)
        if fault == TRUE:
            self.record(cause, prints, *values)
            raise StoppedError
        if fault != FALSE:
            self.path.append(fault)  # whole, even if it has several parts
            self.record(cause, prints, *values)
            self.path.pop()

    def record(self, cause: Cause, prints: str = "", *values: Term) -> None:
        """Record that getting here is a failure. The last condition on the path is its fault."""
        *reached, fault = self.path or [TRUE]
        loops = list(self.loops)
        used = frozenset().union(*map(variables_in, [*self.path, *values, *loops]))
        while loops and LOOP_INDICES[len(loops) - 1].name not in used:
            reached.append(less(0, loops.pop()))
        self.failures.append(
            Failure(
                stage=self.stage,
                cause=cause,
                fault=fault,
                reached=all_of(*reached),
                loops=tuple(loops),
                prints=prints,
                values=values,
            )
        )


def without_nil(value: Value) -> Value:
    """What a value is if it is not nil."""
    if not isinstance(value, Choice):
        return value
    then = without_nil(value.then)
    otherwise = without_nil(value.otherwise)
    if then is None:
        return otherwise
    if otherwise is None:
        return then
    return merge(value.condition, then, otherwise)


def zero_value(go_type: GoType, trace: Trace) -> Value:
    """What a variable of a type holds before it is assigned."""
    go_type = go_type.resolved()
    name = text(go_type.node)
    if go_type.node.type == "struct_type":
        fields = go_type.fields()
        return Struct(
            type=go_type,
            fields={
                field.name: None if field.is_pointer else zero_value(field.type, trace) for field in fields
            },
            born=trace.here(),
            embedded=tuple(field.name for field in fields if field.is_embedded),
        )
    if name == "model.Base":
        return trace.base
    if go_type.node.type == "slice_type":
        return Items([])
    if go_type.node.type == "array_type":
        length = text(child(go_type.node, "length"))
        if not length.isdigit():
            return UNKNOWN
        return Items([zero_value(go_type.element(), trace) for _ in range(int(length))])
    if name.startswith(("int", "uint")) and go_type.node.type == "type_identifier":
        return 0
    if go_type.node.type == "qualified_type" and not name.startswith(_INTERFACES):
        return UNKNOWN
    return _ZERO_OF.get(name)


def empty_table(map_type: GoType, trace: Trace) -> Table:
    """A map without entries."""
    element = zero_value(GoType(map_type.package, child(map_type.node, "value")), trace)
    return Table(holds=FALSE, element=element, born=trace.here())
