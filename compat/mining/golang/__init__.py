"""Finds the conditions on a GGUF file under which a model of Ollama's Go engine fails.

The model's constructor and forward pass are followed once, with the file's keys and tensors left as symbols.
Each nil pointer, division by zero, returned error and shape mismatch on the way becomes a condition.
"""

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from ...table.kinds import EngineModel, Stage
from ..terms import UNKNOWN, Term, any_of, any_size, negate, operation
from .interpreter import Interpreter
from .library import BATCH_TOKENS, CONFIG, CONTEXT, Library, shaped
from .packages import GoType, Package, child, children, descendants, text
from .trace import StoppedError, Trace, without_nil, zero_value
from .values import ELEMENT, TRUE, Choice, Function, Items, Scope, Series, Struct, Value, is_nil, merge
from .writing import write_model

_POSITION = "{}"
_BITMAP = "BM"
"""Stands for the bytes of the runner's test image, which no model takes for sound."""


def mine_model(package: Package, name: str, architecture: str, encodes_image: bool) -> EngineModel:
    """The ways in which the model that is registered under `name` fails.

    With `encodes_image`, the runner tries an image while it loads a model.
    """
    trace = Trace()
    interpreter = Interpreter(trace, Library(trace, architecture))
    with any_size():
        try:
            with suppress(StoppedError):
                _load(interpreter, _constructor(interpreter, package, name), encodes_image)
        except (LookupError, TypeError, ValueError, RecursionError):
            # Source of a form that the interpreter does not expect says nothing certain about any file.
            trace = Trace()
            trace.record("doubt")
        return write_model(trace.failures)


def _constructor(interpreter: Interpreter, package: Package, name: str) -> Function:
    calls = [call for function in package.initialisers for call in descendants(function, "call_expression")]
    for call in calls:
        registered, expression = children(child(call, "arguments"))
        constructor = interpreter.evaluate(expression, Scope(package))
        if text(registered) == f'"{name}"' and isinstance(constructor, Function):
            return constructor
    raise LookupError("The model is registered in another way.")


def _load(interpreter: Interpreter, constructor: Function, encodes_image: bool) -> None:
    """Mirrors `model.New` and the runner's `reserveWorstCaseGraph`."""
    trace = interpreter.trace
    model, _ = interpreter.call(constructor, [CONFIG])
    model = without_nil(model)
    if not isinstance(model, Struct):
        raise TypeError("The constructor's result is not known.")
    _bind_struct(model, _Prefixes(), trace)

    def run(stage: Stage, name: str, arguments: list[Value]) -> bool:
        trace.stage = stage
        method = interpreter.member(model, name)
        if not isinstance(method, Function):
            return False
        with suppress(StoppedError):
            interpreter.call(method, arguments)
        return True

    run("validate", "Validate", [])
    if encodes_image:
        run("image", "EncodeMultimodal", [CONTEXT, _BITMAP])
    if not run("forward", "Forward", [CONTEXT, _text_batch()]):
        raise LookupError("The model has no forward pass.")


def _text_batch() -> Struct:
    numbers = Series(length=BATCH_TOKENS, element=UNKNOWN)
    fields = {
        "Inputs": shaped(BATCH_TOKENS),
        "Outputs": shaped(BATCH_TOKENS),
        "Positions": numbers,
        "Sequences": numbers,
        "Multimodal": Items([]),
    }
    return Struct(type=None, fields=fields, born=frozenset())


class _Prefixes(NamedTuple):
    """The names that the tags so far allow, in order of preference, and what they add to the next tag."""

    names: tuple[str, ...] = ("",)
    before: str = ""
    after: str = ""

    def extended(self, tag: str) -> "_Prefixes":
        if not tag:
            return self
        first, *options = tag.split(",")
        settings = [option.partition(":")[::2] for option in options]
        own = [name for name in [first, *(value for kind, value in settings if kind == "alt")] if name]
        names = [
            f"{start}.{self.before}{name}{self.after}".lstrip(".") for start in self.names for name in own
        ]
        return _Prefixes(
            names=tuple(names) or self.names,
            before=dict(settings).get("pre", ""),
            after=dict(settings).get("suf", ""),
        )


def _bind_struct(struct: Struct, prefixes: _Prefixes, trace: Trace) -> Term:
    """Give a struct the tensors that its `gguf` tags name. Mirrors Ollama's `populateFields`.

    The result is the condition that any of its exported fields is not nil.
    """
    filled = []
    for field in struct.type.fields() if struct.type else []:
        if not field.name[0].isupper():
            continue
        inner = prefixes.extended(field.tag)
        value = struct.fields[field.name]
        kind = field.type.resolved().node.type
        if field.is_pointer or kind != "struct_type":
            value = _bind(value, field.type, field.is_pointer, inner, trace)
            struct.fields[field.name] = value
        filled.append(TRUE if value is UNKNOWN else negate(is_nil(value)))
    return any_of(*filled)


def _bind(value: Value, go_type: GoType, is_pointer: bool, prefixes: _Prefixes, trace: Trace) -> Value:
    if text(go_type.node) == "ml.Tensor":
        return _tensor(prefixes.names)
    if isinstance(value, Choice):
        sides = [_bind(side, go_type, is_pointer, prefixes, trace) for side in (value.then, value.otherwise)]
        return merge(value.condition, *sides)
    if isinstance(value, Struct):
        _bind_struct(value, prefixes, trace)
        return value
    if value is None and is_pointer:
        fresh = zero_value(go_type, trace)
        if isinstance(fresh, Struct):
            return merge(_bind_struct(fresh, prefixes, trace), fresh, None)
    if not isinstance(value, Items | Series) or not go_type.resolved().node.child_by_field_name("element"):
        return value
    element = go_type.resolved().element()
    holds_pointers = element.node.type == "pointer_type"
    if holds_pointers:
        element = GoType(element.package, element.node.named_children[0])
    if isinstance(value, Series):
        bound = _bind(value.element, element, holds_pointers, prefixes.extended(_POSITION), trace)
        return replace(value, element=bound)
    return Items(
        [
            _bind(item, element, holds_pointers, prefixes.extended(str(position)), trace)
            for position, item in enumerate(value.elements)
        ]
    )


def _tensor(names: tuple[str, ...]) -> Value:
    """The first of the named tensors that the file has, or nil."""
    if names == ("",):
        return None
    if names[0].count(_POSITION) > 1:
        return UNKNOWN
    position = [ELEMENT] if _POSITION in names[0] else []
    pattern = "|".join(names)
    extents = [operation("extent", axis, pattern, *position) for axis in range(3)]
    return Choice(operation("tensor", pattern, *position), shaped(*extents), None)
