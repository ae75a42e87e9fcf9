"""What a build does with the files that go with a model: LoRA adapters, control vectors and drafts.

Reads `llama_adapter_lora_init_impl`, `common_control_vector_load`, `common_init_from_params`,
common/speculative.cpp and the server's `load_model`.
"""

import re

from .. import cpp
from ..tree import PATTERNS, Features, Tree

_NOT_ABOUT_THE_FILE = r"no CPU backend|failed to allocate"
# return std::max<uint32_t>(1024u, 8u*model.n_tensors());
_GRAPH_SIZE = re.compile(r"max<\w+>\((?P<least>\d+)u?, (?P<per_tensor>\d+)u?\s*\*\s*model\.n_tensors\(\)\)")


def adapters(tree: Tree) -> Features:
    """Extract the checks on both kinds of adapter. A kind has no `on-failure` if it is not understood."""
    set_up = cpp.function(tree["common"], r"(?:common_init_from|llama_init_from_gpt)_params")
    return {"adapters/lora": _lora(tree, set_up), "adapters/control-vector": _control_vector(tree, set_up)}


def _lora(tree: Tree, set_up: str) -> dict[str, object]:
    source = tree["adapter"]
    loader = cpp.function(source, r"llama_(?:adapter_lora|lora_adapter)_init_(?:impl|internal)")
    if not loader:
        return _lora_before_gguf(source)
    facts: dict[str, object] = {}
    checks = PATTERNS["messages"]["lora"]
    for message in cpp.thrown_messages(loader):
        check = next((name for name, pattern in checks.items() if re.search(pattern, message)), None)
        if check:
            facts[check] = message
        elif not re.search(_NOT_ABOUT_THE_FILE, message):
            facts["unmodelled"] = message
    if "shape" not in facts:
        return {}
    facts["on-failure"] = _on_failure(cpp.block(set_up, r"for \(auto & la : params\.lora_adapters\)"))
    ignored_suffix = cpp.capture(r'str_endswith\(name, "([^"]+)"\)\) \{\s*continue;', loader)
    if ignored_suffix:
        facts["ignored-suffix"] = ignored_suffix
    if "is_token_embd" in loader:
        facts["flips-embeddings"] = True
    graph_size = cpp.function(tree["context"], "::graph_max_nodes")
    limit = _GRAPH_SIZE.search(graph_size)
    if limit and "lora" not in graph_size:
        facts["fixed-graph-size"] = {name: int(number) for name, number in limit.groupdict().items()}
    return facts


def _lora_before_gguf(source: str) -> dict[str, object]:
    """Early builds read adapters only in a format of their own."""
    message = cpp.find_message(cpp.function(source, "llama_apply_lora_from_file_internal"), "^bad file magic")
    if not message:
        return {}
    return {"refuses-gguf": message, "on-failure": "stops"}


def _control_vector(tree: Tree, set_up: str) -> dict[str, object]:
    loader = cpp.function(tree["common"], r"_control_vector_load_one")
    facts: dict[str, object] = dict(cpp.find_messages(loader, PATTERNS["messages"]["control-vector"]))
    facts |= cpp.find_messages(tree["adapter"], {"width": r"^control vector n_embd does not match"})
    applying = cpp.block(set_up, r"if \(!params\.control_vectors\.empty\(\)\)")
    if not applying or not facts.keys() >= {"type", "width"}:
        return {}
    facts["on-failure"] = _on_failure(applying)
    return facts


def _on_failure(code: str) -> str:
    """Tell whether a failure in this part of `common_init_from_params` stops the program.

    It goes on if the function returns a result that already holds the model and its context.
    """
    if "return res;" in code:
        return "continues"
    return "stops"


# Drafts

# log("the draft model ... is not compatible ...\n"); return false;
_VOCABULARY_REFUSAL = r'"(the draft model [^"]*is not compatible[^"]*)\\n"[^}]*return false'
_PROJECTOR_REFUSAL = r'"([^"]*speculative decod\w+ is not supported \w+ multimodal)"\);\s*return false'
_TURNS_TYPES_OFF = r"speculative\.type =\s*COMMON_SPECULATIVE_TYPE_NONE;"
_WRONG_DRAFT = r"^draft model is not|requires a \w+ draft model"
_CATCHES_ERRORS = r"try \{[^}]*common_speculative_init\("
# How long the draft's context is, unless a flag says. The first pattern that the code matches counts.
_CONTEXT_LENGTHS = {
    "share-of-requested": r"params_dft\.n_ctx\s*=[^;]*n_ctx / params_base\.n_parallel",
    "slot": r"params_dft\.n_ctx\s*=[^;]*llama_n_ctx_seq",
    "trained": r"params_dft\.n_ctx\s*=",
    "model": r"cparams\.n_ctx = llama_n_ctx\(ctx_tgt\)",
}


