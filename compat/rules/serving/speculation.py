"""Which kinds of speculative decoding a launch ends up with, and drafting with a model's own MTP block.

MTP is multi-token prediction. The rules for a separate draft model are with those for other companions.
"""

from ...header.facts import Facts
from ...launch.launch import Launch
from ...results import Finding
from ...table.capabilities import Capabilities
from ...util.formatting import format_build_ranges, plural, quote
from ..base import Findings, RuleContext
from ..file import names
from ..layout import outcome_of
from .requests import AS_DRAFT

SERVER = "drafting/server"
"""The kind of fact that says what the server does with a draft."""
SIMPLE = "draft-simple"
MTP = "draft-mtp"

_DROP_MTP = f"Remove --spec-type {MTP}"


def types_in_effect(context: RuleContext, build: Capabilities) -> list[str]:
    """The kinds of drafting that were asked for, and those that the build infers from the draft.

    Mirrors `common_speculative_init` and `common_speculative_types_from_gguf`.
    """
    asked = list(context.launch.spec_types)
    if not context.draft:
        return asked
    if not build.has(SERVER, "needs-type") and MTP not in asked:
        return [*asked, SIMPLE]
    return asked or _detected_types(context.draft, build)


def _detected_types(draft: Facts, build: Capabilities) -> list[str]:
    summary = draft.summary
    if summary.architecture in (build.get(SERVER, "detected-architectures") or ()):
        return [f"draft-{summary.architecture}"]
    last_layer = (summary.block_count or 0) - 1
    if build.has(SERVER, "detects-mtp") and f"blk.{last_layer}.nextn.eh_proj.weight" in draft.tensors:
        return [MTP]
    return []


def draft_context(context: RuleContext, draft: Facts, build: Capabilities) -> RuleContext:
    """The draft as a model. The server loads it with the model's flags, --override-kv among them."""
    launch = Launch(overrides=context.launch.overrides, spec_type=",".join(types_in_effect(context, build)))
    return RuleContext(facts=draft, launch=launch)


def is_assistant(draft: Facts) -> bool:
    """Whether a draft has an architecture of its own, in which every layer is an MTP layer."""
    summary = draft.summary
    return bool(summary.mtp_layers) and summary.mtp_layers == summary.block_count


def drafts_with_own_block(context: RuleContext, build: Capabilities) -> bool:
    """Whether this build can draft with the file's own MTP block."""
    summary = context.facts.summary
    if not summary.mtp_layers or not summary.mtp_layers_present:
        return False
    architecture = names.architecture_of(context, build)
    return architecture is not None and build.has("mtp_drafting", architecture)


def mtp_asked(context: RuleContext, build: Capabilities) -> Findings:
    """Check that the build can draft with the model's block, if it is to. Mirrors `llama_init_from_model`."""
    if not context.launch.drafts_with_mtp or context.draft:
        return
    architecture = names.architecture_of(context, build)
    if not architecture or drafts_with_own_block(context, build):
        return
    asked_for = context.launch.spec_types
    others = [name for name in asked_for if name != MTP]
    yield _cannot_draft(context.facts, architecture, build)._replace(
        flags=("--spec-type", ",".join(others)) if others else (),
        replaces=("--spec-type", ",".join(asked_for)),
    )


def _cannot_draft(facts: Facts, architecture: str, build: Capabilities) -> Finding:
    if not facts.summary.mtp_layers:
        return Finding(
            code="mtp-not-in-model",
            effect="fails",
            message="MTP drafting is requested, but this model has no MTP block.",
            prints=build.get(SERVER, "no-mtp-block"),
            fix=f"{_DROP_MTP}, or get a conversion that includes the MTP block.",
            blame="file",
        )
    if not facts.summary.mtp_layers_present:
        return Finding(
            code="mtp-tensors-missing",
            effect="fails",
            message="MTP drafting is requested, but the file lacks the MTP block that its header declares.",
            fix=f"{_DROP_MTP}, or give the MTP file with --model-draft.",
            blame="file",
        )
    return Finding(
        code="mtp-unsupported",
        effect="fails",
        message=f"MTP drafting is requested, but this build does not support it for {quote(architecture)}.",
        subjects=(architecture,),
        fix=f"{_DROP_MTP}.",
    )


def mtp_alone(context: RuleContext, build: Capabilities) -> Findings:
    """Check that the model is more than an MTP block. Loaders accept such a file, since it can be a draft."""
    facts = context.facts
    if not facts.summary.mtp_layers_present or not facts.whole:
        return
    has_first_layer = any(name.startswith("blk.0.") for name in facts.tensors)
    if not has_first_layer and _tensors_load(context, build):
        yield Finding(
            code="not-servable",
            effect="fails",
            message="The file has only a model's MTP block, which drafts for the rest of that model.",
            fix=AS_DRAFT,
            blame="launch",
        )


def mtp_idle(context: RuleContext, build: Capabilities) -> Findings:
    """Note an MTP block that goes unused in a model that loads.

    Mirrors the architecture's `load_arch_tensors`, which skips the block.
    """
    summary = context.facts.summary
    if not summary.mtp_layers or context.launch.drafts_with_mtp:
        return
    architecture = names.architecture_of(context, build)
    if not architecture or drafts_with_own_block(context, build) or not _tensors_load(context, build):
        return
    if not summary.mtp_layers_present:
        yield Finding(
            code="mtp-tensors-missing",
            effect="note",
            message=f"The header declares {plural(summary.mtp_layers, 'MTP block')} that the file lacks. "
            "The model loads, but needs a separate file for drafting.",
        )
        return
    ranges = build.timeline.spans("mtp_drafting", architecture)
    fix = None
    if ranges:
        fix = f"To draft with it, use {format_build_ranges(ranges, build.timeline.label)}."
    yield Finding(
        code="mtp-unsupported",
        effect="note",
        message="This build loads the file and ignores its MTP block.",
        subjects=(architecture,),
        fix=fix,
    )


def _tensors_load(context: RuleContext, build: Capabilities) -> bool:
    evaluated = outcome_of(context, build)
    if evaluated is None:
        return False
    _, outcome = evaluated
    return outcome.loads
