"""Models the calls of the start-up that are not followed: ggml's, and those that depend on the architecture.

`STARTUP_CALLS`, at the end, is their table.
"""

from __future__ import annotations

import re
from functools import partial
from typing import TYPE_CHECKING

from .. import terms
from ..cpp.calls import CALLS, call_function, container_method, first_argument
from ..cpp.interpreter import Calls
from ..cpp.syntax import Syntax, parse
from ..cpp.values import LOCAL, Array, Value, Variable, as_term
from ..terms import UNKNOWN, Term
from . import startup_source as source
from .startup_source import CONTEXT_PARAMS, LAUNCH, STRUCT

if TYPE_CHECKING:
    from .startup import StartupInterpreter

RESULTS = ("n_ctx", "n_batch", "n_ubatch", "n_seq_max", "pooling_type", "embeddings", "flash_attn")
"""The members of `llama_cparams` whose last values are defined under their own names."""
_CREATES_CONTEXT = ("llama_init_from_model", "llama_new_context_with_model")
_CACHE_CLASSES = ("llama_kv_cache_unified", "llama_kv_cache")
_CLASSIFIER_TENSORS = {
    "cls": "cls.weight",
    "cls_b": "cls.bias",
    "cls_out": "cls.output.weight",
    "cls_out_b": "cls.output.bias",
}
# GGML_ASSERT(n_tokens_all <= cparams.n_batch);
_BATCH_ASSERTION = re.compile(r"(?m)^    GGML_ASSERT\((?=.*cparams\.).*\bn_tokens(?:_all)?\b.*;$")

# Methods


def call_method(startup: StartupInterpreter, owner: Syntax, name: str, arguments: list[Syntax]) -> Value:
    """Evaluate a method of the model, its hyperparameters or devices, the launch, or a container."""
    variable = startup.variable_of(owner)
    if name == "get":  # of a smart pointer
        return startup.evaluate(owner)
    if name == "reset":
        for argument in arguments:
            startup.evaluate(argument)
        return UNKNOWN
    if variable is None or variable.path.startswith(LOCAL):
        return _container_method(startup, owner, name, arguments)
    if variable.path == "hparams":
        return source.hyperparameter(name, *map(startup.term, arguments))
    if variable.path == "devices" and name == "size":
        return source.GPUS
    if variable.path == "devices" and name == "empty":
        return terms.apply("==", source.GPUS, 0)
    if variable.path == "":
        return call_function(startup, name, arguments)
    if variable.path.startswith(LAUNCH):  # a launch has no companions here
        if name == "empty":
            return 1
        if name.startswith("has_") or ".speculative" in variable.path:
            return 0
    return UNKNOWN


def _container_method(
    startup: StartupInterpreter, owner: Syntax, name: str, arguments: list[Syntax]
) -> Value:
    """Keep count of the tokens in a vector."""
    variable = startup.variable_of(owner)
    vector = startup.evaluate(owner)
    if variable and isinstance(vector, Array) and name in ("push_back", "clear"):
        size: Term = 0
        if name == "push_back":
            size = terms.apply("+", vector.size, 1)
        startup.write(variable, Array(UNKNOWN, size))
        return UNKNOWN
    return container_method(startup, owner, name, arguments)


# The context


def _create_context(startup: StartupInterpreter, arguments: list[Syntax]) -> Value:
    """Follow the making of the first context. Any later one is a draft's."""
    if not startup.has_created_context:
        startup.has_created_context = True
        name = next(filter(partial(source.definition, startup.index), _CREATES_CONTEXT), "")
        startup.call_from_source(name, arguments)
        for member in RESULTS:
            startup.definitions[member] = startup.member_value(f"cparams.{member}")
    return 1


def _create_memory(startup: StartupInterpreter, arguments: list[Syntax]) -> Value:
    """Follow the constructor of the KV cache. The model's layout says which layers it is made for."""
    constructors = [source.definition(startup.index, f"{name}::{name}") for name in _CACHE_CLASSES]
    constructor = next(filter(None, constructors), None)
    parameters = startup.scope.get("params")
    if constructor and parameters and parameters.path.startswith(STRUCT):
        values: dict[str, Value] = {
            "type_k": startup.member_value(f"{parameters.path}.type_k"),
            "type_v": startup.member_value(f"{parameters.path}.type_v"),
            "v_trans": terms.negate(startup.member_value("cparams.flash_attn")),
            "filter": 1,
            "share": 0,
            "reuse": 0,
        }
        startup.follow_by_name(constructor, values)
    return source.HAS_CACHE


def _layer_filter(startup: StartupInterpreter, arguments: list[Syntax]) -> Value:
    return terms.operation("attends", startup.term(arguments[0]))


def _build_graph(startup: StartupInterpreter, arguments: list[Syntax]) -> Value:
    """Follow the end that all graphs have. The rest of a graph depends on the architecture."""
    pooling = source.definition(startup.index, "llm_graph_context::build_pooling")
    if pooling:
        startup.write(Variable("pooling_type"), startup.member_value("cparams.pooling_type"))
        tensors = {name: terms.operation("tensor", text) for name, text in _CLASSIFIER_TENSORS.items()}
        startup.keeps_all_tokens = 1
        if {"n_outputs", "n_tokens"} <= startup.scope.keys():
            outputs, tokens = (
                as_term(startup.read(startup.scope[name])) for name in ("n_outputs", "n_tokens")
            )
            startup.keeps_all_tokens = terms.apply(">=", outputs, startup.named("n_tokens", tokens))
        startup.follow_by_name(pooling, tensors)
    return 1


