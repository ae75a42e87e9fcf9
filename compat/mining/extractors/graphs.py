"""What a build needs of a model after loading it: to build its graph, fill the inputs, and take a prompt.

Reads `llama_model_rope_type`, the constructor of `llama_context`, `set_input` and `build_moe_ffn`.
"""

import re
from functools import lru_cache

from .. import cpp
from ..tree import Features, Tree
from .loader_source import find_loaders

_ARCHITECTURE = re.compile(r"LLM_ARCH_\w+")
_ROPE_WITH_SECTIONS = {"MROPE", "IMROPE"}
# By the class of cache: the class of its graph input, and for each part the input tensor that only it uses.
_WINDOW_PARTS = {"full": "self_k_idxs", "sliding": "self_k_idxs_swa"}
_CACHE_INPUTS = {
    "llm_graph_input_attn_kv(?:_unified)?_iswa": ("window", _WINDOW_PARTS),
    "llm_graph_input_mem_hybrid": ("hybrid", {"full": "self_k_idxs", "recurrent": "s_copy"}),
    "llm_graph_input_mem_hybrid_iswa": ("hybrid-window", {**_WINDOW_PARTS, "recurrent": "s_copy"}),
}


def graph_traits(tree: Tree) -> Features:
    """Extract "TRAIT ARCHITECTURE" for the architectures that have each trait."""
    names = cpp.name_table(tree["arch"], "LLM_ARCH_NAMES")
    diffusion = cpp.function(tree["arch"], "llm_arch_is_diffusion")
    by_trait: dict[str, dict[str, object]] = {
        "rope": _rope_sections(tree),
        "diffusion": dict.fromkeys(_ARCHITECTURE.findall(diffusion), True),
        "drafter": _drafters(tree),
    }
    traits = {}
    for trait, values in by_trait.items():
        for constant, value in values.items():
            if constant in names:
                traits[f"{trait} {names[constant]}"] = value
    return {"graph/traits": traits}


def _rope_sections(tree: Tree) -> dict[str, object]:
    """For each architecture with rope, whether that is split into sections: "always", "never" or "if-set"."""
    body = cpp.function(tree["model"] or tree["main"], "llama_model_rope_type", "llama_rope_type")
    sections: dict[str, object] = {}
    for constant, code in cpp.cases(cpp.block(body, r"switch \(model->arch\)")).items():
        types = set(re.findall(r"LLAMA_ROPE_TYPE_(\w+)", code))
        if not types or "NONE" in types:
            continue
        if types <= _ROPE_WITH_SECTIONS:
            sections[constant] = "always"
        elif types & _ROPE_WITH_SECTIONS:
            sections[constant] = "if-set"
        else:
            sections[constant] = "never"
    return sections


def _drafters(tree: Tree) -> dict[str, object]:
    """The architectures that need another model's context, with the message, and whether they always do."""
    drafters: dict[str, object] = {}
    for head in re.finditer(r"\bif \(model\.arch == ", tree["context"]):
        branch = next(cpp.branches_at(head.string, head.start()))
        message = cpp.find_message(branch.body, "requires ctx_other")
        if not message:
            continue
        if message.startswith("requires"):  # the code puts the architecture's name first
            message = f"%s {message}"
        drafter = {"message": message, "always": "model.tok_embd == nullptr" not in branch.body}
        drafters |= dict.fromkeys(_ARCHITECTURE.findall(branch.condition), drafter)
    return drafters


def graph_checks(tree: Tree) -> Features:
    """Extract the checks and limits that libllama and the server apply between loading and answering."""
    checks: dict[str, object] = {}
    if re.search(r"n_rot == 0\)", cpp.function(tree["graph"], "build_rope_impl")):
        checks["skips-empty-rope"] = True
    if "common_peg_tokens(vocab)" in tree["chat"]:  # it reads every token's attributes at start-up
        checks |= cpp.find_messages(
            tree["vocab"], {"lists-tokens": r"^assert: type != LLAMA_VOCAB_TYPE_NONE"}
        )

    most_layers = cpp.capture(r"define LLAMA_MAX_LAYERS\s+(\d+)", tree["hparams.h"])
    if most_layers:
        checks["most-layers"] = int(most_layers)
    return {"graph/checks": checks | _needed_cache_parts(tree)}


def _needed_cache_parts(tree: Tree) -> dict[str, object]:
    """The parts of a cache that must have a layer, as "needs-layer CACHE PART".

    An input that no layer uses gets no buffer, and the build crashes unless it tests for that.
    """
    refusal = cpp.find_message(tree["backend"], r"^assert: buffer$") or True
    needed: dict[str, object] = {}
    for input_class, (cache, parts) in _CACHE_INPUTS.items():
        body = cpp.function(tree["graph"], f"{input_class}::set_input")
        if not body:
            continue
        conditions = " ".join(branch.condition for branch in cpp.ifs(body))
        for part, tensor in parts.items():
            if not re.search(rf"\b{tensor}->buffer", conditions):
                needed[f"needs-layer {cache} {part}"] = refusal
    return needed


# The architectures that take their experts' gating function from the file

# struct llm_build_x : …, llm_build_x::llm_build_x(…), or llama_model_x::graph::graph(…)
_BUILDER = re.compile(r"(?m)^(?:struct )?(llm_build_\w+|llama_model_\w+)(?:<\w+>)?\s*:")
_AS_ARGUMENT = re.compile(r"hparams\.expert_gating_func\)?,")
_ASSIGNMENT = re.compile(r"expert_gating_func\s*=[^=]")


def gating(tree: Tree) -> Features:
    """Extract "gating ARCHITECTURE", with whether its loader has a default, and the functions' numbers."""
    switch = cpp.block(tree["graph"] or tree["main"], r"switch \(gating_op\)")
    numbers = cpp.enumerators(cpp.block(tree["hparams.h"], "enum llama_expert_gating_func_type"))
    functions = sorted(numbers[label] for label in cpp.cases(switch) if label in numbers)
    if not functions:
        return {}
    builders = {name for text in (tree["model"], *tree.models()) for name in _builders_that_pass_it(text)}
    loaders = find_loaders(tree)
    traits = {}
    for name, architecture in loaders.loadable.items():
        own_builders = {*re.findall(r"llm_build_\w+", architecture.graph), *architecture.classes[:1]}
        if own_builders & builders:
            has_default = _ASSIGNMENT.search(loaders.shared_hparams + architecture.hparams)
            traits[f"gating {name}"] = {"has_default": bool(has_default)}
    return {"graph/traits": traits, "graph/checks": {"gating-functions": functions}}


@lru_cache(maxsize=512)
def _builders_that_pass_it(text: str) -> set[str]:
    """The graph builders in a file that hand the model's gating function to `build_moe_ffn`."""
    builders = set()
    for use in _AS_ARGUMENT.finditer(text):
        statement_start = text.rfind(";", 0, use.start())
        if "build_moe_ffn" in text[statement_start : use.start()]:
            builders.update(_BUILDER.findall(text, 0, use.start())[-1:])
    return builders
