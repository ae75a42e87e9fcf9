"""Hyperparameters that the loader accepts, but with which the graph cannot be built or run."""

from ...header.facts import Facts
from ...results import Finding
from ...table.capabilities import Capabilities
from ...util.memo import memoize
from ..base import Findings, RuleContext
from ..keys import RECONVERT, Keys
from ..layout import cache_parts, outcome_of
from ..layout.caches import CacheParts
from ..layout.environment import HeaderEnvironment
from . import CHECKS, TRAITS, failed_check, loaded_model

_EPSILONS = (".attention.layer_norm_rms_epsilon", ".attention.layer_norm_epsilon")
_ROPE_DIMENSIONS = ".rope.dimension_count"
_SLIDING_ROPE_DIMENSIONS = ".rope.dimension_count_swa"
_ROPE_SECTIONS = ".rope.dimension_sections"
_SECTION_COUNT = 4
_GATING = ".expert_gating_func"
_KV_HEADS = ".attention.head_count_kv"
_PARTS = {"full": "full attention", "sliding": "a sliding window", "recurrent": "a recurrent state"}


def _invalid(message: str, *, key: str, prints: str | None) -> Finding:
    return Finding(
        code="invalid-hyperparameter",
        effect="fails",
        message=message,
        subjects=(key,),
        prints=prints,
        fix=RECONVERT,
        blame="file",
        of_loading=False,
    )


def layer_count(context: RuleContext, build: Capabilities) -> Findings:
    """Check that the layers fit the build's arrays. Mirrors `llama_model_loader::get_key_or_arr`."""
    evaluated = outcome_of(context, build)
    if not evaluated or evaluated.outcome.faults:
        return  # newer loaders test this themselves
    header = evaluated.evaluation.header
    layers = header.call("key", ".block_count")
    limit = build.get(CHECKS, "most-layers")
    if limit and layers and layers > limit:
        line = failed_check(build, "too-many-layers", layers, limit, header.full_name(".feed_forward_length"))
        message = f"The model has {layers} layers; this build takes at most {limit}."
        finding = _invalid(message, key=header.full_name(".block_count"), prints=line)
        yield finding._replace(blame="build", of_loading=True, fix=None)


def epsilon(context: RuleContext, build: Capabilities) -> Findings:
    """Check the norms' epsilon. Mirrors `ggml_compute_forward_rms_norm_f32` and its like."""
    keys = Keys(context, build)
    for key in _EPSILONS:
        name = f"{context.facts.summary.architecture}{key}"
        value = keys.get(name, "f32")
        if value is None or value > 0:
            continue
        line = failed_check(build, "epsilon")
        evaluated = loaded_model(context, build)
        if not line or not evaluated or not evaluated.evaluation.header.reads(key):
            continue
        if value == 0 and ">=" in line:
            continue
        finding = _invalid(f"{name} is {value:g}, a value that this build refuses.", key=name, prints=line)
        if value < 0:
            finding = finding._replace(flags=keys.override_flags(name, "f32", f"{-value:g}"))
        yield finding


def rope(context: RuleContext, build: Capabilities) -> Findings:
    """Check the rotated dimensions against the head's size. Mirrors `ggml_compute_forward_rope`."""
    evaluated = loaded_model(context, build)
    if not evaluated:
        return
    header = evaluated.evaluation.header
    has_sections = build.get(TRAITS, f"rope {header.architecture}")
    head_sizes = header.by_layer("n_embd_head_k")
    if not has_sections or not head_sizes or not all(head_sizes):
        return
    head_size = max(head_sizes)
    rotated = header.call("key", _ROPE_DIMENSIONS)
    if rotated is None and evaluated.evaluation.caches():  # some encoders that are listed use no rope
        rotated = head_size

    key = header.full_name(_ROPE_DIMENSIONS)
    finding = _rope_dimensions(key, rotated, head_size, build) or _sliding_rope(header, build)
    if finding:
        yield finding
    elif rotated == 0 and build.has(CHECKS, "skips-empty-rope"):
        message = (
            f"{key} is 0, so this build does not encode the tokens' positions. "
            "Most models then abort on the first token."
        )
        yield _invalid(message, key=key, prints="tensor buffer not set").doubted()
    elif has_sections != "never" and header.reads(_ROPE_SECTIONS):
        yield from _rope_sections(header, head_size, build, are_required=has_sections == "always")


def _rope_dimensions(key: str, rotated: int | None, head_size: int, build: Capabilities) -> Finding | None:
    if rotated and rotated > head_size:
        message = f"Rope rotates {rotated} dimensions ({key}), but a head has only {head_size}."
        return _invalid(message, key=key, prints=failed_check(build, "rope-within-head"))
    if rotated and rotated % 2:
        message = f"Rope rotates pairs of dimensions, but their number ({key}) is {rotated}."
        return _invalid(message, key=key, prints=failed_check(build, "rope-even"))
    return None


