"""Extracts when each GPU back end refuses an operation, and what llama.cpp then does.

Reads each back end's `device_supports_op`. These files are huge and change often, so only the few cases that
are asked about are parsed, and only when their text has changed.
"""

import re
from functools import lru_cache
from typing import Any

from .. import cpp
from ..cpp import Function
from ..cpp.index import functions_named
from ..terms import Term, all_of, any_of, apply, choose, format_term, negate, operation
from ..tree import Features, Tree
from .backend_support import CARDS, QUESTIONS, among, refusal, trait

Facts = dict[str, Any]
_Helpers = tuple[tuple[str, Function], ...]

_ALL_QUANTS = "GGML_CUDA_FA_ALL_QUANTS"
_MACROS = {
    "cuda": ("FLASH_ATTN_AVAILABLE",),
    "rocm": ("FLASH_ATTN_AVAILABLE", "GGML_USE_HIP", "GGML_USE_HIPBLAS"),
}
"""Those that a back end's usual build defines."""
_HELPER_CALL = re.compile(r"\b(\w+_(?:support|best_fattn|head_sizes)\w*)\(")
_SPLIT_BUFFERS = '"ggml_backend_split_buffer_type"'
_LOADER_MESSAGES = {
    "model": {"no-split-buffers": r"device %s does not support split buffers"},
    "context": {"quantised-v": r"quantized V cache was requested[^\"\\]*"},
    "backend": {"cannot-run": r"pre-allocated tensor [^\"\\]*cannot run the operation[^\"\\]*"},
    "arguments": {"no-gpu": r"warning: (?:no usable GPU found|not compiled with GPU offload)[^\"\\]*"},
}
"""By the role of a file, patterns of whole messages."""


def cuda(tree: Tree) -> Features:
    """Extract the facts of CUDA and of ROCm, which is compiled from the same files."""
    source = tree["cuda"]
    attention = tree["cuda-attention"]
    names = _defined_as(tree["cuda.h"], "GGML_CUDA_NAME")
    features = {}
    for backend in ("cuda", "rocm"):
        facts = _refusals(backend, attention + source, "ggml_backend_cuda_device_supports_op")
        if facts:
            facts |= _missing_attention_kernels(attention)
            facts |= _device_names([name for name in names if name.lower() == backend])
            facts["splits-rows"] = _SPLIT_BUFFERS in source
        features[f"backends/{backend}"] = facts
    return features


def metal(tree: Tree) -> Features:
    """Extract the facts of Metal."""
    source = tree["metal"]
    device = tree["metal-device"]
    facts = {}
    if "ggml_backend_metal_device_supports_op" in source:
        facts = _refusals("metal", device, "ggml_metal_device_supports_op", "ggml_metal_supports_op")
    if facts:
        facts |= _missing_product_kernels(tree["metal-kernels"])
        facts["devices"] = "Metal"
        numbered = cpp.capture(r'"%s%d", "(\w+)", device\)', device)
        if numbered:
            facts["devices"] = f"{numbered}%d"
        facts["splits-rows"] = _SPLIT_BUFFERS in source
    return {"backends/metal": facts}


def vulkan(tree: Tree) -> Features:
    """Extract the facts of Vulkan."""
    source = tree["vulkan"]
    facts = _refusals("vulkan", source, "ggml_backend_vk_device_supports_op")
    if facts:
        facts |= _device_names(_defined_as(tree["vulkan.h"], "GGML_VK_NAME"))
        facts["splits-rows"] = _SPLIT_BUFFERS in source
    return {"backends/vulkan": facts}


def sycl(tree: Tree) -> Features:
    """Extract the names of SYCL's devices. What it computes is not mined."""
    return {"backends/sycl": _device_names(_defined_as(tree["sycl.h"], "GGML_SYCL_NAME"))}


def backend_loader(tree: Tree) -> Features:
    """Extract what llama.cpp prints and does when a device lacks something."""
    facts: Facts = {}
    for role, patterns in _LOADER_MESSAGES.items():
        for name, pattern in patterns.items():
            message = re.search(pattern, tree[role])
            if message:
                facts[name] = message.group()
    return {"backends/loader": facts}


def _defined_as(header: str, macro: str) -> list[str]:
    return re.findall(rf'#define {macro} "(\w+)"', header)


def _device_names(prefixes: list[str]) -> Facts:
    if len(prefixes) != 1:
        return {}
    return {"devices": f"{prefixes[0]}%d"}


