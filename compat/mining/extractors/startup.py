"""Derives from a build's source the conditions under which its server cannot make a context.

The interpreter follows the server from `main` through `common_init_from_params`, `llama_init_from_model` and
the constructors to the warm-up run. The flags and the model are symbols, so one set of clauses serves all
architectures. docs/data.md describes them.

A struct that carries settings is the set of variables whose paths start with its own, such as
"@launch.n_ctx". As a value it is that path. The model and the context are one struct, whose path is empty.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from functools import partial
from typing import ClassVar

from .. import terms
from ..cpp import Function
from ..cpp.clauses import Demand, write_clauses
from ..cpp.index import Answers, Member, SourceIndex
from ..cpp.interpreter import Branch, Expressions, Interpreter, Statements
from ..cpp.syntax import UNEXPECTED_SYNTAX, Syntax, parse
from ..cpp.values import LOCAL, Closure, Value, Variable, as_term
from ..terms import UNKNOWN, Operation, Term
from ..tree import Features, Tree
from . import startup_calls
from . import startup_source as source
from .startup_source import CONTEXT_PARAMS, LAUNCH, STRUCT

# A tree without a server is entered further down.
_ENTRY_POINTS = ("load_model", "common_init_from_params", "llama_init_from_gpt_params")
_NOT_FOLLOWED: Features = {"startup/context": {"opaque the start-up": True}}
_ALWAYS_DEFINED = (*startup_calls.RESULTS, "mtp_has_draft_cache", "goes_on_without_draft")
_ANSWERS = {
    "no-embeddings": r"^This server does not support embeddings",
    "no-pooling": r"^Pooling type 'none' is not OAI compatible",
    "input-too-large": r"^input .*too large to process",
}
"""The errors with which the server answers a request that its settings do not allow."""
_LACK_OF_RESOURCES = re.compile(r"failed to (?!initialize the context)|could not|\(\) failed")
# Logging, and what other rules judge: the model's file, its companions, sampling and fitting into memory.
_IGNORED = re.compile(
    r"(?:LLAMA_LOG|LOG|COM|SRV|SLT)_\w+|f?printf|init|\w*(?:lora|adapter|sampler|_fit|chat|thread|mtmd)\w*"
    r"|\w*(?:model_load|load_model_from|model_params|control_vector|speculative_init)\w*"
    r"|llama_encode|resolve_fused_ops|common_batch_set\w*|ggml_backend_buffer\w*"
)
_MODEL_OR_CONTEXT = re.compile(r"(?:struct )?llama_(?:model|context)")
# Enumerators that formulas write in lower case, as flags do.
_NAMED_BY_FLAGS = re.compile(r"(?:GGML_TYPE|LLAMA_FLASH_ATTN_TYPE|LLAMA_SPLIT_MODE)_(\w+)")
_UNSIGNED_SIZES = ("n_ctx", "n_batch", "n_ubatch", "n_seq_max")
_VARIABLE_KINDS = ("identifier", "field_expression")
_COUNTERS = frozenset("ijkn") | {"carried"}
_LARGEST_UNNAMED = 8  # operators and operands
_LOG_CALL = re.compile(r"(?:(?:LLAMA_LOG|LOG|COM|SRV)_(?P<level>ERR|WARN|WRN)\w*|fprintf)\(")
_RETURNS_NOTHING = re.compile(r"return (?:nullptr|NULL|false);")
_FREES_MODEL = re.compile(r"llama_(?:free|free_model|model_free)\(")
_MAY_REFUSE = re.compile(r"\bthrow\b|GGML_ASSERT|GGML_ABORT|_ERR")
_STRINGS = ("string_literal", "concatenated_string")


class Startup:
    """The extractor of "startup/context" and "startup/order". Call it with one tree after another."""

    def __init__(self) -> None:
        self._lookups: Answers = {}
        self._features: Features = {}

    def __call__(self, tree: Tree) -> Features:
        """Interpret the start-up, unless all that it consists of is as in the last tree."""
        index = SourceIndex(tree)
        if not self._lookups or not index.still_gives(self._lookups):
            self._lookups = index.start_recording()
            self._features = _features(index)
        return self._features


def _features(index: SourceIndex) -> Features:
    interpreter = StartupInterpreter(index)
    try:
        interpreter.start()
    except UNEXPECTED_SYNTAX:
        return _NOT_FOLLOWED
    if not interpreter.has_created_context:
        return _NOT_FOLLOWED
    refusals = interpreter.refusals()
    clauses = write_clauses(refusals, interpreter.definitions, _ALWAYS_DEFINED)
    for name, pattern in _ANSWERS.items():
        message = index.message("server", pattern)
        if message:
            clauses[f"answer {name}"] = message
    # The table does not keep the order of facts, which decides the message if several tests fail.
    messages = dict.fromkeys(refusal.subject for refusal in refusals)
    order = {message: position for position, message in enumerate(messages) if message}
    return {"startup/context": clauses, "startup/order": order}


def _covers(wider: Demand, narrower: Demand) -> bool:
    """Tell whether two refusals are the same one, but that the second has more conditions."""
    is_same = wider.subject == narrower.subject and wider.loops == narrower.loops
    return is_same and _conditions(wider) <= _conditions(narrower)


def _conditions(refusal: Demand) -> set[Term]:
    condition = refusal.condition
    if isinstance(condition, Operation) and condition.op == "and":
        return set(condition.operands)
    return {condition} - {1}


# The ways of giving up: the code throws, or logs an error and returns


def _compound_statement(startup: StartupInterpreter, statement: Syntax) -> None:
    if not _gives_up(statement):
        Interpreter.statements["compound_statement"](startup, statement)
        return
    *steps, _return = statement.children
    logs = [step for step in steps if _LOG_CALL.match(step.text)]
    with startup.block():
        for step in steps:
            startup.run(step)
        if logs:
            startup.refuse(*_log_line(startup, logs[0].first_child))
        else:
            startup.refuse("")
    startup.branch = None


def _gives_up(block: Syntax) -> bool:
    """Tell whether a block ends by returning a failure."""
    if not block.children or block.last_child.kind != "return_statement":
        return False
    for step in block.children:
        log = _LOG_CALL.match(step.text)
        if log and (log["level"] == "ERR" or _RETURNS_NOTHING.match(block.last_child.text)):
            return True
        if _FREES_MODEL.match(step.text):
            return True
    return False


def _log_line(startup: StartupInterpreter, call: Syntax) -> tuple[str, list[Term]]:
    """Return the format and the values of a log call, without the name of the function."""
    arguments = [argument for argument in call["arguments"].children if argument.text != "stderr"]
    if arguments[0].text == '"%s"':
        arguments.pop(0)
    template, *values = arguments
    line = str(startup.term(template)).strip()
    if values and values[0].text == "__func__":
        line = line.removeprefix("%s").lstrip(": ")
        values.pop(0)
    return line, [startup.term(value) for value in values]


def _try_statement(startup: StartupInterpreter, statement: Syntax) -> None:
    """Run the body alone: what it throws is a refusal already."""
    outer = startup.handler_format
    for node in statement.last_child.walk():
        if node.kind == "call_expression" and _LOG_CALL.match(node.text):
            startup.handler_format, _ = _log_line(startup, node)
            break
    startup.run(statement["body"])
    startup.handler_format = outer


def _throw_statement(startup: StartupInterpreter, statement: Syntax) -> None:
    line = ""
    values: list[Term] = []
    thrown = statement.first_child
    if "arguments" in thrown.fields and thrown["arguments"].children:
        line, values = _text_of(startup, thrown["arguments"].first_child)
    startup.refuse(startup.handler_format.replace("%s", line.strip(), 1), values)
    startup.branch = None


def _text_of(startup: StartupInterpreter, expression: Syntax) -> tuple[str, list[Term]]:
    """Return a format and its values for an expression that builds a string."""
    if expression.kind in _STRINGS:
        return str(startup.term(expression)), []
    if expression.kind == "binary_expression":
        start, start_values = _text_of(startup, expression["left"])
        end, end_values = _text_of(startup, expression["right"])
        return start + end, start_values + end_values
    if expression.text.startswith("format("):
        return _log_line(startup, expression)
    if expression.text.startswith("std::string("):
        return _text_of(startup, expression["arguments"].first_child)
    if expression.text.startswith("std::to_string("):
        return "%d", [startup.term(expression["arguments"].first_child)]
    return "%s", [startup.term(expression)]


# Expressions


def _binary_expression(startup: StartupInterpreter, expression: Syntax) -> Value:
    result = Interpreter.expressions["binary_expression"](startup, expression)
    if result is UNKNOWN:
        return startup.unknown_result(expression)
    return result


def _new_expression(startup: StartupInterpreter, expression: Syntax) -> Value:
    class_name = expression["type"].text
    if "arguments" in expression.fields:
        startup.call_from_source(f"{class_name}::{class_name}", expression["arguments"].children)
    return 1  # a pointer that is not null


class StartupInterpreter(Interpreter):
    """An interpreter whose symbols are the settings and the hyperparameters."""

    calls = startup_calls.STARTUP_CALLS
    statements: ClassVar[Statements] = {
        **Interpreter.statements,
        "compound_statement": _compound_statement,
        "try_statement": _try_statement,
        "throw_statement": _throw_statement,
        "goto_statement": lambda startup, statement: startup.jump("return"),  # the label only cleans up
        "labeled_statement": lambda startup, statement: startup.run(statement.last_child),
    }
    expressions: ClassVar[Expressions] = {
        **Interpreter.expressions,
        "binary_expression": _binary_expression,
        "new_expression": _new_expression,
        "pointer_expression": lambda startup, expression: startup.evaluate(expression["argument"]),
    }
    call_method = startup_calls.call_method

    def __init__(self, index: SourceIndex) -> None:
        super().__init__()
        self.index = index
        self.has_created_context = False
        self.keeps_all_tokens: Term = 1  # whether the graph that is being built has an output for each token
        self.handler_format = "%s"  # how the nearest `catch` prints an exception
        self._names: dict[Term, Term] = {}
        self._versions: Counter[str] = Counter()
        self._influences: defaultdict[str, frozenset[str]] = defaultdict(frozenset)

    # The stages

    def start(self) -> None:
        """Run every stage, in the server's order."""
        self.run(parse(source.adjustments(self.index)).body)
        self.run(parse(source.split_mode_checks(self.index)).body)
        self._require_devices()
        entry = next(filter(None, map(partial(source.definition, self.index), _ENTRY_POINTS)), None)
        if entry:
            self.follow_by_name(entry, {"params": LAUNCH, "params_": LAUNCH})
        self.definitions["mtp_has_draft_cache"] = int(source.gives_mtp_the_draft_cache(self.index))
        self.definitions["goes_on_without_draft"] = int(source.goes_on_without_draft(self.index))

    def _require_devices(self) -> None:
        """Refuse to split tensors without a GPU. Mirrors `llama_prepare_model_devices`."""
        split_mode = self.member_value(f"{LAUNCH}.split_mode")
        no_devices = self.index.message("main", r"SPLIT_MODE_TENSOR needs >= 1 devices")
        if no_devices:
            is_by_tensor = terms.apply("==", split_mode, "tensor")
            condition = terms.all_of(is_by_tensor, terms.apply("==", source.GPUS, 0))
            self.run_either(condition, then=partial(self.refuse, no_devices))

    def refusals(self) -> list[Demand]:
        """Return the refusals that flags can bring about. Code that runs several times counts once."""
        kept: list[Demand] = []
        for refusal in self.demands:
            if refusal.kind != "refuse" or _LACK_OF_RESOURCES.search(refusal.subject):
                continue
            if not any(_covers(earlier, refusal) for earlier in kept):
                kept = [earlier for earlier in kept if not _covers(refusal, earlier)]
                kept.append(refusal)
        return [refusal for refusal in kept if self.settings_in(refusal.condition)]

    # Calls

    def call(self, expression: Syntax) -> Value:
        """Evaluate a call expression."""
        if _IGNORED.fullmatch(expression["function"].text):
            return UNKNOWN
        result = super().call(expression)
        if result is UNKNOWN:
            return self.unknown_result(expression["arguments"])
        return result

    def call_from_source(self, name: str, arguments: list[Syntax]) -> Value:
        """Run a method of the context or the model, or else a free function."""
        for candidate in (f"llama_context::{name}", f"llama_model::{name}", name):
            function = source.definition(self.index, candidate)
            if function:
                return self.follow(function, arguments)
        return UNKNOWN

    def follow_by_name(self, function: Function, arguments: Mapping[str, Value]) -> None:
        """Run a function with some of its arguments, given by name. The others are unknown."""
        values = []
        for parameter in Closure.of(function).parameters:
            names = [node.text for node in parameter.walk() if node.kind == "identifier"]
            values.append(arguments.get("".join(names[:1]), UNKNOWN))
        self.follow(function, values)

    def skip_unsupported(self, code: Syntax) -> None:
        """Allow for a refusal in code that is not followed."""
        if _MAY_REFUSE.search(code.text):
            self.run_either(self.unknown_result(code), then=partial(self.refuse, ""))
        super().skip_unsupported(code)

    # What values depend on

    def leaves_of(self, term: Term) -> set[Operation]:
        """Return the settings and the unknown values in a term and in the definitions that it uses."""
        leaves = set()
        for operation in source.operations_in(term):
            if operation.op == "defined":
                leaves |= self.leaves_of(self.definitions[operation.name])
            else:
                leaves.add(operation)
        return leaves

    def settings_in(self, *values: Value) -> frozenset[str]:
        """Return the names of the settings on which some values depend."""
        leaves = [leaf for value in values for leaf in self.leaves_of(as_term(value))]
        return frozenset(str(leaf.operands[0]) for leaf in leaves if leaf.op == "setting")

    def unknown_result(self, code: Syntax) -> Term:
        """Return the unknown result of some code, which depends on the settings that the code reads."""
        variables = [self.variable_of(node) for node in code.walk() if node.kind in _VARIABLE_KINDS]
        return source.unknown_from(self.settings_in(*map(self.read, filter(None, variables))))

    # Variables

    def constant(self, name: str) -> Term:
        """Return the value of a macro or an enumerator."""
        if name.startswith("LLM_ARCH_"):
            return self.index.name("arch", "LLM_ARCH_NAMES", name) or name
        if name.startswith("COMMON_"):  # these are only compared with each other
            return name
        if name == "LLAMA_TOKEN_NULL":
            return -1
        named = _NAMED_BY_FLAGS.fullmatch(name)
        if named:
            return named.group(1).lower()
        number = self.index.number(("llama.h", "cparams.h", "hparams.h", "ggml.h"), name)
        if number is None:
            return UNKNOWN
        return number

    def struct_members(self, struct: str) -> dict[str, Member]:
        """Return a struct's data members, in order."""
        return self.index.members(("context.h", "speculative.h", "common.h"), struct)

    def variable_named(self, name: str) -> Variable | None:
        """Return the variable that a name stands for."""
        if name not in self.scope and name in ("params", "params_base"):  # the server's own members
            return Variable(LAUNCH)
        return super().variable_named(name)

    def variable_of(self, expression: Syntax) -> Variable | None:
        """Return the variable that an expression names, also through the context's accessor."""
        if expression.kind == "call_expression" and expression.text.endswith("get_cparams()"):
            return Variable("cparams")
        return super().variable_of(expression)

    def declare(self, name: str, value: Value, declared_type: str = "") -> None:
        """Add a local variable. A large formula in it gets its name."""
        if isinstance(value, Operation):
            value = self.named(name, value)
        super().declare(name, value, declared_type)

    def initial_value(self, path: str) -> Value:
        """Return a variable's symbol, or the default that the build gives it."""
        struct, _, member = path.partition(".")
        if path == "":
            return 1  # a pointer that is not null
        if path == "arch":
            return source.ARCHITECTURE
        if path == "memory":
            return source.HAS_CACHE
        if path == "hparams.vocab_only":
            return 0
        if path.startswith("hparams."):
            return source.hyperparameter(member)
        if struct.startswith(STRUCT) and not member:
            return struct
        if struct.startswith(LAUNCH):
            return self._launch_member(member)
        if struct.startswith(CONTEXT_PARAMS):
            return self._context_default(member)
        if path == "params.split_mode":  # the model's copy
            return self._launch_member("split_mode")
        declared = self.struct_members("llama_context").get(path)
        if declared and declared.initializer:
            return self.evaluate_initializer(declared.initializer)
        return UNKNOWN

    def _launch_member(self, member: str) -> Value:
        initializer = source.default(self.index, member)
        default: Value = UNKNOWN
        if initializer:
            default = self.evaluate_initializer(initializer)
        if member in source.SETTINGS:
            return source.setting(source.SETTINGS[member], as_term(default))
        return default

    def _context_default(self, member: str) -> Value:
        """Return a member's value in `llama_context_default_params`, whose list names no members."""
        initializer = source.context_default(self.index, member)
        if initializer is None:
            return UNKNOWN
        return self.evaluate_initializer(initializer)

    def value_on(self, branch: Branch | None, path: str) -> Value:
        """Return a variable's value on a branch. An unknown one still depends on what went into it."""
        value = super().value_on(branch, path)
        if value is UNKNOWN:
            return source.unknown_from(self._influences[path])
        if isinstance(value, Operation) and not path.startswith(LOCAL):
            _, _, member = path.rpartition(".")
            return self.named(member, value)
        return value

    def member_value(self, path: str) -> Term:
        """Return the value of a member of the context, such as "cparams.n_ctx"."""
        return as_term(self.read(Variable(path)))

    def named(self, name: str, value: Term) -> Term:
        """Make a large formula a definition, with a number after its name, so that clauses stay short."""
        if not isinstance(value, Operation) or value.size <= _LARGEST_UNNAMED or value.symbols & _COUNTERS:
            return value
        if value not in self._names:
            self._versions[name] += 1
            self._names[value] = self.define(f"{name}_{self._versions[name]}", value)
        return self._names[value]

    def write(self, variable: Variable, value: Value) -> None:
        """Set a variable, and remember which settings have gone into it."""
        if variable.path == "":  # the model and the context are always there
            return
        struct, _, member = variable.path.partition(".")
        is_signed_setting = isinstance(value, Operation) and value.op != "unsigned"
        if struct.startswith(CONTEXT_PARAMS) and member in _UNSIGNED_SIZES and is_signed_setting:
            value = terms.operation("unsigned", as_term(value))
        self._influences[variable.path] |= self.settings_in(value)
        super().write(variable, value)

    def bind(self, declarator: Syntax, value: Variable | Value, declared_type: str = "") -> None:
        """Declare a variable. One that holds a struct, the model or the context becomes a name for it."""
        if _MODEL_OR_CONTEXT.fullmatch(declared_type):
            value = Variable("")
        elif declared_type == "llama_hparams":
            value = Variable("hparams")
        elif isinstance(value, str) and value.startswith(STRUCT):
            if declarator.kind == "identifier":
                value = self._copy(value)
            value = Variable(value)
        super().bind(declarator, value, declared_type)

    def _copy(self, struct: str) -> str:
        self._versions[STRUCT] += 1
        copy = f"{struct}~{self._versions[STRUCT]}"
        if self.branch:
            for path, value in list(self.branch.variables.items()):
                if path.startswith(f"{struct}."):
                    self.branch.variables[copy + path.removeprefix(struct)] = value
                    self._influences[copy + path.removeprefix(struct)] = self._influences[path]
        return copy
