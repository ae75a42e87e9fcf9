"""Checks one LoRA adapter against a model. Mirrors `llama_adapter_lora_init_impl`."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from ...header.facts import Facts
from ...header.records import Tensor
from ...results import Finding
from ...table.capabilities import Capabilities
from ...util.formatting import format_list, plural, quote
from ...util.memo import memoize
from ..base import Findings, RuleContext, render
from ..file.names import ARCHITECTURE
from ..file.tensor_table import extent
from ..keys import Keys
from ..layout import outcome_of
from . import unsettled

FACTS = "adapters/lora"
_HALVES = (".lora_a", ".lora_b")
_EMBEDDINGS = "token_embd.weight"
_ALPHA = "adapter.lora.alpha"
_INVOCATION = "adapter.alora.invocation_tokens"
_ROTATION_KEYS = "prism.hadamard."
_NOT_MULTIPLIED = re.compile(r"(?i)i\d+|f64")
"""The tensor types that `ggml_mul_mat` has no kernel for."""
_NODES_PER_PAIR = 4  # two products, a scaling and a sum, in `build_lora_mm`
# A model's own graph has this many operations for each of its tensors.
_LEAST_NODES_PER_TENSOR = 2
_MOST_NODES_PER_TENSOR = 4
OTHER_BASE = "Use the base model that the adapter was made for."
RECONVERT = "Convert the adapter again, with llama.cpp's convert_lora_to_gguf.py."
OTHER_FLAG = "Give a model with --model, and a control vector with --control-vector."
MERGE = "Merge the adapter into the model before converting it."


class Pair(NamedTuple):
    """The two matrices that adapt one of the model's tensors."""

    target: str
    a: Tensor
    b: Tensor


class _Fault(NamedTuple):
    """What is wrong with one pair."""

    check: str | None
    """The name of the build's check that finds it. None if the runtime crashes on it instead."""
    target: str
    description: str
    fix: str = OTHER_BASE


@memoize
def pairs_of(adapter: Facts) -> list[Pair]:
    """An adapter's complete pairs, in the order in which the runtime takes them."""
    tensors = adapter.tensors
    targets = sorted(name.removesuffix(".lora_a") for name in tensors if name.endswith(".lora_a"))
    return [
        Pair(target=target, a=tensors[f"{target}.lora_a"], b=tensors[f"{target}.lora_b"])
        for target in targets
        if f"{target}.lora_b" in tensors
    ]


def check(adapter: Facts, context: RuleContext, build: Capabilities) -> Findings:
    """Check an adapter's keys and tensors against the context's model."""
    refusal = build.get(FACTS, "refuses-gguf")
    if refusal:
        message = "This build reads adapters only in the format that came before GGUF."
        yield Finding(code="adapter-unsupported", effect="fails", message=message, prints=refusal)
        return
    wrong_key = next(_key_findings(adapter, context, build), None)
    if wrong_key:
        yield wrong_key
        return
    yield from _name_findings(adapter, build)
    yield from _pair_findings(adapter, context, build)
    unmodelled = build.get(FACTS, "unmodelled")
    if unmodelled:
        yield unsettled(
            f"This build may refuse an adapter for a reason that ggufcheck cannot test: {quote(unmodelled)}."
        )
    is_rotated = any(key.startswith(_ROTATION_KEYS) for key in context.facts.header.metadata)
    if is_rotated and build.has(FACTS, "rotated-weights"):
        yield unsettled("The model has rotated weights, and this build refuses to adapt some of those.")


def _mismatch(message: str, *, subjects: tuple[str, ...], prints: str | None, fix: str) -> Finding:
    return Finding(
        code="adapter-mismatch",
        effect="fails",
        message=message,
        subjects=subjects,
        prints=prints,
        fix=fix,
        blame="file",
    )


def _printed(build: Capabilities, check_name: str, *values: str) -> str | None:
    wording = build.get(FACTS, check_name)
    if not wording:
        return None
    return render(build, wording, *values).strip()