def drafting(tree: Tree) -> Features:
    """Extract how the server treats a draft."""
    names = cpp.block(tree["speculative"], r"common_speculative_type_from_name_map\s*=")
    constants = dict(re.findall(r'\{\s*"([\w-]+)"\s*,\s*(\w+)', names))  # {"name", CONSTANT}
    behaviour = {}
    refusal = cpp.capture(_VOCABULARY_REFUSAL, tree["server"])
    if refusal:
        behaviour["draft-vocabulary"] = refusal
    return {
        "behaviour": behaviour,
        "drafting/server": _server(tree),
        "drafting/layer-readers": _layer_readers(tree["speculative"], constants),
    }


def _server(tree: Tree) -> dict[str, object]:
    """Describe what the server does with a draft model. There are no facts if that is not understood."""
    server = tree["server"]
    speculative = tree["speculative"]
    if "load_model" in server and not re.search("draft|speculative", server):
        return {"ignores-draft": True}
    other_vocabulary = _other_vocabulary(server, speculative)
    if not other_vocabulary:
        return {}
    comparison = cpp.function(speculative, "common_speculative_are_compatible")
    detection = cpp.function(speculative, "common_speculative_types_from_gguf")
    facts = {
        "other-vocabulary": other_vocabulary,
        # Older builds keep the tokenizer's type in a bool, so all types are equal.
        "compares-tokenizers": "const bool vocab_type_tgt" not in comparison,
        "compares-unused-tokens": not re.search(r"add_bos\(vocab_tgt\) &&", comparison),
        "needs-type": "DRAFT_SIMPLE" in speculative and "enabling it" not in speculative,
        "detected-architectures": cpp.capture(r'arch != "(\w+)"', detection).split(),
        "detects-mtp": "DRAFT_MTP" in detection,
        "gets-adapters": "common_init_from_params(params_dft)" in server,
        "refuses-projector": cpp.capture(_PROJECTOR_REFUSAL, server),
        "projector-turns-types-off": bool(re.search(_TURNS_TYPES_OFF, server)),
        "recurrent-model": _recurrent_model(server),
        "context-per-slot": bool(re.search(r"slot\.spec\b[^;]*common_speculative_init\(", server)),
        "context-length": _context_length(server + speculative),
        "no-mtp-block": cpp.capture(r'"%s: (context type MTP requested[^"]*)\\n"', tree["context"]),
        "mtp-width": cpp.find_message(speculative, r"^assert: .*MTP input row width"),
    }
    return {name: value for name, value in facts.items() if value}


def _recurrent_model(server: str) -> str:
    """Tell what becomes of drafting for a model whose state cannot forget the rejected tokens."""
    if "speculative decoding will use checkpoints" in server:
        return "drafts"
    if "speculative decoding not supported by this context" in server:
        return "turned-off"
    return "fails"


def _other_vocabulary(server: str, speculative: str) -> dict[str, str] | None:
    """Tell whether a draft with another vocabulary is refused, translated or dropped, and with which line."""
    refusal = cpp.capture(_VOCABULARY_REFUSAL, server)
    if refusal:
        return {"outcome": "refused", "prints": refusal}
    translation = cpp.find_message(server + speculative, "tokens will be translated")
    if translation:
        return {"outcome": "translated", "prints": translation}
    for message in cpp.thrown_messages(speculative):
        if message.startswith("draft model vocab"):
            outcome = "dropped" if re.search(_CATCHES_ERRORS, server) else "refused"
            return {"outcome": outcome, "prints": message}
    return None


def _context_length(code: str) -> str:
    for name, pattern in _CONTEXT_LENGTHS.items():
        if re.search(pattern, code):
            return name
    return "requested"


def _layer_readers(speculative: str, constants: dict[str, str]) -> dict[str, object]:
    """Find the kinds of drafting that read the model's hidden layers, and what an ordinary draft causes."""
    set_up = cpp.function(speculative, "common_speculative_init")
    cases = cpp.cases(cpp.block(set_up, r"switch \(config\.type\)") or "{}")
    readers: dict[str, object] = {}
    for name, constant in constants.items():
        case = cases.get(constant, "")
        classes = re.findall(r"make_unique<(\w+)>", case)
        code = case + "".join(cpp.block(speculative, rf"struct {cls}\b[^{{;]*") for cls in classes)
        if "target_layer_ids_n" not in code:
            continue
        thrown = [message for message in cpp.thrown_messages(code) if re.search(_WRONG_DRAFT, message)]
        assertion = cpp.find_message(code, r"^assert: target_layer_ids_n")
        if thrown:
            readers[name] = {"outcome": "dropped", "prints": thrown[0]}
        elif assertion:
            readers[name] = {"outcome": "refused", "prints": assertion}
    return readers
