"""Asks a back end's `supports_op` about an operation, and gives the condition under which it says no."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import ClassVar, NamedTuple

from .. import terms
from ..cpp import Function
from ..cpp.calls import invalidate_outputs
from ..cpp.interpreter import Calls, Expressions, Interpreter, Statements
from ..cpp.syntax import UNEXPECTED_SYNTAX, Syntax, parse
from ..cpp.values import Aggregate, Closure, Value, as_term
from ..terms import UNKNOWN, Operation, Term, all_of, any_of, choose, negate, operation

Values = Mapping[str, Term]

# The questions, and the cards

_TYPE = operation("variable", "type")
_K_SIZE = operation("variable", "k_size")
_V_SIZE = operation("variable", "v_size")
_HEADS = operation("variable", "heads")
_KV_HEADS = operation("variable", "kv_heads")
_CACHE_CELLS = 256  # llama.cpp pads the cache to a multiple of this for flash attention
_LARGE_BUFFER = 1 << 31
_MAX_SOURCES = 10


def trait(name: str) -> Term:
    """A compile option or a card's feature that is absent unless the user knows better."""
    return operation("trait", name)


def _tensor(type_name: Term, shape: Mapping[int, Term], **members: Value) -> Aggregate:
    """A `ggml_tensor`. The dimensions that `shape` lacks are unknown. Its `address` is 0 if it is absent."""
    usual: dict[str, Value] = {
        "address": 1,
        "type": type_name,
        "ne": Aggregate(tuple(shape.get(axis, UNKNOWN) for axis in range(4))),
        "nb": Aggregate((1,)),
        "contiguous": 1,
        "buffer": 0,
    }
    members = usual | members
    return Aggregate(items=tuple(members.values()), names=tuple(members))


def _operation(name: str, result_type: Term, *sources: Aggregate) -> Aggregate:
    absent = (0,) * (_MAX_SOURCES - len(sources))
    return _tensor(result_type, {3: 1}, op=f"GGML_OP_{name}", src=Aggregate(sources + absent))


def _cache(type_variable: str, head_size: Term, **members: Value) -> Aggregate:
    # Builds ask whether V is a part of K only for the heads of latent attention, where it is.
    shape = {0: head_size, 1: _CACHE_CELLS, 2: _KV_HEADS, 3: 1}
    return _tensor(operation("variable", type_variable), shape, view_src=1, **members)


QUESTIONS = {
    "MUL_MAT": _operation(
        "MUL_MAT",
        "F32",
        _tensor(_TYPE, {3: 1}, contiguous=operation("variable", "contiguous")),
        _tensor("F32", {3: 1}),
    ),
    "MUL_MAT_ID": _operation(
        "MUL_MAT_ID",
        "F32",
        _tensor(_TYPE, {3: 1}),
        _tensor("F32", {3: 1}),
        _tensor("I32", {0: 1, 1: 1, 3: 1}),
    ),
    "CPY": _operation("CPY", _TYPE, _tensor("F32", {}), _tensor(_TYPE, {})),
    "SET_ROWS": _operation("SET_ROWS", _TYPE, _tensor("F32", {}), _tensor("I64", {})),
    "FLASH_ATTN_EXT": _operation(
        "FLASH_ATTN_EXT",
        "F32",
        _tensor("F32", {0: _K_SIZE, 2: _HEADS, 3: 1}),
        _cache("k_type", _K_SIZE),
        _cache("v_type", _V_SIZE, view_offs=0),
        _tensor("F16", {2: 1, 3: 1}),
        _tensor("F32", {}, address=operation("variable", "sinks")),
    ),
}
"""Products with a weight or the K cache, the two ways of writing to a cache, and flash attention."""

_READ_FROM_OPERATION: Values = {"max_bias": operation("variable", "alibi")}
"""The variables that code copies out of an operation's parameters."""

_ANY_CARD: Values = {
    "BEST_FATTN_KERNEL_NONE": 0,
    "FA_HEAD_SIZE_UNSUPPORTED": 0,
    "FATTN_KQ_STRIDE": _CACHE_CELLS,
    "UINT16_MAX": 0xFFFF,
    "ggml_nbytes": 0,  # tensors are taken to fit in a buffer
    "ggml_element_size": 1,
    **dict.fromkeys(("ggml_prec_get_src", "ggml_get_op_params_i32"), "GGML_PREC_DEFAULT"),
}
_NVIDIA_MATRIX_CORES = ("turing_mma_available", "new_mma_available", "volta_mma_available")

