"""Follows Go's control flow and calls. A statement gives the condition that the next one is reached."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from tree_sitter import Node

from ..terms import UNKNOWN, Term, all_of, any_of, negate, operation
from .expressions import Expressions
from .library import CONTEXT, as_tensor
from .packages import GoType, Package, child, children, descendants, text
from .trace import StoppedError, empty_table, without_nil, zero_value
from .values import (
    ELEMENT,
    FALSE,
    LOOP_INDICES,
    TRUE,
    Choice,
    External,
    Function,
    GoError,
    Items,
    Scope,
    Series,
    Struct,
    Tensor,
    Value,
    as_formula,
    at_position,
    is_formula,
    less,
    merge,
    narrow,
    variable,
    variables_in,
)

_MOST_UNROLLED = 8
_NO_SUBJECT = object()  # of a switch whose cases are conditions
_CASES = ("expression_case", "type_case", "default_case")
_DEEPEST_CALL = 24
_TENSOR_RANK = 4


class _Exit(NamedTuple):
    """A way out of a function or a loop: the conditions that lead there, and the value returned."""

    path: tuple[Term, ...]
    value: Value = None

    def since(self, earlier: frozenset[Term]) -> Term:
        """The condition for taking it from an earlier place."""
        return all_of(*(condition for condition in self.path if condition not in earlier))


class _Counter(NamedTuple):
    """The variable of a counting loop. Counting up, it starts from 0 and skips the turns below `first`."""

    name: str
    first: Term
    turns: Term
    counts_down: bool


@dataclass
class _Frame:
    """One call of a function. `results` are the names of its results, if it names them."""

    results: list[str]
    returns: list[_Exit] = field(default_factory=list)
    breaks: list[_Exit] = field(default_factory=list)


class Interpreter(Expressions):
    """Follows Go code in which the file's keys and tensors are symbols."""

    _depth = 0

    def call(self, function: Function, arguments: list[Value], spread: bool = False) -> Value:
        """Follow a function. With `spread`, the last argument is the slice for its variadic parameter."""
        parameters = child(function.node, "parameters")
        if "image.Image" in text(parameters):
            return UNKNOWN  # pixel work, on which no key or tensor has a bearing
        if self._depth > _DEEPEST_CALL or function.node.has_error:
            self.trace.record("doubt")
            return UNKNOWN
        start = self.trace.here()
        scope = self._scope_of_call(function, arguments, spread)
        frame = _Frame(results=[name for name, _ in _named_results(function)])
        self._depth += 1
        try:
            self.statement(child(function.node, "body"), scope, frame)
        finally:
            self._depth -= 1
        if not frame.returns:
            return UNKNOWN
        *earlier, last = frame.returns
        result = last.value
        for way in reversed(earlier):
            result = merge(way.since(start), way.value, result)
        return result

    def call_expression(self, node: Node, scope: Scope) -> Value:
        """The result of a call."""
        callee = child(node, "function")
        argument_nodes = children(child(node, "arguments"))
        if text(callee) == "make":
            return self._make(GoType(scope.package, argument_nodes[0]).resolved(), argument_nodes[1:], scope)
        if text(callee) == "new":
            return zero_value(GoType(scope.package, argument_nodes[0]), self.trace)
        name = text(callee).rpartition(".")[2].strip()
        owner = None
        if callee.type == "selector_expression" and not _names_package(child(callee, "operand"), scope):
            owner = self.evaluate(child(callee, "operand"), scope)
            function = _method_of_number(owner, name, scope.package) or self.member(owner, name)
        else:
            function = self.evaluate(callee, scope)
        arguments = [self.evaluate(argument, scope) for argument in argument_nodes]
        spread = bool(argument_nodes) and argument_nodes[-1].type == "variadic_argument"
        if name != "Forward" and _may_be_tensor(without_nil(owner)):
            operands = [argument for argument in _spread(arguments, spread) if argument != CONTEXT]
            return self.library.operations.apply(as_tensor(without_nil(owner)), name, operands)

        def invoke(side: Value) -> Value:
            if isinstance(side, Function):
                return self.call(side, arguments, spread)
            if isinstance(side, External):
                self._doubt_if_given_weights(side.name, arguments)
                return self.library.call(side.name, _spread(arguments, spread))
            if name == "Forward":
                self.trace.record("doubt")
            return UNKNOWN

        return self.trace.each(function, invoke)

    def _scope_of_call(self, function: Function, arguments: list[Value], spread: bool) -> Scope:
        """Declare a function's receiver, parameters and named results."""
        scope = function.scope.inner()
        here = self.trace.here()
        for name, _ in _parameters(function.node.child_by_field_name("receiver")):
            scope.declare(name, function.receiver, here)
        for position, (name, declaration) in enumerate(_parameters(child(function.node, "parameters"))):
            remaining = arguments[position:]
            if declaration.type == "variadic_parameter_declaration" and not spread:
                scope.declare(name, Items(remaining), here)
            else:
                scope.declare(name, next(iter(remaining), UNKNOWN), here)
        for name, declaration in _named_results(function):
            result_type = GoType(scope.package, child(declaration, "type"))
            scope.declare(name, zero_value(result_type, self.trace), here)
        return scope

    def _doubt_if_given_weights(self, name: str, arguments: list[Value]) -> None:
        """A function that is not followed, and is handed a layer, may need any of its tensors."""
        structs = [value for value in map(without_nil, arguments) if isinstance(value, Struct)]
        tags = [field.tag for struct in structs if struct.type for field in struct.type.fields()]
        if name not in ("append", "len") and any(tags):
            self.trace.record("doubt")

    def _make(self, go_type: GoType, sizes: list[Node], scope: Scope) -> Value:
        if go_type.node.type == "map_type":
            return empty_table(go_type, self.trace)
        length = self.evaluate(sizes[0], scope)
        if length == 0:
            return Items([])
        if not is_formula(length) or variables_in(length):
            return UNKNOWN
        return Series(length, zero_value(go_type.element(), self.trace), born=self.trace.here())

    def block(self, nodes: Sequence[Node], scope: Scope, frame: _Frame) -> Term:
        """Follow statements in order."""
        reached: list[Term] = []
        with ExitStack() as assumptions:
            for node in nodes:
                try:
                    goes_on = self.statement(node, scope, frame)
                except StoppedError:
                    if all_of(*reached) == TRUE:
                        raise
                    return FALSE
                if goes_on == FALSE:
                    return FALSE
                reached.append(goes_on)
                assumptions.enter_context(self.trace.assuming(goes_on))
        return all_of(*reached)

    def statement(self, node: Node, scope: Scope, frame: _Frame) -> Term:
        """Follow one statement."""
        match node.type:
            case "block" | "statement_list":
                return self.block(children(node), scope.inner(), frame)
            case "if_statement":
                return self._if(node, scope.inner(), frame)
            case "expression_switch_statement" | "type_switch_statement":
                return self._switch(node, scope.inner(), frame)
            case "for_statement":
                return self._for(node, scope.inner(), frame)
            case "return_statement":
                self._return(node, scope, frame)
                return FALSE
            case "break_statement" if not children(node):
                frame.breaks.append(_Exit(tuple(self.trace.path)))
                return FALSE
            case "continue_statement" if not children(node):
                return FALSE
            case "expression_statement":
                self.evaluate(children(node)[0], scope)
            case "short_var_declaration" | "assignment_statement":
                self.assign_statement(node, scope)
            case "var_declaration" | "const_declaration":
                self.declare_statement(node, scope)
            case "inc_statement" | "dec_statement":
                target = children(node)[0]
                self.assign(target, self.operate(text(node)[-1], self.evaluate(target, scope), 1), scope)
            case "fallthrough_statement" | "type_declaration" | "defer_statement" | "empty_statement":
                pass
            case _:
                self.trace.record("doubt")
        return TRUE

    def _optional(self, node: Node, part: str, scope: Scope, frame: _Frame) -> Term:
        statement = node.child_by_field_name(part)
        return self.statement(statement, scope, frame) if statement else TRUE

    def _if(self, node: Node, scope: Scope, frame: _Frame) -> Term:
        self._optional(node, "initializer", scope, frame)
        return self.trace.branch(
            self.evaluate(child(node, "condition"), scope),
            lambda: self._optional(node, "consequence", scope, frame),
            lambda: self._optional(node, "alternative", scope, frame),
        )

    def _switch(self, node: Node, scope: Scope, frame: _Frame) -> Term:
        self._optional(node, "initializer", scope, frame)
        subject_node = node.child_by_field_name("value")
        subject = self.evaluate(subject_node, scope) if subject_node else _NO_SUBJECT
        for alias in children(node.child_by_field_name("alias")):
            scope.declare(text(alias), subject, self.trace.here())
        cases = [case for case in children(node) if case.type in _CASES]
        cases.sort(key=lambda case: case.type == "default_case")
        inner = _Frame(results=frame.results, returns=frame.returns)

        def follow(remaining: list[Node]) -> Term:
            if not remaining:
                return TRUE
            case, *others = remaining
            body = _case_body(cases, cases.index(case))
            condition = self._matches(case, subject, scope)
            return self.trace.branch(
                condition, lambda: self.block(body, scope, inner), lambda: follow(others)
            )

        goes_on = follow(cases)
        return any_of(goes_on, *(way.since(self.trace.here()) for way in inner.breaks))

    def _matches(self, case: Node, subject: Value, scope: Scope) -> Term:
        if case.type == "default_case":
            return TRUE
        if case.type == "type_case":
            types = [node for node in case.children_by_field_name("type") if node.is_named]
            return any_of(*(self.has_type(subject, node, scope) for node in types))
        values = [self.evaluate(node, scope) for node in children(child(case, "value"))]
        if subject is _NO_SUBJECT:
            return any_of(*map(self.trace.condition, values))
        return any_of(*(self.operate("==", subject, value) for value in values))

    def _return(self, node: Node, scope: Scope, frame: _Frame) -> None:
        values = [self.evaluate(part, scope) for listed in children(node) for part in children(listed)]
        if not values:
            owners = {name: scope.owner(name) for name in frame.results}
            values = [owner.variables[name].value for name, owner in owners.items() if owner]
        # Models pass every error up, so an error ends the stage where it is made.
        if values and isinstance(values[-1], GoError):
            self.trace.fail_if(TRUE, "error", values[-1].message, *values[-1].values)
        frame.returns.append(_Exit(tuple(self.trace.path), values[0] if len(values) == 1 else tuple(values)))

    def _for(self, node: Node, scope: Scope, frame: _Frame) -> Term:
        clause, *_ = children(node)
        if clause.type == "range_clause":
            return self._for_range(node, clause, scope, frame)
        if clause.type == "for_clause":
            self._optional(clause, "initializer", scope, frame)
            counter = self._counter(clause, scope)
            if counter:
                return self._loop(node, counter.turns, partial(self._count, counter), scope, frame)
        for name, (_, born) in scope.variables.items():
            scope.declare(name, UNKNOWN, born)
        return self._loop(node, UNKNOWN, lambda _index, _scope: TRUE, scope, frame)

    def _counter(self, clause: Node, scope: Scope) -> _Counter | None:
        """Understand `for i := first; i < end; i++` and `for i := first; i >= last; i--`."""
        condition = clause.child_by_field_name("condition")
        if len(scope.variables) != 1 or not condition or condition.type != "binary_expression":
            return None
        ((name, (first, _)),) = scope.variables.items()
        bound = self.evaluate(child(condition, "right"), scope)
        if text(condition).startswith(f"{name} < ") and text(clause).endswith(f"{name}++"):
            return _Counter(name=name, first=first, turns=bound, counts_down=False)
        if text(condition).startswith(f"{name} >= ") and text(clause).endswith(f"{name}--"):
            turns = self.operate("+", self.operate("-", first, bound), 1)
            return _Counter(name=name, first=first, turns=turns, counts_down=True)
        return None

    def _count(self, counter: _Counter, index: Term, scope: Scope) -> Term:
        """Declare a loop's counter for one turn, and give the condition that the turn is taken."""
        if counter.counts_down:
            scope.declare(counter.name, self.operate("-", counter.first, index), self.trace.here())
            return TRUE
        scope.declare(counter.name, index, self.trace.here())
        if counter.first == 0:
            return TRUE
        return as_formula(self.operate(">=", index, counter.first))

    def _for_range(self, node: Node, clause: Node, scope: Scope, frame: _Frame) -> Term:
        names = [text(name) for name in children(clause.child_by_field_name("left"))]

        def over(collection: Value) -> Term:
            def enter(index: Term, body_scope: Scope) -> Term:
                for name, value in zip(names, (index, self.element(collection, index)), strict=False):
                    body_scope.declare(name, value, self.trace.here())
                return TRUE

            if isinstance(collection, Items):
                return self._unroll(node, len(collection.elements), enter, scope, frame)
            turns = collection if is_formula(collection) else self.library.length(collection)
            return self._loop(node, turns, enter, scope, frame)

        return self.trace.each(self.evaluate(child(clause, "right"), scope), over)

    def _turn(self, node: Node, condition: Term, scope: Scope, frame: _Frame) -> None:
        self.trace.branch(condition, lambda: self.statement(child(node, "body"), scope, frame), lambda: TRUE)

    def _unroll(
        self, node: Node, turns: int, enter: Callable[[Term, Scope], Term], scope: Scope, frame: _Frame
    ) -> Term:
        start = self.trace.here()
        inner = _Frame(results=frame.results)
        for index in range(turns):
            has_left = any_of(*(way.since(start) for way in inner.returns + inner.breaks))
            body_scope = scope.inner()
            self._turn(node, all_of(negate(has_left), enter(index, body_scope)), body_scope, inner)
        frame.returns += inner.returns
        return negate(any_of(*(way.since(start) for way in inner.returns)))

    def _loop(
        self, node: Node, turns: Value, enter: Callable[[Term, Scope], Term], scope: Scope, frame: _Frame
    ) -> Term:
        """Follow a loop's body once, with a variable for its index and for each number that it changes."""
        if isinstance(turns, int) and turns <= _MOST_UNROLLED:
            return self._unroll(node, turns, enter, scope, frame)
        if not is_formula(turns):
            turns = UNKNOWN
        start = self.trace.here()
        index = LOOP_INDICES[len(self.trace.loops)]
        initial = self._start_carrying(node, scope)
        inner = _Frame(results=frame.results)
        self.trace.loops.append(turns)
        with suppress(StoppedError):
            body_scope = scope.inner()
            self._turn(node, enter(index, body_scope), body_scope, inner)
            for name, (owner, value) in initial.items():
                if isinstance(value, Tensor):
                    self.library.operations.keep_width(value, owner.variables[name].value)
        self.trace.loops.pop()

        has_left = any_of(*(way.since(start) for way in inner.returns + inner.breaks))
        for name, (owner, value) in initial.items():
            step, born = owner.variables[name]
            if is_formula(value) and value is not UNKNOWN and is_formula(step):
                value = operation("fold", index, variable(name), turns, value, step, has_left)
            elif isinstance(value, Items):
                element = _appended(step)
                value = (
                    UNKNOWN if element is UNKNOWN or index is not ELEMENT else Series(turns, element, born)
                )
            owner.declare(name, value, born)
        if not inner.returns:
            return TRUE
        last = operation("first", index, turns, has_left)
        taken = [all_of(less(-1, last), at_position(way.since(start), last, index)) for way in inner.returns]
        for way, condition in zip(inner.returns, taken, strict=True):
            frame.returns.append(_Exit((*self.trace.path, condition), at_position(way.value, last, index)))
        return negate(any_of(*taken))

    def _start_carrying(self, node: Node, scope: Scope) -> dict[str, tuple[Scope, Value]]:
        """Turn the outer variables that a loop assigns into symbols, and give their scopes and first values.

        A tensor keeps its shape from turn to turn, unless the loop joins it to others.
        """
        initial: dict[str, tuple[Scope, Value]] = {}
        statements = list(descendants(node, "assignment_statement", "inc_statement", "dec_statement"))
        joined = [text(statement) for statement in statements if ".Concat(" in text(statement)]
        for statement in statements:
            for name in text(children(statement)[0]).split(", "):
                owner = scope.owner(name)
                if not owner or name in initial or name == "err":
                    continue
                value, born = owner.variables[name]
                carried = value = narrow(value, self.trace.path)
                if is_formula(value) and value is not UNKNOWN:
                    carried = variable(name)
                elif isinstance(value, Items) and not value.elements:
                    pass  # it may get one element in each turn
                elif not isinstance(value, Tensor) or any(line.startswith(name) for line in joined):
                    carried = value = UNKNOWN
                initial[name] = (owner, value)
                owner.declare(name, carried, born)
        return initial


