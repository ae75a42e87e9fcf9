"""Models that load and then die, while the graph is built or on its first run: what those rules share."""

from ...table.capabilities import Capabilities
from ..base import RuleContext, render
from ..layout import Evaluated, block_of, outcome_of

CHECKS = "graph/checks"
TRAITS = "graph/traits"


def loaded_model(context: RuleContext, build: Capabilities) -> Evaluated | None:
    """The model as this build's loader sees it. None unless it loads, since no graph is built then."""
    evaluated = outcome_of(context, build)
    if evaluated and evaluated.outcome.loads:
        return evaluated
    return None


def is_run(tensor: str, evaluated: Evaluated, context: RuleContext) -> bool:
    """Whether a tensor is loaded, and is not in an MTP block with which the launch does not draft."""
    return tensor not in evaluated.outcome.skipped_tensors and not is_idle_mtp(tensor, context)


def is_idle_mtp(name: str, context: RuleContext) -> bool:
    """Whether a tensor belongs to an MTP block with which the launch does not draft."""
    summary = context.facts.summary
    if not summary.mtp_layers or context.launch.drafts_with_mtp:
        return False
    return block_of(name) >= (summary.block_count or 0) - summary.mtp_layers


def failed_check(build: Capabilities, check: str, *values: str | int) -> str | None:
    """The line that a build prints when a check fails. None if it lacks the check, or crashes silently."""
    wording = build.get(CHECKS, check)
    if not isinstance(wording, str):
        return None
    return render(build, wording, *values)
