"""Go's expressions and assignments. What is assigned under a condition holds only under that condition."""

from abc import ABC, abstractmethod
from dataclasses import replace

from tree_sitter import Node

from ..terms import UNKNOWN, Term, all_of, any_of, negate
from .library import CONFIG, Library
from .packages import GoType, Package, child, children, descendants, text
from .trace import Trace, empty_table, without_nil, zero_value
from .values import (
    ELEMENT,
    FALSE,
    TRUE,
    Choice,
    External,
    Function,
    GoError,
    Items,
    Scope,
    Series,
    Struct,
    Table,
    Value,
    at_position,
    in_some_turn,
    is_formula,
    is_nil,
    less,
    merge,
    narrow,
    on_integers,
    variable,
    variables_in,
)

_CONSTANTS: dict[str, Value] = {"true": TRUE, "false": FALSE, "nil": None, "float_literal": UNKNOWN}
_ARITHMETIC = ("+", "-", "*", "/", "%", "==", "<")
_MODELLED = ("nn.Attention", "nn.RoPE")


class Expressions(ABC):
    """The part of the interpreter that evaluates expressions and stores values."""

    def __init__(self, trace: Trace, library: Library) -> None:
        self.trace = trace
        self.library = library

    @abstractmethod
    def call_expression(self, node: Node, scope: Scope) -> Value:
        """The result of a call."""

    def evaluate(self, node: Node, scope: Scope) -> Value:
        """The value of an expression."""
        if node.type in _CONSTANTS:
            return _CONSTANTS[node.type]
        match node.type:
            case "identifier" | "iota":
                return self._name(text(node), scope)
            case "int_literal":
                return int(text(node), 0)
            case "interpreted_string_literal" | "raw_string_literal":
                return text(node)[1:-1]
            case "parenthesized_expression" | "literal_element" | "variadic_argument":
                return self.evaluate(children(node)[0], scope)
            case "type_assertion_expression" | "type_conversion_expression":
                return self.evaluate(child(node, "operand"), scope)
            case "selector_expression":
                return self._selector(node, scope)
            case "call_expression":
                return self.call_expression(node, scope)
            case "func_literal":
                return Function(node, scope)
            case "unary_expression":
                return self._unary(
                    text(child(node, "operator")), self.evaluate(child(node, "operand"), scope)
                )
            case "binary_expression":
                return self._binary(node, scope)
            case "composite_literal":
                return self._literal(GoType(scope.package, child(node, "type")), child(node, "body"), scope)
            case "index_expression":
                position = self.evaluate(child(node, "index"), scope)
                return self.element(self.evaluate(child(node, "operand"), scope), position)
            case "slice_expression" | "rune_literal":
                return UNKNOWN
        self.trace.record("doubt")
        return UNKNOWN

    def operate(self, operator: str, left: Value, right: Value) -> Value:
        """The result of an arithmetic operator or a comparison."""
        if operator == "!=":
            return negate(self.operate("==", left, right))
        if operator == ">":
            return self.operate("<", right, left)
        if operator == ">=":
            return negate(self.operate("<", left, right))
        if operator == "<=":
            return negate(self.operate("<", right, left))
        if right is None:
            return is_nil(narrow(left, self.trace.path))
        if operator not in _ARITHMETIC or not is_formula(left) or not is_formula(right):
            return UNKNOWN
        if operator in ("/", "%"):
            self.trace.fail_if(on_integers("==", right, 0), "zero")
        return on_integers(operator, left, right)

    def element(self, collection: Value, position: Value) -> Value:
        """The element of a slice at a position."""
        collection = narrow(collection, self.trace.path)
        if isinstance(collection, Choice):
            return self.trace.each(collection, lambda side: self.element(side, position))
        if isinstance(collection, Table) and is_formula(position):
            return at_position(collection.element, position)
        if not isinstance(collection, Items | Series) or not is_formula(position):
            return UNKNOWN
        length = self.library.length(collection)
        is_counted = any(position is index and length is count for index, count in self.trace.counted())
        if not is_counted:
            message = "runtime error: index out of range [%d] with length %d"
            self.trace.fail_if(negate(less(position, length)), "index", message, position, length)
        if isinstance(collection, Series):
            return at_position(collection.element, position)
        if isinstance(position, int):
            return collection.elements[position]
        result = UNKNOWN
        for number, item in enumerate(collection.elements):
            result = merge(on_integers("==", position, number), item, result)
        return result

    def member(self, owner: Value, name: str) -> Value:
        """A field or a method, which may be that of an embedded struct."""
        owner = narrow(owner, self.trace.path)
        struct = without_nil(owner)
        if isinstance(struct, Struct) and struct.type:
            method = struct.type.package.methods.get((struct.type.name, name))
            if method:  # which may well test its receiver for nil
                return Function(method, Scope(struct.type.package), receiver=owner)
        if isinstance(struct, Choice):
            self.trace.dereference(owner)
            return self.trace.each(struct, lambda side: self.member(side, name))
        self.trace.dereference(owner)
        if isinstance(struct, External):
            return External(f"{struct.name}.{name}")
        if not isinstance(struct, Struct):
            return UNKNOWN
        if name in struct.fields:
            return struct.fields[name]
        holder = _embedded_holder(struct, name)
        if holder:
            return self.member(struct.fields[holder], name)
        if External("cache") in struct.fields.values():
            return External(f"cache.{name}")
        return UNKNOWN

    def _name(self, name: str, scope: Scope) -> Value:
        owner = scope.owner(name)
        if owner:
            return owner.variables[name].value
        return self._declared(scope.package, name)

    def _declared(self, package: Package, name: str) -> Value:
        if name in package.functions:
            return Function(package.functions[name], Scope(package))
        if name in package.constants:
            expression, iota = package.constants[name]
            scope = Scope(package)
            scope.declare("iota", iota, self.trace.here())
            return self.evaluate(expression, scope)
        if name in package.types:  # a conversion
            return External("int")
        return External(name)

    def _selector(self, node: Node, scope: Scope) -> Value:
        operand = child(node, "operand")
        qualifier, name = text(operand), text(child(node, "field"))
        if qualifier not in scope.package.imports or scope.owner(qualifier):
            return self.member(self.evaluate(operand, scope), name)
        package = scope.package.imported(qualifier)
        if package and not text(node).startswith(_MODELLED):
            return self._declared(package, name)
        if name.startswith("Err") and name != "Errorf":
            return GoError("")
        return External(text(node))

    def _unary(self, operator: str, operand: Value) -> Value:
        if operator == "&":
            return operand
        if operator == "*":
            pointed = self.trace.dereference(operand)
            if isinstance(pointed, Struct):
                return replace(pointed, fields=dict(pointed.fields), born=self.trace.here())
            return pointed
        if operator == "!" and is_formula(operand):
            return negate(operand)
        return self.operate(operator, 0, operand)

    def _binary(self, node: Node, scope: Scope) -> Value:
        operator = text(child(node, "operator"))
        left = self.evaluate(child(node, "left"), scope)

        def right() -> Value:
            return self.evaluate(child(node, "right"), scope)

        if operator not in ("&&", "||"):
            return self.operate(operator, left, right())
        left = self.trace.condition(left)
        if operator == "&&":
            return all_of(left, self._only_if(left, node, scope))
        return any_of(left, self._only_if(negate(left), node, scope))

    def _only_if(self, condition: Term, node: Node, scope: Scope) -> Term:
        """The right side of && or ||, which is evaluated only under a condition."""
        if condition == FALSE:
            return FALSE
        with self.trace.assuming(condition):
            return self.trace.condition(self.evaluate(child(node, "right"), scope))

    def _literal(self, go_type: GoType, body: Node, scope: Scope) -> Value:
        resolved = go_type.resolved()
        if resolved.node.type == "map_type":
            return UNKNOWN if children(body) else empty_table(resolved, self.trace)
        if resolved.node.child_by_field_name("element"):
            return Items([self._part(resolved.element(), part, scope) for part in children(body)])
        struct = zero_value(go_type, self.trace)
        if not isinstance(struct, Struct):
            struct = Struct(type=None, fields={}, born=self.trace.here())
        names = list(struct.fields)
        for position, part in enumerate(children(body)):
            if part.type == "keyed_element":
                key, value = children(part)
                struct.fields[text(key)] = self.evaluate(value, scope)
            elif position < len(names):
                struct.fields[names[position]] = self.evaluate(part, scope)
        return struct

    def _part(self, go_type: GoType, node: Node, scope: Scope) -> Value:
        """An element of a slice literal, which may leave out its type."""
        inner = children(node)[-1]
        if inner.type == "literal_value":
            return self._literal(go_type, inner, scope)
        return self.evaluate(inner, scope)

    def assign_statement(self, node: Node, scope: Scope) -> None:
        """Follow `a, b := ...`, `a = ...` or `a += ...`."""
        targets = children(child(node, "left"))
        values = self._values(children(child(node, "right")), [text(target) for target in targets], scope)
        operator = node.child_by_field_name("operator")
        for target, value in zip(targets, values, strict=True):
            if operator is None and text(target) not in scope.variables:
                scope.declare(text(target), value, self.trace.here())
            elif operator is None or text(operator) == "=":
                self.assign(target, value, scope)
            else:
                self.assign(
                    target, self.operate(text(operator)[:-1], self.evaluate(target, scope), value), scope
                )

    def declare_statement(self, node: Node, scope: Scope) -> None:
        """Follow `var` or `const`."""
        for spec in descendants(node, "var_spec", "const_spec"):
            names = [text(name) for name in spec.children_by_field_name("name") if name.is_named]
            expressions = children(spec.child_by_field_name("value"))
            if expressions:
                values = self._values(expressions, names, scope)
            else:
                values = [zero_value(GoType(scope.package, child(spec, "type")), self.trace) for _ in names]
            for name, value in zip(names, values, strict=True):
                scope.declare(name, value, self.trace.here())

    def assign(self, target: Node, value: Value, scope: Scope) -> None:
        """Store a value in a variable, a field or an element."""
        if target.type == "identifier":
            owner = scope.owner(text(target))
            if owner:
                old, born = owner.variables[text(target)]
                owner.declare(text(target), merge(self.trace.since(born), value, old), born)
        elif target.type == "selector_expression":
            self._set_field(
                self.evaluate(child(target, "operand"), scope), text(child(target, "field")), value
            )
        elif target.type == "index_expression":
            position = self.evaluate(child(target, "index"), scope)
            collection = self.evaluate(child(target, "operand"), scope)
            self.trace.each(collection, lambda side: self._set_element(side, position, value))
        else:
            self.trace.record("doubt")

    def has_type(self, value: Value, type_node: Node, scope: Scope) -> Term:
        """The condition that a type assertion holds."""
        wanted = text(type_node).removeprefix("*")

        def matches(side: Value) -> Term:
            if side is None or side == CONFIG:
                return int(side is not None)
            declared = scope.package.types.get(wanted)
            if isinstance(side, Struct) and side.type and declared and declared.type == "struct_type":
                return int(side.type.name == wanted)
            return UNKNOWN

        return self.trace.each(value, matches)

    def _values(self, expressions: list[Node], names: list[str], scope: Scope) -> list[Value]:
        """One value for each name. A function that is not followed is taken to return no error."""
        values = [self.evaluate(expression, scope) for expression in expressions]
        if len(values) < len(names):
            values = self._unpack(expressions[0], values[0], scope)
        values += [UNKNOWN] * (len(names) - len(values))
        return [
            None if name == "err" and value is UNKNOWN else value
            for name, value in zip(names, values, strict=False)
        ]

    def _unpack(self, expression: Node, value: Value, scope: Scope) -> list[Value]:
        if isinstance(value, tuple):
            return list(value)
        if expression.type == "type_assertion_expression":
            return [value, self.has_type(value, child(expression, "type"), scope)]
        if expression.type == "index_expression":
            table = self.evaluate(child(expression, "operand"), scope)
            key = self.evaluate(child(expression, "index"), scope)
            if isinstance(table, Table) and is_formula(key):
                return [value, at_position(table.holds, key)]
        return [value]

    def _set_field(self, owner: Value, name: str, value: Value) -> None:
        def store(struct: Value) -> None:
            if not isinstance(struct, Struct):
                return
            holder = _embedded_holder(struct, name)
            if name not in struct.fields and holder:
                self._set_field(struct.fields[holder], name, value)
            else:
                struct.fields[name] = merge(self.trace.since(struct.born), value, struct.fields.get(name))

        self.trace.each(self.trace.dereference(owner), store)

    def _set_element(self, collection: Value, position: Value, value: Value) -> None:
        if isinstance(collection, Items):
            for number, old in enumerate(collection.elements):
                is_written = all_of(self.trace.since(frozenset()), self.operate("==", position, number))
                collection.elements[number] = merge(self.trace.condition(is_written), value, old)
        elif isinstance(collection, Series):
            is_written = self._writes(position, collection.born, collection.length)
            collection.element = merge(is_written, value, collection.element)
        elif isinstance(collection, Table):
            is_written = self._writes(position, collection.born, UNKNOWN)
            collection.holds = any_of(is_written, collection.holds)
            collection.element = merge(
                is_written, UNKNOWN if variables_in(value) else value, collection.element
            )

    def _writes(self, position: Value, born: frozenset[Term], length: Term) -> Term:
        """The condition that a write to a position reaches the element ELEMENT."""
        condition = self.trace.since(born)
        if position is ELEMENT and self.trace.loops:
            for index, turns in reversed(self.trace.counted()[1:]):
                condition = in_some_turn(index, turns, condition)
            if self.trace.loops[0] is length:
                return condition
            return all_of(less(ELEMENT, self.trace.loops[0]), condition)
        if is_formula(position) and position is not UNKNOWN and not variables_in(position):
            return all_of(on_integers("==", ELEMENT, position), condition)
        if variables_in(position) == {ELEMENT.name} and len(self.trace.loops) == 1:
            turn = variable("turn")
            is_hit = on_integers("==", ELEMENT, at_position(position, turn))
            return in_some_turn(turn, self.trace.loops[0], all_of(at_position(condition, turn), is_hit))
        return self.trace.condition(UNKNOWN)


def _embedded_holder(struct: Struct, name: str) -> str | None:
    """The embedded field through which a struct has a member. As in Go, the shallowest wins."""
    level = [(field, struct.fields[field]) for field in struct.embedded]
    while level:
        deeper = []
        for holder, value in level:
            for inner in _structs(value):
                has_method = inner.type and (inner.type.name, name) in inner.type.package.methods
                if has_method or name in inner.fields:
                    return holder
                deeper += [(holder, inner.fields[field]) for field in inner.embedded]
        level = deeper
    return None


def _structs(value: Value) -> list[Struct]:
    if isinstance(value, Choice):
        return _structs(value.then) + _structs(value.otherwise)
    return [value] if isinstance(value, Struct) else []
