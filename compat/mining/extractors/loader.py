"""Takes one architecture through the stages of loading: hyperparameters, tensors, graph and cache."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import ClassVar, NamedTuple

from .. import terms
from ..cpp.clauses import Demand
from ..cpp.index import Member, SourceIndex
from ..cpp.interpreter import Branch, Calls, Expressions, Interpreter, Statements
from ..cpp.syntax import Syntax, parse
from ..cpp.values import (
    LOCAL,
    Aggregate,
    Array,
    Closure,
    Value,
    Variable,
    as_term,
    is_array_type,
    is_map_or_set_type,
)
from ..terms import INDEX, UNKNOWN, Operation, Term
from ..tree import PATTERNS
from . import loader_calls, loader_source
from .loader_source import HEADERS, Architecture

ALWAYS_DEFINED: list[str] = PATTERNS["hyperparameters"]
"""The hyperparameters that other rules and the memory estimate need, under all their past names."""
SUSPECTED = "suspected_refusal();"
"""Stands in a suspect's code where the runtime may refuse the model."""

# How the paths of variables start.
_HPARAMS = "hparams."
_LAYERS = "layers."
_GRAPH_MEMBERS = ("n_rot", "n_embd_head_k", "n_embd_head_v")  # a graph builder's copies of hyperparameters
_LAYER_FILTER = re.compile(r"filter|^\[")  # an argument named like filter_attn, or a lambda
_INTEGER_LIMITS = {"INT_MAX": 2**31 - 1, "INT32_MAX": 2**31 - 1, "UINT32_MAX": 2**32 - 1}
# These enumerators are only compared with each other, so their names serve as their values.
_ENUMERATOR_PREFIXES = ("LLM_", "MODEL_", "GGUF_TYPE_", "GGML_TYPE_")
# The flags of create_tensor whose meaning is known. The last two do not bear on a file.
_TENSOR_FLAGS = (
    "TENSOR_NOT_REQUIRED",
    "TENSOR_DUPLICATED",
    "TENSOR_SKIP",
    "TENSOR_ALLOW_RESHAPE",
    "TENSOR_SKIP_IF_VIRTUAL",
    "TENSOR_READ_LAZY",
)
_CHECK_CALL = re.compile(
    r"(?:.*[.>])?(?:GGML_(?:ASSERT|ABORT)|GGUF_GET_KEY|create_tensor"
    r"|get_key(?:_or_arr)?|get_arr(?:_n)?)(?:<.*)?"
)


class SharedCode(NamedTuple):
    """The code that all architectures run, from llama_model's methods."""

    hparams: str  # load_hparams
    tensors: str  # load_tensors
    cache: str  # create_memory


class Check(NamedTuple):
    """A `throw`, an assertion or a call of the loader, with the name of the function that holds it."""

    function: str
    code: str  # as `compact` writes it


class Suspect(NamedTuple):
    """A check that no reviewed build has. Unless the interpreter follows it, it puts a model in doubt."""

    check: Check
    code: str
    """The statements that decide whether it is reached, with `SUSPECTED` in its place."""
    variables: tuple[str, ...]
    """The names in `code` that may be variables."""
    is_in_model: bool
    """Whether it is in a method of the model, so that a variable may be one of its members."""
    takes_tensors: bool
    model_classes: frozenset[str]
    """The classes of the architectures that may reach it. Empty if all may."""
    is_after_loading: bool
    """Whether it is in the context or in a graph. There it counts only if the header alone decides it."""

    def concerns(self, classes: tuple[str, ...]) -> bool:
        """Tell whether an architecture that has these classes may reach it."""
        return not self.model_classes or not self.model_classes.isdisjoint(classes)


def compact(code: str) -> str:
    """Write code without white space and without the loader's variable, so that neither tells it apart."""
    return re.sub(r"^\w+(?:\.|->)|;$", "", "".join(code.split()))


# Syntax that means more in a loader


def _throw_statement(loader: Loader, statement: Syntax) -> None:
    loader.note_followed(statement)
    Interpreter.statements["throw_statement"](loader, statement)


def _field_expression(loader: Loader, expression: Syntax) -> Value:
    if expression["field"].text == "load_mtp":
        return terms.operation("drafting")
    return Interpreter.expressions["field_expression"](loader, expression)


def _assignment_expression(loader: Loader, expression: Syntax) -> Value:
    target = expression["left"]
    if target.kind == "subscript_expression" and _copy_layer(loader, target, expression["right"]):
        return UNKNOWN
    return Interpreter.expressions["assignment_expression"](loader, expression)