def _key_findings(adapter: Facts, context: RuleContext, build: Capabilities) -> Iterator[Finding]:
    header = adapter.header
    general_type = header.text("general.type") or ""
    if general_type != "adapter":
        yield _mismatch(
            "This is not a LoRA adapter: its general.type is not 'adapter'.",
            subjects=("general.type",),
            prints=_printed(build, "general-type", general_type),
            fix=OTHER_FLAG,
        )
    architecture = header.text(ARCHITECTURE) or ""
    model_architecture = Keys(context, build).get(ARCHITECTURE, "str") or ""
    if architecture != model_architecture:
        yield _mismatch(
            f"It is for the architecture {quote(architecture)}, not {quote(model_architecture)}.",
            subjects=(ARCHITECTURE,),
            prints=_printed(build, "architecture"),
            fix=OTHER_BASE,
        )
    adapter_type = header.text("adapter.type") or ""
    if adapter_type != "lora":
        yield _mismatch(
            f"Its adapter.type is {quote(adapter_type)}, not 'lora'.",
            subjects=("adapter.type",),
            prints=_printed(build, "adapter-type", adapter_type),
            fix=RECONVERT,
        )
    alpha = header.metadata.get(_ALPHA)
    if alpha and alpha.type != "f32":
        message = f"{_ALPHA} is stored as {alpha.type}, not f32. The runtime crashes on it."
        yield _mismatch(message, subjects=(_ALPHA,), prints=None, fix=RECONVERT)
    invocation = header.metadata.get(_INVOCATION)
    if invocation and invocation.item_type != "u32":
        check_name = "invocation-item-type" if invocation.type == "arr" else "invocation-type"
        line = _printed(build, check_name, _INVOCATION)
        if line:
            message = f"{_INVOCATION} is not an array of u32."
            yield _mismatch(message, subjects=(_INVOCATION,), prints=line, fix=RECONVERT)


def _name_findings(adapter: Facts, build: Capabilities) -> Findings:
    """Find the tensors that are no half of a pair, and the halves whose other half is missing."""
    ignored_suffix = build.get(FACTS, "ignored-suffix") or ()
    others = [name for name in adapter.tensors if not name.endswith(_HALVES)]
    strays = tuple(name for name in others if not name.endswith(ignored_suffix))
    if strays:
        yield _mismatch(
            f"It holds whole tensors, which this build cannot apply: {format_list(strays)}.",
            subjects=strays,
            prints=_printed(build, "suffix", strays[0]),
            fix=MERGE,
        )
    targets = {name.rpartition(".")[0] for name in adapter.tensors if name.endswith(_HALVES)}
    incomplete = tuple(sorted(targets - {pair.target for pair in pairs_of(adapter)}))
    if incomplete:
        yield _mismatch(
            f"It has only one of lora_a and lora_b for {format_list(incomplete)}.",
            subjects=incomplete,
            prints=_printed(build, "pair", incomplete[0]),
            fix=RECONVERT,
        )


def _pair_findings(adapter: Facts, context: RuleContext, build: Capabilities) -> Findings:
    """Report the first pair that does not fit the model, and count the others."""
    evaluated = outcome_of(context, build)
    skipped = frozenset(evaluated.outcome.skipped_tensors if evaluated else ())
    faults = _faults(adapter, context.facts, skipped, build.has(FACTS, "flips-embeddings"))
    if not faults:
        return
    # A check stops the runtime before it computes anything.
    first = next((fault for fault in faults if fault.check), faults[0])
    message = first.description
    if len(faults) > 1:
        message += f" The adapter also does not fit {plural(len(faults) - 1, 'other tensor')}."
    finding = _mismatch(message, subjects=tuple(fault.target for fault in faults), prints=None, fix=first.fix)
    if first.check:
        yield finding._replace(prints=_printed(build, first.check, first.target))
    else:
        message += " The runtime crashes when it first computes with the adapter."
        yield finding._replace(code="adapter-unsupported", message=message)


