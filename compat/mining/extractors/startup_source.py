"""Looks up the functions and defaults that the start-up uses, and gives the terms for its symbols."""

import re
from functools import cache, lru_cache

from .. import cpp, terms
from ..cpp import Function
from ..cpp.index import SourceIndex, functions_named, recorded, struct
from ..terms import UNKNOWN, Operation, Term
from ..tree import PATTERNS

STRUCT = "@"
"""How the path of a struct starts that carries settings."""
LAUNCH = "@launch"
"""The server's `common_params`."""
CONTEXT_PARAMS = "@context"
"""The `llama_context_params` that are made from them."""

# The terms that stand for a launch's flags and for its model. rules/startup/ gives them their values.

SETTINGS: dict[str, str] = PATTERNS["settings"]
"""The members of `common_params` that are symbols, with their names in formulas. Others are constants."""

ARCHITECTURE = terms.operation("architecture")
HAS_CACHE = terms.operation("has_cache")
GPUS = terms.operation("gpus")


def setting(name: str, default: Term) -> Term:
    """Return the value that the flags give a setting, or else the build's default."""
    if default is UNKNOWN:
        return terms.operation("setting", name)
    return terms.operation("setting", name, default)


def hyperparameter(name: str, *layer: Term) -> Term:
    """Return a hyperparameter of the model, as its layout defines it."""
    return terms.operation("model", name, *layer)


def block_size(cache_type: Term) -> Term:
    """Return the number of elements in one block of a ggml type."""
    return terms.operation("block_size", cache_type)


def unknown_from(settings: frozenset[str]) -> Term:
    """Return an unknown value that depends on these settings."""
    if not settings:
        return UNKNOWN
    return terms.operation("unknown", *(terms.operation("setting", name) for name in sorted(settings)))


@cache
def operations_in(term: Term) -> frozenset[Operation]:
    """Return the settings, the unknown values and the definitions to which a term refers directly."""
    if not isinstance(term, Operation):
        return frozenset()
    inner = frozenset().union(*map(operations_in, term.operands))
    if term is UNKNOWN or term.op in ("setting", "defined", "unknown", "carried"):
        return inner | {term}
    return inner


# The source

# The files in which a function is looked for, in order.
_CODE = ("context", "common", "server", "speculative", "main", "arch", "model", "cache", "graph")
_SETTING = rf"params\.(?:{'|'.join(SETTINGS)})\b"
_TEST_OF_SETTING = re.compile(rf"\bif \({_SETTING}")
_ASSIGNMENT_TO_SETTING = re.compile(rf"{_SETTING}\s*=[^=]")
# if (params.split_mode == LLAMA_SPLIT_MODE_X && ...) { throw ...
_REFUSED_SPLIT_MODE = re.compile(r"\bif \(params\.split_mode ==[^{;]*\{\s*throw\b[^;]*;\s*\}")
_HAS_META_DEVICE = "!devices.empty() && devices[0].is_meta"  # which a split by tensors makes
_CHOICE_OF_MAIN_GPU = re.compile(r"\bif \(params\.split_mode == LLAMA_SPLIT_MODE_NONE\b")
_DRAFT_CACHE_FOR_MTP = re.compile(r"(?:cparams_mtp\.type_k|result\.cache_type_k) *= *\S*spec\S*cache_type_k")


@recorded
def definition(index: SourceIndex, name: str) -> Function | None:
    """Find a function. The name of a method that is defined outside its class includes the class."""
    for role in _CODE:
        function = _definition(index.tree[role], name)
        if function:
            # Default arguments stand in the declaration.
            declared = cpp.capture(rf" {name}\(([^;()=]*=[^;()]*)\);", index.tree["common.h"])
            return function._replace(parameters=declared or function.parameters)
    return None


def _definition(text: str, name: str) -> Function | None:
    return next(iter(functions_named(text, name, indented=True)), None)


@recorded
def default(index: SourceIndex, member: str) -> str | None:
    """Return the expression that a member of `common_params` has if no flag sets it."""
    return _defaults(index.tree["common.h"], _server_defaults(index.tree["arguments"])).get(member)


@recorded
def context_default(index: SourceIndex, member: str) -> str | None:
    """Return the expression that `llama_context_default_params` gives a member."""
    function = _definition(index.tree["context"], "llama_context_default_params")
    if function is None:
        return None
    # The values are listed in the order of the members.
    members = struct(index.tree["llama.h"], "llama_context_params").members
    values = cpp.block(function.body, "result =")[1:-1].strip().removesuffix(",").split(",")
    if len(values) != len(members):
        return None
    return dict(zip(members, values, strict=True)).get(member)


@recorded
def adjustments(index: SourceIndex) -> str:
    """Return the statements with which the server's `main` changes the settings before it loads."""
    text = index.tree["server-main"]
    statements = []
    for test in _TEST_OF_SETTING.finditer(text):
        branch = next(cpp.branches_at(text, test.start()))
        if _ASSIGNMENT_TO_SETTING.search(branch.body):
            statements.append(f"if {branch.condition} {branch.body}")
    return "\n".join(statements)


@recorded
def split_mode_checks(index: SourceIndex) -> str:
    """Return the statements with which the loader refuses a way of splitting the model."""
    return "\n".join(_split_mode_checks(index.tree[role]) for role in ("main", "model"))


@recorded
def gives_mtp_the_draft_cache(index: SourceIndex) -> bool:
    """Tell whether a model that drafts for itself does so with the draft's cache types."""
    return any(_DRAFT_CACHE_FOR_MTP.search(index.tree[role]) for role in ("server", "speculative"))


@recorded
def goes_on_without_draft(index: SourceIndex) -> bool:
    """Tell whether the draft's context is made by code whose failure the server ignores."""
    return "failed to create draft context" in index.tree["speculative"]


@lru_cache(maxsize=4)
def _split_mode_checks(text: str) -> str:
    statements = _REFUSED_SPLIT_MODE.findall(text)
    # Only here does a test of the devices count: `llama_model_create` runs before they are chosen.
    load_arch = _definition(text, "llama_model::load_arch")
    if load_arch:
        by_tensor = load_arch.body.replace(_HAS_META_DEVICE, "params.split_mode == LLAMA_SPLIT_MODE_TENSOR")
        statements += _REFUSED_SPLIT_MODE.findall(by_tensor)
    for test in _CHOICE_OF_MAIN_GPU.finditer(text):
        branch = next(cpp.branches_at(text, test.start()))
        statements.append(f"if {branch.condition} {branch.body}")
    return "\n".join(statements)


@lru_cache(maxsize=2)
def _server_defaults(arguments: str) -> str:
    return cpp.block(arguments, r"if \(ex == LLAMA_EXAMPLE_SERVER\)")


@lru_cache(maxsize=2)
def _defaults(header: str, for_server: str) -> dict[str, str]:
    members = cpp.block(header, r"struct (?:common|gpt)_params")
    return dict(re.findall(r"(\w+)\s*=\s*([^;{}]+);", members + for_server))