def _build_mean(startup: StartupInterpreter, arguments: list[Syntax]) -> Value:
    """Make the weights of a mean. They have a row for each token, so the graph must put out as many."""
    line = startup.index.message("ggml", r"^assert: ggml_can_mul_mat\(a, b\)") or ""
    startup.run_either(startup.keeps_all_tokens, otherwise=partial(startup.refuse, line))
    return 1


def _decode(startup: StartupInterpreter, arguments: list[Syntax]) -> Value:
    """Test a batch, which stands for its number of tokens, against the sizes of the context."""
    decode = source.definition(startup.index, "llama_context::decode")
    tokens = startup.named("tokens", startup.term(arguments[-1]))
    if decode:
        with startup.block({}):
            startup.declare("n_tokens_all", tokens)
            startup.run(parse("\n".join(_BATCH_ASSERTION.findall(decode.body))).body)
    return 0  # success


def _batch_of_tokens(startup: StartupInterpreter, arguments: list[Syntax]) -> Value:
    _tokens, count, *_ = arguments
    return startup.evaluate(count)


def _batch_of_vector(startup: StartupInterpreter, arguments: list[Syntax]) -> Value:
    return _container_method(startup, arguments[1], "size", [])


def _pooling_type(startup: StartupInterpreter, arguments: list[Syntax]) -> Value:
    return startup.member_value("cparams.pooling_type")


# The model


def _key_as_text(startup: StartupInterpreter, arguments: list[Syntax]) -> Value:
    """Read a key as text into a buffer. The result is negative if there is no such key."""
    _model, key_argument, buffer_argument, _size = arguments
    key = startup.term(key_argument)
    buffer = startup.variable_of(buffer_argument)
    if not isinstance(key, str) or buffer is None:
        return UNKNOWN
    if key == "general.architecture":
        startup.write(buffer, "")  # in formulas, the architecture's keys start with the dot
        return 0
    startup.write(buffer, UNKNOWN)
    return terms.choose(terms.operation("has", key), 0, -1)


# ggml


def _assert(startup: StartupInterpreter, arguments: list[Syntax]) -> Value:
    """Leave out an assertion about neither the flags nor the model: it guards against a bug."""
    condition = startup.term(arguments[0])
    if UNKNOWN in startup.leaves_of(condition) and not startup.settings_in(condition):
        return UNKNOWN
    return CALLS["GGML_ASSERT"](startup, arguments)


def _is_quantized(startup: StartupInterpreter, arguments: list[Syntax]) -> Value:
    return terms.apply(">", _block_size(startup, arguments), 1)


def _block_size(startup: StartupInterpreter, arguments: list[Syntax]) -> Term:
    return source.block_size(startup.term(arguments[0]))


def _pad(startup: StartupInterpreter, arguments: list[Syntax]) -> Value:
    return terms.operation("padded", *map(startup.term, arguments))


def _read_weights(startup: StartupInterpreter, arguments: list[Syntax]) -> Value:
    """Leave a branch that tests the weights themselves, of which no header tells."""
    startup.branch = None
    return UNKNOWN


def _new_cache_tensor(startup: StartupInterpreter, arguments: list[Syntax]) -> Value:
    """Make a layer's cache. Views of it overrun it unless each row is whole blocks."""
    _context, cache_type, row_length, *_ = map(startup.term, arguments)
    remainder = terms.apply("%", row_length, source.block_size(cache_type))
    is_ragged = terms.all_of(terms.apply(">", source.block_size(cache_type), 1), remainder)
    line = startup.index.message("ggml", r"^assert: view_src == NULL") or ""
    startup.run_either(is_ragged, then=partial(startup.refuse, line))
    return 1


def _giving(result: Value, *names: str) -> Calls:
    """The models of functions that have this result, whatever their arguments."""
    return dict.fromkeys(names, lambda startup, arguments: result)


STARTUP_CALLS: Calls = {
    **CALLS,
    **dict.fromkeys(("ggml_type_name", "llm_arch_name", "kv_cache_type_from_str", "string"), first_argument),
    **dict.fromkeys(_CREATES_CONTEXT, _create_context),
    **_giving(CONTEXT_PARAMS, "llama_context_default_params"),
    "llama_pooling_type": _pooling_type,
    "create_memory": _create_memory,
    "filter": _layer_filter,
    "build_graph": _build_graph,
    "build_inp_mean": _build_mean,
    "llama_decode": _decode,
    "llama_process": _decode,
    "llama_batch_get_one": _batch_of_tokens,
    "common_batch_get_one": _batch_of_vector,
    **_giving(0, "common_speculative_n_max"),  # nothing is drafted
    "llama_model_meta_val_str": _key_as_text,
    **_giving(terms.operation("token", "bos"), "llama_vocab_bos", "llama_token_bos"),
    **_giving(terms.operation("token", "eos"), "llama_vocab_eos", "llama_token_eos"),
    **_giving(terms.operation("token", "sep"), "llama_vocab_sep", "llama_token_sep"),
    "GGML_ASSERT": _assert,
    "GGML_PAD": _pad,
    "ggml_is_quantized": _is_quantized,
    "ggml_blck_size": _block_size,
    "ggml_backend_tensor_get": _read_weights,
    "ggml_new_tensor_2d": _new_cache_tensor,
    "ggml_new_tensor_3d": _new_cache_tensor,
    # This skips the search for operations that a device lacks: the CPU has them all.
    **_giving(0, "ggml_graph_n_nodes"),
    **_giving(0, "getenv"),
}
