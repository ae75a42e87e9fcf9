"""Findings about the keys that an architecture's loader reads, and the conditions that it tests."""

from ...model import Capabilities, Finding
from ...util.formatting import format_list, plural
from ..base import Findings, RuleContext, printed, render
from ..keys import RECONVERT, Keys
from .outcome import FailedAssertion, KeyFault
from .outline import outcome_of

_LONGEST_VALUE = 40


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