def _refusals(backend: str, source: str, *function_names: str) -> Facts:
    """For each of QUESTIONS, the formula for its refusal. Empty if the source has none of the functions."""
    functions = [function for name in function_names for function in functions_named(source, name)]
    if not functions:
        return {}
    facts = {}
    for question, body in _bodies_by_question(functions[0].body).items():
        helpers = tuple(_helpers_of(body, source, {}).items())
        facts[f"refuses {question}"] = _formula(backend, question, body, helpers)
    return facts


@lru_cache(maxsize=8)
def _bodies_by_question(body: str) -> dict[str, str]:
    """For each question, the function's body without the cases of all other operations."""
    switch = re.search(r"switch \(op->op\) \{", body)
    if not switch:
        return dict.fromkeys(QUESTIONS, body)
    block = cpp.body_after(switch)
    cases = cpp.cases(block)
    before = body[: switch.start()]
    after = body[switch.end() - 1 + len(block) :]
    bodies = {}
    for question in QUESTIONS:
        case = cases.get(f"GGML_OP_{question}", cases.get("default", ""))
        bodies[question] = f"{before}\nswitch (0) {{ default:\n{case}\n}}\n{after}"
    return bodies


def _helpers_of(body: str, source: str, found: dict[str, Function]) -> dict[str, Function]:
    """Add to `found` the tests of support that a body calls, itself or through others."""
    for name in _HELPER_CALL.findall(body):
        overloads = functions_named(source, name)
        if overloads and name not in found:
            found[name] = overloads[0]
            _helpers_of(found[name].body, source, found)
    return found


@lru_cache(maxsize=64)
def _formula(backend: str, question: str, body: str, helpers: _Helpers) -> str:
    def compiled_with(macros: tuple[str, ...]) -> Term:
        functions = {name: helper._replace(body=_define(helper.body, macros)) for name, helper in helpers}
        return refusal(_define(body, macros), functions, CARDS[backend], QUESTIONS[question])

    macros = _MACROS.get(backend, ())
    with_option = compiled_with((*macros, _ALL_QUANTS))
    return format_term(choose(trait(_ALL_QUANTS), with_option, compiled_with(macros)))


def _define(code: str, macros: tuple[str, ...]) -> str:
    """Settle the directives that test these macros. The parser takes all others to be undefined."""
    for macro in macros:
        code = re.sub(rf"#\s*(?:ifdef {macro}|if defined\({macro}\))\s*$", "#if 1", code, flags=re.MULTILINE)
        code = re.sub(
            rf"#\s*(?:ifndef {macro}|if !defined\({macro}\))\s*$", "#if 0", code, flags=re.MULTILINE
        )
    return code


def _missing_product_kernels(source: str) -> Facts:
    """The weight types for which Metal has no kernel, whether or not it claims them."""
    complaint = source.find('"Asserting on type')
    switches = list(re.finditer(r"switch \((?:tsrc0|src0t)\) \{", source[: max(complaint, 0)]))
    if not switches:
        return {}
    types = re.findall(r"case GGML_TYPE_(\w+):", source[switches[-1].end() : complaint])
    if "F32" not in types:  # every build has that, so the code was not understood
        return {}
    lacks_kernel = negate(among(operation("variable", "type"), types))
    return {"aborts MUL_MAT": {"when": format_term(lacks_kernel), "prints": "Asserting on type %d"}}


def _missing_attention_kernels(source: str) -> Facts:
    """The pairs of cache types that older CUDA builds claim, but have compiled only with an option."""
    if "on_no_fattn_vec_case" not in source:
        return {}
    by_default = cpp.capture(rf"(?s)#ifdef {_ALL_QUANTS}.*?#else(.*?)#endif", source)
    pairs = dict.fromkeys(re.findall(r"CASE\(\s*\d+, GGML_TYPE_(\w+),\s*GGML_TYPE_(\w+)\)", by_default))
    if not pairs:
        return {}
    k_type, v_type = operation("variable", "k_type"), operation("variable", "v_type")
    compiled = [all_of(apply("==", k_type, k), apply("==", v_type, v)) for k, v in pairs]
    lacks_kernel = negate(any_of(trait(_ALL_QUANTS), *compiled))
    return {
        "aborts FLASH_ATTN_EXT": {
            "when": format_term(lacks_kernel),
            "prints": "Unsupported KV type combination",
        }
    }
