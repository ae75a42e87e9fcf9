"""Checks that the graph has the tensors that it needs, in types that its operations can compute with."""

import re
from collections import defaultdict
from functools import lru_cache
from typing import NamedTuple

from ...header.facts import Facts
from ...results import Finding
from ...table.backends import CPU
from ...table.capabilities import Capabilities
from ...util.files import read_knowledge
from ...util.formatting import format_list, quote
from ...util.memo import memoize
from ..base import Findings, RuleContext, render
from ..graph import is_run, loaded_model
from ..keys import RECONVERT
from ..layout import Evaluated, block_of

_KERNELS = "graph/kernels"
_F32 = 0  # GGML_TYPE_F32, which every kernel takes
EMBEDDING = "token_embd.weight"
OWN_TOOLS = "The file is at fault: get one that was converted and quantised with llama.cpp's own tools."
_INDEX = re.compile(r"(?<=\.)\d+(?=\.|$)")  # of a layer or an expert
_INDEXER = ".indexer."  # some graphs use it only once the text is long
PRODUCTS = ("MUL_MAT", "MUL_MAT_ID")
# The embeddings are always looked up on the CPU, and the other two are checked while the graph is built.
_BEFORE_ANY_GPU = ("GET_ROWS", "ROPE", "SINKS")

_LAYER_PARTS = read_knowledge("layer_parts.json")
_STAGE_BY_SIGN = {f"{stage['sign']}.weight": stage for stage in _LAYER_PARTS["stages"]}


class TensorGroup(NamedTuple):
    """The tensors of all layers that have one name and one type."""

    family: str
    type_id: int


class _Refusal(NamedTuple):
    """An operation's refusal of a type. `wording` is None if what the build prints is not known."""

    operation: str
    type_name: str
    wording: str | None


def kernel_types(context: RuleContext, build: Capabilities) -> Findings:
    """Check the tensors' types against the CPU's kernels. Mirrors `ggml_compute_forward`."""
    refused: dict[_Refusal, list[str]] = defaultdict(list)
    for group, names in tensor_groups(context.facts).items():
        type_name = build.get("tensor_type", str(group.type_id))
        if not type_name:
            continue  # the rule on types reports that
        family = group.family
        if family == "token_types.weight" and "blk.0.attn_output_norm.weight" in context.facts.tensors:
            family = "token_types.bias"  # BERT's graph adds its first row as it is, like a bias
        refusal = _refusal(family, type_name, build)
        if refusal:
            refused[refusal] += names
    if not refused:
        return
    evaluated = loaded_model(context, build)
    if not evaluated:
        return
    for refusal, names in refused.items():
        loaded = [name for name in names if is_run(name, evaluated, context)]
        used = [name for name in loaded if _is_surely_used(name, evaluated, context.facts)]
        if used:
            yield _on_backend(_wrong_type(used, refusal, build), refusal, context, build)
        elif loaded:
            finding = _wrong_type(loaded, refusal, build)
            yield finding.doubted("It is not known whether this model ever uses it.")


def _is_surely_used(name: str, evaluated: Evaluated, facts: Facts) -> bool:
    """Whether the first token needs a tensor. Shared code loads scales and biases that some graphs ignore."""
    if _INDEXER in name:
        return False
    stem, _, suffix = name.rpartition(".")
    if suffix not in ("scale", "bias") or evaluated.evaluation.requires(name):
        return True
    weight = facts.tensors.get(f"{stem}.weight")
    is_matrix_bias = suffix == "bias" and weight is not None and len(weight.shape) > 1
    # A recurrent layer may borrow the tensors of attention, without the code that adds their biases.
    return is_matrix_bias and f"blk.{block_of(name)}.ssm_norm.weight" not in facts.tensors


def _on_backend(finding: Finding, refusal: _Refusal, context: RuleContext, build: Capabilities) -> Finding:
    """The CPU's refusal settles nothing for tensors that a GPU computes with."""
    if context.launch.backend in (None, CPU) or refusal.operation in _BEFORE_ANY_GPU:
        return finding
    from .support import Gpu

    gpu = Gpu(context.launch.backend, context, build)
    layers = gpu.layers()
    blocks = {block_of(name) for name in finding.subjects} - {-1}
    if not layers or not blocks.issubset(layers):
        return finding
    if gpu.refuses(refusal.operation, type=refusal.type_name, contiguous=True).refused:
        return finding
    return finding.doubted(f"That holds on the CPU; whether {gpu.title} can is not known.")


@memoize
def tensor_groups(facts: Facts) -> dict[TensorGroup, list[str]]:
    """The names of the tensors that are not F32."""
    groups = defaultdict(list)
    for tensor in facts.tensors.values():
        if tensor.type != _F32:
            groups[_group_of(tensor.name, tensor.type)].append(tensor.name)
    return groups


@lru_cache(maxsize=8192)  # the models of a scan have most names in common
def _group_of(name: str, type_id: int) -> TensorGroup:
    return TensorGroup(family=_INDEX.sub("#", name), type_id=type_id)


