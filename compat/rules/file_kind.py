"""Checks that the file given as the model is a language model, and not another kind of GGUF."""

from typing import NamedTuple

from ..model import Capabilities, Finding, Summary
from .base import Findings, RuleContext, printed


class _OtherKind(NamedTuple):
    description: str
    fix: str


_OTHER_KINDS = {
    "projector": _OtherKind(
        description="a multimodal projector",
        fix="Pass it with --mmproj, together with its language model.",
    ),
    "adapter": _OtherKind(
        description="an adapter (a LoRA or a control vector)",
        fix="Pass it with --lora or --control-vector, together with its base model.",
    ),
    "imatrix": _OtherKind(
        description="an importance matrix",
        fix="It is an input for llama-quantize. Choose a model file.",
    ),
    "vocabulary": _OtherKind(
        description="a vocabulary with no tensors",
        fix="It can only be used for tokenizing. Choose a model file.",
    ),
    "image": _OtherKind(
        description="an image or video diffusion model",
        fix="It needs another runtime, such as stable-diffusion.cpp or ComfyUI.",
    ),
}


def kind(context: RuleContext, build: Capabilities) -> Findings:
    """Check that the file is a language model.

    Mirrors `llama_model_load`, which rejects a projector. Other kinds fail there as a side effect.
    """
    summary = context.facts.summary
    other_kind = _OTHER_KINDS.get(summary.kind)
    if other_kind:
        yield Finding(
            code="not-a-model",
            effect="fails",
            message=f"This is {other_kind.description}, not a language model.",
            subjects=(summary.kind,),
            prints=_error_line(summary, build),
            fix=other_kind.fix,
            blame="file",
        )
    elif is_for_another_runtime(context, build):
        architecture = summary.architecture or ""
        yield Finding(
            code="not-a-model",
            effect="fails",
            message="The file has no tokenizer, and no architecture that llama.cpp knows. "
            "It is an image, audio or other kind of model.",
            subjects=(architecture,),
            prints=printed(build, "unknown-architecture", architecture),
            fix="Use the runtime that its publisher names.",
            blame="file",
        )


def _error_line(summary: Summary, build: Capabilities) -> str | None:
    architecture = summary.architecture or ""
    if architecture == "clip":
        line = printed(build, "projector-as-model")
        if line:
            return line
    if summary.kind == "vocabulary" or build.has("architecture", architecture):
        return None
    return printed(build, "unknown-architecture", architecture)


def is_for_another_runtime(context: RuleContext, build: Capabilities) -> bool:
    """Whether the file has no sign of a language model: no tokenizer, layers or known architecture."""
    summary = context.facts.summary
    if summary.kind != "model" or summary.tokenizer or summary.block_count is not None:
        return False
    return context.has_model_keys and summary.architecture not in build.timeline.history("architecture")