def _copy_layer(loader: Loader, target: Syntax, source: Syntax) -> bool:
    """Run `layers[a] = layers[b]`, which gives a layer another's tensors. Return whether it is that."""
    copy = loader.variable_of(target)
    if not copy or copy.path != "layers" or not loader.branch:
        return False
    original = loader.variable_of(source)
    if not original or original.path != "layers" or original.subscript is None:
        return False
    # In a loop, only the layers before its first are sure to be as they were.
    is_settled: Term = 1
    if loader.loops:
        is_settled = terms.apply("<", original.subscript, loader.loops[-1].first)
    for path, tensors in list(loader.branch.variables.items()):
        if path.startswith(_LAYERS) and isinstance(tensors, Array):
            has_tensor = terms.choose(is_settled, tensors.at(original.subscript), UNKNOWN)
            loader.write(Variable(path, copy.subscript), has_tensor)
    return True


def _lambda_expression(loader: Loader, expression: Syntax) -> Value:
    """Turn a cache's layer filter into a formula: 2 if it takes layer n, else 1. A null filter is 0."""
    closure = Interpreter.expressions["lambda_expression"](loader, expression)
    if not loader.is_creating_cache or not isinstance(closure, Closure) or len(closure.parameters) != 1:
        return closure
    takes_layer = terms.truth(as_term(loader.invoke(closure, [INDEX])))
    return terms.apply("+", takes_layer, 1)


def _new_expression(loader: Loader, expression: Syntax) -> Value:
    """Record `new llama_some_cache(..., filter)` as a cache."""
    arguments = []
    if "arguments" in expression.fields:
        arguments = expression["arguments"].children
    filters = [loader.term(argument) for argument in arguments if _LAYER_FILTER.search(argument.text)]
    loader.demand("cache", expression["type"].text.removeprefix("llama_"), filters=filters)
    return 1  # a pointer that is not null


def _suspected_refusal(loader: Loader, arguments: list[Syntax]) -> Value:
    loader.demand("suspected", "")
    return UNKNOWN


