"""Checks that the file is a language model, and that a build knows the names in its header."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ...header.facts import Summary
from ...results import Blame, Finding
from ...table.capabilities import Capabilities
from ...util.formatting import closest_match, format_build_ranges, quote
from ..base import Findings, RuleContext, printed
from ..keys import RECONVERT, Keys

ARCHITECTURE = "general.architecture"
TOKENIZER = "tokenizer.ggml.model"
PRE_TOKENIZER = "tokenizer.ggml.pre"
USE_FORK_OR_UPDATE = (
    "Use the fork that the model's publisher names, "
    "or look for newer builds with `ggufcheck runtimes update`."
)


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


def file_kind(context: RuleContext, build: Capabilities) -> Findings:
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


class TokenizerSpec(NamedTuple):
    """How a build treats one value of tokenizer.ggml.model."""

    type: str
    """Its `llama_vocab_type`, such as "SPM", "BPE" or "NONE"."""
    fixed_pre_tokenizer: str | None
    """The pre-tokenizer that it uses, whatever the file names."""
    needs_merges: bool
    merges_optional_for: Sequence[str]
    """The pre-tokenizers with which merges may be absent."""
    default_ids: Mapping[str, int]
    """By role ("bos", "eos" and so on), the token id used if the file gives none."""
    adds_bos: bool

    @property
    def has_vocabulary(self) -> bool:
        """Whether the build reads any tokens for it."""
        return self.type != "NONE"


def architecture_of(context: RuleContext, build: Capabilities) -> str | None:
    """Return the model's architecture, if this build has a loader for it."""
    name: str | None = Keys(context, build).get(ARCHITECTURE, "str")
    if context.has_model_keys and name and build.has("architecture", name):
        return name
    return None


def tokenizer_of(context: RuleContext, build: Capabilities) -> TokenizerSpec | None:
    """Return the tokenizer that this build uses for the model, if it has one."""
    name = Keys(context, build).get(TOKENIZER, "str")
    if not context.has_model_keys or name is None:
        return None
    entry = build.get("tokenizer", name)
    if not entry:
        fallback = build.get("behaviour", "tokenizer-fallback")
        entry = build.get("tokenizer", fallback)
    if not entry:
        return None
    return TokenizerSpec(
        type=entry["type"],
        fixed_pre_tokenizer=entry.get("pre"),
        needs_merges=bool(entry.get("merges")),
        merges_optional_for=entry.get("merges_optional_for", ()),
        default_ids=entry.get("ids", {}),
        adds_bos=bool(entry.get("add_bos")),
    )


def unknown_name(
    build: Capabilities, *, code: str, feature: str, name: str, message: str, prints: str | None
) -> Finding:
    """Make the finding for a name that this build lacks. The fix depends on whether any build has it.

    `feature` is the name's kind in the support table, such as "architecture".
    """
    timeline = build.timeline
    variants = [feature]
    if feature == "architecture":
        variants += ["engine_architecture", "translated_architecture"]
    blame: Blame
    if any(timeline.spans(variant, name) for variant in variants):
        blame = "build"
        fix = "Get a newer conversion of the model."
    else:
        blame = "fork"
        fix = f"No upstream build has this, up to {timeline.label(timeline.newest)}"
        similar = closest_match(name[:100].lower(), timeline.history(feature), 0.9)
        if similar:
            fix += f" (the closest name is {quote(similar)})"
        fix += f". {USE_FORK_OR_UPDATE}"
    return Finding(
        code=code, effect="fails", message=message, subjects=(name,), prints=prints, fix=fix, blame=blame
    )


def architecture(context: RuleContext, build: Capabilities) -> Findings:
    """Check that the build has a loader for the architecture. Mirrors `llama_model_create`."""
    if not context.has_model_keys or architecture_of(context, build):
        return
    is_renamed = build.has("translated_architecture", context.facts.summary.architecture or "")
    if is_renamed or is_for_another_runtime(context, build):
        return
    keys = Keys(context, build)
    value = keys.find(ARCHITECTURE, "str")
    if value is None:
        yield Finding(
            code="unknown-architecture",
            effect="fails",
            message=f"The file has no {ARCHITECTURE}.",
            subjects=(ARCHITECTURE,),
            prints=printed(build, "unknown-architecture", ""),
            fix=RECONVERT,
            blame="file",
        )
    elif value.type != "str":
        yield keys.mistyped(ARCHITECTURE, "str")
    else:
        yield _unknown_architecture(value.data, build)


def _unknown_architecture(name: str, build: Capabilities) -> Finding:
    if build.has("architecture_without_loader", name):
        message = f"This build knows the name {quote(name)}, but has no code to load and run it."
        line = printed(build, "architecture-without-loader", name)
    else:
        message = f"This build has no loader for {quote(name)}."
        line = printed(build, "unknown-architecture", name)
    return unknown_name(
        build, code="unknown-architecture", feature="architecture", name=name, message=message, prints=line
    )


def tokenizer(context: RuleContext, build: Capabilities) -> Findings:
    """Check that the build knows the tokenizer and pre-tokenizer. Mirrors `llama_vocab::impl::load`."""
    keys = Keys(context, build)
    name = keys.get(TOKENIZER, "str")
    if not context.has_model_keys or name is None:
        return
    entry = build.get("tokenizer", name)
    if not entry:
        yield _unknown_tokenizer(name, build)
    elif entry["type"] == "BPE":
        pre_tokenizer = entry.get("pre") or keys.get(PRE_TOKENIZER, "str")
        if pre_tokenizer:
            yield from _check_pre_tokenizer(pre_tokenizer, build)


def _unknown_tokenizer(name: str, build: Capabilities) -> Finding:
    line = printed(build, "unknown-tokenizer", name)
    fallback = build.get("behaviour", "tokenizer-fallback")
    if fallback:
        return Finding(
            code="unknown-tokenizer",
            effect="warns",
            message=f"This build has no tokenizer {quote(name)}, and uses {quote(fallback)} instead.",
            subjects=(name,),
            prints=line,
            fix="Update the runtime, or text will be tokenized incorrectly.",
        )
    return unknown_name(
        build,
        code="unknown-tokenizer",
        feature="tokenizer",
        name=name,
        message=f"This build has no tokenizer {quote(name)}.",
        prints=line,
    )


def _check_pre_tokenizer(name: str, build: Capabilities) -> Findings:
    if build.has("pre_tokenizer", name):
        return
    # A build with neither line is older than pre-tokenizers, and ignores the key.
    warning = printed(build, "pre-tokenizer-fallback")
    error = printed(build, "unknown-pre-tokenizer", name)
    if warning:
        ranges = build.timeline.spans("pre_tokenizer", name)
        fix = None
        if ranges:
            fix = f"It is supported in {format_build_ranges(ranges, build.timeline.label)}."
        yield Finding(
            code="unknown-pre-tokenizer",
            effect="warns",
            message=f"This build has no pre-tokenizer {quote(name)}, "
            "and uses a default that may split text incorrectly.",
            subjects=(name,),
            prints=warning,
            fix=fix,
        )
    elif error:
        yield unknown_name(
            build,
            code="unknown-pre-tokenizer",
            feature="pre_tokenizer",
            name=name,
            message=f"This build has no pre-tokenizer {quote(name)}.",
            prints=error,
        )
