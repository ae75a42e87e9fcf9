"""Findings about a loader's keys, tests and tensors, with the deeper cause where it names only a symptom."""

import math
from collections.abc import Sequence
from operator import attrgetter
from typing import NamedTuple

from ...header.facts import Facts
from ...results import Finding
from ...table.capabilities import Capabilities
from ...util.formatting import format_list, plural, quote
from ...util.memo import memoize
from ..base import Findings, RuleContext, printed, render
from ..file.names import architecture_of
from ..keys import RECONVERT, Keys
from .clauses import block_of
from .environment import four_axes
from .outcome import Evaluation, FailedAssertion, KeyFault, MissingTensor, Outcome, ShapeMismatch
from .outline import outcome_of, outcome_with

_LONGEST_VALUE = 40
_BY_LAYER = attrgetter("layer")


class _LayerFinding(NamedTuple):
    """A finding, and the first layer on which the loader meets it."""

    layer: float
    finding: Finding


def hyperparameters(context: RuleContext, build: Capabilities) -> Findings:
    """Check the architecture's keys and their values. Mirrors `llama_model::load_hparams`."""
    evaluated = outcome_of(context, build)
    if not evaluated:
        return
    for fault in dict.fromkeys(evaluated.outcome.faults):
        if isinstance(fault, FailedAssertion):
            yield _failed_assertion(fault, context, build)
        else:
            yield _unreadable_key(fault, context, build)


def _unreadable_key(fault: KeyFault, context: RuleContext, build: Capabilities) -> Finding:
    keys = Keys(context, build)
    key = fault.key
    if fault.problem == "missing":
        return keys.missing(key, fault.wanted)
    if fault.problem == "missing-array":
        return keys.missing(key)._replace(prints=printed(build, "missing-array", key))
    if fault.problem == "type":
        return keys.mistyped(key, fault.wanted)

    array = context.facts.header.metadata[key]
    if fault.problem == "length":
        return Finding(
            code="invalid-hyperparameter",
            effect="fails",
            message=f"{key} has {plural(len(array.data), 'value')}; this build expects {fault.wanted}.",
            subjects=(key,),
            prints=printed(build, "array-length", key, fault.wanted, len(array.data)),
            fix=RECONVERT,
        )
    line = None
    if array.item_type not in ("f32", "str", "i32"):
        line = printed(build, "array-type", key)
    return Finding(
        code="wrong-key-type",
        effect="fails",
        message=f"{key} is an array of {array.item_type}, which this build does not read as {fault.wanted}.",
        subjects=(key,),
        prints=line,
        fix=RECONVERT,
    )


def _failed_assertion(assertion: FailedAssertion, context: RuleContext, build: Capabilities) -> Finding:
    values = ("..." if value is None else value for value in assertion.values)
    line = render(build, assertion.wording, *values)
    if line.startswith("missing tensor"):
        message = "This build asks for a tensor that it has no name for."
        return Finding(code="missing-tensor", effect="fails", message=message, prints=line)

    stored = context.facts.summary.metadata
    described = []
    for key in assertion.keys:
        if key in stored:
            described.append(f"{key} = {str(stored[key])[:_LONGEST_VALUE]}")
        else:
            described.append(f"no {key}")
    message = "The loader refuses this combination of tensors."
    if described:
        message = f"The loader refuses these values: {format_list(described, 4)}."
    return Finding(
        code="invalid-hyperparameter",
        effect="fails",
        message=message,
        subjects=assertion.keys,
        prints=line,
        fix=RECONVERT,
    )


def tensors(context: RuleContext, build: Capabilities) -> Findings:
    """Check that the file has just the tensors that the build asks for, in the right shapes.

    Mirrors `llama_model::load_tensors` and `llama_model_loader::done_getting_tensors`.
    """
    evaluated = outcome_of(context, build)
    if not evaluated:
        if context.facts.summary.kind == "model" and context.facts.whole and architecture_of(context, build):
            yield _not_modelled(
                "ggufcheck does not know which keys and tensors this build needs for the architecture."
            )
        return
    outcome = evaluated.outcome
    findings = _tensor_findings(outcome, context.facts, build)
    if findings:
        mtp_finding = _explained_by_mtp_block(findings, context, build, evaluated.evaluation)
        if mtp_finding:
            findings = [mtp_finding]
        elif not outcome.faults:
            flags = _block_count_flags(context, build)
            findings = [finding._replace(flags=flags) for finding in findings]
    yield from findings
    if outcome.unmodelled and outcome.loads and context.facts.whole:
        parts = format_list(dict.fromkeys(outcome.unmodelled), 2)
        yield _not_modelled(f"Loading this file runs code whose outcome ggufcheck cannot predict: {parts}.")


def _not_modelled(message: str) -> Finding:
    return Finding(
        code="not-modelled",
        effect="unknown",
        message=message,
        fix="To settle it, let the program itself try the header: `--runtime PATH/TO/llama-server`.",
    )


def _tensor_findings(outcome: Outcome, facts: Facts, build: Capabilities) -> list[Finding]:
    """One finding of each kind, in the order in which the loader meets the first of each."""
    found = []
    if outcome.absent:
        found.append(_missing(outcome.absent, build))
    for by_vocabulary in (True, False):
        mismatches = [tensor for tensor in outcome.misshapen if tensor.by_vocabulary is by_vocabulary]
        if mismatches:
            found.append(_wrong_shape(mismatches, facts, build))
    if outcome.unused:
        found.append(_unused(outcome.unused, facts, build))
    return [item.finding for item in sorted(found, key=_BY_LAYER)]