class Loader(Interpreter):
    """The interpreter of one architecture. After `load`, the results are in `demands` and `definitions`."""

    calls: ClassVar[Calls] = {**loader_calls.LOADER_CALLS, SUSPECTED.removesuffix("();"): _suspected_refusal}
    statements: ClassVar[Statements] = {
        **Interpreter.statements,
        "throw_statement": _throw_statement,
        "for_range_loop": loader_calls.range_loop,
    }
    expressions: ClassVar[Expressions] = {
        **Interpreter.expressions,
        "field_expression": _field_expression,
        "assignment_expression": _assignment_expression,
        "lambda_expression": _lambda_expression,
        "new_expression": _new_expression,
    }
    call_from_source = loader_calls.call_from_source
    call_method = loader_calls.call_method

    def __init__(self, index: SourceIndex, architecture: Architecture) -> None:
        super().__init__()
        self.index = index
        self.architecture = architecture
        self.own_part = ""  # the architecture's code for the current stage
        self.own_demands_end: int | None = None  # where the architecture's own tensors end in `demands`
        self.function_name = ""  # of the function that is running
        self.is_creating_cache = False
        self.followed: set[Check] = set()  # the checks in the source that have become demands
        self.suspected: dict[Suspect, list[Demand]] = {}  # for each suspect, when a model meets it
        self._frozen_hparams: dict[str, Value] | None = None
        self._frozen_layers: dict[str, Value] | None = None

    # The stages

    def load(self, shared: SharedCode, suspects: Sequence[Suspect] = ()) -> None:
        """Run every stage, in llama.cpp's order, and try the suspects on the model that results."""
        self._load_stage("hparams", shared.hparams, self.architecture.hparams)
        self.freeze_hparams()
        for name in ALWAYS_DEFINED:
            if loader_source.hparams_method(self.index, name) or self.member(_HPARAMS + name):
                self.definitions.setdefault(name, as_term(self._hyperparameter(name)))
        self._load_stage("tensors", shared.tensors, self.architecture.tensors)
        self.suspected = {suspect: self._try_suspect(suspect) for suspect in suspects}
        self._check_graph(self.architecture.graph)
        self._create_cache(shared.cache)

    def _load_stage(self, stage: str, shared: str, own: str) -> None:
        self.own_part = self.expand_macros(own)
        with self.running(f"load_{stage}"), self.jump_target("return"):
            self.run(parse(shared).body)

    def _try_suspect(self, suspect: Suspect) -> list[Demand]:
        """Return a demand for each way in which the suspect's code reaches it. Nothing else is kept."""
        if not self.branch or suspect.check in self.followed:
            return []
        loaded, demands, followed = self.branch, self.demands, self.followed
        self.branch, self.demands, self.followed = loaded.fork(), [], set()
        with self.block({}), self.jump_target("return"):
            for name in suspect.variables:
                if suspect.is_after_loading and name.startswith("n_"):  # a copy of a hyperparameter
                    self.declare(name, self._hyperparameter(name))
                elif not suspect.is_in_model:
                    self.declare(name, UNKNOWN)
            body = parse(suspect.code).body
            if body.kind == "ERROR":
                _suspected_refusal(self, [])
            else:
                self.run(body)
        reached = [demand for demand in self.demands if demand.kind == "suspected"]
        self.branch, self.demands, self.followed = loaded, demands, followed

        if suspect.is_after_loading:
            reached = [demand for demand in reached if _is_decided_by_header(demand)]
        subject = f"a new check in {suspect.check.function}"
        details: dict[str, object] = {"tensors": suspect.takes_tensors or None}
        return [replace(demand, kind="opaque", subject=subject, details=details) for demand in reached]

    def _hyperparameter(self, name: str) -> Value:
        """Return a hyperparameter, which is a member in some builds and a method in others."""
        if loader_source.hparams_method(self.index, name):
            return loader_calls.hparams_method(self, name, [])
        return self.value_on(None, _HPARAMS + name)

    def _check_graph(self, assertions: str) -> None:
        """Run the assertions that open the graph, and keep those that depend on the header alone."""
        first_demand = len(self.demands)
        self.branch = Branch()
        self.scope = {}
        for name in _GRAPH_MEMBERS:
            self.declare(name, self._hyperparameter(name))
        self.run(parse(assertions).body)
        self.demands[first_demand:] = [
            demand
            for demand in self.demands[first_demand:]
            if isinstance(demand.condition, Operation) and UNKNOWN.name not in demand.condition.symbols
        ]

    def _create_cache(self, code: str) -> None:
        """Run create_memory, and keep only which cache it makes and for which layers."""
        first_demand = len(self.demands)
        # Type 0 is the model's own context, as opposed to one for drafting.
        self.branch = Branch(variables={"params.ctx_type": 0, "cparams.ctx_type": 0})
        self.scope = {}
        self.is_creating_cache = True
        with self.jump_target("return"):
            self.run(parse(code).body)
        self.is_creating_cache = False
        self.demands[first_demand:] = [d for d in self.demands[first_demand:] if d.kind == "cache"]

    def expand_macros(self, code: str) -> str:
        """Expand the macro that declares the usual local variables of a loader."""
        return code.replace("LLAMA_LOAD_LOCALS;", loader_source.macro(self.index, "LLAMA_LOAD_LOCALS"))

    # Which checks are followed

    @contextmanager
    def running(self, function_name: str) -> Iterator[None]:
        """Name the function whose code runs inside the block."""
        caller = self.function_name
        self.function_name = function_name
        yield
        self.function_name = caller

    def call(self, expression: Syntax) -> Value:
        """Evaluate a call expression, and note it if it is a check."""
        if _CHECK_CALL.fullmatch(expression["function"].text):
            self.note_followed(expression)
        return super().call(expression)

    def note_followed(self, check: Syntax) -> None:
        """Record that a `throw`, an assertion or a call of the loader is written down as a demand."""
        if not self.this:
            self.followed.add(Check(function=self.function_name, code=compact(check.text)))

    def refuse(self, message: str, values: Sequence[Term] = ()) -> None:
        """Record that the loader stops here. The accessors of the hyperparameters only guard their index."""
        if not self.this:
            super().refuse(message, values)

    # Constants and members

    def constant(self, name: str) -> Term:
        """Return the value of a macro or an enumerator. That of LLM_KV_X is the key's name."""
        if name.startswith("TENSOR_") and name not in _TENSOR_FLAGS:
            return UNKNOWN
        if name.startswith("LLM_KV_"):
            # A leading dot stands where the architecture's name goes.
            key = self.index.name("arch", "LLM_KV_NAMES", name) or ""
            return key.removeprefix("%s") or UNKNOWN
        # Expert gating functions are compared with a number from the file.
        if name.startswith(_ENUMERATOR_PREFIXES) and not name.startswith("LLM_EXPERT"):
            return name
        number = _INTEGER_LIMITS.get(name) or self.number(name)
        if number is None:
            return UNKNOWN
        return number

    def number(self, name: str) -> int | None:
        """Return the value of an integer constant."""
        return self.index.number(("hparams.h", "loader.h", "llama.h", "main"), name)

    def global_table(self, name: str) -> Value:
        """Return a global map from constants to their names, as a list of pairs."""
        pairs = [
            Aggregate((self.constant(constant), text), names=("first", "second"))
            for constant, text in loader_source.name_table(self.index, name)
        ]
        if not pairs:
            return UNKNOWN
        return Aggregate(tuple(pairs))

    def member(self, path: str) -> Member | None:
        """Find the declaration of a member of the model or of its hyperparameters."""
        if path.startswith(_HPARAMS):
            return loader_source.member(self.index, ("llama_hparams",), path.removeprefix(_HPARAMS))
        return loader_source.member(self.index, (*self.architecture.classes, "llama_model"), path)

    def struct_members(self, struct: str) -> dict[str, Member]:
        """Return a struct's data members, in order."""
        return self.index.members(HEADERS, struct)

    def initial_value(self, path: str) -> Value:
        """Return what a variable holds when the current stage begins."""
        if self.hparams_are_frozen:
            return self._frozen_value(path)
        return self._value_in_new_model(path)

    def _value_in_new_model(self, path: str) -> Value:
        """Return what a variable holds in a newly constructed model."""
        if path.startswith(_LAYERS):
            return Array(0)
        if path == "arch":
            return self.architecture.constant
        if path.startswith(LOCAL):
            return UNKNOWN
        member = self.member(path)
        if not member:
            return UNKNOWN
        if is_map_or_set_type(member.type):
            return Array(UNKNOWN, size=0)
        if member.initializer and member.initializer != "{}":
            if is_array_type(member.type):
                return Array(UNKNOWN)
            return self.evaluate_initializer(member.initializer)
        if is_array_type(member.type):
            if "vector" in member.type:
                return Array(0, size=0)
            return Array(0)
        if path.startswith(_HPARAMS) or "*" in member.type:
            return 0
        return UNKNOWN

    # What one stage leaves to the next

    @property
    def hparams_are_frozen(self) -> bool:
        """Whether the stage that reads the hyperparameters is over."""
        return self._frozen_hparams is not None

    @property
    def hparams_are_as_frozen(self) -> bool:
        """Whether that stage is over, and no later one has changed a hyperparameter."""
        if not self.hparams_are_frozen or not self.branch:
            return False
        return not any(path.startswith(_HPARAMS) for path in self.branch.variables)

    def freeze_hparams(self) -> None:
        """End the reading of hyperparameters. From here on, formulas refer to them by name."""
        self._frozen_hparams = {}
        if self.branch:
            self._frozen_hparams = self.branch.variables
        self.branch = Branch()
        self.scope = {}
        self.unassigned = {}

    def freeze_layers(self) -> None:
        """Refer to the layers' tensors by name, so that what follows is alike for all architectures."""
        self._frozen_layers = {}
        if self.branch:
            for path in list(self.branch.variables):
                if path.startswith(_LAYERS):
                    self._frozen_layers[path] = self.branch.variables.pop(path)
        for path in list(self.unassigned):
            if path.startswith(_LAYERS):
                del self.unassigned[path]
        self.own_demands_end = len(self.demands)

    def _frozen_value(self, path: str) -> Value:
        """Define the value that an earlier stage left in a variable, and return a reference to it."""
        assert self._frozen_hparams is not None
        if self._frozen_layers is not None and path.startswith(_LAYERS):
            name = "has_" + path.removeprefix(_LAYERS).replace(".", "_")
            tensors = self._frozen_layers.get(path, Array(0))
            self.definitions[name] = tensors.element if isinstance(tensors, Array) else UNKNOWN
            return Array(terms.operation("defined", name, INDEX))

        value = self._frozen_hparams.get(path)
        if value is None:
            value = self._value_in_new_model(path)
        name = path.removeprefix(_HPARAMS).replace(".", "_")
        if not path.startswith(_HPARAMS):
            name = f"model_{name}"
        if isinstance(value, Array):
            return Array(self.define(name, value.element, INDEX), self.define(f"{name}_size", value.size))
        if isinstance(value, Operation):
            return self.define(name, value)
        return value


def _is_decided_by_header(demand: Demand) -> bool:
    formulas = [demand.condition, *(bound for loop in demand.loops for bound in loop)]
    undecided = {UNKNOWN.name, "carried"}
    return not any(isinstance(formula, Operation) and formula.symbols & undecided for formula in formulas)