@memoize
def _faults(adapter: Facts, model: Facts, skipped: frozenset[str], flips_embeddings: bool) -> list[_Fault]:
    faults = []
    for pair in pairs_of(adapter):
        base = model.tensors.get(pair.target)
        fault = None
        if base and base.name not in skipped:
            is_flipped = flips_embeddings and pair.target.endswith(_EMBEDDINGS)
            fault = _shape_fault(pair, base, is_flipped) or _graph_fault(pair, adapter, model, is_flipped)
        elif model.whole:
            fault = _Fault("base-tensor", pair.target, f"It adapts {pair.target}, which the model lacks.")
        if fault:
            faults.append(fault)
    return faults


def _shape_fault(pair: Pair, base: Tensor, is_flipped: bool) -> _Fault | None:
    """The runtime looks the embeddings up rather than multiply by them, so their pair `is_flipped`."""
    shape = (extent(base, 0), extent(base, 1))
    adapted = (extent(pair.a, 0), extent(pair.b, 1))
    rank_a = extent(pair.a, 1)
    if is_flipped:
        adapted = (extent(pair.b, 1), extent(pair.a, 1))
        rank_a = extent(pair.a, 0)
    if adapted != shape:
        description = f"It adapts {pair.target} as {list(adapted)}, but the model's is {list(shape)}."
        return _Fault("shape", pair.target, description)
    rank_b = extent(pair.b, 0)
    if rank_a != rank_b:
        description = f"Its two matrices for {pair.target} have the ranks {rank_a} and {rank_b}."
        return _Fault(None if is_flipped else "rank", pair.target, description, RECONVERT)
    return None


def _graph_fault(pair: Pair, adapter: Facts, model: Facts, is_flipped: bool) -> _Fault | None:
    """Find what no check looks at. Mirrors `llm_graph_context::build_lora_mm` and `build_lora_mm_id`."""
    base = model.tensors[pair.target]
    if extent(base, 1) == 1:
        return None  # nothing is multiplied by a vector, so its pair goes unused
    output_is_tied = "output_norm.weight" in model.tensors and "output.weight" not in model.tensors
    if is_flipped and pair.target == _EMBEDDINGS and output_is_tied:
        description = f"It adapts {_EMBEDDINGS}, which this model also uses as its output."
        return _Fault(None, pair.target, description, MERGE)
    for half in (pair.a, pair.b):
        known_type = adapter.types.get(half.type)
        if known_type and _NOT_MULTIPLIED.fullmatch(known_type.name):
            return _Fault(None, pair.target, f"{half.name} has the type {known_type.name}.", RECONVERT)
        matrices = extent(half, 2)
        needed = extent(base, 2)
        lacks_experts = "_exps" in pair.target and matrices < needed
        if lacks_experts or (needed == 1 and matrices > 1):
            description = f"{half.name} is for {plural(matrices, 'expert')}, not {needed}."
            return _Fault(None, pair.target, description)
    return None


def graph_size(context: RuleContext, build: Capabilities) -> Findings:
    """Check that the graph has room for all adapters. Mirrors `llama_context::graph_max_nodes`."""
    limit = build.get(FACTS, "fixed-graph-size")
    if not limit:
        return
    tensor_count = len(context.facts.tensors)
    room = max(limit["least"], limit["per_tensor"] * tensor_count)
    pair_count = sum(len(pairs_of(adapter)) for adapter in context.adapters)
    added = _NODES_PER_PAIR * pair_count
    if added + _MOST_NODES_PER_TENSOR * tensor_count <= room:
        return
    yield Finding(
        code="adapter-unsupported",
        effect="fails" if added + _LEAST_NODES_PER_TENSOR * tensor_count > room else "unknown",
        message=f"This build has room for {room:,} operations in one step. The adapters add {added:,} "
        "to the model's own, and the runtime crashes if there are too many.",
        fix=MERGE,
    )
