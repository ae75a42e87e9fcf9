"""Which operation uses each tensor, and what the CPU's kernel for each operation accepts.

Reads `LLM_TENSOR_INFOS`, the table of type traits, and the `ggml_compute_forward_*` functions.
"""

import re
from collections import defaultdict
from functools import lru_cache
from typing import NamedTuple

from .. import cpp
from ..tree import Features, Tree


class Kernel(NamedTuple):
    """The types that a kernel accepts for a model's tensor, and what it prints for any other."""

    types: list[str]
    refusal: str | None = None


class _Assertion(NamedTuple):
    """Where to find one of ggml's assertions."""

    role: str
    functions: tuple[str, ...]  # the first that exists counts
    pattern: str


# { LLM_TENSOR_ATTN_Q, "blk.%d.attn_q" }
_TENSOR_NAME = re.compile(r'\{\s*LLM_TENSOR_(\w+),\s*"([^"]+)"')
# {LLM_TENSOR_ATTN_Q, {LLM_TENSOR_LAYER_REPEATING, GGML_OP_MUL_MAT}}
_TENSOR_INFO = re.compile(r"\{\s*LLM_TENSOR_(\w+),\s*\{\s*LLM_TENSOR_LAYER_\w+,\s*GGML_OP_(\w+)")
# ggml_cast(ctx0, layer.engram_gate, GGML_TYPE_F32)
_MEMBER = r"(?:model\.layers\[\w+\]|model|layer)\.(\w+)"
_CAST_MEMBER = re.compile(rf"ggml_cast\(ctx0, {_MEMBER}")
# x = ggml_cast(ctx0, x, GGML_TYPE_F32), where the variable was made from a model's tensor
_CAST_VARIABLE = re.compile(r"ggml_cast\(ctx0, (\w+), GGML_TYPE_F32")
# [GGML_TYPE_Q4_0] = { .vec_dot = ggml_vec_dot_q4_0_q8_0, ... }
_TYPE_TRAITS = re.compile(r"\[GGML_TYPE_(\w+)\]\s*=\s*\{([^{}]*)\}")
_MULTIPLIES = re.compile(r"\.(?:vec_dot|gemv)\s*=\s*(?!NULL)[\w(]")
_OPERAND_OF_F32 = re.compile(r"src0->type == GGML_TYPE_F32\s+&& src1->type == GGML_TYPE_(\w+)")

_SCAN = "ggml_compute_forward_ssm_scan_f32"
_NEEDS_F32 = {
    "ADD_ID": _Assertion("cpu-kernels", ("ggml_compute_forward_add_id_f32",), r"src1->type == GGML_TYPE_F32"),
    "SSM_CONV": _Assertion(
        "cpu-kernels", ("ggml_compute_forward_ssm_conv_f32",), r"src1->nb\[0\] == sizeof\(float\)"
    ),
    "SSM_SCAN": _Assertion("cpu-kernels", (_SCAN,), r"src3->nb\[0\] == sizeof\(float\)"),
    "ROPE": _Assertion("ggml", ("ggml_rope_impl",), r"c->type == GGML_TYPE_F32"),
    "SINKS": _Assertion("ggml", ("ggml_soft_max_add_sinks",), r"sinks->type == GGML_TYPE_F32"),
}


def operations(tree: Tree) -> Features:
    """Extract the operations that use each tensor. Architectures may use one name in different ways."""
    listed = dict(_TENSOR_INFO.findall(tree["arch"]))
    converted = {member.upper() for text in tree.models() for member in _cast_members(text)}
    by_name = defaultdict(set)
    for constant, name in _TENSOR_NAME.findall(tree["arch"]):
        operation = _operation(constant, listed)
        if constant in converted:  # the graph converts it to floats first
            operation = "GET_ROWS"
        by_name[name.replace("%d", "#")].add(operation)
    return {"graph/operations": {name: sorted(found) for name, found in by_name.items()}}


@lru_cache(maxsize=512)
def _cast_members(text: str) -> list[str]:
    """The model's tensors that a file's graph converts: themselves, or a view of them."""
    members = _CAST_MEMBER.findall(text)
    for variable in _CAST_VARIABLE.findall(text):
        members += re.findall(rf"ggml_tensor \* {variable} = [^;]*?ggml_view_\dd\(ctx0, {_MEMBER}", text)
    return members


def _operation(constant: str, listed: dict[str, str]) -> str:
    """The operation that uses a tensor.

    The build's list only serves to choose a device, so it has stand-ins and slips. Old builds have none.
    """
    if constant.endswith("_NORM"):
        return "MUL"
    if constant.startswith("ROPE_F"):
        return "ROPE"
    if constant == "ATTN_SINKS":
        return "SINKS"
    return listed.get(constant, "MUL_MAT")


def kernels(tree: Tree) -> Features:
    """Extract "OPERATION TYPE" for each type that a kernel takes, and "OPERATION" with its refusal."""
    product = _matrix_product(tree)
    found = {"MUL_MAT": product, "MUL_MAT_ID": product, "GET_ROWS": _row_lookup(tree)}
    found |= dict.fromkeys(("ADD", "MUL", "DIV"), _elementwise(tree))
    for operation, assertion in _NEEDS_F32.items():
        refusal = _message(tree, assertion)
        if refusal:
            found[operation] = Kernel(types=["F32"], refusal=refusal)

    facts: dict[str, object] = {}
    for operation, kernel in found.items():
        if "F32" in kernel.types:  # every kernel takes that, so without it the code was not understood
            facts[operation] = kernel.refusal or True
            facts |= {f"{operation} {type_name}": True for type_name in kernel.types}
    return {"graph/kernels": facts}


def _matrix_product(tree: Tree) -> Kernel:
    """A type without a dot product is not refused: the kernel calls a null pointer."""
    entries = _TYPE_TRAITS.findall(tree["cpu"])
    return Kernel(types=[name for name, traits in entries if _MULTIPLIES.search(traits)])


def _row_lookup(tree: Tree) -> Kernel:
    body = cpp.function(tree["cpu-kernels"], "void ggml_compute_forward_get_rows")
    cases = cpp.cases(cpp.block(body, r"switch \(src0->type\)"))
    readable = [label for label, code in cases.items() if "ggml_compute_forward_get_rows" in code]
    return Kernel(
        types=[label.removeprefix("GGML_TYPE_") for label in readable],
        refusal=cpp.find_message(cases.get("default", ""), "fatal error"),
    )


def _elementwise(tree: Tree) -> Kernel:
    """The types that can be added to, or multiplied with, activations, which are F32."""
    body = cpp.function(tree["cpu-binary-kernels"], "void binary_op")
    if body:
        return Kernel(
            types=_OPERAND_OF_F32.findall(body), refusal=cpp.find_message(body, "unsupported types")
        )
    older = _Assertion("cpu-kernels", ("ggml_compute_forward_mul",), r"src1->type == GGML_TYPE_F32")
    refusal = _message(tree, older)
    if refusal:
        return Kernel(types=["F32"], refusal=refusal)
    return Kernel(types=[])


def _message(tree: Tree, assertion: _Assertion) -> str | None:
    return cpp.find_message(cpp.function(tree[assertion.role], *assertion.functions), assertion.pattern)