def _refusal(family: str, type_name: str, build: Capabilities) -> _Refusal | None:
    """Why the build cannot use these tensors. Where they may have several uses, all must refuse."""
    operations = operations_of(family, build)
    if operations and all(_refuses(operation, type_name, build) for operation in operations):
        wording = build.get(_KERNELS, operations[0])
        if len(operations) > 1 or not isinstance(wording, str):
            wording = None
        return _Refusal(operation=operations[0], type_name=type_name, wording=wording)
    # The lookup also passes types that it does not convert to floats: just those that no kernel multiplies.
    if family == EMBEDDING and _refuses("MUL_MAT", type_name, build):
        return _Refusal(operation="GET_ROWS", type_name=type_name, wording=None)
    return None


def operations_of(family: str, build: Capabilities) -> list[str]:
    """The operations that may use a tensor. Mirrors `llama_model_loader::create_tensor`."""
    stem, _, suffix = family.rpartition(".")
    if suffix not in ("weight", "bias", "scale", "scales"):
        stem = family
    operations: list[str] = build.get("graph/operations", stem) or []
    if suffix == "bias" and operations == ["MUL_MAT_ID"]:
        return ["ADD_ID"]
    if suffix == "bias":
        return ["ADD"]
    if suffix == "scale":
        return ["MUL"]
    return operations


def _refuses(operation: str, type_name: str, build: Capabilities) -> bool:
    return not build.has(_KERNELS, f"{operation} {type_name}") and build.has(_KERNELS, operation)


def _wrong_type(names: list[str], refusal: _Refusal, build: Capabilities) -> Finding:
    type_name = refusal.type_name
    need = "this build can use only F32 there"
    if refusal.operation in PRODUCTS:
        need = "this build cannot multiply a matrix of that type"
    elif refusal.operation == "GET_ROWS":
        need = "this build cannot read rows of that type"
    line = None
    if refusal.wording:
        ggml_name = type_name.lower().replace("_k", "_K")
        line = render(build, refusal.wording, "f32", "f32", ggml_name)
    return Finding(
        code="wrong-tensor-type",
        effect="fails",
        message=f"The type of {format_list(map(quote, names), 2)} is {type_name}, but {need}.",
        subjects=tuple(names),
        prints=line,
        fix=OWN_TOOLS,
        blame="file",
        of_loading=False,
    )


class _Incomplete(NamedTuple):
    """A stage of one layer of which the file has no complete form. The fields are tensors' full names."""

    sign: str
    forms: list[list[str]]


def projections(context: RuleContext, build: Capabilities) -> Findings:
    """Check that each part of a layer has all its tensors.

    Mirrors `build_qkv`, `build_moe_ffn` and `build_mamba2_layer`.
    """
    if not context.facts.whole:
        return
    evaluated = loaded_model(context, build)
    if not evaluated:
        return
    lacking = _lacking_indexer(evaluated, context.facts)
    for stage in _incomplete_stages(context.facts):
        if is_run(stage.sign, evaluated, context):
            lacking += _lacking(stage, evaluated, context.facts)
    if lacking:
        yield Finding(
            code="missing-tensor",
            effect="fails",
            message=f"The file lacks {format_list(map(quote, lacking), 2)}. "
            "This build loads it all the same, and crashes when it prepares to compute.",
            subjects=tuple(lacking),
            fix=RECONVERT,
            blame="file",
            of_loading=False,
        )


def _lacking_indexer(evaluated: Evaluated, facts: Facts) -> list[str]:
    """Return the indexer tensors that sparse attention needs on the first layer, and that the file lacks.

    A later layer may reuse the tokens that an earlier one selected, so it needs no indexer of its own.
    """
    evaluation = evaluated.evaluation
    indexer = _LAYER_PARTS["first_indexer"]
    if not any(cache.subject == indexer["cache"] for cache in evaluation.caches() or ()):
        return []
    return [name for name in indexer["tensors"] if name not in facts.tensors and evaluation.asks_for(name)]


@memoize
def _incomplete_stages(facts: Facts) -> list[_Incomplete]:
    incomplete = []
    for name in facts.tensors:
        stage = _STAGE_BY_SIGN.get(name.split(".", 2)[-1])
        if stage is None:
            continue
        layer = block_of(name)
        forms = [[f"blk.{layer}.{stem}.{stage['suffix']}" for stem in form] for form in stage["forms"]]
        if not any(facts.tensors.keys() >= set(form) for form in forms):
            incomplete.append(_Incomplete(sign=name, forms=forms))
    return incomplete


def _lacking(stage: _Incomplete, evaluated: Evaluated, facts: Facts) -> list[str]:
    """The tensors that would complete the form which is nearest to being whole."""
    evaluation = evaluated.evaluation
    if any(evaluation.requires(name) for form in stage.forms for name in form):
        return []  # the loader knows what this layer needs, as where it shares the keys of another
    absent_by_form = []
    for form in stage.forms:
        if all(map(evaluation.asks_for, form)):
            absent_by_form.append([name for name in form if name not in facts.tensors])
    return min(absent_by_form, key=len, default=[])
