"""Sound models that cannot be served in the way that the launch asks for."""

from ...memory.settings import resolve_settings
from ...model import Capabilities, Finding
from ...util.formatting import quote
from ..base import Findings, RuleContext, render
from ..names import architecture_of
from .base import CHECKS, TRAITS, failed_check, loaded_model

AS_DRAFT = "Give the model that it drafts for to -m, and this file to -md."
DIFFUSION_PROGRAM = "Run it with llama-diffusion-cli."
_POSITION_BIAS = "dec.blk.0.attn_rel_b.weight"
_SHARED_WITH_TARGET = ("token_embd.weight", "output.weight")


def drafter(context: RuleContext, build: Capabilities) -> Findings:
    """Check that the model does not need another model. Mirrors the constructor of `llama_context`."""
    architecture = architecture_of(context, build)
    if not architecture:
        return
    needs_target = build.get(TRAITS, f"drafter {architecture}")
    if not needs_target:
        return
    finding = Finding(
        code="not-servable",
        effect="fails",
        message=f"A model of the architecture {quote(architecture)} only drafts for another model.",
        subjects=(architecture,),
        prints=render(build, needs_target["message"], architecture),
        fix=AS_DRAFT,
        blame="launch",
    )
    has_own_tensors = all(name in context.facts.tensors for name in _SHARED_WITH_TARGET)
    if has_own_tensors and not needs_target["always"]:
        # It gets a context, but its graph expects the other model's hidden states.
        finding = finding._replace(prints=None).doubted()
    yield finding


def diffusion(context: RuleContext, build: Capabilities) -> Findings:
    """Check that the server is not to complete text with a diffusion model. Mirrors `update_slots`."""
    launch = context.launch
    architecture = architecture_of(context, build)
    if launch.program != "server" or launch.embedding or launch.reranking:
        return
    if not build.has(TRAITS, f"diffusion {architecture}"):
        return
    line = failed_check(build, "needs-cache")
    finding = Finding(
        code="not-servable",
        effect="fails",
        message="This is a diffusion model, with which the server cannot complete text.",
        subjects=(str(architecture),),
        prints=line,
        fix=DIFFUSION_PROGRAM,
        blame="launch",
    )
    if not line:  # the server tries, token by token
        finding = finding.doubted()
    yield finding


def position_bias(context: RuleContext, build: Capabilities) -> Findings:
    """Check that the cache suits a decoder whose attention has a bias for relative positions.

    Mirrors `llama_kv_cache::set_input_pos_bucket` and `llm_graph_context::build_attn_mha`.
    """
    launch = context.launch
    if _POSITION_BIAS not in context.facts.tensors or not loaded_model(context, build):
        return
    settings = resolve_settings(launch, build, trained_context=context.facts.summary.context_length or 1)
    is_unified = launch.kv_unified or (launch.program == "server" and settings.streams < settings.slots)
    if settings.streams > 1 and build.has(CHECKS, "position-bias-needs-one-stream"):
        yield Finding(
            code="invalid-flags",
            effect="fails",
            message="The model's attention has a position bias, which needs one KV cache for all slots.",
            subjects=("--parallel",),
            prints=render(build, "assert: ggml_can_repeat(b, a)"),  # the bias is added before it is filled
            flags=("--kv-unified",),
            blame="launch",
        )
    elif settings.flash and is_unified and build.has(CHECKS, "cache-rows-need-flash"):
        yield Finding(
            code="invalid-flags",
            effect="fails",
            message="The model's attention has a position bias, which this build cannot combine with "
            "flash attention and a unified KV cache.",
            subjects=("--flash-attn",),
            prints=failed_check(build, "cache-rows-need-flash"),
            flags=("--flash-attn", "off"),
            blame="launch",
        )
