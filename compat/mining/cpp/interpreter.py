"""Runs C++ on symbols instead of on values, and records what the code demands.

Both sides of an `if` run, each as a `Branch` that remembers its condition, and are then joined. A loop's body
runs once, with a symbol as its counter. Whatever is not understood becomes the value `unknown`, which spreads
to exactly the demands that depend on it.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

from .. import terms
from ..terms import INDEX, UNKNOWN, Bounds, Operation, Term
from . import Function
from .calls import CALLS, container_method, evaluate_call
from .clauses import Demand
from .expressions import EXPRESSIONS
from .index import Member
from .loops import LOOPS
from .statements import STATEMENTS
from .syntax import Syntax, parse
from .values import LOCAL, Aggregate, Array, Closure, Value, Variable, as_term, convert, select, unknown_like

Jump = Literal["return", "break", "continue"]
Action = Callable[[], Value | None]
Calls = Mapping[str, Callable[[Any, list[Syntax]], Value]]
"""Models of functions, by name. Each gets the interpreter and the arguments, and returns the result."""
Expressions = Mapping[str, Callable[[Any, Syntax], Value]]
"""What evaluates each kind of expression. Each gets the interpreter and the node."""
Statements = Mapping[str, Callable[[Any, Syntax], None]]
"""What runs each kind of statement."""

_MAX_CALL_DEPTH = 12
_READS_FILE = re.compile(r"\bml\b|LLM_KV_|LLM_TENSOR_")


@dataclass
class Branch:
    """One way through the code: the conditions under which it is taken, and the variables along it."""

    conditions: tuple[Term, ...] = ()
    variables: dict[str, Value] = field(default_factory=dict)
    result: Value = UNKNOWN

    def fork(self, *conditions: Term) -> "Branch":
        """Return a copy that is taken only if these conditions hold too."""
        return Branch((*self.conditions, *conditions), dict(self.variables))

    def conditions_since(self, ancestor: "Branch") -> tuple[Term, ...]:
        """Return the conditions that were added after this branch left another."""
        return self.conditions[len(ancestor.conditions) :]


class Interpreter:
    """The state of one run through some code.

    A subclass stands for one part of llama.cpp. It gives a table of the `calls` that are modelled instead of
    followed, and says what the names are that the code does not declare. It may add to the tables of syntax.
    """

    calls: ClassVar[Calls] = CALLS
    expressions: ClassVar[Expressions] = EXPRESSIONS
    statements: ClassVar[Statements] = STATEMENTS | LOOPS
    helpers_have_effects: ClassVar[bool] = True
    """Whether a function that the code calls may change a variable or make a demand."""

    def __init__(self) -> None:
        self.branch: Branch | None = Branch()  # None in code that nothing reaches
        self.scope: dict[str, Variable] = {}
        self.loops: list[Bounds] = []
        self.this = ""  # the path of the struct whose method is running
        self.unassigned: dict[str, Value] = {}  # the values of variables that a branch has not written
        # The branches that have jumped, and have not arrived yet.
        self.jumps: dict[Jump, list[Branch]] = {"return": [], "break": [], "continue": []}
        # From these two, a loop learns whether its iterations depend on each other.
        self.element_reads: list[Variable] = []
        self.writes: list[Variable] = []

        self.demands: list[Demand] = []
        self.definitions: dict[str, Term] = {}

        self._local_types: dict[str, str] = {}
        self._nested_calls = 0

    # What the code does not declare. Unless a subclass knows better, it is unknown.

    def constant(self, name: str) -> Term:
        """Return the value of a macro or an enumerator."""
        return UNKNOWN

    def global_table(self, name: str) -> Value:
        """Return the entries of a table that a loop goes through."""
        return UNKNOWN

    def initial_value(self, path: str) -> Value:
        """Return what a variable holds before the code writes to it."""
        return UNKNOWN

    def member(self, path: str) -> Member | None:
        """Find the declaration of a variable that is not local."""
        return None

    def struct_members(self, struct: str) -> dict[str, Member]:
        """Return a struct's data members, in order."""
        return {}

    def call_from_source(self, name: str, arguments: list[Syntax]) -> Value:
        """Evaluate a call of a function that is neither modelled nor a lambda."""
        return UNKNOWN

    def call_method(self, owner: Syntax, name: str, arguments: list[Syntax]) -> Value:
        """Evaluate `owner.name(arguments)`."""
        return container_method(self, owner, name, arguments)

    # Running code

    def run(self, statement: Syntax) -> None:
        """Run a statement on the current branch, if there is one."""
        if not self.branch:
            return
        if statement.kind in self.statements:
            self.statements[statement.kind](self, statement)
        else:
            self.skip_unsupported(statement)

    def evaluate(self, expression: Syntax) -> Value:
        """Return an expression's value, and carry out its side effects."""
        if expression.kind in self.expressions:
            return self.expressions[expression.kind](self, expression)
        if expression.kind == "ERROR":
            self.skip_unsupported(expression)
        return self.read_if_variable(expression)

    def term(self, expression: Syntax) -> Term:
        """Evaluate an expression that should be a number, a condition or a string."""
        return as_term(self.evaluate(expression))

    def evaluate_initializer(self, text: str) -> Value:
        """Return the value of a member's initializer."""
        body = parse(f"({text});").body
        if body.kind == "ERROR":
            return UNKNOWN
        return self.evaluate(body.last_child.first_child)

    def call(self, expression: Syntax) -> Value:
        """Evaluate a call expression."""
        return evaluate_call(self, expression)

    def follow(self, function: Function, arguments: Sequence[Syntax | Value]) -> Value:
        """Run a function from its source, and return its result."""
        result = self.invoke(Closure.of(function), arguments)
        if isinstance(result, Aggregate) and not result.names and function.return_type:  # return {a, b};
            return Aggregate(result.items, names=tuple(self.struct_members(function.return_type)))
        return result

    def invoke(self, callee: Closure, arguments: Sequence[Syntax | Value]) -> Value:
        """Run a function's body with these arguments, and return its result."""
        if self._nested_calls > _MAX_CALL_DEPTH:
            self.demand("opaque", "a recursive call", anything=True)
            return UNKNOWN
        passed = []
        for position, parameter in enumerate(callee.parameters):
            if position < len(arguments):
                passed.append(self._pass(parameter, arguments[position]))
            else:
                passed.append(self._pass(parameter, parameter.fields.get("default_value", UNKNOWN)))

        callers_this = self.this
        self.this = callee.this
        self._nested_calls += 1
        with self.block(callee.scope), self.jump_target("return"):
            for parameter, value in zip(callee.parameters, passed, strict=True):
                if "declarator" in parameter.fields:
                    self.bind(parameter["declarator"], value, parameter["type"].text)
            self.run(callee.body)
            if self.branch:  # it reached the end without a return
                self.branch.result = UNKNOWN
        self._nested_calls -= 1
        self.this = callers_this
        return self.result()

    def _pass(self, parameter: Syntax, argument: Syntax | Value) -> Variable | Value:
        if not isinstance(argument, Syntax):
            return argument
        if "&" in parameter.text:
            return self.variable_of(argument) or self.evaluate(argument)
        if "*" in parameter.text and argument.kind == "this":
            return self.variable_of(argument) or UNKNOWN
        return self.struct_at(argument) or self.evaluate(argument)

    def skip_unsupported(self, code: Syntax) -> None:
        """Record that some code is not followed, and invalidate what it assigns to."""
        self.demand(
            "opaque",
            "a statement that the miner does not follow",
            tensors="tensor" in code.text,
            anything=code.kind == "ERROR" or bool(_READS_FILE.search(code.text)) or None,
        )
        self.invalidate_assigned(code)

    # Variables

    def variable_of(self, expression: Syntax) -> Variable | None:
        """Return the variable, member or element that an expression names, if it names one."""
        kind = expression.kind
        if kind == "parenthesized_expression":
            return self.variable_of(expression.first_child)
        if kind == "pointer_expression":
            return self.struct_at(expression)
        if kind in ("identifier", "this"):
            return self.variable_named(expression.text)
        if kind == "field_expression":  # owner.field
            owner = self.variable_of(expression["argument"])
            if owner and not owner.path.startswith(LOCAL):
                return owner._replace(path=f"{owner.path}.{expression['field'].text}".lstrip("."))
        elif kind == "subscript_expression":  # owner[index]
            owner = self.variable_of(expression["argument"])
            if owner and owner.subscript is None:
                return Variable(owner.path, self.term(expression.last_child.first_child))
        elif kind == "call_expression" and expression["function"].text.endswith(".at"):  # owner.at(index)
            owner = self.variable_of(expression["function"]["argument"])
            if owner:
                return Variable(owner.path, self.term(expression["arguments"].first_child))
        return None

    def struct_at(self, pointer: Syntax) -> Variable | None:
        """Return what `&hparams` or `&layers[i]` points to. Such a pointer serves as a reference."""
        if pointer.kind != "pointer_expression":
            return None
        struct = self.variable_of(pointer["argument"])
        if struct and struct.path in ("", "hparams", "layers"):
            return struct
        return None

    def variable_named(self, name: str) -> Variable | None:
        """Return the variable that a name stands for. One that is not in scope is a member of `this`."""
        if name in self.scope:
            return self.scope[name]
        if name.isupper():
            return None
        if self.this:
            if name == "this":
                return Variable(self.this)
            return Variable(f"{self.this}.{name}")
        if name in ("model", "this"):
            return Variable("")  # paths start at the model
        return Variable(name)

    def type_of(self, path: str) -> str:
        """Return a variable's declared type, or "" if it is not known."""
        if path in self._local_types:
            return self._local_types[path]
        member = self.member(path)
        if member is None:
            return ""
        return member.type

    def declare(self, name: str, value: Value, declared_type: str = "") -> None:
        """Add a local variable to the current scope."""
        path = f"{LOCAL}{len(self._local_types)}"
        self._local_types[path] = declared_type
        self.scope[name] = Variable(path)
        if self.branch:
            self.branch.variables[path] = value

    def bind(self, declarator: Syntax, value: Variable | Value, declared_type: str = "") -> None:
        """Declare what a declarator names. Given a `Variable`, the name becomes a reference to it."""
        nodes = list(declarator.walk())
        names = [node.text for node in nodes if node.kind == "identifier"]
        if any(node.kind == "structured_binding_declarator" for node in nodes):
            self._unpack(names, value)
            return
        if not names:
            return
        name, *_ = names
        if isinstance(value, Variable):
            self.scope[name] = value
        elif declarator.kind == "identifier":
            self.declare(name, convert(value, declared_type), declared_type)
        else:  # a pointer or an array
            self.declare(name, value, declared_type)

    def _unpack(self, names: list[str], value: Variable | Value) -> None:
        """Run `auto [a, b] = value`."""
        if isinstance(value, Variable):
            value = self.read(value)
        for position, name in enumerate(names):
            if isinstance(value, Aggregate):
                self.declare(name, value.items[position])
            else:
                self.declare(name, UNKNOWN)

    @contextmanager
    def block(self, scope: dict[str, Variable] | None = None) -> Iterator[None]:
        """Open a scope inside the given one, or else inside the current one."""
        outer = self.scope
        if scope is None:
            scope = outer
        self.scope = dict(scope)
        try:
            yield
        finally:
            self.scope = outer

    def read(self, variable: Variable) -> Value:
        """Return the value of a variable or an element on the current branch."""
        value = self.value_on(self.branch, variable.path)
        index = variable.subscript
        if index is None:
            return value
        if isinstance(value, Aggregate) and isinstance(index, int) and index < len(value.items):
            return value.items[index]
        self.element_reads.append(variable)
        if isinstance(value, Array):
            return value.at(index)
        return UNKNOWN

    def read_if_variable(self, expression: Syntax) -> Value:
        """Return the value of the variable that an expression names, or unknown if it names none."""
        variable = self.variable_of(expression)
        if variable is None:
            return UNKNOWN
        return self.read(variable)

    def write(self, variable: Variable, value: Value) -> None:
        """Set a variable or an element on the current branch."""
        if not self.branch:
            return
        self.writes.append(variable)
        if variable.subscript is not None:
            array = self.value_on(self.branch, variable.path)
            if not isinstance(array, Array):
                array = Array(UNKNOWN)
            is_written = terms.apply("==", INDEX, variable.subscript)
            value = array._replace(element=terms.choose(is_written, as_term(value), array.element))
        self.branch.variables[variable.path] = value

    def value_on(self, branch: Branch | None, path: str) -> Value:
        """Return a variable's value on a branch; without a branch, its initial value."""
        if branch and path in branch.variables:
            return branch.variables[path]
        if path not in self.unassigned:
            self.unassigned[path] = self.initial_value(path)
        return self.unassigned[path]

    def invalidate(self, expression: Syntax) -> None:
        """Make a variable unknown, because code that is not followed may have changed it."""
        variable = self.variable_of(expression)
        if variable is None:
            return
        if variable.subscript is None:
            self.write(variable, unknown_like(self.read(variable)))
        else:
            self.write(variable, UNKNOWN)

    def invalidate_assigned(self, code: Syntax) -> None:
        """Make unknown every variable that some code assigns to."""
        for node in code.walk():
            if node.kind in ("assignment_expression", "update_expression"):
                self.invalidate(node.first_child)

    # Demands, and definitions: formulas with a name, which keep clauses short and alike from build to build

    def demand(self, kind: str, subject: str, **details: object) -> None:
        """Record a demand, with the conditions and the loops under which the code makes it."""
        if not self.branch:
            return
        condition = terms.all_of(*self.branch.conditions)
        if condition != 0:
            self.demands.append(
                Demand(
                    kind=kind, subject=subject, condition=condition, loops=tuple(self.loops), details=details
                )
            )

    def refuse(self, message: str, values: Sequence[Term] = ()) -> None:
        """Record that the code stops here, printing this format with these values."""
        self.demand("refuse", message, values=list(values))

    def define(self, name: str, value: Term, index: Term | None = None) -> Term:
        """Give a formula a name, and return a reference to it (at `index`, if it varies by layer)."""
        if not isinstance(value, Operation) or value is UNKNOWN:
            return value
        self.definitions[name] = value
        if index is None or INDEX.name not in value.symbols:
            return terms.operation("defined", name)
        return terms.operation("defined", name, index)

    # Branches

    def run_either(
        self, condition: Term, then: Action | None = None, otherwise: Action | None = None
    ) -> Value:
        """Run each side of a condition that can be taken, and join the branches afterwards."""
        start = self.branch
        condition = terms.truth(condition)
        if start:
            for given in start.conditions:
                condition = terms.assume(condition, given)
        if not start or not isinstance(condition, Operation):
            return _result_of(then if condition else otherwise)

        jumps_before = self._count_jumps()
        ends = []
        for taken, action in ((condition, then), (terms.negate(condition), otherwise)):
            self.branch = start.fork(taken)
            with self.block():
                result = _result_of(action)
            if self.branch:
                self.branch.result = result
                ends.append(self.branch)
        self.branch = self._join(start, ends, all_arrived=self._count_jumps() == jumps_before)
        return self.result()

    def result(self) -> Value:
        """Return what the last call or condition on the current branch evaluated to."""
        if not self.branch:
            return UNKNOWN
        return self.branch.result

    def jump(self, kind: Jump, result: Value = UNKNOWN) -> None:
        """Set the current branch aside until its jump's target."""
        if self.branch:
            self.branch.result = result
            self.jumps[kind].append(self.branch)
        self.branch = None

    @contextmanager
    def jump_target(self, kind: Jump) -> Iterator[list[Branch]]:
        """Collect the branches that make this kind of jump inside the block, and join them at its end."""
        start = None
        if self.branch:
            start = self.branch.fork()
        jumps_before = self._count_jumps()
        outer = self.jumps[kind]
        jumped = self.jumps[kind] = []
        yield jumped
        self.jumps[kind] = outer
        if start and jumped:
            ends = list(jumped)
            if self.branch:
                ends.append(self.branch)
            self.branch = self._join(start, ends, all_arrived=self._count_jumps() == jumps_before)

    def _count_jumps(self) -> int:
        return sum(map(len, self.jumps.values()))

    def _join(self, start: Branch, ends: list[Branch], all_arrived: bool) -> Branch | None:
        """Merge the branches that left `start` and arrive here. `all_arrived`: none has jumped further.

        Branches that ended in an error are ignored: what follows is checked as if they had passed.
        """
        if not ends:
            return None
        # The ends form an if-else chain, so a condition need not repeat that the earlier ones failed.
        conditions: list[Term] = []
        for end in ends:
            needed = [
                condition
                for condition in end.conditions_since(start)
                if condition is UNKNOWN or terms.negate(condition) not in conditions
            ]
            conditions.append(terms.all_of(*needed))

        *earlier, (last, _) = zip(ends, conditions, strict=True)
        joined = Branch(start.conditions, dict(last.variables), last.result)
        for end, condition in reversed(earlier):
            # Sorted, since reading a value may give it a numbered name, which goes into the table.
            for path in sorted(end.variables.keys() | joined.variables.keys()):
                if path not in start.variables and path.startswith(LOCAL):
                    continue  # declared inside the branch, and now out of scope
                then = self.value_on(end, path)
                otherwise = self.value_on(joined, path)
                if then is not otherwise:
                    joined.variables[path] = select(condition, then, otherwise)
            joined.result = select(condition, end.result, joined.result)
        if not all_arrived:
            joined.conditions = (*start.conditions, terms.any_of(*conditions))
        return joined


def _result_of(action: Action | None) -> Value:
    if action is None:
        return UNKNOWN
    result = action()
    if result is None:
        return UNKNOWN
    return result