def _sliding_rope(header: HeaderEnvironment, build: Capabilities) -> Finding | None:
    """Layers with a sliding window have sizes of their own. Most graphs use the first layer's throughout.

    Mirrors `llama_hparams::n_rot`.
    """
    if not header.reads(_SLIDING_ROPE_DIMENSIONS) or not header.call("is_swa", 0):
        return None
    rotated = header.call("key", _SLIDING_ROPE_DIMENSIONS)
    head_size = header.call("n_embd_head_k", 0)
    return _rope_dimensions(header.full_name(_SLIDING_ROPE_DIMENSIONS), rotated, head_size, build)


def _rope_sections(
    header: HeaderEnvironment, head_size: int, build: Capabilities, *, are_required: bool
) -> Findings:
    """Mirrors `ggml_mrope_cache_init` and `llama_hparams::use_mrope`."""
    key = header.full_name(_ROPE_SECTIONS)
    sections = [header.call("item", _ROPE_SECTIONS, position) or 0 for position in range(_SECTION_COUNT)]
    time, height, width, _extra = sections
    if not are_required and min(time, height) <= 0:
        return
    if max(time, height, width) <= 0:
        message = f"This architecture splits rope into sections, but {key} gives none."
        yield _invalid(message, key=key, prints=failed_check(build, "rope-sections-set"))
    elif sum(sections) > head_size:
        message = f"The sections in {key} add up to {sum(sections)}, but a head has only {head_size}."
        yield _invalid(message, key=key, prints=failed_check(build, "rope-sections-within-head"))


def gating(context: RuleContext, build: Capabilities) -> Findings:
    """Check that the build has the experts' gating function. Mirrors `llm_graph_context::build_moe_ffn`."""
    if not _has_router(context.facts):
        return
    evaluated = loaded_model(context, build)
    if not evaluated:
        return
    header = evaluated.evaluation.header
    trait = build.get(TRAITS, f"gating {header.architecture}")
    if not trait or not header.reads(_GATING):
        return
    function = header.call("key", _GATING)
    if function in build.get(CHECKS, "gating-functions") or (not function and trait["has_default"]):
        return
    key = header.full_name(_GATING)
    if function:
        message = f"{key} is {function}, and this build has no gating function of that number."
        yield _invalid(message, key=key, prints="fatal error")._replace(blame="build")
    else:
        message = f"The file does not say how experts are chosen ({key}), and this build has no default."
        yield _invalid(message, key=key, prints="fatal error")


@memoize
def _has_router(facts: Facts) -> bool:
    return any(name.endswith(".ffn_gate_inp.weight") for name in facts.tensors)


def attention(context: RuleContext, build: Capabilities) -> Findings:
    """Check the layers' heads, and that every part of the cache is used by some layer."""
    evaluated = loaded_model(context, build)
    if not evaluated:
        return
    header = evaluated.evaluation.header
    parts = cache_parts(evaluated, build)
    if not parts or parts.all != {"recurrent"}:
        yield from _heads(header, build)
    if parts and "full" in parts.all and "recurrent" not in parts.all:
        yield from _empty_cache(header)
    if parts and parts.unused:
        yield from _unused_cache_parts(parts, header, build)


def _heads(header: HeaderEnvironment, build: Capabilities) -> Findings:
    """Each KV head serves the same number of heads. Mirrors `ggml_can_mul_mat`."""
    by_layer = zip(header.by_layer("n_head"), header.by_layer("n_head_kv"), strict=False)
    for heads, kv_heads in dict.fromkeys(by_layer):
        if heads and kv_heads and heads % kv_heads:
            line = failed_check(build, "heads-divide")
            if build.get("default", "flash_attn") == "auto":
                line = failed_check(build, "heads-divide-flash")
            message = f"A layer's {heads} heads cannot be shared evenly among its {kv_heads} KV heads."
            yield _invalid(message, key=header.full_name(_KV_HEADS), prints=line)
            return


def _empty_cache(header: HeaderEnvironment) -> Findings:
    """A cache of no bytes cannot be allocated or written. Mirrors the constructor of `llama_kv_cache`."""
    if set(header.by_layer("n_head_kv")) == {0}:
        key = header.full_name(_KV_HEADS)
        message = f"No layer has a KV head ({key}), so there is no cache to attend to."
        yield _invalid(message, key=key, prints=None)


def _unused_cache_parts(parts: CacheParts, header: HeaderEnvironment, build: Capabilities) -> Findings:
    """Mirrors `llm_graph_input_attn_kv_iswa::set_input` and `llm_graph_input_mem_hybrid::set_input`."""
    cache = "window"
    if "recurrent" in parts.all:
        cache = "hybrid"
        if "sliding" in parts.all:
            cache = "hybrid-window"
    for part in sorted(parts.unused):
        check = f"needs-layer {cache} {part}"
        if build.has(CHECKS, check):
            message = f"No layer has {_PARTS[part]}, and this build needs one for this architecture."
            finding = _invalid(
                message, key=header.full_name(".block_count"), prints=failed_check(build, check)
            )
            yield finding._replace(blame="build", fix="Get a model that has more of its layers.")