def _names_by_layer(faulty: Sequence[MissingTensor | ShapeMismatch]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(tensor.name for tensor in sorted(faulty, key=_BY_LAYER)))


def _missing(absent: list[MissingTensor], build: Capabilities) -> _LayerFinding:
    first = min(absent, key=_BY_LAYER)
    names = _names_by_layer(absent)
    finding = Finding(
        code="missing-tensor",
        effect="fails",
        message=f"This build needs {format_list(map(quote, names), 2)}, which the file lacks.",
        subjects=names,
        prints=printed(build, "missing-tensor", first.name),
        fix=RECONVERT,
    )
    return _LayerFinding(first.layer, finding)


def _unused(names: list[str], facts: Facts, build: Capabilities) -> _LayerFinding:
    total = len(facts.tensors)
    finding = Finding(
        code="unused-tensor",
        effect="fails",
        message=f"The file has {format_list(map(quote, names), 2)}, which this build does not expect.",
        subjects=tuple(names),
        prints=printed(build, "tensor-count", total, total - len(names)),
        fix="The file is at fault, or was made for another runtime: get a conversion made for llama.cpp.",
    )
    return _LayerFinding(math.inf, finding)  # the loader counts tensors after the last layer


def _wrong_shape(mismatches: list[ShapeMismatch], facts: Facts, build: Capabilities) -> _LayerFinding:
    first = min(mismatches, key=_BY_LAYER)
    names = _names_by_layer(mismatches)
    shape = facts.tensors[first.name].shape
    message = (
        f"{quote(first.name)} has the shape {list(shape)}, but this build expects {list(first.expected)}"
    )
    if len(names) > 1:
        message += f" ({plural(len(names) - 1, 'more tensor')} likewise)"
    expected, found = _format_shape(first.expected, build), _format_shape(four_axes(shape), build)
    finding = Finding(
        code="tensor-shape",
        effect="fails",
        message=f"{message}.",
        subjects=names,
        prints=printed(build, "tensor-shape", first.name, expected, found),
        fix=RECONVERT,
    )
    if first.by_vocabulary:
        message = f"The vocabulary's size does not match the weights: {finding.message}"
        finding = finding._replace(code="vocab-size-mismatch", message=message, blame="file")
    return _LayerFinding(first.layer, finding)


def _format_shape(shape: Sequence[int], build: Capabilities) -> str:
    """Mirrors `llama_format_tensor_shape`."""
    width = build.get("behaviour", "shape-width") or 0
    return ", ".join(str(extent).rjust(width) for extent in shape)


@memoize
def _blocks_present(facts: Facts) -> int:
    return 1 + max(map(block_of, facts.tensors), default=-1)


def _explained_by_mtp_block(
    findings: list[Finding], context: RuleContext, build: Capabilities, evaluation: Evaluation
) -> Finding | None:
    """The one finding that explains them all, if all concern the MTP block."""
    summary = context.facts.summary
    names = tuple(name for finding in findings for name in finding.subjects)
    declared = summary.mtp_layers or 0
    first_mtp_block = (summary.block_count or 0) - declared
    if not declared or any(block_of(name) < first_mtp_block for name in names):
        return None
    first, *_ = findings
    all_missing = all(finding.code == "missing-tensor" for finding in findings)
    if summary.mtp_layers_present < declared and all_missing:
        return Finding(
            code="mtp-tensors-missing",
            effect="fails",
            message=f"The header declares {plural(declared, 'MTP block')}, but the file lacks its tensors.",
            subjects=names,
            prints=first.prints,
            fix="The file is at fault: the block was removed, but not its keys. Get another conversion.",
            flags=_block_count_flags(context, build),
        )
    if summary.mtp_layers_present and not evaluation.knows("nextn."):
        return Finding(
            code="mtp-unsupported",
            effect="fails",
            message="This build does not know this architecture's MTP block, "
            "and mistakes it for an ordinary layer.",
            subjects=names,
            prints=first.prints,
            fix="Get a conversion without the MTP block.",
        )
    return None


def _block_count_flags(context: RuleContext, build: Capabilities) -> tuple[str, ...]:
    """The flags that declare just the blocks that the file has, if the file then loads."""
    summary = context.facts.summary
    present = _blocks_present(context.facts)
    declared_mtp = summary.mtp_layers or 0
    if present < (summary.block_count or 0) - declared_mtp:
        return ()  # without some of its layers it would load, and talk nonsense
    corrected = {}
    if present != summary.block_count:
        corrected[f"{summary.architecture}.block_count"] = present
    if summary.mtp_layers_present != declared_mtp:
        corrected[f"{summary.architecture}.nextn_predict_layers"] = summary.mtp_layers_present
    keys = Keys(context, build)
    flags = [keys.override_flags(key, "u32", value) for key, value in corrected.items()]
    if not flags or not all(flags):
        return ()
    overrides = tuple((key, ("int", value)) for key, value in corrected.items())
    evaluated = outcome_with(context, build, overrides)
    if not evaluated or not evaluated.outcome.loads:
        return ()
    return tuple(word for flag in flags for word in flag)