CARDS: dict[str, Values] = {
    "cuda": {
        **_ANY_CARD,
        **dict.fromkeys((*_NVIDIA_MATRIX_CORES, "fp16_mma_available", "GGML_CUDA_CC_IS_NVIDIA"), 1),
        "cc": 860,
        **dict.fromkeys(("CC_VOLTA", "GGML_CUDA_CC_VOLTA"), 700),
        **dict.fromkeys(("CC_OFFSET_AMD", "GGML_CUDA_CC_OFFSET_AMD"), 1_000_000),
    },
    "rocm": {**_ANY_CARD, **dict.fromkeys((*_NVIDIA_MATRIX_CORES, "GGML_CUDA_CC_IS_NVIDIA"), 0)},
    "metal": {
        **_ANY_CARD,
        **dict.fromkeys(("has_simdgroup_mm", "has_simdgroup_reduction", "has_bfloat", "use_bfloat"), 1),
        **dict.fromkeys(("support_simdgroup_mm", "support_simdgroup_reduction"), 1),
    },
    "vulkan": {
        **_ANY_CARD,
        **dict.fromkeys(("subgroup_shuffle", "subgroup_vote", "mul_mat_id_s"), 1),
        **dict.fromkeys(("max_buffer_size", "maxStorageBufferRange"), _LARGE_BUFFER),
        "coopmat2": trait("coopmat2"),
    },
}
"""The values of members, functions and constants, by their own names, on a card of the last few years.

That is NVIDIA's Turing or later, any AMD card, Apple silicon, and any Vulkan card with subgroup operations.
Whatever is not listed is unknown.
"""


# The answers

_ENUMERATORS = ("GGML_OP_", "GGML_PREC_")
_KERNELS = ("BEST_FATTN_KERNEL_", "FA_HEAD_SIZE_")
_FLOAT_TYPES = ("F32", "F16", "BF16")
_CONTIGUITY_TEST = re.compile(r"ggml_is_contiguous\w*|\w+_contiguous")
# Such loops test where the tensors lie and how large they are, which no question is about.
_ABOUT_STORAGE = re.compile(r"->buffer\b|->nb\[|ggml_nbytes")
_LOOPS = ("for_statement", "for_range_loop", "while_statement", "do_statement")


def refusal(body: str, helpers: Mapping[str, Function], card: Values, question: Aggregate) -> Term:
    """The condition under which a body returns false if `op` is the question. `helpers` are followed."""
    parsed = parse(body, "const ggml_tensor * op")
    supports_op = Closure(parameters=parsed.parameters, body=parsed.body, scope={})
    try:
        return negate(as_term(_Backend(helpers, card).invoke(supports_op, [question])))
    except UNEXPECTED_SYNTAX:
        return UNKNOWN


def among(subject: Term, values: Sequence[Term]) -> Term:
    """The condition that a term has one of these constant values."""
    if subject is UNKNOWN or UNKNOWN in values:
        return UNKNOWN
    if not isinstance(subject, Operation):
        return int(subject in values)
    if len(values) < 2:
        return terms.any_of(*(terms.apply("==", subject, value) for value in values))
    return terms.truth(terms.operation("among", subject, " ".join(map(str, values))))


class _Ending(NamedTuple):
    """When some statements end in each way. Each condition counts only where those above it do not hold.

    Joining the results of all returns would say the same, but as nested choices that soon grow too large.
    """

    refuses: Term = 0
    accepts: Term = 0
    breaks: Term = 0

    def then(self, following: _Ending) -> _Ending:
        """These statements, and after them the following ones."""
        goes_on = all_of(negate(self.accepts), negate(self.breaks))
        return _Ending(
            refuses=any_of(self.refuses, all_of(goes_on, following.refuses)),
            accepts=any_of(self.accepts, all_of(negate(self.breaks), following.accepts)),
            breaks=any_of(self.breaks, following.breaks),
        )


def _return_statement(backend: _Backend, statement: Syntax) -> None:
    if not statement.children:
        backend.skip_unsupported(statement)
        return
    refuses = negate(backend.term(statement.first_child))
    backend.add(_Ending(refuses=refuses, accepts=int(refuses != 1)))
    backend.jump("return")


