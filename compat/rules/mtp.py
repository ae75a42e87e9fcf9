"""Checks of speculative decoding with the model's own multi-token prediction (MTP) block."""

from ..model import Capabilities, Facts, Finding
from ..util.formatting import format_build_ranges, plural, quote
from . import names
from .base import Findings, RuleContext
from .graph.serving import AS_DRAFT
from .layout import outcome_of
from .speculation import MTP, SERVER, asked_types

_DROP_MTP = f"Remove --spec-type {MTP}"


def drafts(context: RuleContext, build: Capabilities) -> bool:
    """Whether this build can draft with the file's own MTP block."""
    summary = context.facts.summary
    if not summary.mtp_layers or not summary.mtp_layers_present:
        return False
    architecture = names.architecture_of(context, build)
    return architecture is not None and build.has("mtp_drafting", architecture)


def asked(context: RuleContext, build: Capabilities) -> Findings:
    """Check that the build can draft with the model's block, if it is to. Mirrors `llama_init_from_model`."""
    if not context.launch.drafts_with_mtp or context.draft:
        return
    architecture = names.architecture_of(context, build)
    if not architecture or drafts(context, build):
        return
    asked_for = asked_types(context.launch)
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


def alone(context: RuleContext, build: Capabilities) -> Findings:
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


def idle(context: RuleContext, build: Capabilities) -> Findings:
    """Note an MTP block that goes unused in a model that loads.

    Mirrors the architecture's `load_arch_tensors`, which skips the block.
    """
    summary = context.facts.summary
    if not summary.mtp_layers or context.launch.drafts_with_mtp:
        return
    architecture = names.architecture_of(context, build)
    if not architecture or drafts(context, build) or not _tensors_load(context, build):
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