def _case_body(cases: list[Node], position: int) -> list[Node]:
    """The statements of a case, and of those that it falls through to."""
    body = [part for part in children(cases[position]) if part.type == "statement_list"]
    if body and children(body[0])[-1].type == "fallthrough_statement":
        return body + _case_body(cases, position + 1)
    return body


def _appended(collection: Value) -> Value:
    """The one element that a turn of a loop gives an empty slice. UNKNOWN unless it always gives one."""
    if isinstance(collection, Items) and len(collection.elements) == 1:
        return collection.elements[0]
    if isinstance(collection, Choice):
        sides = [_appended(collection.then), _appended(collection.otherwise)]
        if UNKNOWN not in sides:
            return merge(collection.condition, *sides)
    return UNKNOWN


def _parameters(node: Node | None) -> list[tuple[str, Node]]:
    """Each parameter's name and declaration. One without a name is called `_`."""
    if node is None or node.type != "parameter_list":
        return []
    found = []
    for declaration in children(node):
        names = [text(name) for name in declaration.children_by_field_name("name") if name.is_named]
        found += [(name, declaration) for name in names or ["_"]]
    return found


def _named_results(function: Function) -> list[tuple[str, Node]]:
    results = _parameters(function.node.child_by_field_name("result"))
    return [(name, declaration) for name, declaration in results if name != "_"]


def _method_of_number(owner: Value, name: str, package: Package) -> Function | None:
    """The method of a named number type, such as a kind of pooling. Numbers do not carry their type here."""
    if owner is UNKNOWN or not is_formula(owner):
        return None
    for other in filter(None, [package, *map(package.imported, package.imports)]):
        for (type_name, method_name), method in other.methods.items():
            if method_name == name and other.types[type_name].type == "type_identifier":
                return Function(method, Scope(other), receiver=owner)
    return None


def _names_package(node: Node, scope: Scope) -> bool:
    return text(node) in scope.package.imports and not scope.owner(text(node))


def _may_be_tensor(value: Value) -> bool:
    if isinstance(value, Choice):
        return _may_be_tensor(value.then) and _may_be_tensor(value.otherwise)
    return value is UNKNOWN or isinstance(value, Tensor)


def _spread(arguments: list[Value], spread: bool) -> list[Value]:
    """The arguments, with the elements of a last `slice...` in its place."""
    if not spread:
        return arguments
    *fixed, last = arguments
    if isinstance(last, Items):
        return [*fixed, *last.elements]
    return fixed + [UNKNOWN] * _TENSOR_RANK