def _break_statement(backend: _Backend, statement: Syntax) -> None:
    backend.add(_Ending(breaks=1))
    backend.jump("break")


def _compound_statement(backend: _Backend, statement: Syntax) -> None:
    backend.add(backend.ending_of(statement.children))


def _if_statement(backend: _Backend, statement: Syntax) -> None:
    head = statement["condition"]
    if "initializer" in head.fields:
        backend.run(head["initializer"].first_child)
    condition = terms.truth(backend.term(head["value"]))
    alternative = statement["alternative"].children if "alternative" in statement.fields else []
    endings = [_Ending(), _Ending()]

    def run_side(side: int, statements: list[Syntax]) -> None:
        endings[side] = backend.ending_of(statements)

    backend.run_either(
        condition, partial(run_side, 0, [statement["consequence"]]), partial(run_side, 1, alternative)
    )
    backend.add(_Ending(*(choose(condition, yes, no) for yes, no in zip(*endings, strict=True))))


def _switch_statement(backend: _Backend, statement: Syntax) -> None:
    """Run a switch. Labels that lead to the same place become one `among`, as there may be dozens."""
    subject = backend.term(statement["condition"]["value"])
    cases = _cases(backend, statement["body"])
    endings: list[tuple[Term, _Ending]] = []

    def run_case(condition: Term, case: _Case) -> None:
        endings.append((condition, backend.ending_of(case.statements)))
        backend.jump("break")

    with backend.jump_target("break"):
        for case in cases:
            condition = among(subject, case.labels)
            if case.is_default:
                others = [label for other in cases if other is not case for label in other.labels]
                condition = negate(among(subject, others))
            backend.run_either(condition, then=partial(run_case, condition, case))

    refuses = any_of(*(all_of(condition, ending.refuses) for condition, ending in endings))
    accepts = any_of(*(all_of(condition, ending.accepts) for condition, ending in endings))
    has_default = any(case.is_default for case in cases)
    if has_default and all(1 in (ending.refuses, ending.accepts) for _, ending in endings):
        accepts = 1
    backend.add(_Ending(refuses=refuses, accepts=accepts))


class _Case(NamedTuple):
    """The labels that lead to one place in a switch, and the statements from there to the switch's end."""

    labels: list[Term]
    is_default: bool
    statements: list[Syntax]


def _cases(backend: _Backend, body: Syntax) -> list[_Case]:
    cases: list[_Case] = []
    labels = []
    is_default = False
    for node in body.children:
        label = node.fields.get("value")
        if label:
            labels.append(backend.term(label))
        else:
            is_default = True
        statements = [child for child in node.children if child is not label]
        if statements or node is body.last_child:
            cases.append(_Case(labels=labels, is_default=is_default, statements=[]))
            labels = []
            is_default = False
        for case in cases:  # the earlier ones may fall through to here
            case.statements.extend(statements)
    return cases


def _loop(backend: _Backend, loop: Syntax) -> None:
    if not _ABOUT_STORAGE.search(loop.text):
        backend.skip_unsupported(loop)


def _field_expression(backend: _Backend, expression: Syntax) -> Value:
    """Evaluate a member of a tensor, or else one of the card's."""
    owner = backend.evaluate(expression["argument"])
    name = expression["field"].text
    if isinstance(owner, Aggregate):
        return owner.member(name)
    return backend.card.get(name, UNKNOWN)


def _subscript_expression(backend: _Backend, expression: Syntax) -> Value:
    """Evaluate an element of a tensor's array, or of a card's, whose elements are all alike."""
    array = backend.evaluate(expression["argument"])
    if not isinstance(array, Aggregate):
        return as_term(array)
    index = backend.term(expression["indices"].first_child)
    if isinstance(index, int) and index < len(array.items):
        return array.items[index]
    return UNKNOWN


def _number_literal(backend: _Backend, literal: Syntax) -> Value:
    number = Interpreter.expressions["number_literal"](backend, literal)
    if number == 0:  # 0.0f too
        return 0
    return number


def _is_quantized(backend: _Backend, arguments: list[Syntax]) -> Value:
    return negate(among(backend.term(arguments[0]), _FLOAT_TYPES))


class _Backend(Interpreter):
    """An interpreter of functions that answer yes or no, whose symbols are the operands."""

    helpers_have_effects = False
    calls: ClassVar[Calls] = {"ggml_is_quantized": _is_quantized}
    statements: ClassVar[Statements] = {
        **Interpreter.statements,
        **dict.fromkeys(_LOOPS, _loop),
        "return_statement": _return_statement,
        "break_statement": _break_statement,
        "compound_statement": _compound_statement,
        "if_statement": _if_statement,
        "switch_statement": _switch_statement,
        "try_statement": lambda backend, statement: backend.skip_unsupported(statement),
        "throw_statement": lambda backend, statement: backend.skip_unsupported(statement),
    }
    expressions: ClassVar[Expressions] = {
        **Interpreter.expressions,
        "field_expression": _field_expression,
        "subscript_expression": _subscript_expression,
        "number_literal": _number_literal,
    }

    def __init__(self, helpers: Mapping[str, Function], card: Values) -> None:
        super().__init__()
        self.card = card
        self._helpers = helpers
        self._ending = _Ending()  # of the statements so far in the current block

    def add(self, ending: _Ending) -> None:
        """Note how the statement that has just run may end."""
        self._ending = self._ending.then(ending)

    def ending_of(self, statements: Sequence[Syntax]) -> _Ending:
        """Run statements as a block, and return how they end."""
        outer, self._ending = self._ending, _Ending()
        with self.block():
            for statement in statements:
                if 1 not in self._ending:
                    self.run(statement)
        ending, self._ending = self._ending, outer
        return ending

    def invoke(self, callee: Closure, arguments: Sequence[Syntax | Value]) -> Value:
        """Run a function, and return the condition under which its result is true."""
        if any(node.kind == "ERROR" for node in callee.body.walk()):
            return UNKNOWN
        outer, self._ending = self._ending, _Ending()
        super().invoke(callee, arguments)
        ending, self._ending = self._ending, outer
        if ending == _Ending():  # it was not run
            return UNKNOWN
        return negate(ending.refuses)

    def skip_unsupported(self, code: Syntax) -> None:
        """Allow for any answer in code that is not followed, and for any change to a variable."""
        if re.search(r"\b(?:return|goto)\b", code.text):
            self.add(_Ending(refuses=UNKNOWN, accepts=UNKNOWN))
        self.invalidate_assigned(code)
        invalidate_outputs(self, code)

    def call_from_source(self, name: str, arguments: list[Syntax]) -> Value:
        """Evaluate a test of the card or of a tensor's layout, or one of the back end's own."""
        if name in self.card:
            return self.card[name]
        if _CONTIGUITY_TEST.fullmatch(name) and len(arguments) == 1:
            tensor = self.evaluate(arguments[0])
            return tensor.member("contiguous") if isinstance(tensor, Aggregate) else UNKNOWN
        if name in self._helpers:
            return self.follow(self._helpers[name], arguments)
        for argument in arguments:
            invalidate_outputs(self, argument)
        return UNKNOWN

    def call_method(self, owner: Syntax, name: str, arguments: list[Syntax]) -> Value:
        """Allow for a method, of which none is followed."""
        return self.call_from_source("", arguments)

    def term(self, expression: Syntax) -> Term:
        """Evaluate a number or a condition. As such, a tensor is its address."""
        value = self.evaluate(expression)
        if isinstance(value, Aggregate):
            value = value.member("address")
        return as_term(value)

    def constant(self, name: str) -> Term:
        """Return the value of a macro or an enumerator."""
        if name in self.card:
            return self.card[name]
        if name.startswith("GGML_TYPE_"):
            return name.removeprefix("GGML_TYPE_")
        if name.startswith(_ENUMERATORS):
            return name
        if name.startswith(_KERNELS):  # all that matters is that there is one
            return 1
        return UNKNOWN

    def initial_value(self, path: str) -> Value:
        """Return the value of a name that the code does not declare."""
        return self.card.get(path, UNKNOWN)

    def invalidate(self, expression: Syntax) -> None:
        """Make a variable unknown, unless it is one into which a parameter of the operation is copied."""
        variable = self.scope.get(expression.text)
        if variable and expression.text in _READ_FROM_OPERATION:
            self.write(variable, _READ_FROM_OPERATION[expression.text])
        else:
            super().invalidate(expression)
